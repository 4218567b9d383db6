"""How often the checks fail on sound data, and on a clear violation of each assumption.

    python benchmarks/diagnostics.py                        # the default encoder
    python benchmarks/diagnostics.py --encoder stand-in     # many worlds, cheaply

The stand-in returns the true latents plus a smooth error of 1% to 5% of their variance, which is
what a good encoder leaves. Unlike a trained encoder it cannot absorb or cause a violation.

The default model does not rely on a linear first stage or on V's independence, so those two
violations are fitted with `first_stage="linear"` and with the papers' control function.
"""

import argparse
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import numpy as np
from scipy.signal import lfilter

from latentiv import NotIdentifiedError
from latentiv.core.layers import Scaler
from latentiv.core.sample import Context, Sample
from latentiv.diagnostics import QUESTIONS, Diagnostics
from latentiv.encoders.base import Encoder, Latents, Representation
from latentiv.estimator import steps
from latentiv.estimator.options import ModelOptions
from latentiv.simulation import Design, simulate
from latentiv.simulation.functions import draw_mixing

SOUND = ["infoiv", "rep4ex", "nuisance", "growing", "skewed", "arms", "confounded", "one_latent"]
MEMBERS = 4
RELYING: dict[str, dict[str, object]] = {
    "linearity": {"first_stage": "linear"},
    "independence": {"second_stage": {"name": "additive_mlp", "epochs": 10}},
}


@dataclass(frozen=True)
class Case:
    """Rows, and the latents that a good encoder finds in them, the last `arbitrary` by chance."""

    sample: Sample
    z: np.ndarray
    arbitrary: int = 0
    settings: dict[str, object] = field(default_factory=dict)


def as_sample(x: np.ndarray, y: np.ndarray, a: np.ndarray) -> Sample:
    return Sample(x, y, Scaler.fit(a)(a), np.zeros((len(y), 0)), np.ones(len(y)))


def sound(rows: int, seed: int) -> Case:
    observed, truth = simulate(Design(preset=SOUND[seed % len(SOUND)], rows=rows), seed)
    return Case(as_sample(observed.x, observed.y, observed.a), truth.z)


def violated(check: str, rows: int, seed: int) -> Case:
    """Two latents, three uniform instruments and a confounded effect, with one thing wrong."""
    rng = np.random.default_rng(seed)
    a, v = rng.uniform(-2, 2, (rows, 3)), rng.normal(size=(rows, 2))
    if check == "dependence":  # A sensor log, in which settings and disturbances both drift.
        a, v = (lfilter([0.6], [1, -0.8], values, axis=0) for values in (a, v))
    moved = a @ np.linalg.qr(rng.normal(size=(3, 3)))[0]
    mean, spare = moved[:, :2].copy(), moved[:, 2]
    if check == "relevance":  # Each latent is moved strongly, but both along one direction.
        mean[:, 1] = mean[:, 0]
    if check == "linearity":
        mean[:, 0] += a[:, 0] ** 2
    if check == "independence":
        v *= np.exp(0.6 * a[:, :1])
    z = mean + v
    y = z[:, 0] + np.tanh(z[:, 1]) + v[:, 0] + 0.5 * rng.normal(size=rows)
    if check == "exclusion":
        y += 0.5 * spare
    if check == "backtest":  # The outcome collapses at settings that the inner rows never reach.
        y -= 8 * np.maximum(np.linalg.norm(a, axis=1) - 2.2, 0)
    # For stability, a third latent is asked for, and six unmoved factors are all there is to find.
    sources = np.hstack([z, rng.normal(size=(rows, 6 if check == "stability" else 0))])
    x = draw_mixing(rng, "smooth", sources.std(0), 20)(sources)
    found = z[:, :1] if check == "reconstruction" else sources[:, :3]
    return Case(as_sample(x, y, a), found, int(check == "stability"), RELYING.get(check, {}))


