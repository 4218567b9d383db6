"""The sizes and weights with which the default encoder is trained."""

from dataclasses import dataclass, replace

import numpy as np

from latentiv.sample import Effort, Sample


@dataclass(frozen=True)
class Plan:
    """The contrast weight and the decay are the boldest ones; training backs off from them."""

    members: int = 3
    steps: int = 1050
    batch: int = 256
    hidden: tuple[int, ...] = (48, 48, 48)
    decoder_hidden: tuple[int, ...] = (64, 64)
    outcome_width: int = 24
    spare: int = 8
    rate: float = 0.02
    decay: float = 60.0  # times one over the number of rows
    contrast_weight: float = 14.0
    outcome_weight: float = 1.0
    first_floor: float = 0.3
    last_floor: float = 0.01
    input_whitening: float = 0.0
    target_whitening: float = 0.5
    caution: float = 0.7
    tolerated_gap: float = 0.022
    gain: float = 0.1


_PLANS = {
    "quick": Plan(members=2, steps=260, decoder_hidden=(48, 48), rate=0.03, gain=0.2),
    "standard": Plan(),
    "thorough": Plan(
        members=5, steps=4000, hidden=(96, 96, 96), decoder_hidden=(64, 64, 64), rate=0.012
    ),
}


def plan_for(sample: Sample, effort: Effort) -> Plan:
    """More rows support more detail, so they get more steps, though far from proportionally more."""
    plan, size = _PLANS[effort], len(sample) / 10_000
    steps = plan.steps * (size**0.2 if size < 1 else min(size, 200) ** 0.38)
    return replace(plan, steps=int(np.clip(steps, 200, None)))
