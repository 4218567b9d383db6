"""How often the interval of a constrained best action holds that action's true mean outcome.

    python benchmarks/decisions.py

Prints a Markdown table. Three confounded treatments follow three doses and a trial's arms. Under
"ties" each cost equals its effect, so that every action is as good and the choice is pure luck.
"""

import argparse

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from threadpoolctl import threadpool_limits

from latentiv import LatentIV

ROWS = 500
EFFECTS = pd.Series({"dose": 2, "heat": -1, "light": 0.5, "arm_1": 2, "arm_2": -1, "arm_3": 0.5})
GOALS = {
    "A vertex": {"constraints": ["dose - heat <= 3", "light + 2 arm_1 <= 1"]},
    "Ties, an inequality": {"constraints": ["dose + heat <= 3"], "cost": EFFECTS},
    "Ties, an equality": {"constraints": ["dose + heat + light == 0"], "cost": EFFECTS},
}
BOUNDS = dict.fromkeys(["dose", "heat", "light"], (-4, 4))


def measure(seed: int, second_stage: str) -> list[list[bool]]:
    """For each goal, whether `best_action`'s interval covers, and whether `estimate_do`'s does."""
    rng = np.random.default_rng(seed)
    doses, v = rng.normal(size=(2, ROWS, 3))
    arms = np.eye(4)[rng.integers(4, size=ROWS), 1:]
    x = doses + arms + v
    y = x @ EFFECTS[:3] - v[:, 0] + rng.normal(size=ROWS)
    with threadpool_limits(1):
        model = LatentIV(encoder="identity", second_stage=second_stage)
        model.fit(x, y, pd.DataFrame(np.c_[doses, arms], columns=EFFECTS.index))
        covered = []
        for goal in GOALS.values():
            best = model.best_action(BOUNDS, **goal)
            truth, plain = best.action @ EFFECTS, model.estimate_do(best.action).iloc[0]
            covered.append([found.lower <= truth <= found.upper for found in (best, plain)])
    return covered


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--repetitions", type=int, default=200)
    parser.add_argument("--second-stage", choices=["auto", "linear"], default="auto")
    parser.add_argument("--jobs", type=int, default=-1)
    options = parser.parse_args()
    results = Parallel(options.jobs)(
        delayed(measure)(seed, options.second_stage) for seed in range(options.repetitions)
    )
    print("| Goal | `best_action` | `estimate_do` at that action |\n|---|---:|---:|")
    for goal, (own, plain) in zip(GOALS, np.mean(results, axis=0), strict=True):
        print(f"| {goal} | {own:.1%} | {plain:.1%} |")


if __name__ == "__main__":
    main()
