"""Splits each action's effect into the part through the treatment and the direct rest.

Valid actions lie on one plane through the latents' shifts. Those that leak are found by constrained
maximum likelihood, and the likely sets of them are averaged (Xue, Shen and Pan 2021).
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import chdtri, softmax

from latentiv.core.sample import Array, chunks
from latentiv.inference.actions import Actions, Line, quadratic

_LEVEL = 0.01  # that any valid action is taken for leaky
_STARTS, _FOLLOWED, _STEPS = 300, 8, 10  # planes through a few actions; the best; their refits
_LEAST_WEIGHT = 0.02  # of a set of leaks, which moves no answer below that
_ALONE = 1e-3  # of an action's precision: with less left, no other action moves its direction


class Part(NamedTuple):
    value: Array
    variance: Array


class Split(NamedTuple):
    total: Part
    through: Part
    direct: Part
    leaky: Array


@dataclass(frozen=True)
class Mediation:
    """`distortion` is the share of an action's effect by which imperfect latents may miss it."""

    actions: Actions
    distortion: float

    def split(self, rows: Array, references: Array) -> Split:
        """Each action in `rows` against its reference; a number has the reference -1."""
        count, found = len(self._outcome), []
        for block in chunks(len(rows), 4 * count):
            own, reference = rows[block], references[block]
            change = np.equal.outer(own, np.arange(count)).astype(float)
            change -= np.equal.outer(reference, np.arange(count))
            found.append(self._of_changes(own, change))
        total, through, direct = (Part(*values) for values in np.concatenate(found, 2))
        return Split(total, through, direct, self.leaky[rows])

    @property
    def leaky(self) -> Array:
        chances = (weight * ~line.valid for weight, line in self.lines)
        return np.asarray(sum(chances, np.zeros(len(self._outcome))) > 0.5)

    @cached_property
    def lines(self) -> list[tuple[float, Line]]:
        """The likely planes with their weights; none if no plane suits most of the actions."""
        if self.actions.spare < 1:
            return []
        every = np.ones(len(self._outcome), bool)
        found = {}
        for valid in [every, *self._starts(self.actions.line(self._outcome, every))]:
            for _ in range(_STEPS):
                line = self.actions.line(self._outcome, valid)
                if np.array_equal(valid, valid := self._misfit(line.coef, line) < self._cut):
                    break
            leaks = (~line.valid).sum()
            if np.array_equal(valid, line.valid) and leaks < min(
                self.actions.spare, len(valid) / 2
            ):
                found[valid.tobytes()] = line
        lines = list(found.values())
        if not lines:
            return []
        weights = softmax([-self._loss(line.coef, line) / 2 for line in lines])
        weights *= weights >= _LEAST_WEIGHT
        return [(w / weights.sum(), line) for w, line in zip(weights, lines, strict=True) if w]

    @cached_property
    def _curved(self) -> Array:
        """What no plane explains of the curved part, and of the draws of its error."""
        curved, design = self.actions.form.curved, self.actions.design
        if not curved.shape[1]:
            return np.zeros((len(curved), 1))
        weights = 1 / (self._total_covariance.diagonal() + 1e-300)
        scaled = np.sqrt(weights)[:, None]
        return np.asarray(curved - design @ np.linalg.lstsq(design * scaled, curved * scaled)[0])

    @cached_property
    def _outcome(self) -> Array:
        return np.asarray(self.actions.form.effects[:, 0] - self._curved[:, 0])

    @cached_property
    def _of_outcome(self) -> Array:
        return np.eye(1 + self.actions.latents)[0]

    @cached_property
    def _total_covariance(self) -> sparse.csr_array:
        return self.actions.form.covariance(self._of_outcome, self._of_outcome)

    @property
    def _cut(self) -> float:
        return float(chdtri(1, _LEVEL / len(self._outcome)))

    def _errors(self, line: Line) -> sparse.csr_array:
        """The covariance of the actions' distances from the plane, without the curve's error."""
        moved = self.actions.form.effects[:, 1:] @ line.slopes + self._curved[:, 0]
        members = self.actions.design[:, self.actions.latents :]
        bias = self.distortion * (moved - members @ (moved @ members / members.sum(0)))
        return self.actions.form.covariance(line.error, line.error) + sparse.diags_array(bias**2)

    def _misfit(self, coef: Array, noise_at: Line) -> Array:
        variance = self._errors(noise_at).diagonal() + (self._curved[:, 1:] ** 2).sum(1)
        return np.asarray((self._outcome - coef @ self.actions.design.T) ** 2 / (variance + 1e-300))

    def _loss(self, coef: Array, noise_at: Line) -> Array:
        return np.asarray(np.minimum(self._misfit(coef, noise_at), self._cut).sum(-1))

    def _starts(self, plain: Line) -> Array:
        """The actions that suit each of the best planes through a few of them."""
        design, rng = self.actions.design, np.random.default_rng(0)
        few = np.array([rng.choice(len(design), design.shape[1], False) for _ in range(_STARTS)])
        planes = (np.linalg.pinv(design[few]) @ self._outcome[few, None])[:, :, 0]
        suited = self._misfit(planes, plain)[np.argsort(self._loss(planes, plain))] < self._cut
        return np.asarray(
            suited[np.sort(np.unique(suited, axis=0, return_index=True)[1])[:_FOLLOWED]]
        )

    def _of_changes(self, own: Array, change: Array) -> Array:
        """(total, through or direct; value or variance; action)."""
        total = change @ self.actions.form.effects[:, 0]
        of_total = quadratic(change, self._total_covariance, change)
        if not self.lines:
            return np.array([[total, of_total], *np.full((2, 2, len(own)), np.nan)])
        weights = np.array([weight for weight, _ in self.lines])
        each = np.array([self._direct(line, own, change) for _, line in self.lines])
        direct, of_direct, shared = np.tensordot(weights, each, 1)
        of_direct += weights @ (each[:, 0] - direct) ** 2
        of_through = np.maximum(of_total - 2 * shared + of_direct, 0)
        return np.array([[total, of_total], [total - direct, of_through], [direct, of_direct]])

    def _direct(self, line: Line, own: Array, change: Array) -> Array:
        """Its value, variance and covariance with the total, on the other actions' slopes."""
        design, rows = self.actions.design, np.arange(len(own))
        precision = line.precision[own]
        left = precision.toarray() - precision @ design @ line.influence
        is_alone = left[rows, own] < _ALONE * line.precision.diagonal()[own]
        leak = left / np.where(line.valid[own] & ~is_alone, left[rows, own], np.inf)[:, None]
        predicted = change @ design @ line.influence
        direct = change - predicted + predicted[rows, own, None] * leak
        direct[is_alone & line.valid[own]] = np.nan
        variance = quadratic(direct, self._errors(line), direct)
        variance += ((direct @ self._curved[:, 1:]) ** 2).sum(1)
        with_total = self.actions.form.covariance(self._of_outcome, line.error)
        return np.array([direct @ self._outcome, variance, quadratic(change, with_total, direct)])
