"""How often the intervals of `contrasts` hold the truth, and how well leaky arms are found.

    python benchmarks/contrasts.py [--draws 100]

Prints a Markdown table. Each draw is a new trial, fitted at quick effort.
"""

import argparse
import warnings
from dataclasses import dataclass

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from scipy import special

from latentiv import LatentIV

PARTS = ("total", "through", "direct")
SLOPES, CONFOUNDING, NOISE = np.array([1.0, -0.5]), 0.8, 0.5


@dataclass(frozen=True)
class Trial:
    """The last `leaks` arms change the outcome directly, by plus or minus `leak`."""

    arms: int = 8
    leaks: int = 2
    leak: float = 0.5
    rows: int = 4_000
    clusters: int = 0
    curved: bool = False
    binary: bool = False
    hidden: bool = False


TRIALS = {
    "8 arms, 2 leaky": Trial(),
    "None leaky": Trial(leaks=0),
    "Leaks of two standard errors": Trial(leak=0.12),
    "400 rows": Trial(rows=400, leak=1.5),
    "80 clusters, assigned whole": Trial(clusters=80, leak=1.5),
    "A curved effect": Trial(curved=True),
    "A binary outcome, none leaky": Trial(leaks=0, binary=True),
    "200 arms, 10 leaky": Trial(arms=200, leaks=10, leak=1.0, rows=10_000),
    "Hidden, 8 arms, 2 leaky": Trial(hidden=True),
    "Hidden, curved, none leaky": Trial(hidden=True, curved=True, leaks=0),
    "Hidden, 60 arms, 6 leaky": Trial(hidden=True, arms=60, leaks=6, leak=1.0),
}


def draw(trial: Trial, seed: int) -> tuple[tuple, pd.DataFrame]:
    """The arguments of `fit`, and each arm's true parts against the first."""
    rng, n = np.random.default_rng(seed), trial.rows
    centres, direct = 1.5 * rng.normal(size=(trial.arms, 2)), np.zeros(trial.arms)
    direct[trial.arms - trial.leaks :] = trial.leak * rng.choice([-1, 1], trial.leaks)
    unit = rng.integers(trial.clusters, size=n) if trial.clusters else np.arange(n)
    arm, v = unit % trial.arms, rng.normal(size=(n, 2))

    def mean(z: np.ndarray, v: np.ndarray) -> np.ndarray:
        effect = 2 * np.tanh(z @ SLOPES / 1.5) if trial.curved else z @ SLOPES
        index = effect + CONFOUNDING * v[:, 0]
        return special.expit(index) if trial.binary else index

    x = centres[arm] + v
    y = mean(x, v) + direct[arm]
    noise = NOISE * (0.8 * rng.normal(size=n) + 0.6 * rng.normal(size=n)[unit])
    y = rng.binomial(1, y) if trial.binary else y + noise
    if trial.hidden:
        x = np.tanh(0.3 * x @ rng.normal(size=(2, 16))) @ rng.normal(size=(16, 20))
        x += 0.1 * rng.normal(size=x.shape)
    many = rng.normal(size=(20_000, 2))
    through = np.array([mean(centre + many, many).mean() for centre in centres])
    truth = pd.DataFrame({"total": through + direct, "through": through, "direct": direct})
    inputs = (
        x,
        y,
        pd.DataFrame({"arm": pd.Categorical(arm)}),
        None,
        unit if trial.clusters else None,
    )
    return inputs, (truth - truth.iloc[0])[1:].rename(str)


def measure(trial: Trial, seed: int) -> list[float]:
    """Each part's coverage, the leaks found, whether a valid arm is marked, and the NaNs."""
    inputs, truth = draw(trial, seed)
    with warnings.catch_warnings(action="ignore"):
        found = LatentIV(effort="quick").fit(*inputs).contrasts()
    is_known, leaks = found["direct"].notna(), truth["direct"] != 0
    covered = [
        truth[part]
        .between(found[f"{part}_lower"], found[f"{part}_upper"])[found[part].notna()]
        .mean()
        for part in PARTS
    ]
    return [
        *covered,
        found["leaky"][leaks].mean(),
        found["leaky"][~leaks].any(),
        1 - is_known.mean(),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--draws", type=int, default=100)
    parser.add_argument("--first-seed", type=int, default=1_000)
    parser.add_argument("--trials", default="", help="only those whose label holds this text")
    parser.add_argument("--jobs", type=int, default=-1)
    options = parser.parse_args()
    seeds = range(options.first_seed, options.first_seed + options.draws)
    print("| Trial | `total` | `through` | `direct` | Leaks marked | A valid arm is marked | NaN |")
    print("|---" + "|---:" * 6 + "|")
    for name, trial in TRIALS.items():
        if options.trials in name:
            found = pd.DataFrame(Parallel(options.jobs)(delayed(measure)(trial, s) for s in seeds))
            cells = (
                "" if np.isnan(share) else f"{share:.0%}" for share in found.astype(float).mean()
            )
            print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
