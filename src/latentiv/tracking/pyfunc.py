"""Logging a saved model as an MLflow pyfunc model: from code, with a signature, without pickle."""

from importlib.metadata import requires, version
from pathlib import Path

import mlflow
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
    """The model is then at `runs:/<run id>/model`."""
    mlflow.set_tracking_uri(run.client.tracking_uri)
    mlflow.set_experiment(experiment_id=run.client.get_run(run.run_id).info.experiment_id)
    Model.log(
        artifact_path=None,
        flavor=mlflow.pyfunc,
        name="model",
        run_id=run.run_id,
        python_model=str(_HERE / "served_model.py"),
        artifacts={"model": str(folder)},
        signature=_signature(load_record(folder)),
        # The package travels with the model: a package index has no latentiv, or a stranger's.
        code_paths=[str(_HERE.parent)],
        pip_requirements=_installed_dependencies(),
    )


def _signature(fitted: Fitted) -> ModelSignature:
    schema = fitted.schema
    features = schema.features.names or ("image",)
    # Which columns are needed depends on the question. Their type is left open because MLflow
    # refuses whole numbers for a column of doubles, and latentiv checks the values itself.
    names = dict.fromkeys([*schema.instruments.names, *features, *schema.controls.names])
    return ModelSignature(
        inputs=Schema([ColSpec(AnyType(), name, required=False) for name in names]),
        outputs=Schema([ColSpec("double", name) for name in ("estimate", "lower", "upper")]),
        params=ParamSchema([ParamSpec("do", "boolean", False), ParamSpec("level", "double", 0.95)]),
    )


def _installed_dependencies() -> list[str]:
    needed = map(Requirement, requires("latentiv") or [])
    return [f"{r.name}=={Version(version(r.name)).public}" for r in needed if r.marker is None]
