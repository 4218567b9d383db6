"""How often the default's 95% intervals hold the truth, and how wide they are.

    python benchmarks/intervals.py

Prints a Markdown table. A cell is the share of answers covered, then the median over worlds of a
world's median half-width over its RMS error. The latent dimension is left to the fit.
"""

import argparse

import numpy as np
from joblib import Parallel, delayed

from latentiv import LatentIV
from latentiv.simulation import Design, World, simulate

KINDS = ["infoiv", "rep4ex", "confounded", "linear", "growing", "oscillating", "one_latent"]
KINDS += ["noisy_wide", "nuisance", "skewed", "heavy_tails", "wild_cells", "other_cause"]
ROWS = (1_000, 3_000, 10_000)
QUESTIONS = ("`predict`", "`effect`", "`predict`, shifted", "do, inside", "do, outside")


def fitted(kind: str, rows: int, seed: int, effort: str) -> tuple[LatentIV, list[tuple], bool]:
    """A fit, each question's call, inputs and truth, and whether the dimension was found."""
    design = Design(preset=kind, rows=rows, test_rows=300, shifts=(2.0,))
    observed, truth = simulate(design, seed)
    test, shifted, inside = truth.test, truth.shifted[0], truth.test.a[:50]
    model = LatentIV(effort=effort, random_state=seed)
    model.fit(observed.x, observed.y, instruments=observed.a)
    questions = [
        ("predict", [test.x], test.effect),
        ("effect", [test.x, test.x[::-1]], test.effect[::-1] - test.effect),
        ("predict", [shifted.x], shifted.effect),
        ("predict_do", [inside], World(design, seed).mean_under_do(inside)),
        ("predict_do", [truth.unseen.a], truth.unseen.mean),
    ]
    return model, questions, model.latent_dim_ == design.latents


def measure(kind: str, rows: int, seed: int, effort: str) -> tuple[np.ndarray, bool]:
    """Each question's coverage and relative width, and whether the dimension was found."""
    model, questions, is_right = fitted(kind, rows, seed, effort)
    found = []
    for call, inputs, true in questions:
        lower, upper = getattr(model, f"{call}_interval")(*inputs)
        error = np.sqrt(np.mean((getattr(model, call)(*inputs) - true) ** 2))
        covered = (lower <= true) & (true <= upper)
        found.append([covered.mean(), np.median(upper - lower) / 2 / error])
    return np.array(found), is_right


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--repetitions", type=int, default=3, help="of each kind at each size")
    parser.add_argument("--first-seed", type=int, default=2_000)
    parser.add_argument("--effort", choices=["quick", "standard", "thorough"], default="standard")
    parser.add_argument("--jobs", type=int, default=-1)
    options = parser.parse_args()
    worlds = [(kind, rows) for kind in KINDS for rows in ROWS for _ in range(options.repetitions)]
    results = Parallel(options.jobs)(
        delayed(measure)(*world, seed, options.effort)
        for seed, world in enumerate(worlds, options.first_seed)
    )
    found, right = map(np.array, zip(*results, strict=True))
    kinds, sizes = map(np.array, zip(*worlds, strict=True))

    groups = {"**All**": sizes > 0} | {f"{rows:,} rows": sizes == rows for rows in ROWS}
    groups |= {kind: kinds == kind for kind in KINDS}
    print(f"| Worlds | {' | '.join(QUESTIONS)} | Right dimension |\n|---" + "|---:" * 6 + "|")
    for label, chosen in groups.items():
        pairs = zip(found[chosen, :, 0].mean(0), np.median(found[chosen, :, 1], 0), strict=True)
        cells = " | ".join(f"{coverage:.0%}, {width:.1f}" for coverage, width in pairs)
        print(f"| {label} | {cells} | {right[chosen].sum()} of {chosen.sum()} |")


if __name__ == "__main__":
    main()
