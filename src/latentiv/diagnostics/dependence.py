"""Are the rows independent, as the intervals take them to be when no clusters are given?"""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.special import chdtrc

from latentiv.core.sample import Array, Sample, chunks
from latentiv.diagnostics.verdicts import Check, Rule, not_applicable
from latentiv.inference.model import CausalModel
from latentiv.linalg import whiten
from latentiv.stages.terms import Rows

_FEWEST_ROWS, _MOST_ROWS = 50, 50_000
_SORTED = 0.9  # of a column's steps that go one way, in a file that was sorted by it
_FEW_COPIES = 0.05  # of the distinct rows
_BY_CHANCE = 0.2  # of the rows that shuffling sets apart, the most that copies leave apart
_SORT_COLUMNS = 200  # bounds the cost; a learned latent follows the features that matter
_KEY_COLUMNS = 8  # rows that agree in so many features and in all else are copies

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


def check(sample: Sample, z: Array, model: CausalModel) -> Check:
    if sample.clusters is not None:
        return not_applicable("Not tested: the intervals allow for dependence within the clusters.")
    if len(sample) < _FEWEST_ROWS:
        return not_applicable(f"Not tested: it takes {_FEWEST_ROWS} rows.")
    if copies := _share_of_copies(sample):
        return _COPIES.judge(copies, 0.0)
    first = sample.take(slice(_MOST_ROWS))
    z = z[:_MOST_ROWS]
    if _is_sorted(np.column_stack([first.y, z, _some_features(first, _SORT_COLUMNS)])):
        return not_applicable("Not tested: the rows are sorted by the outcome or by a feature.")
    rows = Rows.of(first, z, z - model.first_stage.mean(first.a, first.c))
    return RULE.judge(*_serial_share(_scores(rows, model)))


def _scores(rows: Rows, model: CausalModel) -> Array:
    """Each row's part in the error of the outcome's level, and of the effect's slopes."""
    sample, link = rows.sample, model.outcome.link
    blocks = [rows.points(block) for block in chunks(len(rows), len(model.outcome.coef))]
    index = np.concatenate([model.predictor(points) for points in blocks])
    confounding = np.concatenate([model.predictor.total("v", points) for points in blocks])
    error = sample.y - link.mean(index) + link.derivative(index) * confounding
    # Not given the controls: small fixed effects would make their rows' products alike.
    moved = model.first_stage.mean(sample.a, sample.c, averaged=True) / rows.z.std(0)
    moved = whiten(moved, sample.c[:, :0], sample.weights)
    scores = np.column_stack([np.ones(len(rows)), moved]) * error[:, None]
    return scores - scores.mean(0)


def _serial_share(scores: Array) -> tuple[float, float]:
    """The worst column's share of its sum's variance from near rows' products, and a p-value."""
    lags = int(np.cbrt(len(scores)))  # the usual rate, as in Newey and West (1994)
    scores = scores / (scores.std(0) + 1e-300)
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


def _some_features(sample: Sample, most: int) -> Array:
    flat = sample.x.reshape(len(sample), -1)
    return flat[:, :: -(-flat.shape[1] // most)]


def _share_of_copies(sample: Sample) -> float:
    """Rows that repeat another in everything, if coarse values cannot explain them.

    Copies that agree in the outcome agree in the rest, and the reverse. Coarse rows don't: there,
    shuffling the outcome hardly adds to the number of distinct rows.
    """
    features = _some_features(sample, _KEY_COLUMNS)
    rest = pd.util.hash_pandas_object(pd.DataFrame(np.hstack([features, sample.a])), index=False)
    keys = [pd.factorize(values)[0] for values in (rest, sample.y)]
    whole = pd.factorize(keys[0] * len(sample) + keys[1])[0]
    repeats = np.bincount(whole)
    # One common row, such as a zero in everything, is no sign of copying.
    if np.mean(repeats > 1) < _FEW_COPIES:
        return 0.0
    shuffled = np.random.default_rng(0).permutation(keys[1])
    by_chance = len(pd.unique(keys[0] * len(sample) + shuffled))
    known = max(key.max() for key in keys) + 1
    if len(repeats) - known >= _BY_CHANCE * (by_chance - known - np.sqrt(_FEWEST_ROWS)):
        return 0.0
    return 1 - len(repeats) / len(sample)
