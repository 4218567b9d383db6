"""The default encoder's hand-written gradient and its optimiser."""

import pytest
import torch
from torch.nn.functional import cross_entropy, pad, silu

from latentiv.encoders.default.objective import (
    COUPLING,
    FIT_FLOOR,
    START_LOG_SD,
    LatentModel,
    Residual,
    Shape,
    linear_map,
)
from latentiv.encoders.default.regularisation import Caution
from latentiv.nn.network import Network
from latentiv.nn.soap import Soap

CPU = torch.device("cpu")
MEMBERS, ROWS, FLOOR, CONTRAST = 2, 20, 0.1, 3.0


def small_model(shape, rng):
    size, exogenous = shape.latents + shape.spare, shape.instruments + shape.controls

    def start(inputs, outputs):
        return rng.normal(0, 0.4, (MEMBERS, inputs, outputs))

    outputs = size * (size + 3) // 2
    model = LatentModel(
        shape,
        Residual(start(shape.features + shape.batches, size), (6,), outputs, rng, CPU),
        Residual(start(size + shape.batches, shape.features), (5,), shape.features, rng, CPU),
        linear_map(start(exogenous, shape.latents), rng, CPU),
        Network([shape.latents + shape.controls, 4, 1], "silu", rng, CPU, 2 * MEMBERS),
        torch.tensor(rng.uniform(1, 2, (MEMBERS, 1, size)), dtype=torch.float32),
        CONTRAST,
    )
    for bend in (model.encoder.bend, model.decoder.bend):  # which start at zero
        bend.values += torch.tensor(rng.normal(0, 0.2, len(bend.values)), dtype=torch.float32)
    return model


def plain_loss(model, leaves, batch, noise, member):
    """The objective of docs/method.md for one member, summed over the rows."""

    def run(network, values, copy=member):
        for depth, (weight, bias) in enumerate(network.split(leaves[network])):
            values = (silu(values) if depth else values) @ weight[copy] + bias[copy]
        return values

    shape, spread = model.shape, model.spread[member]
    d, size = shape.latents, shape.latents + shape.spare
    widths = [shape.features + shape.batches, shape.features, shape.instruments, shape.controls, 1]
    inputs, target, a, c, y = batch[member].split(widths, 1)
    outputs = run(model.encoder.bend, inputs)
    mean = outputs[:, :size] + run(model.encoder.linear, inputs)
    root = torch.eye(size).repeat(ROWS, 1, 1)
    root[:, *torch.tril_indices(size, size, -1)] = COUPLING * outputs[:, 2 * size :]
    root = root * (outputs[:, size : 2 * size] + START_LOG_SD).exp()[:, :, None]

    expected = run(model.prior, torch.cat([a, c], 1))
    posterior = torch.distributions.MultivariateNormal(mean, scale_tril=root)
    prior = torch.distributions.MultivariateNormal(pad(expected, (0, shape.spare)), torch.eye(size))
    divergence = torch.distributions.kl_divergence(posterior, prior).sum()

    drawn = (mean + (root @ noise[member][:, :, None])[:, :, 0]) / spread
    drawn = torch.cat([drawn, inputs[:, shape.features :]], 1)
    error = run(model.decoder.bend, drawn) + run(model.decoder.linear, drawn) - target
    covariance = error.T @ error / ROWS + FLOOR * torch.eye(shape.features)

    z = mean[:, :d]
    others = run(model.prior, torch.cat([a.expand(ROWS, -1, -1), c[:, None].repeat(1, ROWS, 1)], 2))
    scores = -(z[:, None] - others).square().sum(2) / 2
    contrast = cross_entropy(scores, torch.arange(ROWS), reduction="sum")

    f = run(model.outcome, pad(z / spread[:, :d], (0, shape.controls)))
    h = run(model.outcome, torch.cat([z - expected, c], 1), MEMBERS + member)
    fit = ((f + h - y).square().mean() + FIT_FLOOR).log()
    return divergence + ROWS / 2 * (covariance.logdet() + fit) + CONTRAST * contrast


@pytest.mark.parametrize("controls, batches", [(0, 0), (2, 0), (2, 2)])
def test_the_gradient_is_autograds(rng, controls, batches):
    shape = Shape(features=5, latents=2, spare=2, instruments=3, controls=controls, batches=batches)
    model = small_model(shape, rng)
    networks = [model.prior, model.outcome]
    networks += [n for part in (model.encoder, model.decoder) for n in (part.bend, part.linear)]
    leaves = {network: network.values.clone().requires_grad_() for network in networks}
    batch, noise = (
        torch.tensor(rng.normal(size=(MEMBERS, ROWS, width)), dtype=torch.float32)
        for width in (14 + controls + batches, 4)
    )
    sum(plain_loss(model, leaves, batch, noise, member) for member in range(MEMBERS)).backward()
    model.step(batch, noise, FLOOR, report=False)
    for network, leaf in leaves.items():
        assert leaf.grad.abs().max() > 0.1
        torch.testing.assert_close(network.gradient, leaf.grad, rtol=2e-3, atol=2e-3)


def test_soap_starts_as_adam_and_ends_at_the_least_squares_solution(rng):
    x, y = (torch.tensor(rng.normal(size=(1, 200, width))).float() for width in (8, 3))
    x += x[..., :1].clone()
    network = Network([8, 3], "silu", rng, CPU)
    weight, bias = (part[0].clone().requires_grad_() for part in network.layers[0])
    soap, adam = Soap([(network, 0.0)]), torch.optim.Adam([weight, bias], betas=(0.9, 0.99))
    for step in range(300):
        adam.param_groups[0]["lr"] = rate = 0.05 * (1 - step / 300)
        network.backward(network.forward(x) - y)
        soap.step(rate)
        if step < 3:  # before the first rotation
            adam.zero_grad()
            (x @ weight + bias - y).square().sum().backward()
            adam.step()
            torch.testing.assert_close(network.layers[0][0][0], weight, atol=1e-4, rtol=0)
    solution = torch.linalg.lstsq(pad(x[0], (0, 1), value=1), y[0]).solution
    torch.testing.assert_close(network.layers[0][0][0], solution[:-1], atol=2e-3, rtol=0)


def test_caution_follows_the_held_out_gap():
    overfitting, sound = Caution(rows=1_000, gain=0.1), Caution(rows=1_000, gain=0.1)
    for _ in range(30):
        overfitting.observe(0.2)
        sound.observe(0.0)
    assert overfitting.contrast_factor < 0.2 and overfitting.decay_factor > 10
    assert sound.contrast_factor == sound.decay_factor == 1
