"""Trains the default encoder's members side by side, each without its own fold."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch
from tqdm.auto import tqdm

from latentiv.core.layers import Dense, Scaler
from latentiv.core.sample import Array, Context, Sample, chunks, some_rows
from latentiv.encoders.default.ensemble import Member
from latentiv.encoders.default.objective import LatentModel, Residual, Shape, linear_map
from latentiv.encoders.default.plan import Plan
from latentiv.encoders.default.regularisation import Caution
from latentiv.encoders.linear import LinearStart
from latentiv.errors import DivergenceError
from latentiv.linalg import gram, regress, residualise, whiten, whitener
from latentiv.nn.device import choose_device, threads_for
from latentiv.nn.loop import draw_epoch
from latentiv.nn.network import Network
from latentiv.nn.soap import Soap

_START_ROWS = 10_000
_REPORTS = 40
_WATCHED_ROWS, _WATCH_EVERY = 768, 15
_BATCH = 256
_SPARE_FACTORS = 8
_OUTCOME_WIDTH = 24
# The boldest values, from which `Caution` backs off. The decay is divided by the number of rows.
_CONTRAST_WEIGHT, _DECAY = 14.0, 60.0
# A sharp likelihood chains the encoder to the decoder, so X's least noise variance falls gradually.
_FIRST_FLOOR, _LAST_FLOOR = 0.3, 0.01


def train_members(
    start: LinearStart, plan: Plan, context: Context
) -> tuple[list[Member], dict[str, list[float]]]:
    """Networks from the reduced features, and any batch controls, to latents; and loss curves."""
    rng, sample, d = context.rng("ensemble"), start.sample, start.latent_dim
    members, features = start.canonical.directions.shape[:2]
    controls = sample.c.shape[1]
    batches = 0 if start.reduction.batch is None else controls
    spare = min(_SPARE_FACTORS, features - d)
    shape = Shape(features, d, spare, sample.a.shape[1], controls, batches)
    work = 6 * members * _BATCH * sum(width**2 for width in plan.hidden)
    device = choose_device(context.device, work)

    table, input_scaler = _training_table(sample, shape, rng)
    few = some_rows(len(sample), _START_ROWS, rng)
    directions = start.canonical.directions * input_scaler.scale[:features, None]
    model = _initial_model(table[few], sample.weights[few], directions, shape, plan, rng, device)
    caution = Caution(sample.effective_rows(), plan.gain)
    decay = _DECAY / caution.rows
    networks = [model.encoder.bend, model.encoder.linear, model.decoder.bend, model.outcome]
    free = [model.decoder.linear, model.prior]
    optimiser = Soap([(n, decay) for n in networks] + [(n, 0.0) for n in free])

    rows = torch.from_numpy(table).to(device)
    generator = torch.Generator(device).manual_seed(int(rng.integers(2**63)))
    size = min(_BATCH, int(len(sample) - np.bincount(start.folds).max()))
    streams = [_batches(sample, start.folds != fold, size, rng) for fold in range(members)]
    watched = some_rows(len(sample), _WATCHED_ROWS, rng)
    watched_rows = rows[watched].expand(members, -1, -1)
    held_out = torch.from_numpy(start.folds[watched] == np.arange(members)[:, None]).to(device)
    curves: dict[str, list[float]] = {}
    steps = tqdm(range(plan.steps), "encoder", leave=False, disable=not context.progress)
    with steps, threads_for(), torch.inference_mode():
        for step in steps:
            done = step / plan.steps
            if step % _WATCH_EVERY == 0:
                surprise = model.surprise(watched_rows)
                gap = float(surprise[held_out].mean() - surprise[~held_out].mean())
                caution.observe(gap)
                curves.setdefault("held-out gap", []).append(gap)
                curves.setdefault("caution", []).append(caution.level)
                model.contrast_weight = _CONTRAST_WEIGHT * caution.contrast_factor
                optimiser.decay_factor = caution.decay_factor
            picked = torch.from_numpy(np.concatenate([next(s) for s in streams])).to(device)
            batch = rows.index_select(0, picked).view(members, size, -1)
            noise = torch.randn(members, size, d + shape.spare, generator=generator, device=device)
            floor = _FIRST_FLOOR * (_LAST_FLOOR / _FIRST_FLOOR) ** done
            report = (plan.steps - 1 - step) % max(plan.steps // _REPORTS, 1) == 0
            for name, value in model.step(batch, noise, floor, report).items():
                if not value.isfinite():
                    raise DivergenceError("The encoder diverged. Look for extreme values in X.")
                curves.setdefault(name, []).append(float(value))
            optimiser.step(plan.rate * min(1, (step + 1) / 20, (1 - done) / 0.7))
    return [_export(model, member, input_scaler) for member in range(members)], curves


def _training_table(sample: Sample, shape: Shape, rng: np.random.Generator) -> tuple[Array, Scaler]:
    """Columns: the encoder's inputs, the decoder's targets, A given C, C, and Y."""
    few = sample.take(some_rows(len(sample), 10 * _START_ROWS, rng))
    mean, sd = few.x.mean(0, dtype=float), few.x.std(0, dtype=float) + 1e-12

    # Faint components are mostly noise, so the inputs stay unwhitened, and the targets half so.
    inputs = Scaler(
        np.append(mean, np.zeros(shape.batches)),
        np.append(np.full_like(sd, np.sqrt(np.mean(sd**2))), np.ones(shape.batches)),
    )
    targets, outcome = Scaler(mean, np.sqrt(sd * sd.mean())), Scaler.fit(few.y)
    to_white = regress(few.exogenous, whiten(few.a, few.c, few.weights), few.weights)
    width = 2 * shape.features + shape.batches + shape.instruments + shape.controls + 1
    table = np.empty((len(sample), width), np.float32)
    for block in chunks(*table.shape):
        part = sample.take(block)
        seen = inputs(np.hstack([part.x, part.c[:, : shape.batches]]))
        y = outcome(part.y).clip(-6, 6)
        table[block] = np.hstack([seen, targets(part.x), part.exogenous @ to_white, part.c, y])
    return table, inputs


def _initial_model(
    table: Array,
    weights: Array,
    directions: Array,
    shape: Shape,
    plan: Plan,
    rng: np.random.Generator,
    device: torch.device,
) -> LatentModel:
    """The linear Gaussian solution, with spare factors at the largest unexplained components."""
    seen, size = shape.features + shape.batches, shape.latents + shape.spare
    inputs, targets, exogenous = np.hsplit(
        table[:, :-1].astype(float), [seen, seen + shape.features]
    )
    x, batches = np.hsplit(inputs, [shape.features])
    # One rotation for all members, so that they keep the start's alignment.
    v = residualise(x @ directions.mean(0), exogenous, weights)
    turn = np.linalg.eigh(gram(v, v, weights))[1]
    starts = []
    for to_z in directions @ turn:
        v = residualise(x @ to_z, exogenous, weights)
        to_z = to_z @ whitener(gram(v, v, weights) + 1e-3 * np.eye(shape.latents))
        to_left = np.eye(shape.features) - to_z @ regress(x @ to_z, x, weights)
        variances, axes = np.linalg.eigh(to_left.T @ gram(x, x, weights) @ to_left)
        to_spare = to_left @ (axes / np.sqrt(np.maximum(variances, 0) + 1e-6))
        encode = np.hstack([to_z, to_spare[:, ::-1][:, : shape.spare]])
        latents = x @ encode
        spread = np.maximum(latents.std(0), 1.0)
        decode = regress(np.hstack([latents / spread, batches]), targets, weights)
        prior = regress(exogenous, latents[:, : shape.latents], weights)
        starts.append((np.pad(encode, ((0, shape.batches), (0, 0))), decode, prior, spread[None]))
    encode, decode, prior, spread = map(np.stack, zip(*starts, strict=True))

    widths = [shape.latents + shape.controls, _OUTCOME_WIDTH, 1]
    return LatentModel(
        shape,
        Residual(encode, plan.hidden, size * (size + 3) // 2, rng, device),
        Residual(decode, plan.decoder_hidden, shape.features, rng, device),
        linear_map(prior, rng, device),
        Network(widths, "silu", rng, device, 2 * len(directions)),
        torch.tensor(spread, dtype=torch.float32, device=device),
        _CONTRAST_WEIGHT,
    )


def _batches(sample: Sample, used: Array, size: int, rng: np.random.Generator) -> Iterator[Array]:
    rows = np.flatnonzero(used)
    while True:
        order = rows[draw_epoch(sample.weights[rows], rng)]
        yield from order[: len(order) // size * size].reshape(-1, size)


def _export(model: LatentModel, member: int, inputs: Scaler) -> Member:
    """One member's latent means alone, with the input scaling folded into its first layers."""
    d = model.shape.latents

    def unscaled(dense: Dense) -> Dense:
        weights, biases = list(dense.weights), list(dense.biases)
        weights[-1], biases[-1] = weights[-1][:, :d], biases[-1][:d]
        weights[0] = weights[0] / inputs.scale[:, None]
        biases[0] = biases[0] - inputs.mean @ weights[0]
        return replace(dense, weights=weights, biases=biases)

    parts = model.encoder.linear, model.encoder.bend
    return Member(*(unscaled(part.export(member)) for part in parts))
