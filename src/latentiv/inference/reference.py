"""The training rows in brief: what predictions average over."""

from dataclasses import replace

import numpy as np

from latentiv.core.layers import Scaler
from latentiv.core.sample import Array, chunks, some_rows
from latentiv.linalg import gram, inverse_root, root, whitener
from latentiv.records import record
from latentiv.stages.outcome import OutcomeModel
from latentiv.stages.terms import Points, Rows, design_of, products

KEPT_ROWS = 2048  # once their moments are matched, more rows change no average noticeably
_ROWS_PER_COLUMN = 8  # with fewer, matching a covariance would distort the rows
_MOST_CROSSED = 5  # latents, beyond which a few rows cannot match all their products
_INSIDE = 0.95  # the share of the control variables that count as their range


@record("reference_sample")
class ReferenceSample:
    """Control variables and controls of a few rows, and the mean row of the outcome's design.

    `weights` add up to one. `units` counts the independent units: clusters, or else rows.
    Fewer rows keep the means and V's covariance, or `jointly` that of V and the controls, which
    products with the controls need. Under a curved link a mean hangs on the tails, so there they
    keep the means of the `guides`: each row's outcome in some typical settings, over its average.
    """

    v: Array
    c: Array
    weights: Array
    mean_design: Array
    units: int
    jointly: bool = False
    guides: Array | None = None

    @classmethod
    def of(
        cls, outcome: OutcomeModel, rows: Rows, rng: np.random.Generator, jointly: bool
    ) -> ReferenceSample:
        sample = rows.sample
        weights = sample.weights / sample.weights.sum()
        mean_design = sum(
            weights[block] @ design_of(outcome.terms, rows.points(block))
            for block in chunks(len(rows), len(outcome.coef))
        )
        every = cls(rows.v, sample.c, weights, np.asarray(mean_design), sample.units, jointly)
        if outcome.link.is_linear:
            return every._matched(some_rows(len(rows), KEPT_ROWS, rng))
        return replace(every, guides=_guides(outcome, rows)).thinned(KEPT_ROWS)

    def thinned(self, count: int) -> ReferenceSample:
        if len(self.v) <= count:
            return self
        if self.guides is not None:
            return self._calibrated(self.guides, count)
        return self._matched(np.linspace(0, len(self.v) - 1, count).astype(int))

    def axes(self, shifts: Array) -> Array:
        """Two points on each principal axis of the rows' `shifts`, with their covariance."""
        half = root(gram(shifts, shifts, self.weights)).T * np.sqrt(shifts.shape[1])
        return np.vstack([half, -half])

    def beyond(self, v: Array, grad_v: Array) -> Array:
        """How much a function with this gradient changes between the rows' range and `v`."""
        white = inverse_root(gram(self.v, self.v, self.weights))
        edge = np.quantile(np.linalg.norm(self.v @ white, axis=1), _INSIDE)
        distance = np.maximum(np.linalg.norm(v @ white, axis=1), edge)
        return np.asarray((v * grad_v).sum(1) * (1 - edge / (distance + 1e-300)))

    def _calibrated(self, guides: Array, count: int) -> ReferenceSample:
        """A systematic sample in proportion to the guides, with regression weights.

        Those match the means of the guides, and V's moments (Deville and Särndal 1992).
        """
        size = 1 + guides.sum(1)
        order = np.argsort(size, kind="stable")
        edges = np.cumsum((self.weights * size)[order])
        picks = order[np.searchsorted(edges, (np.arange(count) + 0.5) / count * edges[-1])]
        kept, times = np.unique(picks, return_counts=True)
        weights = times / size[kept] * edges[-1] / count
        v = Scaler.fit(self.v)(self.v)
        squares = products(v, v) if v.shape[1] <= _MOST_CROSSED else v**2
        matched = np.column_stack([guides, v, squares, np.ones(len(v))])
        few = matched[kept]
        missed = self.weights @ matched - weights @ few
        tilt = np.linalg.lstsq(gram(few, few, weights), missed / weights.sum(), rcond=1e-8)[0]
        weights *= np.maximum(1 + few @ tilt, 1e-6)
        thin = replace(self, v=self.v[kept], c=self.c[kept], guides=guides[kept])
        return replace(thin, weights=weights / weights.sum())

    def _matched(self, kept: Array | slice) -> ReferenceSample:
        """Some rows, moved to match the moments of all, which removes most of their noise."""
        weights, dim = self.weights[kept] / self.weights[kept].sum(), self.v.shape[1]
        every = np.hstack([self.v, self.c])
        mean, few = self.weights @ every, every[kept] - weights @ every[kept]
        jointly = self.jointly and _ROWS_PER_COLUMN * every.shape[1] <= len(few)
        matched = slice(None if jointly else dim)
        scale = Scaler.fit(every[:, matched]).scale
        centred, scaled = (every - mean)[:, matched] / scale, few[:, matched] / scale
        covariance = gram(centred, centred, self.weights)
        to_all = whitener(gram(scaled, scaled, weights)) @ whitener(covariance) @ covariance
        few[:, matched] = scaled @ to_all * scale
        return replace(self, v=few[:, :dim], c=few[:, dim:] + mean[dim:], weights=weights)


def _guides(outcome: OutcomeModel, rows: Rows) -> Array:
    """With the treatment or the action set, each at the row's own controls and at their mean."""
    predictor = outcome.predictor(rows.z.shape[1], rows.sample.c.shape[1])
    weights = rows.sample.weights
    centre, guides = np.average(rows.z, 0, weights), np.empty((len(rows), 4))
    for block in chunks(len(rows), len(outcome.coef)):
        v, c = rows.v[block], rows.sample.c[block]
        settings = [Points(at, z=z, v=v) for z in (centre + 0 * v, centre + v) for at in (c, 0 * c)]
        guides[block] = outcome.link.mean(np.column_stack([*map(predictor, settings)]))
    return guides / (np.average(guides, 0, weights) + 1e-300)
