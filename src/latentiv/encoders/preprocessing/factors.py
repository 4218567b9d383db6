"""Principal components of the scaled features, which fill missing values and replace outliers."""

import numpy as np
from scipy.linalg import qr

from latentiv.core.sample import Array
from latentiv.records import record

OUTLIER_SD = 4.5  # standard deviations, beyond which a cell is checked against the rest of its row
_MOST_COMPONENTS = 192  # bounds the cost for wide tables, and the size of a stored model
_EXACT_UP_TO = 1_000  # columns; the exact decomposition's cost is cubic, so more are sketched
_LEAST_NOISE = 3e-3  # keeps the precision finite where the features have no noise
_CONTRADICTED_SD = 6  # conditional ones; generous, since the features need not be Gaussian
_PREDICTABLE_SD = 0.7  # the rest of a row can contradict a cell if it explains half its variance
_ABSURD = 4  # times `outlier_sd`: so far out that no contradiction is needed
_LEAST_SHRINKAGE = 2.5  # a cell stays if the rest of its row predicts an extreme value too
_SOLVER_STEPS = 10  # conjugate gradients are exact for rows with up to this many unknown cells


@record("factors")
class Factors:
    """A Gaussian model: `variances` along orthonormal `axes`, and `rest` in other directions."""

    mean: Array
    axes: Array
    variances: Array
    rest: float
    outlier_sd: float

    @classmethod
    def fit(cls, values: Array, rng: np.random.Generator) -> Factors:
        mean = values.mean(0, dtype=float)
        centred = values - mean.astype(values.dtype)
        rows, width = centred.shape
        if width <= _EXACT_UP_TO:
            variances, axes = np.linalg.eigh((centred.T @ centred).astype(float) / rows)
        else:
            span = rng.standard_normal((rows, min(_MOST_COMPONENTS, rows)), centred.dtype)
            for _ in range(2):
                span = qr(centred @ (centred.T @ span), mode="economic", check_finite=False)[0]
            sketch = (centred.T @ span).astype(float)
            squares, rotation = np.linalg.eigh(sketch.T @ sketch)
            variances, axes = squares / rows, sketch @ rotation / np.sqrt(np.abs(squares) + 1e-300)
        kept = np.flatnonzero(variances > 1e-11 * variances[-1])[::-1][:_MOST_COMPONENTS]
        left = np.einsum("ij,ij->", centred, centred, dtype=float) / rows - variances[kept].sum()
        axes = axes[:, kept]
        # An axis's sign is arbitrary. Fixing it by the data makes the columns' order irrelevant.
        scores = centred[:2_000] @ axes.astype(centred.dtype)
        axes *= np.where((scores * scores * scores).sum(0) < 0, -1.0, 1.0)
        # Unless components were cut off, what is left is rounding and must not pass for noise.
        cut_off = len(kept) == _MOST_COMPONENTS < width
        rest = max(left, 0.0) / (width - len(kept)) if cut_off else 0.0
        return cls(mean, axes, variances[kept], rest, OUTLIER_SD)

    def repair(self, values: Array, checked: Array) -> Array:
        """Fill missing values, and replace far cells of `checked` columns that the row contradicts.

        A row that is extreme in many columns at once is believed. Works in place.
        """
        missing = np.isnan(values)
        far = (np.abs(values) > self.outlier_sd) & checked
        far[far.sum(1) > max(1, values.shape[1] // 4)] = False
        rows = np.flatnonzero((missing | far).any(1))
        if len(rows):
            seen, missing, far = values[rows], missing[rows], far[rows]
            expected, sd = self._expected(seen, missing | far), self.conditional_sd()
            contradicted = np.abs(seen - expected) > _CONTRADICTED_SD * sd
            contradicted &= sd < _PREDICTABLE_SD
            outliers = far & (contradicted | (np.abs(seen) > _ABSURD * self.outlier_sd))
            outliers &= np.abs(expected) < np.abs(seen) / _LEAST_SHRINKAGE
            values[rows] = np.where(missing | outliers, expected, seen)
        return values

    def whiten(self, values: Array, least_noise: float) -> tuple[Array, Array]:
        """Each row's components in sds, and its squared distance in all other directions."""
        centred = values - self.mean
        along = centred @ self.axes
        across = np.maximum((centred**2).sum(1) - (along**2).sum(1), 0)
        return along / np.sqrt(self.variances + least_noise), across / max(self.rest, least_noise)

    @property
    def _noise(self) -> float:
        return max(self.rest, _LEAST_NOISE)

    def _reliabilities(self) -> Array:
        """The fraction of each component's variance that is not noise."""
        return np.maximum(1 - self._noise / (self.variances + _LEAST_NOISE), 0)

    def conditional_sd(self) -> Array:
        return np.sqrt(self._noise / np.maximum(1 - self.axes**2 @ self._reliabilities(), 1e-12))

    def _expected(self, values: Array, unknown: Array) -> Array:
        """The conditional mean of the unknown cells, by conjugate gradients on all rows at once."""
        reliabilities = self._reliabilities()

        def precision(block: Array) -> Array:
            return (block - (block @ self.axes * reliabilities) @ self.axes.T) * unknown

        solution = np.where(unknown, 0.0, values - self.mean)
        direction = residual = -precision(solution)
        size = np.einsum("ij,ij->i", residual, residual)
        for _ in range(min(unknown.sum(1).max(), _SOLVER_STEPS)):
            image = precision(direction)
            step = (size / (np.einsum("ij,ij->i", direction, image) + 1e-30))[:, None]
            solution += step * direction
            residual = residual - step * image
            previous, size = size, np.einsum("ij,ij->i", residual, residual)
            direction = residual + (size / (previous + 1e-30))[:, None] * direction
        return solution + self.mean
