"""The default encoder together with the first stage's terms, which its prior is linear in.

Curvature in E[X | A] may belong to g or to the first stage. A linear prior is tried first, since it
pins Z down best. Terms enter where the latents that it finds still curve in A, and the encoder is
then trained again; Z is identified by V's independence of A.
"""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from latentiv.core.clusters import with_real_dependence
from latentiv.core.layers import Scaler
from latentiv.core.moments import kernel_features
from latentiv.core.sample import Array, Context, Sample, some_rows
from latentiv.encoders.base import EncoderMethod, Representation
from latentiv.encoders.categories import beyond_levels
from latentiv.encoders.identity import Identity, IdentityEncoder, redundant_columns
from latentiv.errors import NotIdentifiedError
from latentiv.inference.control_terms import with_control_terms
from latentiv.linalg import canonical, residualise, whiten
from latentiv.stages.condensing import condensed
from latentiv.stages.first_stage import FirstStage, expanded
from latentiv.stages.independence import has_atom, is_independent
from latentiv.stages.iv_moments import fit_iv_moments, meets_iv_moments
from latentiv.stages.selection.candidates import shapes_of
from latentiv.stages.selection.choices import (
    CLEAR_CURVATURE,
    added_r_squared,
    assignment_terms,
    exogenous_terms,
    first_stage_terms,
)
from latentiv.stages.selection.search import build_terms
from latentiv.stages.terms import Rows, Term

MOST_TREATMENTS = 4  # more features, unless binary, are taken for measurements of something hidden
_LEAST_R_SQUARED = 0.01  # of each of several features, for it to count as a treatment of its own
_SUMMARY_CELLS, _SUMMARY_ROWS, _COMPONENTS = 4_000_000, 10_000, 4
_MISSED_VARIANCE = 0.02  # of the features, from which a term points to a latent that was missed


def learn_with_terms(method: EncoderMethod, sample: Sample, context: Context) -> Representation:
    required = assignment_terms(sample, context)
    sample = with_real_dependence(sample)
    if (observed := _as_treatment(sample, context, required)) is not None:
        return observed
    try:
        learned = _fit(method, sample, context, required)
    except NotIdentifiedError:  # a response shaped like a U has no line to show
        terms = _missed_terms(None, sample, context, required)
        if not _of_instruments(terms):
            raise
        return _refit(method, sample, context, required, terms)
    z, is_kept = learned.latents.z, isinstance(learned.encoder, IdentityEncoder)
    is_treatment = is_kept and z.shape[1] <= MOST_TREATMENTS
    known = condensed(sample, z)
    terms = first_stage_terms(z, known, context, required, True if is_treatment else None)
    if is_kept:
        return _noting(learned, terms)
    more = terms if z.shape[1] == sample.features else _missed_terms(z, sample, context, terms)
    if more is not terms:
        return _refit(method, sample, context, required, more)
    white = whiten(z, known.c, sample.weights)
    if added_r_squared(white, known, required, terms) > CLEAR_CURVATURE:
        # More terms would let a distorted copy of a latent pass for another.
        return _refit(method, sample, replace(context, latent_dim=z.shape[1]), required, terms)
    return _noting(learned, terms)


def _fit(
    method: EncoderMethod, sample: Sample, context: Context, terms: tuple[Term, ...]
) -> Representation:
    learned = method.fit(beyond_levels(expanded(sample, terms)), context)
    return replace(learned, encoder=with_control_terms(learned.encoder, terms))


def _refit(
    method: EncoderMethod,
    sample: Sample,
    context: Context,
    required: tuple[Term, ...],
    terms: tuple[Term, ...],
) -> Representation:
    """The terms came from rougher latents, so they are tested once more on the final ones."""
    learned = _fit(method, sample, context, terms)
    z, curved = learned.latents.z, _of_instruments(terms)
    return _noting(learned, first_stage_terms(z, condensed(sample, z), context, required, curved))


def _of_instruments(terms: Iterable[Term]) -> bool:
    return any("a" in term.sources for term in terms)


def _noting(learned: Representation, terms: tuple[Term, ...]) -> Representation:
    return replace(learned, latents=replace(learned.latents, terms=terms))


def _as_treatment(
    sample: Sample, context: Context, required: tuple[Term, ...]
) -> Representation | None:
    """A few features as they are, unless the data call for another scale of them."""
    x, width = sample.x, sample.features
    if x.ndim > 2 or width > sample.a.shape[1] or np.isnan(x).any():
        return None
    if width > MOST_TREATMENTS and not ((x == x.min(0)) | (x == x.max(0))).all():
        return None
    if context.latent_dim not in (None, width) or redundant_columns(sample):
        return None
    kept = Identity().fit(sample, context)
    z = kept.latents.z
    terms = first_stage_terms(z, condensed(sample, z), context, required, curved=True)
    sample = condensed(sample, z, terms)
    if width > 1 and context.latent_dim is None:
        wide = expanded(sample, terms)
        free, a = (residualise(values, wide.c, wide.weights) for values in (z / z.std(0), wide.a))
        by_chance = 3 * a.shape[1] / len(sample)
        if canonical(free, a, wide.weights)[0][-1] ** 2 < _LEAST_R_SQUARED + by_chance:
            return None
    first_stage = FirstStage.fit(z, sample, terms)
    rows = Rows.of(sample, z, z - first_stage.mean(sample.a, sample.c))
    if has_atom(z) or is_independent(rows, terms, observed=True):
        return _noting(kept, terms)
    of_controls = tuple(term for term in terms if term.sources == {"c"})
    rows = rows.within()
    straight = fit_iv_moments(rows, first_stage, of_controls, may_curve=False)
    return _noting(kept, terms) if meets_iv_moments(straight, rows) else None


def _missed_terms(
    z: Array | None, sample: Sample, context: Context, known: tuple[Term, ...]
) -> tuple[Term, ...]:
    """`known`, and the terms that move the features other than through the latents `z`."""
    rng = context.rng("missed terms")
    limit = int(np.clip(_SUMMARY_CELLS // sample.features, 500, _SUMMARY_ROWS))
    rows = some_rows(len(sample), limit, rng)
    few = sample.take(rows)
    x = Scaler.fit(few.x)(few.x).clip(-4, 4)
    x /= np.sqrt(x.var(0).sum()) + 1e-300
    smooth = few.c
    if z is not None:
        white = whiten(z[rows], few.c[:, :0], few.weights)
        smooth = np.hstack([smooth, white, kernel_features(white, min(len(x) // 20, 48), rng)])
    left = residualise(x, smooth, few.weights)
    sketch = np.linalg.qr(left.T @ (left @ rng.normal(size=(left.shape[1], 2 * _COMPONENTS))))[0]
    leading = np.linalg.svd(left @ sketch, full_matrices=False)[2][:_COMPONENTS].T
    found = exogenous_terms(left @ sketch @ leading, few, context, known, _MISSED_VARIANCE)
    variables = context.exogenous(sample)
    names = {term.name for term in known}
    if not _of_instruments(term for term in found if term.name not in names):
        return known
    # Built again, so that they are centred on all rows.
    return build_terms(Rows.of(sample), variables, shapes_of(found, variables))
