"""The numbers behind the panels: the mean outcome against each action or observed treatment."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from latentiv.core.matrix import Matrix
from latentiv.core.sample import Array, Sample, some_rows
from latentiv.errors import InputError
from latentiv.evaluation.naive import naive_model
from latentiv.inference.estimate import Estimate
from latentiv.inference.model import CausalModel
from latentiv.inputs.covariates import Covariate, CovariateSchema, level_name
from latentiv.reporting.training import group_means

if TYPE_CHECKING:
    from latentiv.estimator.latent_iv import LatentIV

MOST_ACTIONS = 8
MOST_LEVELS = 12
_POINTS = 25
# Curves run past each end of the training range by this share of its width.
_OVERHANG = 0.5
_OBSERVED_ROWS = 20_000  # each takes a prediction; a tenth of them has a mean within 0.02 sd
_REFERENCE_ROWS = 64  # over which each of those predictions averages


def held_setting(instruments: CovariateSchema, rows: int = 1) -> pd.DataFrame:
    """Where the other instruments stay while one moves: typical, but with switches off.

    A switch's mean cannot occur, and off is possible even among switches that exclude each other.
    """
    setting = instruments.typical(rows)
    for column in instruments.columns:
        if column.binary:
            setting[column.name] = column.low
    return setting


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
    """E[Y | do(A)] along each instrument, with the others at their `held_setting`.

    One row per point: `action`, its `value` (or `label`, for a category or a binary instrument),
    `estimate`, `lower` and `upper`. The training sample adds `naive`, from a regression that does
    not correct for confounding, and `observed`, the mean outcome of the rows at or around that
    point, less what the model puts down to their other instruments and controls.
    """
    instruments, model, columns = fitted.schema_.instruments, fitted.model_, shown_actions(fitted)
    left = {} if sample is None else _mean_residuals(fitted, sample, columns)
    points, encoded = [], []
    for column in columns:
        residuals = left.get(column.name, pd.Series(dtype=float))
        values, is_discrete = _sweep(column), column.levels is not None or column.binary
        values = values if is_discrete else sorted({*values, *residuals.index})
        actions = held_setting(instruments, len(values))
        actions[column.name] = values
        encoded.append(instruments.encode(actions))
        place = {"label": list(map(level_name, values))} if is_discrete else {"value": values}
        own = {"action": column.name, "left": residuals.reindex(values).to_numpy()}
        points.append(pd.DataFrame(own | place))
    every, a = pd.concat(points, ignore_index=True), np.concatenate(encoded)
    curves = _with_estimate(every, "action", model.predict_do(a), level)
    if sample is not None:
        curves["naive"] = _within_limits(_naive(model, sample).predict_do(a), model)
        curves["observed"] = _rough(model).predict_do(a).value + every["left"]
    return curves


def dose_response(fitted: LatentIV, sample: Sample, level: float = 0.95) -> pd.DataFrame:
    """The mean outcome with an observed treatment set, over the range that it took.

    The columns are those of `action_curves`, with `treatment` for `action`. Here `observed` is
    the plain mean outcome. Other treatments stay at their `held_treatments`.
    """
    if not fitted._parts.keeps_features:
        raise InputError("This treatment is hidden, so it has no dose. See plot_signature.")
    model, x = fitted.model_, Matrix.of(sample.x).dense()
    held = list(held_treatments(fitted, sample).values())
    points, settings = [], []
    for position, name in enumerate(fitted.schema_.features.names[:MOST_ACTIONS]):
        own = x[:, position].astype(float)
        means, ends = group_means(own, sample.y, sample.weights), _ends(own)
        if _is_switch(own):
            values, place = ends, {"label": list(map(level_name, ends))}
        else:
            values = sorted({*np.linspace(ends[0], ends[1], _POINTS), *means.index})
            place = {"value": values}
        settings.append(np.tile(held, (len(values), 1)))
        settings[-1][:, position] = values
        observed = means.reindex(values).to_numpy()
        points.append(pd.DataFrame({"treatment": name, **place, "observed": observed}))
    every, at = pd.concat(points, ignore_index=True), np.concatenate(settings)
    return _with_estimate(every, "treatment", model.predict(at), level).assign(
        naive=_within_limits(_naive(model, sample).predict(at), model), observed=every["observed"]
    )


def held_treatments(fitted: LatentIV, sample: Sample) -> dict[str, float]:
    """Each observed treatment's mean, or a binary one's lower value."""
    columns = Matrix.of(sample.x).dense().T.astype(float)
    return {
        name: np.nanmin(own) if _is_switch(own) else np.nanmean(own)
        for name, own in zip(fitted.schema_.features.names, columns, strict=True)
    }


def _ends(values: Array) -> list[Any]:
    return [np.nanmin(values), np.nanmax(values)]


def _is_switch(values: Array) -> bool:
    return bool((np.isin(values, _ends(values)) | np.isnan(values)).all())


def _with_estimate(points: pd.DataFrame, key: str, found: Estimate, level: float) -> pd.DataFrame:
    lower, upper = found.interval(level)
    table = points.reindex(columns=[key, "value", "label"]).astype({"label": "str"})
    return table.assign(estimate=found.value, lower=lower, upper=upper)


def _sweep(column: Covariate) -> list[Any]:
    if column.levels is not None:
        return list(column.levels[:MOST_LEVELS])
    if column.binary:
        return [column.low, column.high]
    overhang = _OVERHANG * (column.high - column.low)
    # An amount that was never negative, such as a dose, is not drawn below zero.
    start = column.low - overhang if column.low < 0 else max(column.low - overhang, 0.0)
    return list(np.linspace(start, column.high + overhang, _POINTS))


def _naive(model: CausalModel, sample: Sample) -> CausalModel:
    return naive_model(model, sample).without_errors


def _rough(model: CausalModel) -> CausalModel:
    """Quick enough for every row. An observed mean takes only differences of its predictions."""
    return replace(model.without_errors, reference=model.reference.thinned(_REFERENCE_ROWS))


def _within_limits(found: Estimate, model: CausalModel) -> Array:
    return np.clip(found.value, *model.outcome.link.limits or (None, None))


def _mean_residuals(
    fitted: LatentIV, sample: Sample, columns: list[Covariate]
) -> dict[str, pd.Series]:
    """What E[Y | do(A), C] leaves of the outcome, by the value or level of each instrument."""
    instruments = fitted.schema_.instruments
    few = sample.take(some_rows(len(sample), _OBSERVED_ROWS, np.random.default_rng(0)))
    a = few.a[:, : few.given_widths[0]]
    codes = np.empty((len(few), 0)) if few.a_levels is None else few.a_levels.codes
    controls = few.given_controls if fitted.schema_.controls.columns else None
    expected = _rough(fitted.model_).predict_do(np.hstack([a, codes]), c=controls).value

    scaled = a if instruments.mixing is None else np.linalg.solve(instruments.mixing.T, a.T).T
    given = scaled * instruments.scale + instruments.center
    places = {variable.name: list(variable.columns) for variable in instruments.variables("a")}
    coded = [column.name for column in instruments.columns if column.coded]
    means = {}
    for column in columns:
        own, levels = given[:, places[column.name]], column.levels
        if levels is None:
            values = own[:, 0].clip(column.low, column.high)
            if column.binary:
                values = np.where(values > (column.low + column.high) / 2, column.high, column.low)
        else:
            if column.coded:
                values = codes[:, coded.index(column.name)]
            else:
                kept = np.isin(column.encoded_names, instruments.encoded_names)
                values = own.round() @ (1 + np.flatnonzero(kept))
            values = np.where(values < MOST_LEVELS, values, np.nan)
        found = group_means(values, few.y - expected, few.weights)
        means[column.name] = (
            found.set_axis([levels[int(i)] for i in found.index]) if levels else found
        )
    return means
