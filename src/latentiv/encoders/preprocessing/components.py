"""Principal components in a few passes over blocks, which stay sparse if they are.

Each pass multiplies a block of directions by the covariance, and all of them together span the
solution: the block Krylov method of Musco and Musco (2015).
"""

from dataclasses import replace
from functools import partial, reduce

import numpy as np
from scipy.fft import dct

from latentiv.core.matrix import (
    NARROW,
    Block,
    Matrix,
    as_dense,
    as_floats,
    by_column,
    values_of,
    with_values,
)
from latentiv.core.sample import Array
from latentiv.encoders.base import Compression
from latentiv.encoders.preprocessing.shares import Shares, column_moments
from latentiv.errors import NotIdentifiedError
from latentiv.records import record

COMPONENTS = 48
_PASSES = 4
_RARE = 0.1  # of the typical variance, added to each, so that a rare column is not blown up


@record("components")
class Components(Compression):
    """Of the `shares`' logarithms if there are any, and then followed by the depth.

    A missing value is its column's `mean`. Without `axes` the logarithms are kept as they are.
    """

    shares: Shares | None
    mean: Array
    axes: Array | None = None

    @property
    def notes(self) -> list[str]:
        notes = [self.shares.description] if self.shares else []
        if self.axes is not None:
            notes.append(
                f"The encoder reads {self.axes.shape[1]} principal components of the features."
            )
        return notes

    def of_block(self, block: Block) -> Array:
        values, depths = self.prepared(block)
        if self.axes is None:
            return np.hstack([as_dense(values), depths])
        return np.hstack([values @ self.axes - self.mean @ self.axes, depths])

    def prepared(self, block: Block) -> tuple[Block, Array]:
        depths = np.zeros((block.shape[0], 0), "f")
        if self.shares is None:
            block = as_floats(block)
        else:
            block, logs = self.shares(block)
            depths = logs[:, None]
        values = values_of(block).astype("f", copy=False)
        if (is_missing := np.isnan(values)).any():
            values = np.where(is_missing, by_column(block, self.mean), values)
        return with_values(block, values), depths


def mixing(count: int) -> Array:
    """A rotation that gives components like variances, which standardising then leaves alone."""
    return np.asarray(dct(np.eye(count), norm="ortho", type=4))


def fit_components(
    x: Matrix, few: Block, shares: Shares | None, rng: np.random.Generator
) -> tuple[Components, Array]:
    """The map for new rows, and the training rows' table. `few` are some of those rows."""
    start = Components(shares, np.zeros(x.shape[1], "f"))
    start = replace(start, mean=column_moments(start.prepared(few)[0])[0].astype("f"))
    if x.shape[1] <= NARROW:
        return start, start.compress(x)

    probe = rng.standard_normal((x.shape[1], COMPONENTS), np.float32)
    sums, squares, product = _total(x, partial(_moments, start, probe), 1)
    mean = sums / len(x)
    variance = np.maximum(squares / len(x) - mean**2, 0)
    if not (varies := variance > 1e-6 * mean**2).any():
        raise NotIdentifiedError("Every feature is constant, so the instruments move nothing.")
    floor = _RARE * np.median(variance[varies]) if shares else 0.0
    scale = (varies / np.sqrt(np.where(varies, variance + floor, 1.0)))[:, None]

    def covariance_times(raw: Array, product: Array) -> Array:
        return np.asarray(scale * (product / len(x) - np.outer(mean, mean @ raw)))

    spans: list[Array] = []
    image, images = covariance_times(probe, product), []
    for number in range(2, _PASSES + 1):
        for _ in range(2):  # the second round removes the first one's rounding
            image = image - sum(span @ (span.T @ image) for span in spans)
            image = np.linalg.qr(image)[0]
        spans.append(image)
        raw = (scale * image).astype("f")
        (product,) = _total(x, partial(_product, start, raw), number)
        images.append(image := covariance_times(raw, product))
    variances, axes = _nystrom(np.hstack(spans), np.hstack(images), len(x) - 1)
    turn = mixing(len(variances))
    found = Components(shares, mean.astype("f"), (scale * axes @ turn).astype("f"))
    table, count = found.compress(x), len(variances)
    # The columns that are mostly noise, in units of the typical one.
    noise = variance * scale[:, 0] ** 2 - axes**2 @ variances
    shrinkage = _out_of_sample(variances, np.maximum(noise[varies], 0), len(x))
    table[:, :count] = table[:, :count] @ (turn.T * shrinkage @ turn).astype("f")
    return found, table


def _total(x: Matrix, function: partial[tuple[Array, ...]], number: int) -> list[Array]:
    def add(totals: list[Array], more: tuple[Array, ...]) -> list[Array]:
        return [np.add(total, part, dtype=float) for total, part in zip(totals, more, strict=False)]

    return reduce(add, x.map(function, f"components, pass {number}"), [np.zeros(())] * 3)


def _moments(start: Components, axes: Array, block: Block) -> tuple[Array, ...]:
    values, _ = start.prepared(block)
    mean, variance = column_moments(values)
    return block.shape[0] * mean, block.shape[0] * (variance + mean**2), values.T @ (values @ axes)


def _product(start: Components, axes: Array, block: Block) -> tuple[Array, ...]:
    values, _ = start.prepared(block)
    return (values.T @ (values @ axes),)


def _nystrom(span: Array, image: Array, most: int) -> tuple[Array, Array]:
    """The leading eigenvalues and axes of a covariance, from its `image` of a `span`."""
    inner = span.T @ image
    values, vectors = np.linalg.eigh((inner + inner.T) / 2)
    is_real = values > 1e-5 * values[-1]  # the products are in single precision
    half = image @ (vectors[:, is_real] / np.sqrt(values[is_real]))
    axes, sizes, _ = np.linalg.svd(half, full_matrices=False)
    kept = slice(min(COMPONENTS, most))
    return sizes[kept] ** 2, axes[:, kept]


def _out_of_sample(variances: Array, noise: Array, rows: int) -> Array:
    """How much less of each component a new row shows than a row that the axes were fitted to.

    With λ the signal's variance over the noise's and γ the columns over the rows, that is
    λ / (λ + γ) (Lee, Zou and Wright 2010).
    """
    level = noise @ noise / (noise.sum() + 1e-300) + 1e-300
    ratio = noise.sum() / level / rows
    excess = variances / level - 1 - ratio
    signal = np.maximum((excess + np.sqrt(np.maximum(excess**2 - 4 * ratio, 0))) / 2, ratio**0.5)
    return np.asarray(signal / (signal + ratio + 1e-300))
