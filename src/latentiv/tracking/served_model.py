"""The code of the MLflow model. MLflow copies this file and runs it to load the model."""

from typing import Any

import numpy as np
from mlflow.models import set_model
from mlflow.pyfunc import PythonModel


class ServedModel(PythonModel):
    """Answers as `LatentIV.estimate` does, or with the parameter `do` as `estimate_do`."""

    def load_context(self, context: Any) -> None:
        from latentiv import LatentIV

        self.model = LatentIV.load(context.artifacts["model"])

    # MLflow would take type hints here for the signature.
    def predict(self, context, model_input, params=None):  # type: ignore[no-untyped-def]
        schema, level = self.model.schema_, params["level"]
        given = any(name in model_input for name in schema.controls.names)
        controls = model_input if given else None
        if params["do"]:
            answer = self.model.estimate_do(model_input, controls=controls, level=level)
            return answer.drop(columns="distance")
        if names := schema.features.names:
            from latentiv.inputs.frames import select

            features = select(model_input, names, "The input")
        else:  # pixels, never paths: a request must not make the server open its files
            features = np.array(model_input["image"].tolist(), dtype=np.float32)
        return self.model.estimate(features, controls, level)


set_model(ServedModel())
