"""The default estimator's errors beside those of the papers' methods and of linear 2SLS.

    python benchmarks/accuracy.py
    python benchmarks/accuracy.py --designs infoiv nuisance --effort quick

Prints two Markdown tables. Every fit runs on one thread, and its time is CPU time.
"""

import argparse
import time
from statistics import geometric_mean

from joblib import Parallel, delayed
from threadpoolctl import threadpool_limits

from latentiv import LatentIV
from latentiv.simulation import Design, predict_test_rows, score, simulate

DESIGNS = {
    "infoiv": Design(),
    "rep4ex, d = 2": Design(preset="rep4ex"),
    "rep4ex, d = 4": Design(preset="rep4ex", latents=4, instruments=4),
} | {
    name: Design(preset=name)
    for name in [
        *("rep4ex_unmixing", "confounded", "growing", "oscillating", "one_latent", "few_rows"),
        *("noisy_wide", "nuisance", "skewed", "arms", "heavy_tails", "wild_cells"),
        "other_cause",
    ]
}
ERRORS = ("latent", "effect", "do")


def methods_for(design: Design, effort: str) -> dict[str, dict[str, object]]:
    """Each paper's encoder on its own designs, and InfoIV's on the rest."""
    paper = {"name": "mmr" if design.preset.startswith("rep4ex") else "infonce", "holdout": 0}
    return {
        "default": {"effort": effort},
        "paper": {"encoder": paper, "second_stage": "additive_mlp"},
        "linear": {"encoder": "linear", "second_stage": "linear"},
    }


def measure(design: Design, seed: int, settings: dict[str, object]) -> dict[str, float]:
    observed, truth = simulate(design.model_copy(update={"shifts": ()}), seed)
    model = LatentIV(design.latents, random_state=seed, **settings)
    __import__("torch")  # so that no method's time includes it
    with threadpool_limits(1):
        start = time.process_time()
        model.fit(observed.x, observed.y, instruments=observed.a)
        seconds = time.process_time() - start
        found = score(predict_test_rows(model, truth), truth)
    errors = 1 - found["latent_r2"], found["effect_error"], found["do_error"]
    return dict(zip(ERRORS, errors, strict=True)) | {"seconds": seconds}


def row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--designs", nargs="+", choices=DESIGNS, default=list(DESIGNS))
    parser.add_argument("--seeds", nargs="+", type=int, default=[100, 101, 102, 103])
    parser.add_argument("--effort", choices=["quick", "standard", "thorough"], default="standard")
    parser.add_argument("--jobs", type=int, default=-1)
    options = parser.parse_args()
    cells = {
        (name, method, seed): delayed(measure)(DESIGNS[name], seed, settings)
        for name in options.designs
        for method, settings in methods_for(DESIGNS[name], options.effort).items()
        for seed in options.seeds
    }
    found = dict(zip(cells, Parallel(options.jobs)(cells.values()), strict=True))

    def mean(names: list[str], method: str, key: str) -> float:
        return geometric_mean(found[n, method, s][key] for n in names for s in options.seeds)

    groups = {name: [name] for name in options.designs} | {"**All**": options.designs}
    row("Design", *(f"{e} error | paper | linear".capitalize() for e in ERRORS))
    row("---", *["---:"] * 9)
    for label, names in groups.items():
        line = []
        for key in ERRORS:
            ours = mean(names, "default", key)
            gains = (mean(names, other, key) / ours for other in ("paper", "linear"))
            line += [f"{ours:.2g}", *(f"{g:.0f}×" if g >= 10 else f"{g:.1f}×" for g in gains)]
        row(label, *line)
    print()
    row("Seconds", "Default", "Paper", "Linear")
    row("---", *["---:"] * 3)
    for label, names in groups.items():
        row(label, *(f"{mean(names, m, 'seconds'):.1f}" for m in ("default", "paper", "linear")))


if __name__ == "__main__":
    main()
