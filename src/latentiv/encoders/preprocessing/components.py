"""Principal components in a few passes over blocks, which stay sparse if they are.

Each pass multiplies a block of directions by the covariance, and all of them together span the
solution: the block Krylov method of Musco and Musco (2015).
"""

from dataclasses import replace
from functools import partial, reduce
from typing import NamedTuple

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
from latentiv.core.sample import Array, Sample
from latentiv.encoders.base import Compression
from latentiv.encoders.preprocessing.moved import moved_columns
from latentiv.encoders.preprocessing.shares import Shares, column_moments
from latentiv.errors import NotIdentifiedError
from latentiv.records import record

_BLOCK, _PASSES = 48, 4  # directions in each pass; twice as many come out well
_SPARE = 4  # components under the noise's edge, where a faint signal may still lie
_RARE = 0.1  # of the typical variance, added to each, so that a rare column is not blown up


@record("components")
class Components(Compression):
    """Of the `shares`' logarithms if there are any, and then followed by the depth.

    A missing value is its column's `mean`. Without `axes` the logarithms are kept as they are.
    The training rows' table is multiplied by `shrinkage`, so that it resembles that of new rows.
    """

    shares: Shares | None
    mean: Array
    axes: Array | None = None
    shrinkage: Array | None = None

    @property
    def notes(self) -> list[str]:
        notes = [self.shares.description] if self.shares else []
        if self.axes is not None:
            notes.append(f"The encoder reads {self.axes.shape[1]} components of the features.")
        return notes

    @property
    def least(self) -> float | None:
        return 0.0 if self.shares and self.shares.kind != "log-ratios" else None

    def of_block(self, block: Block) -> Array:
        values, depths = self.prepared(block)
        if self.axes is None:
            return np.hstack([as_dense(values), depths])
        return np.hstack([values @ self.axes - self.mean @ self.axes, depths])

    def as_read(self, table: Array) -> Array:
        return table if self.shrinkage is None else table @ np.linalg.inv(self.shrinkage)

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


class _Spectrum(NamedTuple):
    """Of the columns times `scale`: orthonormal `axes`, their variances, and each column's own."""

    scale: Array
    axes: Array
    variances: Array
    totals: Array

    def noise(self, count: int) -> Array:
        """Each column's variance beyond the leading components."""
        return np.maximum(self.totals - self.axes[:, :count] ** 2 @ self.variances[:count], 0)


def fit_components(
    x: Matrix, some: Sample, shares: Shares | None, rng: np.random.Generator
) -> tuple[Components, Array]:
    """The map for new rows, and the training rows' table. `some` of those rows are in memory."""
    start = Components(shares, np.zeros(x.shape[1], "f"))
    start = replace(start, mean=column_moments(start.prepared(some.x)[0])[0].astype("f"))
    if x.shape[1] <= NARROW:
        return start, start.compress(x)

    mean, spectrum = _leading(x, start, rng)
    spectrum = _as_factors(spectrum, _above_noise(spectrum, len(x)))
    count, values = len(spectrum.variances), start.prepared(some.x)[0]
    axes = spectrum.scale[:, None] * spectrum.axes
    moved = moved_columns(values, values @ axes.astype("f"), some)
    alone = np.equal.outer(np.arange(len(mean)), moved) * spectrum.scale[:, None]
    turn = mixing(count + len(moved))
    found = Components(shares, mean.astype("f"), (np.hstack([axes, alone]) @ turn).astype("f"))
    table = found.compress(x)
    factors = np.append(_out_of_sample(spectrum, len(x)), np.ones(len(moved)))
    shrinkage = np.eye(table.shape[1], dtype="f")
    shrinkage[: len(turn), : len(turn)] = turn.T * factors @ turn
    return replace(found, shrinkage=shrinkage), table @ shrinkage


def _leading(x: Matrix, start: Components, rng: np.random.Generator) -> tuple[Array, _Spectrum]:
    """The columns' means, and the leading components of the standardised columns."""
    probe = rng.standard_normal((x.shape[1], _BLOCK), np.float32)
    sums, squares, product = _total(x, partial(_moments, start, probe), 1)
    mean = sums / len(x)
    variance = np.maximum(squares / len(x) - mean**2, 0)
    if not (varies := variance > 1e-6 * mean**2).any():
        raise NotIdentifiedError("Every feature is constant, so the instruments move nothing.")
    floor = _RARE * np.median(variance[varies]) if start.shares else 0.0
    scale = varies / np.sqrt(np.where(varies, variance + floor, 1.0))

    def covariance_times(raw: Array, product: Array) -> Array:
        return np.asarray(scale[:, None] * (product / len(x) - np.outer(mean, mean @ raw)))

    spans: list[Array] = []
    image, images = covariance_times(probe, product), []
    for number in range(2, _PASSES + 1):
        for _ in range(2):  # the second round removes the first one's rounding
            image = image - sum(span @ (span.T @ image) for span in spans)
            image = np.linalg.qr(image)[0]
        spans.append(image)
        raw = (scale[:, None] * image).astype("f")
        (product,) = _total(x, partial(_product, start, raw), number)
        images.append(image := covariance_times(raw, product))
    variances, axes = _nystrom(np.hstack(spans), np.hstack(images), len(x) - 1)
    return mean, _Spectrum(scale, axes, variances, variance * scale**2)


def _noise_law(noise: Array, rows: int) -> tuple[float, float]:
    """The variance and the columns-to-rows ratio of the white noise that is most like this."""
    level = noise @ noise / (noise.sum() + 1e-300) + 1e-300
    return level, noise.sum() / level / rows


def _above_noise(spectrum: _Spectrum, rows: int) -> int:
    """How many components pass Marchenko and Pastur's edge. The others would only blur the fit."""
    count = 0
    while True:
        level, ratio = _noise_law(spectrum.noise(count), rows)
        above = int((spectrum.variances > level * (1 + np.sqrt(ratio)) ** 2).sum())
        if above <= count:
            return min(count + _SPARE, len(spectrum.variances))
        count = above


def _as_factors(spectrum: _Spectrum, count: int) -> _Spectrum:
    """The leading components with each column in units of its noise, as factor scores have it."""
    noise = spectrum.noise(count)
    sd = np.sqrt(noise + _RARE * np.median(spectrum.totals[spectrum.totals > 0]))
    loadings = spectrum.axes[:, :count] * np.sqrt(spectrum.variances[:count])
    axes, sizes, _ = np.linalg.svd(loadings / sd[:, None], full_matrices=False)
    return _Spectrum(spectrum.scale / sd, axes, sizes**2, spectrum.totals / sd**2)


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
    kept = slice(min(2 * _BLOCK, most))
    return sizes[kept] ** 2, axes[:, kept]


def _out_of_sample(spectrum: _Spectrum, rows: int) -> Array:
    """How much less of each component a new row shows than a row that the axes were fitted to.

    With λ the signal's variance over the noise's and γ the columns over the rows, that is
    λ / (λ + γ) (Lee, Zou and Wright 2010).
    """
    level, ratio = _noise_law(spectrum.noise(len(spectrum.variances)), rows)
    excess = spectrum.variances / level - 1 - ratio
    signal = np.maximum((excess + np.sqrt(np.maximum(excess**2 - 4 * ratio, 0))) / 2, ratio**0.5)
    return np.asarray(signal / (signal + ratio + 1e-300))
