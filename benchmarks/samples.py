"""How often the default's 95% intervals hold the truth in small, weak and clustered samples.

    python benchmarks/samples.py [--treatment observed hidden] [--draws 200]

Prints a Markdown table. Each cell changes the base design in one or two ways, and each draw is a
new world. A refusal counts neither way. Width is the median of the effect's intervals.
"""

import argparse
import warnings
from dataclasses import dataclass

import numpy as np
from joblib import Parallel, delayed
from scipy import special
from threadpoolctl import threadpool_limits

from latentiv import InputError, LatentIV, NotIdentifiedError

SLOPE, CONFOUNDING, SHARED = 0.5, 0.8, 0.3  # the last: a cluster's share of each noise's variance
COLUMNS = ["`effect`", "`predict`", "`predict_do`", "Width", "Refused", "A check fails"]
MEANS = {
    "continuous": lambda index: index,
    "binary": lambda index: special.expit(index),
    "rare": lambda index: special.expit(index - 4),
    "count": lambda index: np.exp(index / 2 - 1),
}


@dataclass(frozen=True)
class Cell:
    """`f` is the expected first-stage F of each latent; None lets A explain half its variance."""

    rows: int = 1_000
    clusters: int | None = None
    crossed: int | None = None
    treated: int | None = None  # clusters, under one binary instrument
    f: float | None = None
    instruments: int = 2
    controls: int = 0
    latents: int = 1
    outcome: str = "continuous"

    def __str__(self) -> str:
        changed = (f"{k} = {v}" for k, v in vars(self).items() if v != getattr(Cell, k))
        return ", ".join(changed) or "base"


CELLS = [
    *(Cell(rows=rows) for rows in (50, 200, 1_000, 30_000)),
    *(Cell(rows=rows, latents=2, instruments=3) for rows in (50, 100, 300)),
    *(Cell(clusters=count) for count in (6, 12, 40, 200)),
    Cell(clusters=20, treated=2, instruments=1),
    Cell(clusters=15, crossed=25),
    Cell(rows=300, controls=100),
    *(Cell(f=f, instruments=1) for f in (2, 5, 10)),
    *(Cell(f=f, instruments=count) for count, f in ((5, 2), (30, 2), (30, 10))),
    *(Cell(rows=3_000, f=f, instruments=count) for count, f in ((100, 2), (300, 2), (300, 12))),
    Cell(rows=2_000, clusters=200, f=3, instruments=20),
    *(Cell(rows=rows, outcome=kind) for kind in ("binary", "count") for rows in (100, 3_000)),
    *(Cell(rows=rows, outcome="rare") for rows in (300, 3_000)),
    Cell(clusters=12, outcome="binary"),
    Cell(clusters=12, outcome="count"),
    Cell(f=4, instruments=1, outcome="binary"),
    Cell(f=4, instruments=1, outcome="count"),
    Cell(rows=3_000, f=12, instruments=100, outcome="binary"),
]


