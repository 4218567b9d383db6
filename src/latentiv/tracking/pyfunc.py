"""Logging a saved model as an MLflow pyfunc model: from code, with a signature, without pickle."""

from importlib.metadata import requires, version
from pathlib import Path
from tempfile import TemporaryDirectory

import mlflow
from mlflow.entities import LoggedModelOutput
from mlflow.models import Model, ModelSignature
from mlflow.types import ColSpec, ParamSchema, ParamSpec, Schema
from mlflow.types.schema import AnyType
from packaging.requirements import Requirement
from packaging.version import Version

from latentiv.estimator.fitted import Fitted
from latentiv.storage import load_record
from latentiv.tracking.store import TrackedRun

_HERE = Path(__file__).parent


def log_model(run: TrackedRun, folder: Path) -> None:
    """The model is then at `runs:/<run id>/model`.

    MLflow's own `log_model` would need the store and the experiment set for the whole process.
    """
    client, found = run.client, run.client.get_run(run.run_id)
    model_id = client.create_logged_model(
        found.info.experiment_id, "model", run.run_id, params=found.data.params
    ).model_id
    with TemporaryDirectory() as scratch:
        mlflow.pyfunc.save_model(
            scratch,
            mlflow_model=Model(run_id=run.run_id, model_id=model_id),
            python_model=str(_HERE / "served_model.py"),
            artifacts={"model": str(folder)},
            signature=_signature(load_record(folder)),
            # The package travels with the model: an index has no latentiv, or a stranger's.
            code_paths=[str(_HERE.parent)],
            pip_requirements=_installed_dependencies(),
        )
        client.log_model_artifacts(model_id, scratch)
    client.finalize_logged_model(model_id, "READY")
    client.log_outputs(run.run_id, [LoggedModelOutput(model_id, step=0)])


def _signature(fitted: Fitted) -> ModelSignature:
    schema = fitted.schema
    features = schema.features.names or ("image",)
    # Which columns are needed depends on the question. Their type is left open because MLflow
    # refuses whole numbers for a column of doubles, and latentiv checks the values itself.
    names = dict.fromkeys([*schema.instruments.names, *features, *schema.controls.names])
    return ModelSignature(
        inputs=Schema([ColSpec(AnyType(), name, required=False) for name in names]),
        outputs=Schema([ColSpec("double", name) for name in ("estimate", "lower", "upper")]),
        params=ParamSchema(
            [
                ParamSpec("do", "boolean", False),
                ParamSpec("level", "double", 0.95),
                ParamSpec("given", "string", ""),
            ]
        ),
    )


def _installed_dependencies() -> list[str]:
    needed = map(Requirement, requires("latentiv") or [])
    return [f"{r.name}=={Version(version(r.name)).public}" for r in needed if r.marker is None]
