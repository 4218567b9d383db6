"""A simulated data set, split into what an estimator may see and what scores it."""

import numpy as np

from latentiv.records import record
from latentiv.simulation.design import Design
from latentiv.simulation.world import Rows, World

_DO_ACTIONS = 100  # as in Rep4Ex G.1
_SWEEP_ACTIONS = 41


@record("observed")
class Observed:
    """The training rows: features, outcome, instruments, and controls if there are any."""

    x: np.ndarray
    y: np.ndarray
    a: np.ndarray
    c: np.ndarray | None = None


@record("interventions")
class Interventions:
    """Actions, and the true E[Y | do(A=a)] of each: at the controls `c`, or averaged."""

    a: np.ndarray
    mean: np.ndarray
    c: np.ndarray | None = None


@record("truth")
class Truth:
    """What no estimator sees. A trial has no shifted rows, and its actions are its arms."""

    z: np.ndarray  # the latents of the training rows
    test: Rows  # fresh rows from the training distribution
    shifts: tuple[float, ...]
    shifted: tuple[Rows, ...]  # fresh rows for each shift of the instruments' mean
    unseen: Interventions  # outside the training range
    sweep: Interventions  # every instrument moved together, through the training range and past it
    tried: Interventions | None = None  # the actions and controls of some of the training rows


def simulate(design: Design, seed: int = 0) -> tuple[Observed, Truth]:
    """Draw a world and its rows. `World(design, seed)` is that world."""
    world = World(design, seed)
    for_training, rng = np.random.default_rng([seed, 1]).spawn(2)
    train = world.observe(for_training, design.rows)
    tried_a, tried_c = train.a[:_DO_ACTIONS], None if train.c is None else train.c[:_DO_ACTIONS]

    shifts: tuple[float, ...] = ()
    unseen = sweep = world.arms()
    if design.instrument_law != "arms":
        shifts = design.shifts
        low, high = sorted(design.unseen_actions)
        unseen = rng.uniform(low, high, (_DO_ACTIONS, design.instruments))
        steps = max(-low, high) * np.linspace(-1, 1, _SWEEP_ACTIONS)
        sweep = np.outer(steps, np.ones(design.instruments))
    truth = Truth(
        z=train.z,
        test=world.observe(rng, design.test_rows),
        shifts=shifts,
        shifted=tuple(world.observe(rng, design.test_rows, shift) for shift in shifts),
        unseen=Interventions(unseen, world.mean_under_do(unseen)),
        sweep=Interventions(sweep, world.mean_under_do(sweep)),
        tried=Interventions(tried_a, world.mean_under_do(tried_a, tried_c), tried_c),
    )
    return Observed(train.x, train.y, train.a, train.c), truth
