"""Principal components of the scaled features, and the repair of gaps and wild cells from them."""

import numpy as np
from scipy.linalg import qr

from latentiv.core.sample import Array
from latentiv.records import record

OUTLIER_SD = 4.5  # standard deviations, beyond which a cell is checked against the rest of its row
_MOST_COMPONENTS = 192
_EXACT_UP_TO = 1_000
_LEAST_NOISE = 3e-3


@record("factors")
class Factors:
    """A Gaussian model: `variances` along orthonormal `axes`, and `rest` in other directions."""

    mean: Array
    axes: Array
    variances: Array
    rest: float
    outlier_sd: float

    @classmethod
    def fit(cls, values: Array, rng: np.random.Generator) -> "Factors":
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
        rest = (
            max(left, 0.0) / (width - len(kept)) if len(kept) == _MOST_COMPONENTS < width else 0.0
        )
        return cls(mean, axes, variances[kept], rest, OUTLIER_SD)

    def repair(self, values: Array, checked: Array) -> Array:
        """Fill gaps, and replace far cells of `checked` columns that the row contradicts.

        A row that is extreme in many columns at once is believed. Works in place.
        """
        gaps = np.isnan(values)
        far = (np.abs(values) > self.outlier_sd) & checked
        far[far.sum(1) > max(1, values.shape[1] // 4)] = False
        rows = np.flatnonzero((gaps | far).any(1))
        if len(rows):
            seen, gaps, far = values[rows], gaps[rows], far[rows]
            expected = self._expected(seen, gaps | far)
            doubt = self._conditional_sd()
            contradicted = (np.abs(seen - expected) > 6 * doubt) & (doubt < 0.7)
            wild = far & (contradicted | (np.abs(seen) > 4 * self.outlier_sd))
            wild &= np.abs(expected) < np.abs(seen) / 2.5
            values[rows] = np.where(gaps | wild, expected, seen)
        return values

    def _noise_and_shares(self) -> tuple[float, Array]:
        """The variance of independent noise, and each component's share that is not noise."""
        noise = max(self.rest, _LEAST_NOISE)
        return noise, np.maximum(1 - noise / (self.variances + _LEAST_NOISE), 0)

    def _conditional_sd(self) -> Array:
        noise, shares = self._noise_and_shares()
        return np.sqrt(noise / np.maximum(1 - self.axes**2 @ shares, 1e-12))

    def _expected(self, values: Array, unknown: Array) -> Array:
        """The conditional mean of the unknown cells, by conjugate gradients on all rows at once."""
        shares = self._noise_and_shares()[1]

        def precision(block: Array) -> Array:
            return (block - (block @ self.axes * shares) @ self.axes.T) * unknown

        solution = np.where(unknown, 0.0, values - self.mean)
        direction = residual = -precision(solution)
        size = np.einsum("ij,ij->i", residual, residual)
        for _ in range(min(unknown.sum(1).max(), 10)):
            image = precision(direction)
            step = (size / (np.einsum("ij,ij->i", direction, image) + 1e-30))[:, None]
            solution += step * direction
            residual = residual - step * image
            previous, size = size, np.einsum("ij,ij->i", residual, residual)
            direction = residual + (size / (previous + 1e-30))[:, None] * direction
        return solution + self.mean
