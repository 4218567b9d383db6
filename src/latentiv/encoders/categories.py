"""What an encoder is given of the categories with many levels, and what it keeps of them."""

from dataclasses import replace

import numpy as np
from scipy.special import fdtri

from latentiv.core.layers import Scaler
from latentiv.core.level_scores import level_scores
from latentiv.core.levels import LevelTable
from latentiv.core.sample import Array, Context, Sample
from latentiv.encoders.base import Encoder
from latentiv.encoders.linear import linear_start
from latentiv.encoders.preprocessing.columns import fit_columns
from latentiv.encoders.preprocessing.reduction import (
    BATCH_LEVEL,
    LEAST_ACROSS,
    fitted_rows,
    reduce_features,
)
from latentiv.errors import NotIdentifiedError
from latentiv.linalg import gram, regress, residualise, whitener
from latentiv.records import record

_LEADING = 3  # components, among which a weak signal is not drowned


@record("encoder_with_levels")
class EncoderWithLevels(Encoder):
    """Reads the first `controls`, and takes each absorbed level's `shifts` off the features."""

    encoder: Encoder
    controls: int
    shifts: LevelTable | None

    @property
    def uses_controls(self) -> bool:
        return self.encoder.uses_controls or self.shifts is not None

    def encode_block(self, x: Array, c: Array) -> Array:
        x = x if self.shifts is None else x - self.shifts(c)
        return self.encoder.encode_block(x, c[:, : self.controls])

    def decode(self, z: Array) -> Array | None:
        return self.encoder.decode(z)


def beyond_levels(sample: Sample) -> Sample:
    """The sample with what all controls leave of its instruments, so that it needs no levels."""
    if (levels := sample.c_levels) is None:
        return replace(sample, a_levels=None, a_table=None)
    a = residualise(levels.within(sample.a), levels.within(sample.c), sample.weights)
    return replace(sample, a=a / (a.std(0) + 1e-300), a_levels=None, a_table=None, c_levels=None)


def with_feature_scores(sample: Sample, fewest: int, rng: np.random.Generator) -> Sample:
    """With a score for each direction of X that the levels move, and at least the `fewest`.

    A direction counts if the levels' variance along it passes the largest that noise gives.
    """
    if sample.a_levels is None:
        return sample
    x = _components(sample, rng)
    scores, weights = level_scores(sample, x), sample.weights
    within = gram(scores.fit.residuals, scores.fit.residuals, weights)
    within *= len(x) / max(len(x) - scores.fit.rank, 1)
    within += 1e-9 * np.diag(x.var(0))
    free = x if sample.c_levels is None else sample.c_levels.within(x)
    between = gram(residualise(free, sample.given_exogenous, weights), scores.values, weights)

    def moved(width: int) -> tuple[int, Array]:
        white = np.zeros((x.shape[1], width))
        white[:width] = whitener(within[:width, :width])
        sizes, axes = np.linalg.eigh(white.T @ (between + between.T) @ white / 2)
        edge = (np.sqrt(scores.fit.rank) + np.sqrt(width) + 1) ** 2 - scores.fit.rank
        return int((sizes * sample.effective_rows() > edge).sum()), white @ axes[:, ::-1]

    count, directions = moved(x.shape[1])
    if not count and not fewest:
        count, directions = moved(min(x.shape[1], _LEADING))
    if not (count or fewest or sample.a.size):
        raise NotIdentifiedError(
            "The instruments' levels show no sign of moving the features, so no effect can be "
            "estimated. Check that the rows are matched and the right columns are named, or use "
            "more rows."
        )
    return scores.joined(sample, directions[:, : max(count, fewest)])


def level_shifts(sample: Sample, context: Context) -> LevelTable | None:
    """Each absorbed level's shift of the features, if those act on them other than through Z."""
    levels, x = sample.c_levels, sample.x
    if levels is None or x.ndim > 2:
        return None
    scaler, weights = Scaler.fit(x), sample.weights
    x, dense = scaler(x), np.hstack([sample.a, sample.c])
    x -= dense @ (slopes := regress(levels.within(dense), levels.within(x), weights))
    table = levels.effects(x - np.average(x, 0, weights))
    shifts = table(levels.codes)
    inner = beyond_levels(replace(sample, x=x - shifts + dense @ slopes))
    try:
        z = linear_start(inner, context).z
    except NotIdentifiedError:  # which the encoder may yet overcome, with curves
        return None
    loadings = regress(z - residualise(z, inner.a, weights), inner.x, weights)
    along = np.linalg.qr(loadings.T)[0]

    def sizes(values: Array) -> Array:
        """The variance in all, and across the latents."""
        total = np.average(values**2, 0, weights).sum()
        return np.array([total, total - np.average((values @ along) ** 2, 0, weights).sum()])

    count = sum(map(len, levels.masses))
    noise = sizes(x - shifts) * count / max(len(x) - count, 1)
    total, across = sizes(shifts) - noise
    critical = fdtri(count, max(len(x) - count, 1), 1 - BATCH_LEVEL) - 1
    if across <= max(critical * noise[1], LEAST_ACROSS * total, 1e-9):
        return None
    return LevelTable(table.starts, table.values * scaler.scale)


def _components(sample: Sample, rng: np.random.Generator) -> Array:
    columns = fit_columns(sample.x[fitted_rows(sample, rng)]).plain
    unguided = replace(sample, a=sample.a[:, :0])
    return reduce_features(unguided, columns, np.zeros(len(sample), int), rng)[1].astype(float)
