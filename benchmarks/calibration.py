"""Sets the factors of `latentiv.inference.variance.ErrorFactors`.

    python benchmarks/calibration.py

Fits the kinds of world of intervals.py on other seeds, and searches a grid for the narrowest
intervals that cover enough in every kind. Prints the factors and the coverage that they give.
"""

import argparse
from itertools import product

import numpy as np
from intervals import KINDS, QUESTIONS, ROWS, fitted
from joblib import Parallel, delayed

from latentiv.inference.variance import ErrorFactors

GRID = {
    "typical": [1.0],  # derived from the fit; less would fail where noise is all of the error
    "shape": np.geomspace(0.25, 2.0, 7),
    "curve_beyond": np.geomspace(0.25, 2.0, 7),
    "trend_beyond": np.geomspace(0.01, 0.16, 5),
}
WANTED = 0.93  # in each kind and question, so that fresh worlds stay above 90%
SHORTFALL_COST = 30  # a point of coverage that every kind lacks weighs as 30% more width
ANSWERS = 50  # of each question in a world; more would share the same errors


def measure(kind: str, rows: int, seed: int, effort: str) -> np.ndarray:
    """(questions, 2 + factors, answers): the squared error, and the parts of the squared margin.

    That margin is nearly linear in the squared factors. It is taken on the side of the truth.
    """
    model, questions, _ = fitted(kind, rows, seed, effort)
    components = model._parts.model.components
    found = []
    for call, inputs, true in questions:
        some = np.linspace(0, len(true) - 1, ANSWERS).astype(int)
        given = [values[some] for values in inputs]
        estimate, margins = getattr(model, call)(*given), []
        for one in (None, *GRID):
            factors = ErrorFactors(**{name: float(name == one) for name in GRID})
            object.__setattr__(components, "factors", factors)
            lower, upper = getattr(model, f"{call}_interval")(*given)
            margin = np.where(true[some] < estimate, estimate - lower, upper - estimate)
            margins.append(np.minimum(margin, 1e100) ** 2)
        base, *others = margins
        found.append([(true[some] - estimate) ** 2, base, *np.maximum(np.array(others) - base, 0)])
    return np.array(found)


def judge(factors: tuple[float, ...], found: np.ndarray) -> tuple[float, np.ndarray]:
    """The cost, and the coverage by kind and question. `found` starts with kinds and worlds."""
    margins = np.einsum("kwqfa,f->kwqa", found[:, :, :, 1:], np.square([1, *factors]))
    coverage = (found[:, :, :, 0] <= margins).mean((1, 3))
    log_width = np.log(margins + 1e-300).mean() / 2
    return log_width + SHORTFALL_COST * np.maximum(WANTED - coverage, 0).mean(), coverage


def report(found: np.ndarray) -> None:
    best = min(product(*GRID.values()), key=lambda factors: judge(factors, found)[0])
    print(", ".join(f"{name} = {value:.2g}" for name, value in zip(GRID, best, strict=True)))
    print(f"\n| Worlds | {' | '.join(QUESTIONS)} |\n|---" + "|---:" * len(QUESTIONS) + "|")
    for kind, shares in zip(KINDS, judge(best, found)[1], strict=True):
        print(f"| {kind} | {' | '.join(f'{share:.0%}' for share in shares)} |")


def measure_all(repetitions: int, first_seed: int, effort: str, jobs: int) -> np.ndarray:
    worlds = list(product(KINDS, ROWS * repetitions))
    found = Parallel(jobs)(
        delayed(measure)(*world, seed, effort) for seed, world in enumerate(worlds, first_seed)
    )
    return np.reshape(found, (len(KINDS), -1, *found[0].shape))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--repetitions", type=int, default=3, help="of each kind at each size")
    parser.add_argument("--first-seed", type=int, default=5_000)
    parser.add_argument("--effort", choices=["quick", "standard", "thorough"], default="standard")
    parser.add_argument("--jobs", type=int, default=-1)
    report(measure_all(**vars(parser.parse_args())))


if __name__ == "__main__":
    main()
