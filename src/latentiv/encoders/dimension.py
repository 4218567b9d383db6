"""How many latent directions the instruments move."""

import numpy as np

from latentiv.core.clusters import design_effect
from latentiv.core.moments import kernel_features
from latentiv.core.sample import Array, Sample, some_rows
from latentiv.errors import NotIdentifiedError
from latentiv.linalg import gram, residualise, whiten

_MOST_ROWS = 20_000  # bounds the cost; the least R² is already far beyond noise there
LEAST_R_SQUARED = 0.005  # with many rows, even a negligible direction is significant
_SUBSTANTIAL = 0.1  # an R² that is significant by any test from a few hundred rows on
_FEATURES_PER_LATENT, _MOST_FEATURES = 24, 96  # random features, whose cost is quadratic
# Components with this share of the largest one's variance, up to so many, may hide a latent.
_SIZEABLE, _MOST_SIZEABLE = 0.05, 10
# With fewer rows, in all or over the squared critical value, a half-explained latent is missed.
_FEWEST_ROWS, _ROWS_PER_SQUARE = 50, 2.5


def find_dimension(reduced: Sample, held_out: Array, rng: np.random.Generator) -> Array:
    """`relevant_r_squared` by the keenest of three searches, or a refusal if rows are too few.

    A search among all reduced features needs a high threshold. The `held_out` latents need a lower
    one, but their folds blur the weak directions. The leading components need the lowest.
    """
    x, instruments = reduced.x, reduced.a.shape[1]
    found = max((relevant_r_squared(z, reduced, rng) for z in (x, held_out)), key=len)
    while len(found) < min(x.shape[1], instruments):
        more = relevant_r_squared(x[:, : len(found) + 1], reduced, rng, lenient=True)
        if len(more) <= len(found):
            _require_rows(x, instruments, len(found))
            break
        found = more
    return found


def _require_rows(x: Array, instruments: int, found: int) -> None:
    variances, needed = x[:_MOST_ROWS, :_MOST_SIZEABLE].var(0), _FEWEST_ROWS
    if (unused := (variances > _SIZEABLE * variances.max()).sum() - found) > 0:
        critical = np.sqrt(unused) + np.sqrt(instruments - found) + 1
        needed = max(needed, int(_ROWS_PER_SQUARE * critical**2))
    if len(x) < needed:
        raise NotIdentifiedError(
            f"{len(x):,} rows are too few to tell whether the instruments move more than {found} "
            f"latent(s); that takes {needed:,}. Give latent_dim if you know it."
        )


def relevant_r_squared(
    z: Array, sample: Sample, rng: np.random.Generator, lenient: bool = False
) -> Array:
    """For each relevant direction of the held-out latents `z`, the R² on A that it adds.

    Directions are taken from the strongest to the weakest. One is relevant if it predicts its own
    combination of instruments beyond any smooth function of the earlier ones, since a curved copy
    of those correlates with A too. The first always counts.

    A missed latent biases the effect, while a spare one only widens its interval. So if `lenient`,
    a substantial R² needs merely to pass what noise typically gives.
    """
    rows = some_rows(len(sample), _MOST_ROWS, rng)
    sample, widths = sample.take(rows), np.array([z.shape[1], sample.a.shape[1]])
    weights = sample.weights / sample.weights.sum()
    z, a = (whiten(values, sample.c, weights) for values in (z[rows], sample.a))
    to_z, correlations, to_a = np.linalg.svd(gram(z, a, weights), full_matrices=False)
    z, a = z @ to_z, a @ to_a.T
    r_squared = [correlations[0] ** 2]
    for j in range(1, len(correlations)):
        if correlations[j] ** 2 < LEAST_R_SQUARED:
            break
        count = min(_FEATURES_PER_LATENT * j, _MOST_FEATURES, len(z) // 10)
        earlier = np.hstack([z[:, :j], kernel_features(z[:, :j], count, rng)])
        new_z, new_a = residualise(np.column_stack([z[:, j], a[:, j]]), earlier, weights).T
        scores = (weights * new_z * new_a)[:, None]
        # The best direction was picked, so allow for a noise matrix's largest singular value.
        edge = np.sqrt(widths - j).sum()
        added = scores.sum() ** 2 / (weights @ new_z**2 + 1e-12)
        sd = np.linalg.norm(scores) * np.sqrt(design_effect(scores, sample))
        is_clear = scores.sum() >= (edge + 1) * sd and added >= LEAST_R_SQUARED
        if not (is_clear or (lenient and added >= max(_SUBSTANTIAL, edge**2 / len(z)))):
            break
        r_squared.append(added)
    return np.array(r_squared)
