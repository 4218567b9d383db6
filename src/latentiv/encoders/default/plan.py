"""How much training each level of effort buys."""

from dataclasses import dataclass, replace

from latentiv.core.sample import Effort, Sample

_LEAST_STEPS = 190  # a quick fit's, below which the warm-up and the noise floor are rushed
# Steps grow as a power of the rows, which is lower below 10,000, and stop growing at 2,000,000.
_POWER_BELOW, _POWER_ABOVE, _LARGEST_SIZE = 0.2, 0.45, 200


@dataclass(frozen=True)
class Plan:
    """`steps` is for 10,000 rows. `gain` is how fast training reacts to overfitting.

    Choices are made on at most `selection_rows`, and corrections fitted on five times as many.
    """

    members: int = 3
    steps: int = 1050
    hidden: tuple[int, ...] = (48, 48, 48)
    decoder_hidden: tuple[int, ...] = (64, 64)
    rate: float = 0.02
    gain: float = 0.1
    selection_rows: int = 20_000
    stretch_steps: int = 18


_PLANS = {
    "quick": Plan(
        members=2,
        steps=190,
        decoder_hidden=(48, 48),
        rate=0.035,
        gain=0.25,
        selection_rows=3_000,
        stretch_steps=6,
    ),
    "standard": Plan(),
    "thorough": Plan(
        members=5, steps=6000, hidden=(96, 96, 96), decoder_hidden=(64, 64, 64), rate=0.012
    ),
}


def plan_for(sample: Sample, effort: Effort) -> Plan:
    """More rows support more detail, so they get more steps, though far from in proportion."""
    plan, size = _PLANS[effort], len(sample) / 10_000
    growth = min(size, _LARGEST_SIZE) ** (_POWER_BELOW if size < 1 else _POWER_ABOVE)
    return replace(plan, steps=int(max(plan.steps * growth, _LEAST_STEPS)))
