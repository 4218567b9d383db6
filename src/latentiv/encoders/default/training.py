"""Trains the default encoder's members side by side, each without its own fold."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from latentiv.core.layers import Dense, Scaler
from latentiv.core.sample import Array, Context, Sample, chunks, some_rows
from latentiv.encoders.default.ensemble import Member
from latentiv.encoders.default.objective import LatentModel, LinearSolution, Shape
from latentiv.encoders.default.plan import Plan
from latentiv.encoders.default.regularisation import AdaptiveRegularisation
from latentiv.encoders.linear import LinearStart
from latentiv.linalg import gram, regress, residualise, whiten, whitener
from latentiv.nn.device import choose_device, threads_for
from latentiv.nn.loop import Run, draw_epoch, torch_generator, train, trapezoid
from latentiv.nn.network import export, tensor
from latentiv.nn.soap import Soap

_START_ROWS, _SCALING_ROWS = 10_000, 100_000  # bound the cost of the closed forms
_CURVE_POINTS = 40
_VALIDATION_ROWS, _VALIDATE_EVERY = 768, 15  # three batches' forward pass in fifteen steps
_BATCH = 256  # the contrastive term's cost grows with its square
_NUISANCE_LATENTS = 8  # the posterior's outputs grow with the square of the latents' number
_OUTCOME_CLIP = 6  # standard deviations; one outlier must not steer the encoder
_FALLING = 0.7  # of the steps, over which the learning rate falls and the noise averages out
# A sharp likelihood chains the encoder to the decoder, so X's least noise variance falls gradually.
_FIRST_FLOOR, _LAST_FLOOR = 0.3, 0.01


def train_members(
    start: LinearStart, plan: Plan, context: Context
) -> tuple[list[Member], dict[str, list[float]]]:
    """Networks from the reduced features, and any batch controls, to latents; and loss curves."""
    rng, sample, shape = context.rng("ensemble"), start.sample, _shape(start)
    members = len(start.directions)
    work = 6 * members * _BATCH * sum(width**2 for width in plan.hidden)
    device = choose_device(context.device, work)

    table, input_scaler = _training_table(sample, shape, rng)
    few = some_rows(len(sample), _START_ROWS, rng)
    directions = start.directions * input_scaler.scale[: shape.features, None]
    solution = _linear_solution(table[few], sample.weights[few], directions, shape)
    model = LatentModel(shape, solution, plan.hidden, plan.decoder_hidden, rng).to(device)
    penalised = [model.encoder, model.decoder.network, model.outcome]
    free = [model.decoder.linear, model.prior]
    groups = [{"params": torch.nn.ModuleList(parts).parameters()} for parts in (penalised, free)]
    optimiser = Soap(groups, plan.rate)
    penalised_group, _ = optimiser.param_groups

    rows = tensor(table, device)
    batches = _batches(rows, start, shape, rng)
    validated = some_rows(len(sample), _VALIDATION_ROWS, rng)
    inputs, _, a, c, _ = rows[validated].split(_widths(shape), 1)
    held_out = torch.from_numpy(start.folds[validated] == np.arange(members)[:, None]).to(device)
    regularisation = AdaptiveRegularisation(sample.effective_rows(), plan.gain)
    gaps, levels = [], []

    def before_step(step: int) -> None:
        if step % _VALIDATE_EVERY == 0:
            losses = model.first_stage_loss(inputs, a, c)
            gaps.append(float(losses[held_out].mean() - losses[~held_out].mean()))
            regularisation.observe(gaps[-1])
            levels.append(regularisation.level)
            model.contrastive_weight = regularisation.contrastive_weight
            penalised_group["weight_decay"] = regularisation.weight_decay
        model.noise.floor = _FIRST_FLOOR * (_LAST_FLOOR / _FIRST_FLOOR) ** (step / plan.steps)
        for group in optimiser.param_groups:
            group["lr"] = plan.rate * trapezoid(step, plan.steps, _FALLING)

    advice = "Look for extreme values in X."
    run = Run("encoder", plan.steps, max(plan.steps // _CURVE_POINTS, 1), context.progress, advice)
    with threads_for():
        terms = train(model, batches, optimiser, run, before_step)
    curves = {name: curve.ravel().tolist() for name, curve in terms.items()}
    curves |= {"generalisation gap": gaps, "regularisation": levels}
    return [_export(model, member, input_scaler) for member in range(members)], curves


def _shape(start: LinearStart) -> Shape:
    features, controls = start.sample.x.shape[1], start.sample.c.shape[1]
    return Shape(
        features=features,
        latents=start.latent_dim,
        nuisances=min(_NUISANCE_LATENTS, features - start.latent_dim),
        instruments=start.sample.a.shape[1],
        controls=controls,
        batch_controls=0 if start.reduction.batch is None else controls,
    )


def _widths(shape: Shape) -> list[int]:
    """Of the table's blocks: the encoder's inputs, the decoder's targets, A given C, C, and Y."""
    inputs = shape.features + shape.batch_controls
    return [inputs, shape.features, shape.instruments, shape.controls, 1]


