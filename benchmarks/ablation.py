"""What each step of the default earns: the errors without it, over those with it.

    python benchmarks/ablation.py
    python benchmarks/ablation.py --steps refinement stretch --kinds infoiv skewed

Prints a Markdown table. A cell is the geometric mean over all kinds of world, then the ratio on the
kind where the step earns most. Steps that follow training are left out of the same networks.
"""

import argparse
from contextlib import ExitStack
from unittest.mock import patch

import numpy as np
from joblib import Parallel, delayed

from latentiv import LatentIV
from latentiv.encoders.default import auto, objective, regularisation, tails, training
from latentiv.encoders.default.member import Member
from latentiv.encoders.default.selection import residual_weight
from latentiv.simulation import Design, predict_test_rows, score, simulate
from latentiv.stages import control_function, shapes

KINDS = {
    name: Design(preset=name)
    for name in [
        *("infoiv", "rep4ex", "rep4ex_unmixing", "growing", "oscillating", "few_rows"),
        *("noisy_wide", "nuisance", "other_cause", "skewed", "arms", "heavy_tails"),
    ]
} | {
    "small_nuisance": Design(preset="nuisance", rows=500),
    "small_noisy": Design(preset="growing", rows=500, feature_noise=0.5),
}
ERRORS = ("latent", "effect", "shifted", "do")

# Each step, as the attribute that leaves it out when it is replaced.
AFTER_TRAINING = {
    "refinement": (Member, "refined", lambda self, guess, inputs: guess),
    "blending": (auto, "residual_weight", lambda *given: float(residual_weight(*given) > 0)),
    "straightening": (auto, "fit_straightener", lambda *given: None),
    "stretch": (tails, "_BOUND", 0),
    "damping": (tails, "_TRUST", 1.0),
    "learned_steps": (control_function, "_LEARNING_ROWS", np.inf),
    "averaging": (shapes, "_WINDOW", 1),
}
IN_TRAINING = {
    "warp": (auto, "_WARP_GAIN", np.inf),
    "nuisance_latents": (training, "_NUISANCE_LATENTS", 0),
    "posterior_covariance": (objective, "COUPLING", 0.0),
    "falling_floor": (training, "_FIRST_FLOOR", training._LAST_FLOOR),
    "contrastive_term": (regularisation, "_CONTRASTIVE_WEIGHT", 0.0),
    "outcome_term": (objective, "OUTCOME_FLOOR", 1e9),
    "adaptation": (regularisation, "_HIGHEST_LEVEL", 0),
}
STEPS = AFTER_TRAINING | IN_TRAINING


def measure(kind: str, seed: int, steps: list[str]) -> np.ndarray:
    """The log of each error without each step, less its log with all of them."""
    design = KINDS[kind]
    observed, truth = simulate(design, seed)
    train, trained = training.train_members, {}

    def train_once(start, plan, context):
        key = plan, start.sample.a.shape, start.latent_dim
        if key not in trained:
            trained[key] = train(start, plan, context)
        return trained[key]

    def errors(without: str | None) -> np.ndarray:
        with ExitStack() as patches:
            if without:
                patches.enter_context(patch.object(*STEPS[without]))
            if without not in IN_TRAINING:
                patches.enter_context(patch.object(training, "train_members", train_once))
            model = LatentIV(design.latents, random_state=seed)
            model.fit(observed.x, observed.y, instruments=observed.a)
            found = score(predict_test_rows(model, truth), truth)
        found["latent_error"] = 1 - found["latent_r2"]
        return np.log([found.get(f"{name}_error", 1.0) for name in ERRORS])

    whole = errors(None)
    return np.array([errors(step) - whole for step in steps])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--steps", nargs="+", choices=STEPS, default=list(STEPS))
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=list(KINDS))
    parser.add_argument("--seeds", nargs="+", type=int, default=[100, 101])
    parser.add_argument("--jobs", type=int, default=-1)
    options = parser.parse_args()
    worlds = [(kind, seed) for kind in options.kinds for seed in options.seeds]
    found = Parallel(options.jobs)(delayed(measure)(*world, options.steps) for world in worlds)
    logs = np.reshape(found, (len(options.kinds), len(options.seeds), -1, len(ERRORS))).mean(1)

    print(f"| Without | {' | '.join(f'{name} error'.capitalize() for name in ERRORS)} |")
    print("|---" * (1 + len(ERRORS)) + "|")
    for step, of_step in zip(options.steps, logs.transpose(1, 2, 0), strict=True):
        cells = (
            f"{np.exp(of_kinds.mean()):.2f}; {np.exp(of_kinds.max()):.2f} "
            f"{options.kinds[of_kinds.argmax()]}"
            for of_kinds in of_step
        )
        print(f"| {step} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
