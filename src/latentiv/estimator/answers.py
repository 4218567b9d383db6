"""A fitted model's answers for new rows: read by the schema, returned with the user's labels."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd

from latentiv.core.sample import Array
from latentiv.core.support import ActionSupport
from latentiv.errors import InputError
from latentiv.estimator.cautions import warn_of_unfamiliar_rows
from latentiv.estimator.fitted import Fitted
from latentiv.inference.estimate import Estimate
from latentiv.inputs import annotated, frames, rows
from latentiv.inputs.features import FeatureSchema
from latentiv.inputs.schema import NewRows

type Values = np.ndarray | pd.Series
type Given = Literal["controls"] | None


@dataclass(frozen=True)
class Answer:
    """An estimate for each of some rows. `support` is given where the rows are actions."""

    estimate: Estimate
    rows: NewRows
    name: str
    support: ActionSupport | None = None

    def value(self) -> Values:
        return _labelled(self.estimate.value, self.rows, self.name)

    def interval(self, level: float) -> tuple[Values, Values]:
        lower, upper = self.estimate.interval(level)
        return _labelled(lower, self.rows, "lower"), _labelled(upper, self.rows, "upper")

    def frame(self, level: float) -> pd.DataFrame:
        lower, upper = self.estimate.interval(level)
        columns = {"estimate": self.estimate.value, "lower": lower, "upper": upper}
        if self.support is not None:
            columns["distance"] = self.support.distance(self.rows.arrays["instruments"])
        return pd.DataFrame(columns, index=self.rows.index)


def structural(fitted: Fitted, X: Any, controls: Any, given: Given) -> Answer:
    if given not in (None, "controls"):
        raise InputError(f'given must be "controls" or None; got {given!r}.')
    if given and controls is None:
        raise InputError('given="controls" needs their values: pass controls=.')
    new = _read(fitted, controls, X=X)
    estimate = fitted.model.predict(new.arrays["X"], new.arrays.get("controls"), bool(given))
    warn_of_unfamiliar_rows(fitted, estimate.distance)
    return Answer(estimate, new, fitted.schema.outcome.name)


def effect(fitted: Fitted, X0: Any, X1: Any, controls: Any) -> Answer:
    if isinstance(controls, float) and 0 < controls < 1:
        raise InputError(
            f"The third argument is `controls`. For the interval's level pass level={controls}, "
            f"and for one control's value [{controls}]."
        )
    new = _read(fitted, controls, X0=X0, X1=X1)
    estimate = fitted.model.effect(new.arrays["X0"], new.arrays["X1"], new.arrays.get("controls"))
    # A straight effect is asked for between any two values, such as 0 and 1.
    if not (fitted.keeps_features and fitted.model.outcome.is_straight):
        warn_of_unfamiliar_rows(fitted, estimate.distance)
    return Answer(estimate, new, "effect")


def intervention(fitted: Fitted, A: Any, X: Any, controls: Any) -> Answer:
    new = _read(fitted, controls, instruments=A, **({} if X is None else {"X": X}))
    arrays = new.arrays
    estimate = fitted.model.predict_do(
        arrays["instruments"], arrays.get("X"), arrays.get("controls")
    )
    warn_of_unfamiliar_rows(fitted, estimate.distance)
    return Answer(estimate, new, fitted.schema.outcome.name, fitted.schema.support)


def distance(fitted: Fitted, A: Any) -> Values:
    new = fitted.schema.read(instruments=A)
    return _labelled(fitted.schema.support.distance(new.arrays["instruments"]), new, "distance")


def feature_distance(fitted: Fitted, X: Any) -> Values:
    if fitted.model.support is None:
        raise InputError("Release 0.1.0 stored no range of the features. Fit the model again.")
    new = fitted.schema.read(_table(fitted), X=X)
    return _labelled(fitted.model.support.novelty(new.arrays["X"]).distance, new, "distance")


def latents(fitted: Fitted, X: Any, controls: Any) -> np.ndarray | pd.DataFrame:
    new = _read(fitted, controls, X=X)
    z = np.asarray(fitted.model.transform(new.arrays["X"], new.arrays.get("controls")), dtype=float)
    return z if new.index is None else pd.DataFrame(z, new.index, fitted.latent_names, copy=False)


def features(fitted: Fitted, Z: Any) -> np.ndarray | pd.DataFrame:
    """The features for latents; a table whenever X or Z had names, so that columns can be read."""
    model, layout, names = fitted.model, fitted.schema.features, fitted.latent_names
    frame = frames.as_frame(frames.as_rows(Z, names), "Z", "z")
    if np.ndim(Z) == 1 and frame.shape == (len(names), 1):
        frame, Z = frame.T, None  # a single latent value, given flat
    if frame.shape[1] != len(names):
        raise InputError(f"Z has {frame.shape[1]} columns, but there are {len(names)} latents.")
    frame = frame[list(names)] if set(frame.columns) == set(names) else frame
    z = np.column_stack([frames.as_numbers(column, "Z") for _, column in frame.items()])
    as_table = FeatureSchema((len(names),), "table", names, None)
    rows.refuse_missing({"Z": rows.missing_in_features(z, as_table)}, "Leave out those rows.")

    own = None if model.compression else model.encoder.decode(z)
    x = model.decoder.decode(z) if own is None else own.reshape(len(z), *layout.shape)
    labelled = frames.row_labels(Z) is not None
    if layout.names and (layout.columns or labelled):
        return pd.DataFrame(x, frame.index if labelled else None, layout.names, copy=False)
    return layout.as_given(x)


def _read(fitted: Fitted, controls: Any, **inputs: Any) -> NewRows:
    features = [data for role, data in inputs.items() if role != "instruments"]
    needs_controls = fitted.model.encoder.uses_controls and bool(features)
    if len(features) == 1 and annotated.is_anndata(features[0]):
        wanted = fitted.schema.controls.names if controls is None and needs_controls else controls
        controls = annotated.from_obs(features[0], wanted, "controls")
    if controls is not None:
        inputs["controls"] = controls
    elif needs_controls:
        raise InputError(
            "The features depend on the controls directly, so the latents cannot be read without "
            f"them. Pass controls= with {frames.quoted(fitted.schema.controls.names)}."
        )
    return fitted.schema.read(_table(fitted), **inputs)


def _table(fitted: Fitted) -> Callable[[Any], Array] | None:
    compression = fitted.model.compression
    return None if compression is None else compression.compress


def _labelled(values: Array, new: NewRows, name: str) -> Values:
    return values if new.index is None else pd.Series(values, new.index, name=name, copy=False)
