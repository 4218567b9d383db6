"""Which terms each stage looks for, and against which targets."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from latentiv.core.sample import Array, Context, Sample, Variable, some_rows
from latentiv.linalg import gram, residualise, whiten
from latentiv.stages.first_stage import FirstStage, expanded
from latentiv.stages.independence import dependence
from latentiv.stages.selection.candidates import Shape, shapes_of
from latentiv.stages.selection.search import Rules, build_terms, choose_terms
from latentiv.stages.splines import Spline
from latentiv.stages.terms import Rows, Term, products

# Shares of a learned latent's variance. A good encoder's error alone looks like curvature in A of
# up to the first, so less does not count. Past it, terms count down to the second.
CLEAR_CURVATURE, _LEAST_LEARNED = 0.01, 1e-3
# Terms that are right leave next to none of V's dependence on A; beside a distortion, about half.
_DEPENDENCE_LEFT, _DISTORTION_LEVEL, _TESTED_ROWS = 0.3, 0.05, 10_000
_LEAST_MODIFICATION = 0.003  # of the outcome's variance: an encoder's error can mimic less
_ASSIGNMENT_DIRECTIONS = 8  # the instruments' leading components, where there are many
# A finer curve of the controls would swallow an instrument that is a threshold in one of them.
_ASSIGNMENT_LEVEL = 3
_REFINED = (2, 3)  # levels at which the next adds only a column or two
_EFFECT_LEVEL = 4  # of a curve of the treatment, within a group


def is_observed(z: Array, sample: Sample) -> bool:
    """Whether the latents are the features themselves, and so free of an encoder's error."""
    return z.shape == sample.x.shape and np.array_equal(z, sample.x)


def assignment_terms(sample: Sample, context: Context) -> tuple[Term, ...]:
    """Terms of the controls that predict the instruments: half of a double selection.

    Such a term confounds the instruments even where its part in the outcome is too faint to be
    found there (Belloni, Chernozhukov and Hansen 2014).
    """
    if not sample.a.size or not context.controls(sample):
        return ()
    a = residualise(sample.a, sample.c, sample.weights)
    leading = np.linalg.eigh(gram(a, a, sample.weights))[1][:, -_ASSIGNMENT_DIRECTIONS:]
    rules = Rules(lambda shape: shape.level <= _ASSIGNMENT_LEVEL)
    terms = choose_terms(Rows.of(sample), context.controls(sample), a @ leading, rules)
    # An instrument that is itself such a term can only be meant given the controls' lines.
    left = residualise(
        whiten(a, sample.c, sample.weights), expanded(sample, terms).c, sample.weights
    )
    return terms if np.linalg.eigvalsh(gram(left, left, sample.weights))[0] > 1e-4 else ()


def exogenous_terms(
    targets: Array,
    sample: Sample,
    context: Context,
    required: tuple[Term, ...],
    least_r_squared: float = 0.0,
    of_instruments: bool = True,
) -> tuple[Term, ...]:
    """Curves and products of instruments and controls that predict the targets."""
    variables = context.exogenous(sample)
    rules = Rules(lambda shape: of_instruments or "a" not in shape.sources, least_r_squared)
    return choose_terms(Rows.of(sample), variables, targets, rules, shapes_of(required, variables))


def first_stage_terms(
    z: Array, sample: Sample, context: Context, required: tuple[Term, ...], curved: bool | None
) -> tuple[Term, ...]:
    """The first stage's terms. `curved` says whether learned latents may curve in A, if known."""
    white = whiten(z, sample.c, sample.weights)
    if curved is None:
        curved = _curves_in_instruments(white, sample, context, required)
    if not curved and not context.controls(sample):
        return ()
    least = 0.0 if is_observed(z, sample) else _LEAST_LEARNED
    return exogenous_terms(white, sample, context, required, least, curved)