def _training_table(sample: Sample, shape: Shape, rng: np.random.Generator) -> tuple[Array, Scaler]:
    """All that the objective reads, in one array so that a batch is one look-up."""
    few = sample.take(some_rows(len(sample), _SCALING_ROWS, rng))
    mean, sd = few.x.mean(0, dtype=float), few.x.std(0, dtype=float) + 1e-12

    # Faint components are mostly noise, so the inputs stay unwhitened, and the targets half so.
    common_sd = np.full_like(sd, np.sqrt(np.mean(sd**2)))
    added = (0, shape.batch_controls)
    inputs = Scaler(np.pad(mean, added), np.pad(common_sd, added, constant_values=1))
    targets, outcome = Scaler(mean, np.sqrt(sd * sd.mean())), Scaler.fit(few.y)
    to_white = regress(few.exogenous, whiten(few.a, few.c, few.weights), few.weights)
    table = np.empty((len(sample), sum(_widths(shape))), np.float32)
    for block in chunks(*table.shape):
        part = sample.take(block)
        seen = inputs(np.hstack([part.x, part.c[:, : shape.batch_controls]]))
        y = outcome(part.y).clip(-_OUTCOME_CLIP, _OUTCOME_CLIP)
        table[block] = np.hstack([seen, targets(part.x), part.exogenous @ to_white, part.c, y])
    return table, inputs


def _linear_solution(
    table: Array, weights: Array, directions: Array, shape: Shape
) -> LinearSolution:
    """The linear Gaussian solution, with nuisance latents at the largest unexplained components."""
    inputs, targets, a, c, _ = np.hsplit(table.astype(float), np.cumsum(_widths(shape))[:-1])
    x, batch_controls = np.hsplit(inputs, [shape.features])
    exogenous = np.hstack([a, c])
    # One rotation for all members, so that they keep the start's alignment.
    v = residualise(x @ directions.mean(0), exogenous, weights)
    rotation = np.linalg.eigh(gram(v, v, weights)).eigenvectors
    encoders, decoders, priors, spreads = [], [], [], []
    for to_z in directions @ rotation:
        v = residualise(x @ to_z, exogenous, weights)
        to_z = to_z @ whitener(gram(v, v, weights) + 1e-3 * np.eye(shape.latents))
        to_rest = np.eye(shape.features) - to_z @ regress(x @ to_z, x, weights)
        variances, axes = np.linalg.eigh(to_rest.T @ gram(x, x, weights) @ to_rest)
        to_components = to_rest @ (axes / np.sqrt(np.maximum(variances, 0) + 1e-6))
        encoder = np.hstack([to_z, to_components[:, ::-1][:, : shape.nuisances]])
        latents = x @ encoder
        spread = np.maximum(latents.std(0, keepdims=True), 1.0)
        encoders.append(np.pad(encoder, ((0, shape.batch_controls), (0, 0))))
        decoders.append(regress(np.hstack([latents / spread, batch_controls]), targets, weights))
        priors.append(regress(exogenous, x @ to_z, weights))
        spreads.append(spread)
    return LinearSolution(*map(np.stack, (encoders, decoders, priors, spreads)))


def _batches(
    table: Tensor, start: LinearStart, shape: Shape, rng: np.random.Generator
) -> Iterator[list[Tensor]]:
    """The objective's arguments, with each member's rows drawn from outside its fold."""
    members, weights = len(start.directions), start.sample.weights
    size = min(_BATCH, int(len(table) - np.bincount(start.folds).max()))
    generator = torch_generator(rng, table.device)

    def stream(rows: Array) -> Iterator[Array]:
        while True:
            order = rows[draw_epoch(weights[rows], rng)]
            yield from order[: len(order) // size * size].reshape(-1, size)

    streams = [stream(np.flatnonzero(start.folds != fold)) for fold in range(members)]
    for picks in zip(*streams, strict=True):
        rows = torch.from_numpy(np.concatenate(picks)).to(table.device)
        batch = table.index_select(0, rows).view(members, size, -1)
        noise = table.new_empty(members, size, shape.latents + shape.nuisances)
        yield [*batch.split(_widths(shape), 2), noise.normal_(generator=generator)]


def _export(model: LatentModel, member: int, inputs: Scaler) -> Member:
    """One member's latent means alone, with the input scaling folded into its first layers."""

    def unscaled(dense: Dense) -> Dense:
        weight = dense.weights[0] / inputs.scale[:, None]
        bias = dense.biases[0] - inputs.mean @ weight
        return replace(
            dense, weights=[weight, *dense.weights[1:]], biases=[bias, *dense.biases[1:]]
        )

    linear = export([model.encoder.linear], "silu", member, model.shape.latents)
    residual = model.encoder.network.export(member, model.shape.latents)
    return Member(unscaled(linear), unscaled(residual))
