"""Are the rows independent, as the intervals take them to be when no clusters are given?"""

from dataclasses import replace

import numpy as np
from scipy.special import chdtrc

from latentiv.core.clusters import copies, some_features
from latentiv.core.sample import Array, Sample, chunks
from latentiv.diagnostics.verdicts import Check, Rule, not_applicable
from latentiv.inference.model import CausalModel
from latentiv.linalg import residualise, whiten
from latentiv.stages.first_stage import expanded
from latentiv.stages.terms import Rows

_FEWEST_ROWS, _MOST_ROWS = 50, 50_000
_BLOCKS = 25  # of neighbours: long enough to be independent, and enough for a test
_SORTED = 0.9  # of a column's steps that go one way, in a file that was sorted by it
_SORT_COLUMNS = 200  # bounds the cost; a learned latent follows the features that matter

RULE = Rule(
    matters=0.3,
    finding="Dependence between neighbouring rows adds {size} of the estimates' variance.",
    reassurance="The rows can be taken as independent.",
    advice="The intervals leave that out, and are too narrow. Pass `clusters`: the site or subject "
    "of each row, or blocks of a time series that are much longer than its memory.",
)
_COPIES = replace(
    RULE,
    matters=0.15,  # copies of so many add about 30% to the variance
    finding="Dependence: {size} of the rows are duplicates of others.",
    advice="The intervals count each as new, and are too narrow. Drop the copies, or pass "
    "`clusters` with one label for the copies of a row.",
)


def check(sample: Sample, z: Array, model: CausalModel) -> tuple[Check, Sample]:
    """The check, and if it fails the sample with clusters, so that no other takes the blame."""
    if sample.clusters_assumed:
        return not_applicable("Not tested: the rows of each absorbed level are a cluster."), sample
    if sample.clusters is not None:
        return not_applicable("Not needed: the intervals allow for the clusters."), sample
    if len(sample) < _FEWEST_ROWS:
        return not_applicable(f"Not tested: it takes {_FEWEST_ROWS} rows."), sample
    first, z = sample.take(slice(_MOST_ROWS)), z[:_MOST_ROWS]
    if (labels := copies(sample)) is not None:
        found = _COPIES.judge(1 - (labels.max() + 1) / len(sample), 0.0)
    elif _is_sorted(np.column_stack([first.y, z, some_features(first, _SORT_COLUMNS)])):
        found = not_applicable("Not tested: the rows are sorted by the outcome or by a feature.")
    else:
        rows = Rows.of(first, z, z - model.first_stage.mean(first.a, first.c))
        found = RULE.judge(*_serial_share(_scores(rows, model)))
        labels = np.arange(len(sample)) * _BLOCKS // len(sample)
    return found, replace(sample, clusters=labels) if found.verdict == "fail" else sample


def _scores(rows: Rows, model: CausalModel) -> Array:
    """Each row's part in the error of the outcome's level, and of the effect's slopes."""
    sample, link = rows.sample, model.outcome.link
    blocks = [rows.points(block) for block in chunks(len(rows), len(model.outcome.coef))]
    index = model.outcome.index(rows)
    confounding = np.concatenate([model.predictor.total("v", points) for points in blocks])
    error = sample.y - link.mean(index) + link.derivative(index) * confounding
    # In a file that is sorted by arm, an arm's direct effect would look like dependence.
    exogenous = expanded(sample, model.first_stage.chosen).exogenous[:, :-1]
    error = residualise(error, exogenous, sample.weights)
    # Not given the controls: small fixed effects would make their rows' products alike.
    moved = model.first_stage.mean(sample.a, sample.c, averaged=True)
    moved = whiten(moved, sample.c[:, :0], sample.weights)
    scores = np.column_stack([np.ones(len(rows)), moved]) * error[:, None]
    return scores - scores.mean(0)


def _serial_share(scores: Array) -> tuple[float, float]:
    """The worst column's share of its sum's variance from near rows' products, and a p-value."""
    lags = int(np.cbrt(len(scores)))  # the usual rate, as in Newey and West (1994)
    scores = scores / np.where((sd := scores.std(0)) > 0, sd, np.inf)
    products = [scores[lag:] * scores[:-lag] for lag in range(1, lags + 1)]
    tapers = 1 - np.arange(1, lags + 1) / (lags + 1)
    added = 2 * tapers @ np.array([each.sum(0) for each in products])
    variance = 4 * tapers**2 @ np.array([(each**2).sum(0) for each in products])
    # Such an estimate of a variance is close to a scaled χ² (Blackman and Tukey 1958).
    ratio, freedom = (
        np.maximum(1 + added / len(scores), 0),
        2 * len(scores) ** 2 / (variance + 1e-9),
    )
    p_values = chdtrc(freedom, freedom * ratio)
    worst = p_values.argmin()
    return 1 - 1 / max(ratio[worst], 1.0), min(len(ratio) * p_values[worst], 1.0)


def _is_sorted(columns: Array) -> bool:
    """Sorting by what was measured makes neighbours alike, and does no harm."""
    steps = np.sign(np.nan_to_num(np.diff(columns, axis=0)))
    moves = np.abs(steps).sum(0)
    return bool(((np.abs(steps.sum(0)) >= (2 * _SORTED - 1) * moves) & (moves > 0)).any())