def draw(cell: Cell, hidden: bool, seed: int) -> tuple[dict, dict]:
    """The arguments of `fit`, and questions with their true answers."""
    rng, n, dim = np.random.default_rng(seed), cell.rows, cell.latents
    ways = [rng.integers(count, size=n) for count in (cell.clusters, cell.crossed) if count]

    def noise(columns: int, share: float = SHARED) -> np.ndarray:
        each = share / len(ways) if ways else 0.0
        shared = sum(rng.normal(size=(way.max() + 1, columns))[way] for way in ways)
        return np.sqrt(each) * shared + np.sqrt(1 - each * len(ways)) * rng.normal(
            size=(n, columns)
        )

    a = noise(cell.instruments, 0.8)
    if cell.treated:
        a = 2.0 * (ways[0] < cell.treated)[:, None]
    design_effect = 1 + (n / cell.clusters - 1) * SHARED * 0.8 if ways else 1
    strength = 1.0 if cell.f is None else (cell.f - 1) * cell.instruments * design_effect / n
    loadings = np.sqrt(strength) * np.linalg.qr(rng.normal(size=(cell.instruments, dim)))[0]
    slopes, mixing = np.full(dim, SLOPE), rng.normal(size=(dim, 10))
    c, v, mean = rng.normal(size=(n, cell.controls)), noise(dim), MEANS[cell.outcome]

    def measured(z: np.ndarray) -> np.ndarray:
        return z @ mixing + 0.1 * rng.normal(size=(len(z), 10)) if hidden else z

    # What else moves the outcome is normal, so a quadrature gives each true mean.
    rest = np.sqrt(1 - CONFOUNDING**2)
    z = a @ loadings + v
    index = z @ slopes + CONFOUNDING * v[:, 0] + rest * noise(1)[:, 0]
    draws = {"continuous": lambda mean: mean, "count": rng.poisson}
    y = draws.get(cell.outcome, lambda chance: rng.binomial(1, chance))(mean(index))
    nodes, masses = np.polynomial.hermite_e.hermegauss(40)

    def average(centres: np.ndarray, sd: float) -> np.ndarray:
        return mean(centres[:, None] + sd * nodes) @ masses / masses.sum()

    ends = np.outer([-0.7, 0.7], np.ones(dim))
    tried = a[rng.choice(n, 10)]
    scatter = np.hypot(np.linalg.norm(slopes + CONFOUNDING * np.eye(dim)[0]), rest)
    inputs = {"X": measured(z), "y": y, "instruments": a, "controls": c if c.size else None}
    inputs["clusters"] = np.column_stack(ways) if ways else None
    return inputs, {
        "effect": (np.split(measured(ends), 2), np.diff(average(ends @ slopes, 1.0))),
        "predict": ([measured(ends)], average(ends @ slopes, 1.0)),
        "predict_do": ([tried], average(tried @ loadings @ slopes, scatter)),
    }


def measure(cell: Cell, hidden: bool, seed: int, **settings: object) -> list[float]:
    """Each question's coverage, then the effect's width and whether a check failed; or NaNs."""
    inputs, questions = draw(cell, hidden, seed)
    with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
        try:
            model = LatentIV(random_state=seed, **settings).fit(**inputs)
        except InputError, NotIdentifiedError:
            return [np.nan] * 5
        given = (
            {"controls": np.zeros((1, cell.controls))} if model.model_.encoder.uses_controls else {}
        )
        bounds = [
            getattr(model, f"{call}_interval")(*x, **given) for call, (x, _) in questions.items()
        ]
    truths = (truth for _, truth in questions.values())
    covered = [((lo <= t) & (t <= hi)).mean() for (lo, hi), t in zip(bounds, truths, strict=True)]
    lower, upper = bounds[0]
    return [*covered, (upper - lower)[0], model.checks_.verdict == "fail"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    kinds = ["observed", "hidden"]
    parser.add_argument("--treatment", nargs="+", choices=kinds, default=kinds)
    parser.add_argument("--cells", default="", help="only those whose label holds this text")
    parser.add_argument("--draws", type=int, default=200)
    parser.add_argument("--first-seed", type=int, default=5_000)
    parser.add_argument("--encoder", default="auto")
    parser.add_argument("--second-stage", default="auto")
    parser.add_argument("--effort", choices=["quick", "standard", "thorough"], default="standard")
    parser.add_argument("--jobs", type=int, default=-1)
    options = parser.parse_args()
    settings = {name: getattr(options, name) for name in ("encoder", "second_stage", "effort")}
    seeds = range(options.first_seed, options.first_seed + options.draws)
    for kind in options.treatment:
        print(f"\n| {kind.capitalize()} | {' | '.join(COLUMNS)} |")
        print("|---" + "|---:" * 6 + "|")
        for cell in (cell for cell in CELLS if options.cells in str(cell)):
            jobs = (delayed(measure)(cell, kind == "hidden", seed, **settings) for seed in seeds)
            found = np.array(Parallel(options.jobs)(jobs))
            fitted = found[~np.isnan(found[:, 0])]
            refused = f"{1 - len(fitted) / len(found):.0%}"
            if not len(fitted):
                print(f"| {cell} | | | | | {refused} | |", flush=True)
                continue
            *covered, _, failed = (f"{share:.0%}" for share in fitted.mean(0))
            width = f"{np.quantile(fitted[:, 3], 0.5, method='lower'):.2g}".replace("inf", "∞")
            print(f"| {cell} | {' | '.join([*covered, width, refused, failed])} |", flush=True)


if __name__ == "__main__":
    main()
