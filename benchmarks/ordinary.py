"""The default beside two-stage least squares on ordinary study designs, with its coverage.

    python benchmarks/ordinary.py

Prints a Markdown table. Errors are root mean squares over all seeds, of the simulator's
`contrast_error` and `tried_error`. With a hidden treatment, 2SLS works on canonical variates and
both methods are told the dimension.
"""

import argparse

import numpy as np
from joblib import Parallel, delayed
from threadpoolctl import threadpool_limits

from latentiv import LatentIV
from latentiv.simulation import Design, predict_test_rows, score, simulate

PRESETS = ["observed", "offer", "one_sided_offer", "censored", "heteroskedastic", "curved_controls"]
PRESETS += ["group_modifier", "smooth_modifier", "saturating", "interacting", "direct_arms"]
COLUMNS = ["Effect error", "2SLS", "Covered", "Error at tried actions", "2SLS", "Covered"]


def measure(preset: str, seed: int) -> list[float]:
    design = Design(preset=preset, test_rows=300, shifts=())
    observed, truth = simulate(design, seed)
    test, tried, found = truth.test, truth.tried, []
    change = (np.roll(test.effect, 1) - test.effect) * test.modifier
    classic = "identity" if design.mixing == "identity" else "linear"
    with threadpool_limits(1):
        default, plain = (
            LatentIV(design.latents, encoder, stage, random_state=seed).fit(
                observed.x, observed.y, observed.a, observed.c
            )
            for encoder, stage in (("auto", "auto"), (classic, "linear"))
        )
        scores = [score(predict_test_rows(model, truth), truth) for model in (default, plain)]
        effects = default.effect_interval(test.x, np.roll(test.x, 1, axis=0), controls=test.c)
        actions = default.predict_do_interval(tried.a, controls=tried.c)
    for name, (lower, upper), true in (
        ("contrast_error", effects, change),
        ("tried_error", actions, tried.mean),
    ):
        asked = upper > lower  # two rows with one treatment have no effect to miss
        covered = ((lower <= true) & (true <= upper))[asked].mean()
        found += [*(each[name] for each in scores), covered]
    return [*found, default.checks_.verdict == "fail"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--presets", nargs="+", choices=PRESETS, default=PRESETS)
    parser.add_argument("--seeds", type=int, default=20, help="how many")
    parser.add_argument("--first-seed", type=int, default=3_000)
    parser.add_argument("--jobs", type=int, default=-1)
    options = parser.parse_args()
    seeds = range(options.first_seed, options.first_seed + options.seeds)
    print(f"| World | {' | '.join(COLUMNS)} | A check fails |\n|---" + "|---:" * 7 + "|")
    for preset in options.presets:
        *means, failed = np.mean(
            Parallel(options.jobs)(delayed(measure)(preset, seed) for seed in seeds), 0
        )
        cells = [
            f"{ours**0.5:.2g} | {theirs**0.5:.2g} | {covered:.0%}"
            for ours, theirs, covered in np.reshape(means, (2, 3))
        ]
        print(f"| `{preset}` | {' | '.join(cells)} | {failed:.0%} |", flush=True)


if __name__ == "__main__":
    main()