class StandIn(Encoder):
    """Looks the latents up by each row's first feature. Its own encoder method."""

    def __init__(self, case: Case, rng: np.random.Generator) -> None:
        z = Scaler.fit(case.z)(case.z)

        def error(variance: float) -> np.ndarray:
            hidden = np.tanh(z @ rng.normal(0, 1.5 / z.shape[1] ** 0.5, (z.shape[1], 16)) + 0.5)
            bend = hidden @ rng.normal(size=(16, z.shape[1]))
            bend -= z @ np.linalg.lstsq(z, bend - bend.mean(0), rcond=None)[0]
            return np.sqrt(variance) * Scaler.fit(bend)(bend)

        variance = rng.uniform(0.01, 0.05)
        shared = z + error(0.7 * variance)
        self.latents = np.stack([shared + error(0.3 * variance) for _ in range(MEMBERS)])
        if case.arbitrary:
            self.latents[:, :, -1] += rng.normal(size=(MEMBERS, len(z)))
        self.order = np.argsort(case.sample.x[:, 0])
        self.keys = case.sample.x[self.order, 0]

    def encode_block(self, x: np.ndarray, c: np.ndarray) -> np.ndarray:
        return self.latents[:, self.order[np.searchsorted(self.keys, x[:, 0])]]

    def fit(self, sample: Sample, context: Context) -> Representation:
        rows = np.arange(len(sample))
        held_out = Latents(self.latents[rows % MEMBERS, rows], np.ones(len(rows), dtype=bool))
        return Representation(self, held_out)


def run_checks(case: Case, encoder: str, effort: str, seed: int) -> tuple[Diagnostics, float]:
    """Fit the case; return the checks and the CPU-seconds they took."""
    options = ModelOptions(
        latent_dim=case.z.shape[1], effort=effort, random_state=seed, **case.settings
    )
    sample, context, stage = case.sample, options.context(), options.second_stage
    method = StandIn(case, context.rng("stand-in")) if encoder == "stand-in" else encoder
    learned = steps.learn_representation(sample, method, context)
    latents = learned.latents
    first_stage = steps.fit_first_stage(latents, sample, context)
    v = steps.control_variables(first_stage, latents, sample)
    outcome = steps.fit_second_stage(latents, v, sample, first_stage, stage, context)
    model = steps.assemble(learned.encoder, latents, v, sample, first_stage, outcome, context)
    start = time.process_time()
    return steps.check_assumptions(
        sample, latents, model, stage, context
    ), time.process_time() - start


def measure(name: str, rows: int, seeds: range, options: argparse.Namespace) -> str:
    draw: Callable[[int, int], Case] = sound if name == "sound" else partial(violated, name)
    hits, warned, failed, seconds = 0, 0, Counter[str](), []
    for seed in seeds:
        try:
            checks, cost = run_checks(draw(rows, seed), options.encoder, options.effort, seed)
        except NotIdentifiedError:
            failed["refused"] += 1
            continue
        hits += checks.verdict == "fail" if name == "sound" else name in checks.named("fail")
        warned += checks.verdict == "warn" if name == "sound" else name in checks.named("warn")
        failed.update(checks.named("fail"))
        seconds.append(cost)
        if options.verbose:
            cells = (f"{c.verdict} {c.statistic or 0:.3f}" for c in checks.checks.values())
            print(name, rows, seed, *cells, sep="\t", flush=True)
    every = ", ".join(f"{check} {count}" for check, count in failed.most_common())
    cells = (name, f"{rows:,}", len(seeds), hits, warned, every, f"{np.median(seconds or 0):.2f}")
    return "| " + " | ".join(map(str, cells)) + " |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--encoder", choices=["auto", "stand-in"], default="auto")
    parser.add_argument("--effort", choices=["quick", "standard", "thorough"], default="standard")
    parser.add_argument("--rows", type=int, nargs="+", default=[3_000, 30_000])
    parser.add_argument("--data", nargs="+", default=["sound", *QUESTIONS])
    parser.add_argument("--sound-worlds", type=int, default=16)
    parser.add_argument("--violations", type=int, default=5, help="worlds for each check")
    parser.add_argument("--first-seed", type=int, default=1_000)
    parser.add_argument("--verbose", action="store_true", help="print each fit's statistics")
    options = parser.parse_args()
    print(
        "| Data | Rows | Fits | Fail | Warn | Every fail | CPU-s of checks |\n" + "|---" * 7 + "|"
    )
    for rows in options.rows:
        for name in options.data:
            count = options.sound_worlds if name == "sound" else options.violations
            seeds = range(options.first_seed, options.first_seed + count)
            print(measure(name, rows, seeds, options), flush=True)


if __name__ == "__main__":
    main()
