"""How much training each level of effort buys."""

from dataclasses import dataclass, replace

from latentiv.core.sample import Effort, Sample

_LEAST_STEPS = 150  # below it the warm-up and the noise floor are rushed
_POWER, _LARGEST_SIZE = 0.45, 200  # steps grow as this power of the rows, up to 2,000,000
_RATE = 0.15  # over the cube root of the steps: a short training must stride


@dataclass(frozen=True)
class Plan:
    """`steps` is for 10,000 rows. `gain` is how fast training reacts to overfitting.

    The members train in `groups` of two or more. More groups would wait for the interpreter.
    Choices are made on at most `selection_rows`, and corrections fitted on five times as many.
    """

    members: int = 4
    groups: int = 2
    steps: int = 600
    hidden: tuple[int, ...] = (48, 48, 48)
    decoder_hidden: tuple[int, ...] = (96, 64)
    gain: float = 0.1
    selection_rows: int = 20_000
    stretch_steps: int = 18

    @property
    def rate(self) -> float:
        return float(_RATE / self.steps ** (1 / 3))


_PLANS = {
    "quick": Plan(
        members=2,
        groups=1,
        steps=170,
        decoder_hidden=(64, 48),
        gain=0.25,
        selection_rows=3_000,
        stretch_steps=6,
    ),
    "standard": Plan(),
    "thorough": Plan(members=6, steps=5000, hidden=(96, 96, 96), decoder_hidden=(128, 96)),
}


def plan_for(sample: Sample, effort: Effort) -> Plan:
    """More rows support more detail, so they get more steps, though far from in proportion."""
    plan, size = _PLANS[effort], len(sample) / 10_000
    growth = min(size, _LARGEST_SIZE) ** _POWER
    return replace(plan, steps=int(max(plan.steps * growth, _LEAST_STEPS)))
