"""What the instruments do to the outcome and to the latents, which needs only randomisation."""

from dataclasses import replace
from itertools import combinations

import numpy as np
from scipy import sparse

from latentiv.core.level_scores import fit_levels
from latentiv.core.sample import Array, Sample
from latentiv.inference.level_effects import arm_effects
from latentiv.linalg import gram, rows_of, side_by_side
from latentiv.records import record
from latentiv.stages.sandwich import Equations, pseudo_events, regression_stage, sandwich
from latentiv.stages.terms import products


@record("reduced_form")
class ReducedForm:
    """`effects` has a row for each column of the instruments, and then for each of many levels.

    Its columns are the outcome and the latents. `of_columns` is the first rows' covariance, as
    (row, target, row, target), and `of_levels` that of each level, whose errors are independent.
    Were all rows' errors alike, those would be `noise` times `column_design` and `level_design`.
    `freedom` counts the degrees of freedom behind each row. `curved` has the same rows, for the
    curved part of the treatment's effect and then for draws of its error.
    """

    effects: Array
    of_columns: Array
    of_levels: Array
    noise: Array
    column_design: Array
    level_design: Array
    freedom: Array
    curved: Array

    @classmethod
    def of(cls, sample: Sample, z: Array, curves: Array) -> ReducedForm:
        """`sample.c` holds the controls' terms, and `curves` each row's value for `curved`."""
        given, targets = sample.given_widths[0], side_by_side(sample.y[:, None], z, curves)
        count = 1 + z.shape[1]
        targets = targets - np.average(targets, 0, sample.weights)
        columns = _of_columns(sample, targets, count, given)
        if sample.a_levels is None:
            return columns
        fit = fit_levels(sample, targets)
        residuals, weights = fit.residuals[:, :count], sample.weights / sample.weights.mean()
        of_levels, freedom = _level_covariances(sample, targets[:, :count])
        masses = np.hstack([np.bincount(codes, weights) for codes in sample.a_levels.codes.T])
        return replace(
            columns,
            effects=np.vstack([columns.effects, fit.table.values[:, :count]]),
            of_levels=of_levels,
            noise=gram(residuals, residuals, weights),
            level_design=1 / masses,
            freedom=np.append(columns.freedom, np.minimum(freedom, sample.units - 1)),
            curved=np.vstack([columns.curved, fit.table.values[:, count:]]),
        )

    def mapped(self, matrix: Array) -> ReducedForm:
        """With these combinations in place of the columns' rows."""
        count = len(self.column_design)
        effects, curved = (
            np.vstack([matrix @ each[:count], each[count:]]) for each in (self.effects, self.curved)
        )
        # A combination is known no better than the part that weighs most in it.
        shares = matrix**2 * np.diag(self.column_design)
        freedom = self.freedom[shares.argmax(1)] if count else self.freedom[:0]
        return replace(
            self,
            effects=effects,
            of_columns=np.einsum(
                "ai,iujv,bj->aubv", matrix, self.of_columns, matrix, optimize=True
            ),
            column_design=matrix @ self.column_design @ matrix.T,
            freedom=np.append(freedom, self.freedom[count:]),
            curved=curved,
        )

    def covariance(self, left: Array, right: Array) -> sparse.csr_array:
        """Of the rows of `effects @ left` with those of `effects @ right`."""
        of_columns = np.einsum("iujv,u,v->ij", self.of_columns, left, right)
        return stacked(of_columns, self.of_levels @ right @ left)


def stacked(block: Array, diagonal: Array) -> sparse.csr_array:
    """A dense block and then a diagonal."""
    return sparse.block_diag([sparse.coo_array(block), sparse.diags_array(diagonal)], "csr")


def _of_columns(sample: Sample, targets: Array, count: int, given: int) -> ReducedForm:
    scale = np.sqrt(sample.weights / sample.weights.mean())[:, None]
    design = side_by_side(sample.a, sample.c, np.ones((len(sample), 1))) * scale
    if sample.c_levels is not None:
        targets = sample.c_levels.within(targets)
    stage, scaled = regression_stage(design), targets * scale
    coef = stage.bread @ (design.T @ scaled)
    residuals = scaled[:, :count] - design @ coef[:, :count]
    matrix, freedom = np.zeros((0, 0)), np.zeros(0)
    if given:

        def at(rows: Array) -> Equations:
            some = rows_of(design, rows)
            return Equations(some, lambda own, errors: products(some[own], errors))

        joint = replace(stage, at=at, bread=np.kron(stage.bread, np.eye(count)))
        fitted = sample.y - residuals[:, 0] / scale[:, 0]
        covariance = sandwich(
            [joint], residuals, sample, pseudo_events(sample, fitted, scale[:, 0])
        )
        own = np.eye(given * count, len(joint.bread))
        matrix, variance = covariance.of(own), covariance.variance(own[::count])
        freedom = (variance.doubt / (variance.value + 1e-300)).clip(len(sample) ** -0.5, 1) ** -2
    return ReducedForm(
        effects=coef[:given, :count],
        of_columns=matrix.reshape(given, count, given, count),
        of_levels=np.zeros((0, count, count)),
        noise=residuals.T @ residuals / len(sample),
        column_design=stage.bread[:given, :given],
        level_design=np.zeros(0),
        freedom=np.minimum(freedom, sample.units - 1),
        curved=coef[:given, count:],
    )


def _level_covariances(sample: Sample, targets: Array) -> tuple[Array, Array]:
    """From the variances of the targets and of their sums; with the degrees of freedom."""
    sd = targets.std(0) + 1e-300

    def variance(values: Array) -> Array:
        return arm_effects(sample, values, of_outcome=False).values[:, 1]

    own = [variance(column) for column in (targets / sd).T]
    found = np.einsum("ul,uv->luv", own, np.eye(len(sd)))
    for u, v in combinations(range(len(sd)), 2):
        of_sum = variance(targets[:, u] / sd[u] + targets[:, v] / sd[v])
        found[:, u, v] = found[:, v, u] = (of_sum - own[u] - own[v]) / 2
    found *= np.outer(sd, sd)
    _, found[:, 0, 0], doubt = arm_effects(sample, targets[:, 0], of_outcome=True).values.T
    return found, (found[:, 0, 0] / (doubt + 1e-300)) ** 2
