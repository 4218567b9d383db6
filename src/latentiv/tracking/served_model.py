"""The code of the MLflow model. MLflow copies this file and runs it to load the model."""

import logging
import warnings
from typing import Any

import pandas as pd
from mlflow.models import set_model
from mlflow.pyfunc import PythonModel


class ServedModel(PythonModel):
    """Answers as `LatentIV.estimate` does, or with the parameter `do` as `estimate_do`."""

    def load_context(self, context: Any) -> None:
        # Imported late, so that logging the model, which runs this file, stays quick.
        from latentiv import LatentIV

        self.model = LatentIV.load(context.artifacts["model"])
        # A failed check goes to the server's log now, and not to the first request.
        with warnings.catch_warnings(record=True, action="always") as failures:
            self.model._asked()
        for failure in failures:
            logging.getLogger("latentiv").warning(str(failure.message))

    def predict(self, context: Any, model_input: pd.DataFrame, params: Any = None) -> pd.DataFrame:
        from latentiv.tracking.requests import answer

        return answer(self.model, model_input, params)


set_model(ServedModel())
