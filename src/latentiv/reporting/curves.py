"""The numbers behind the figures: the outcome against each action, and what latents stand for."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from latentiv.core.sample import Array, Sample
from latentiv.errors import InputError
from latentiv.evaluation.naive import naive_model
from latentiv.inference.model import CausalModel
from latentiv.inputs import prepare
from latentiv.inputs.covariates import Covariate, level_name

if TYPE_CHECKING:
    from latentiv.estimator.latent_iv import LatentIV

MOST_ACTIONS = 8
MOST_LEVELS = 12
MOST_LATENTS = 12
_POINTS = 25
# Curves run past each end of the training range by this share of its width.
_OVERHANG = 0.5


def training_sample(fitted: LatentIV, X: Any, y: Any, **fit_inputs: Any) -> Sample:
    """The rows as the stages saw them, from the arguments that were given to `fit`."""
    if "instruments" not in fit_inputs:
        raise InputError("Pass the same data as to `fit`, including instruments=.")
    prepared = prepare(X, y, **fit_inputs, missing=fitted.options_.missing)
    new, old = (
        (s.features.shape, s.features.names, s.instruments.encoded_names, s.controls.encoded_names)
        for s in (prepared.schema, fitted.schema_)
    )
    if new != old or not np.isclose(prepared.schema.outcome.mean, fitted.schema_.outcome.mean):
        raise InputError("These are not the model's training data. Pass the same as to `fit`.")
    return prepared.sample


def shown_actions(fitted: LatentIV) -> list[Covariate]:
    """The instruments that get a curve: all of them, or the few that move the latents most."""
    instruments, model = fitted.schema_.instruments, fitted.model_
    pulls = np.linalg.norm(model.first_stage.loadings / model.decoder.latents.scale, axis=1)
    by_name = dict(zip(instruments.encoded_names, pulls, strict=False))  # then come any scores
    curved = {f.name for term in model.first_stage.chosen for f in term.factors if f.source == "a"}
    pull = [
        np.inf
        if c.name in curved or c.coded
        else max(by_name.get(name, 0) for name in c.encoded_names)
        for c in instruments.columns
    ]
    return [instruments.columns[i] for i in np.sort(np.argsort(pull)[-MOST_ACTIONS:])]


def action_curves(
    fitted: LatentIV, sample: Sample | None = None, level: float = 0.95
) -> pd.DataFrame:
    """E[Y | do(A)] along each instrument, with the others at their typical values.

    One row per point: `action`, its `value` (or `label`, for a category or a binary instrument),
    `estimate`, `lower` and `upper`. Given the training sample, `naive` is the answer of a
    regression that does not correct for confounding.
    """
    instruments = fitted.schema_.instruments
    points, encoded = [], []
    for column in shown_actions(fitted):
        values = _sweep(column)
        actions = instruments.typical(len(values))
        actions[column.name] = values
        encoded.append(instruments.encode(actions))
        discrete = column.levels is not None or column.binary
        place = {"label": list(map(level_name, values))} if discrete else {"value": values}
        points.append(pd.DataFrame({"action": column.name, **place}))
    curves = pd.concat(points, ignore_index=True).reindex(columns=["action", "value", "label"])
    a = np.concatenate(encoded)
    estimate = fitted.model_.predict_do(a)
    lower, upper = estimate.interval(level)
    curves = curves.astype({"label": "str"}).assign(
        estimate=estimate.value, lower=lower, upper=upper
    )
    if sample is not None:
        curves["naive"] = _naive_do(fitted.model_, sample, a)
    return curves


def _sweep(column: Covariate) -> list[Any]:
    if column.levels is not None:
        return list(column.levels[:MOST_LEVELS])
    if column.binary:
        return [column.low, column.high]
    overhang = _OVERHANG * (column.high - column.low)
    # An amount that was never negative, such as a dose, is not drawn below zero.
    start = column.low - overhang if column.low < 0 else max(column.low - overhang, 0.0)
    return list(np.linspace(start, column.high + overhang, _POINTS))


def _naive_do(model: CausalModel, sample: Sample, a: Array) -> Array:
    value = naive_model(model, sample).without_errors.predict_do(a).value
    return np.clip(value, *model.outcome.link.limits or (None, None))


def latent_sweeps(fitted: LatentIV, steps: Array) -> Array:
    """The features at `steps` standard deviations along each latent: (latents, steps, ...)."""
    decoder = fitted.model_.decoder
    moves = np.diag(decoder.latents.scale)[:MOST_LATENTS, None] * steps[:, None]
    z = (decoder.latents.mean + moves).reshape(-1, fitted.latent_dim_)
    return decoder.decode(z).reshape(len(moves), len(steps), *decoder.shape)


def latent_profiles(fitted: LatentIV, count: int = 6) -> dict[str, pd.DataFrame]:
    """For each latent, the features that change most with one standard deviation of it.

    `change` is in a feature's own units, and `in_sd` in its standard deviations.
    """
    below, above = np.moveaxis(latent_sweeps(fitted, np.array([-0.5, 0.5])), 1, 0)
    names, scale = list(fitted.schema_.features.names), fitted.model_.decoder.feature_scale
    profiles = {}
    for latent, change in zip(fitted.get_feature_names_out(), above - below, strict=False):
        table = pd.DataFrame({"change": change, "in_sd": change / scale}, index=names)
        profiles[latent] = table.iloc[np.argsort(-np.abs(change / scale), kind="stable")[:count]]
    return profiles