def _curves_in_instruments(
    white: Array, sample: Sample, context: Context, required: tuple[Term, ...]
) -> bool:
    """Whether clear curvature belongs to the first stage, and not to a distortion of the latents.

    A distortion also stretches V by an amount that A decides, which no terms can take away.
    """
    clear = exogenous_terms(white, sample, context, required, CLEAR_CURVATURE / 2)
    of_controls = tuple(term for term in clear if "a" not in term.sources)
    if added_r_squared(white, sample, of_controls, clear) < CLEAR_CURVATURE:
        return False
    rows = some_rows(len(sample), _TESTED_ROWS, context.rng("distortion"))
    before, after = (
        dependence(white[rows], sample.take(rows), terms, context.rng("distortion"))
        for terms in (of_controls, clear)
    )
    if before is None or after is None:
        return False
    return after.p_value > _DISTORTION_LEVEL or after.size < _DEPENDENCE_LEFT * before.size


def direct_terms(
    left: Array, sample: Sample, context: Context, required: tuple[Term, ...]
) -> tuple[Term, ...]:
    """The stages' terms and those that predict what they leave of Y, with curves one level finer.

    A curve that only just passes has a bias as large as its noise, which an interval would miss.
    A parabola that the next level could not improve is taken to be exact, and a fine curve is left.
    """
    variables = context.exogenous(sample)
    shapes = shapes_of(exogenous_terms(left[:, None], sample, context, required), variables)
    finer = [
        replace(s, level=s.level + 1) for s in shapes if s.sources == "a" and s.level in _REFINED
    ]
    return build_terms(Rows.of(sample), variables, [*shapes, *finer])


def added_r_squared(
    white: Array, sample: Sample, fewer: tuple[Term, ...], more: tuple[Term, ...]
) -> float:
    """What the further terms explain, along the targets' direction where that is most."""
    before, after = (
        residualise(white, expanded(sample, terms).exogenous[:, :-1], sample.weights)
        for terms in (fewer, more)
    )
    return float(np.linalg.eigvalsh(gram(before - after, before - after, sample.weights))[-1])


def second_stage_terms(
    rows: Rows, first_stage: FirstStage, context: Context, observed: bool, independent: bool
) -> tuple[Term, ...]:
    """Terms of the controls, alone and times the treatment or the control variable.

    A modifier of the effect brings the same term in V, so that the instruments alone tell it from
    a modifier of the confounding. Only where V is `independent` of A and C does V's own variation
    help to trace a smooth modifier, or a curve of the treatment within a group.
    """
    controls, latents = context.controls(rows.sample), tuple(range(rows.z.shape[1]))
    if not controls:
        return ()
    z, v = Variable("treatment", "z", latents), Variable("control variable", "v", latents)
    named = [c for c in controls if context.modifiers is None or c.name in context.modifiers]

    def allowed(shape: Shape) -> bool:
        if set(shape.sources) == {"c"}:
            return True
        if shape.curved == v or shape.sources[1:] not in ("c", "cc"):
            return False
        if shape.curved == z and (not independent or shape.level > _EFFECT_LEVEL):
            return False
        return z not in shape.variables or shape.variables <= {z, *named}

    def companions(shape: Shape) -> Iterator[Shape]:
        if z in shape.lines and not (independent and shape.curved):
            yield replace(shape, lines=shape.lines - {z} | {v})

    variables = [z, v, *controls]
    required = shapes_of((t for t in first_stage.chosen if t.sources == {"c"}), variables)
    if context.modifiers:
        required += [Shape(frozenset({z, control})) for control in named]
    y = whiten(rows.sample.y[:, None], rows.sample.c, rows.sample.weights)
    rules = Rules(allowed, 0.0 if observed else _LEAST_MODIFICATION, companions)
    nuisance: Callable[[Rows], Array] | None = _rough_curves if independent else None
    return choose_terms(rows, variables, y, rules, required, nuisance)


def _rough_curves(rows: Rows) -> Array:
    """Stand-ins for f and h, whose curvature would otherwise pass for a modifier."""
    columns = []
    for values in (rows.z, rows.v):
        centred = values - values.mean(0)
        columns.append(products(centred, centred))
        columns += [Spline.of(values, j, _EFFECT_LEVEL)(values) for j in range(values.shape[1])]
    return np.hstack(columns)
