"""Trains the default encoder's members side by side, each without its own fold."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from latentiv.core.layers import Scaler
from latentiv.core.parallel import in_parallel
from latentiv.core.sample import Array, Context, Sample, chunks, some_rows
from latentiv.encoders.default.member import Member
from latentiv.encoders.default.objective import CANDIDATES, LatentModel, LinearSolution, Shape
from latentiv.encoders.default.plan import Plan
from latentiv.encoders.default.regularisation import AdaptiveRegularisation
from latentiv.encoders.linear import LinearStart
from latentiv.linalg import gram, regress, residualise, root, whiten, whitener
from latentiv.nn.device import choose_device, threads_for
from latentiv.nn.loop import Run, draw_epoch, torch_generator, train, trapezoid
from latentiv.nn.network import tensor
from latentiv.nn.soap import Soap

_START_ROWS, _SCALING_ROWS = 10_000, 100_000  # bound the cost of the closed forms
_CURVE_POINTS = 40
_VALIDATION_ROWS, _VALIDATE_EVERY = 768, 15  # three batches' forward pass in fifteen steps
_BATCH = 256
_NUISANCE_LATENTS = 8  # the posterior's outputs grow with the square of the latents' number
_OUTCOME_CLIP = 6  # standard deviations; one outlier must not steer the encoder
_FALLING = 0.7  # of the steps, over which the learning rate falls and the noise averages out
# A sharp likelihood chains the encoder to the decoder, so X's least noise variance falls gradually.
_FIRST_FLOOR, _LAST_FLOOR = 0.5, 0.003
_UNUSED = 0.1  # the variance of a nuisance latent's mean: near 1 if the decoder reads it, or else 0
_SLOPE_WIDTH = 0.1  # in standard deviations of V

type _Trained = tuple[list[Member], dict[str, Array]]


def train_members(
    start: LinearStart, plan: Plan, context: Context
) -> tuple[list[Member], dict[str, list[float]]]:
    """Networks from the reduced features, and any batch controls, to latents; and loss curves.

    The members train in the plan's groups, each one batched computation on a core of its own.
    """
    rng, sample, shape = context.rng("ensemble"), start.sample, _shape(start)
    work = 6 * plan.members * _BATCH * sum(width**2 for width in plan.hidden)
    device = choose_device(context.device, work)
    table, input_scaler, target_scaler = _training_table(sample, shape, rng)
    rows, few = tensor(table, device), some_rows(len(sample), _START_ROWS, rng)
    directions = start.directions * input_scaler.scale[: shape.features, None]
    solution = _linear_solution(table[few], sample.weights[few], directions, shape)
    seen = table[few, : _widths(shape)[0]]

    def of_group(group: tuple[Array, np.random.Generator]) -> _Trained:
        folds, rng = group
        model = LatentModel(shape, solution.of(folds), plan.hidden, plan.decoder_hidden, rng)
        shown = context.progress and folds[0] == 0
        curves = _train_group(model.to(device), rows, start, folds, plan, shown, rng)
        members = range(len(folds))
        return [_export(model, i, seen, input_scaler, target_scaler) for i in members], curves

    folds = np.array_split(np.arange(plan.members), plan.groups)
    with threads_for():
        groups = list(in_parallel(of_group, zip(folds, rng.spawn(plan.groups), strict=True)))
    each = [curves for _, curves in groups]
    mean = {name: np.mean([curves[name] for curves in each], 0).tolist() for name in each[0]}
    return [member for members, _ in groups for member in members], mean


def _train_group(
    model: LatentModel,
    table: Tensor,
    start: LinearStart,
    folds: Array,
    plan: Plan,
    progress: bool,
    rng: np.random.Generator,
) -> dict[str, Array]:
    """Train the members that leave out these `folds`, and return their loss curves."""
    penalised, free = [model.encoder, model.outcome], [model.decoder, model.prior]
    groups = [{"params": torch.nn.ModuleList(parts).parameters()} for parts in (penalised, free)]
    optimiser = Soap(groups, plan.rate)
    penalised_group, _ = optimiser.param_groups

    # Each of these rows is held out by one member and seen by another, so its own noise cancels.
    validated = np.flatnonzero(np.isin(start.folds, folds))
    validated = validated[some_rows(len(validated), _VALIDATION_ROWS, rng)]
    inputs, _, a, c, _ = table[validated].split(_widths(model.shape), 1)
    held_out = torch.from_numpy(start.folds[validated] == folds[:, None]).to(table.device)
    regularisation = AdaptiveRegularisation(start.sample.effective_rows(), plan.gain)
    gaps, levels = [], []

    def before_step(step: int) -> None:
        if step % _VALIDATE_EVERY == 0:
            losses = model.first_stage_loss(inputs, a, c)
            gaps.append(float((losses[held_out].mean() - losses[~held_out].mean()).nan_to_num()))
            regularisation.observe(gaps[-1])
            levels.append(regularisation.level)
            model.contrastive_weight = regularisation.contrastive_weight
            penalised_group["weight_decay"] = regularisation.weight_decay
        model.noise.floor = _FIRST_FLOOR * (_LAST_FLOOR / _FIRST_FLOOR) ** (step / plan.steps)
        for group in optimiser.param_groups:
            group["lr"] = plan.rate * trapezoid(step, plan.steps, _FALLING)

    advice = "Look for extreme values in X."
    run = Run("encoder", plan.steps, max(plan.steps // _CURVE_POINTS, 1), progress, advice)
    terms = train(
        model, _batches(table, start, folds, model.shape, rng), optimiser, run, before_step
    )
    curves = {name: curve.ravel() for name, curve in terms.items()}
    return curves | {"generalisation gap": np.array(gaps), "regularisation": np.array(levels)}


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


def _training_table(
    sample: Sample, shape: Shape, rng: np.random.Generator
) -> tuple[Array, Scaler, Scaler]:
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
    return table, inputs, targets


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
    table: Tensor, start: LinearStart, folds: Array, shape: Shape, rng: np.random.Generator
) -> Iterator[list[Tensor]]:
    """The objective's arguments, with each member's rows drawn from outside its fold."""
    members, weights = len(folds), start.sample.weights
    size = min(_BATCH, int(len(table) - np.bincount(start.folds).max()))
    size -= size % CANDIDATES if size > CANDIDATES else 0
    generator = torch_generator(rng, table.device)

    def stream(rows: Array) -> Iterator[Array]:
        while True:
            order = rows[draw_epoch(weights[rows], rng)]
            yield from order[: len(order) // size * size].reshape(-1, size)

    streams = [stream(np.flatnonzero(start.folds != fold)) for fold in folds]
    for picks in zip(*streams, strict=True):
        rows = torch.from_numpy(np.concatenate(picks)).to(table.device)
        batch = table.index_select(0, rows).view(members, size, -1)
        noise = table.new_empty(members, size, shape.latents + shape.nuisances)
        yield [*batch.split(_widths(shape), 2), noise.normal_(generator=generator)]


def _export(
    model: LatentModel, member: int, seen: Array, inputs: Scaler, targets: Scaler
) -> Member:
    """One member on unscaled inputs, without the nuisance latents that it left unused."""
    shape, sources = model.shape, model.spread.shape[2]
    encoder = model.encoder.export(member).then(
        np.eye(sources + sum(model.posterior.widths), sources)
    )
    means = encoder(seen)
    is_used = (np.arange(sources) < shape.latents) | (means.var(0) > _UNUSED)
    encoder = encoder.after(np.diag(1 / inputs.scale), -inputs.mean / inputs.scale)

    added = (0, shape.batch_controls)
    spread = np.pad(model.spread[member, 0].numpy(force=True), added, constant_values=1)
    to_decoder = np.diag(1 / spread)[np.pad(is_used, added, constant_values=True)]
    decoder = model.decoder.export(member)
    decoder = decoder.after(to_decoder, np.pad(means.mean(0) * ~is_used, added) / spread)
    white = root(model.noise.precision[member].numpy(force=True).astype(float))
    return Member(
        encoder=encoder.then(np.eye(sources)[:, is_used]),
        decoder=decoder.then(white, targets.mean / targets.scale @ white),
        to_white=np.pad(white / targets.scale[:, None], (added, (0, 0))),
        width=_SLOPE_WIDTH,
        readout=np.eye(is_used.sum(), shape.latents),
        line=np.zeros((len(inputs.mean), shape.latents)),
        offset=np.zeros(shape.latents),
    )
