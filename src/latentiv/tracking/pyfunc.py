"""Logging a saved model as an MLflow pyfunc model: from code, with a signature, without pickle."""

from importlib.metadata import requires, version
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import mlflow
from mlflow.entities import LoggedModelOutput
from mlflow.models import Model, ModelSignature
from mlflow.types import ColSpec, ParamSchema, ParamSpec, Schema
from packaging.requirements import Requirement
from packaging.version import Version

from latentiv.estimator.fitted import Fitted
from latentiv.storage import load_record
from latentiv.tracking.requests import IMAGE, PARAMETERS, spellings
from latentiv.tracking.store import TrackedRun

_HERE = Path(__file__).parent
_ONLY_FOR_FITTING = {"dask", "distributed", "kedro", "kedro-datasets"}


def log_model(run: TrackedRun, folder: Path) -> None:
    """The model is then at `runs:/<run id>/model`.

    MLflow's own `log_model` would need the store and the experiment set for the whole process.
    """
    client, found = run.client, run.client.get_run(run.run_id)
    fitted = load_record(folder)
    checks = fitted.checks
    tags: dict[str, str] = (
        {"verdict": checks.verdict, "headline": checks.headline} if checks else {}
    )
    model_id = client.create_logged_model(
        found.info.experiment_id, "model", run.run_id, tags, params=found.data.params
    ).model_id
    with TemporaryDirectory() as scratch:
        mlflow.pyfunc.save_model(
            scratch,
            mlflow_model=Model(run_id=run.run_id, model_id=model_id),
            python_model=str(_HERE / "served_model.py"),
            artifacts={"model": folder.resolve().as_uri()},  # a bare path would lose a %20
            signature=_signature(fitted),
            metadata=_columns(fitted) | tags,
            # The package travels with the model: an index has no latentiv, or a stranger's.
            code_paths=[str(_HERE.parent)],
            pip_requirements=_requirements(fitted),
        )
        client.log_model_artifacts(model_id, scratch)
    client.finalize_logged_model(model_id, "READY")
    client.log_outputs(run.run_id, [LoggedModelOutput(model_id, step=0)])


def _signature(fitted: Fitted) -> ModelSignature:
    prefixes = [f"{name}_" for name in fitted.by_outcome] if fitted.others else [""]
    columns = (prefix + end for prefix in prefixes for end in ("estimate", "lower", "upper"))
    # No inputs are declared: MLflow would drop a control spelt `Age` for `age`, and the model would
    # then average over it. The metadata lists the columns instead.
    return ModelSignature(
        outputs=Schema([ColSpec("double", name) for name in columns]),
        params=ParamSchema(
            [
                ParamSpec(spelling, kind, default)
                for name, (kind, default) in PARAMETERS.items()
                for spelling in spellings(name)
            ]
        ),
    )


def _columns(fitted: Fitted) -> dict[str, Any]:
    schema = fitted.schema
    return {
        "instruments": list(schema.instruments.names),
        "features": list(schema.features.names or [IMAGE]),
        "controls": list(schema.controls.names),
    }


def _requirements(fitted: Fitted) -> list[str]:
    """The installed versions of the dependencies that predictions need."""
    unused = _ONLY_FOR_FITTING | ({"torch"} if fitted.schema.features.names else set())
    declared = map(Requirement, requires("latentiv") or [])
    needed = [r.name for r in declared if not r.marker or r.marker.evaluate({"extra": ""})]
    # A local version, such as torch's +cpu, is on no index.
    return [f"{name}=={Version(version(name)).public}" for name in needed if name not in unused]
