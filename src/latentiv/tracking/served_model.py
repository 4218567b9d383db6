"""The code of the MLflow model. MLflow copies this file and runs it to load the model."""

from typing import Any

import numpy as np
import pandas as pd
from mlflow.models import set_model
from mlflow.pyfunc import PythonModel


class ServedModel(PythonModel):
    """Answers as `LatentIV.estimate` does, or with the parameter `do` as `estimate_do`."""

    def load_context(self, context: Any) -> None:
        # Imported late, so that logging the model, which runs this file, stays quick.
        from latentiv import LatentIV

        self.model = LatentIV.load(context.artifacts["model"])

    def predict(self, context: Any, model_input: pd.DataFrame, params: Any = None) -> pd.DataFrame:
        schema, level = self.model.schema_, params["level"]
        given = any(name in model_input for name in schema.controls.names)
        controls = model_input if given else None
        if params["do"]:
            answer = self.model.estimate_do(model_input, controls=controls, level=level)
            return answer.drop(columns="distance")
        if names := schema.features.names:
            # A model that was fitted on an array would read a table by position.
            features = model_input[list(names)]
        else:  # pixels, never paths: a request must not make the server open its files
            features = np.array(model_input["image"].tolist(), dtype=np.float32)
        return self.model.estimate(features, controls, level, params["given"] or None)


set_model(ServedModel())
