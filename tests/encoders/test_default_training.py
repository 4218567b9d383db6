"""The default encoder's objective and its optimiser."""

import pytest
import torch
from torch.distributions import MultivariateNormal, kl_divergence
from torch.nn.functional import cross_entropy, pad

from latentiv.encoders.default.objective import (
    COUPLING,
    OUTCOME_FLOOR,
    START_LOG_SD,
    LatentModel,
    LinearSolution,
    Shape,
)
from latentiv.encoders.default.regularisation import AdaptiveRegularisation
from latentiv.nn.network import tensor

MEMBERS, ROWS, FLOOR, CONTRASTIVE = 2, 20, 0.1, 3.0


def textbook_loss(model, inputs, target, a, c, y, noise):
    """With whole covariance matrices, the log determinant, and every candidate's prior mean."""
    mean, scales = model.encoder(inputs)
    root = torch.eye(4).repeat(MEMBERS, ROWS, 1, 1)
    root[..., *torch.tril_indices(4, 4, -1)] = COUPLING * scales[..., 4:]
    root = root * (scales[..., :4, None] + START_LOG_SD).exp()
    z, expected = mean[..., :2], model.prior(torch.cat([a, c], 2))
    prior = MultivariateNormal(pad(expected, (0, 2)), torch.eye(4))
    divergence = kl_divergence(MultivariateNormal(mean, scale_tril=root), prior).sum()

    drawn = (mean + (root @ noise[..., None])[..., 0]) / model.spread
    error = model.decoder(torch.cat([drawn, inputs[..., 5:]], 2))[0] - target
    volume = (error.mT @ error / ROWS + FLOOR * torch.eye(5)).logdet().sum()

    others = [model.prior(torch.cat([a[:, [j] * ROWS], c], 2)) for j in range(ROWS)]
    logits = torch.stack([-(z - other).square().sum(2) / 2 for other in others], 1)
    contrastive = cross_entropy(logits, torch.arange(ROWS).repeat(MEMBERS, 1), reduction="sum")

    points = pad(z / model.spread[..., :2], (0, c.shape[2])), torch.cat([z - expected, c], 2)
    f, h = model.outcome(torch.cat(points)).chunk(2)
    fit = ((f + h - y).square().mean(1) + OUTCOME_FLOOR).log().sum()
    return divergence + ROWS / 2 * (volume + fit) + CONTRASTIVE * contrastive


@pytest.mark.parametrize("controls, batch_controls", [(0, 0), (2, 0), (2, 2)])
def test_the_objective_has_the_gradient_of_its_textbook_form(rng, controls, batch_controls):
    sizes = (5 + batch_controls, 4), (4 + batch_controls, 5), (3 + controls, 2)
    maps = [rng.normal(0, 0.4, (MEMBERS, *size)) for size in sizes]
    start = LinearSolution(*maps, rng.uniform(1, 2, (MEMBERS, 1, 4)))
    model = LatentModel(Shape(5, 2, 2, 3, controls, batch_controls), start, (6,), (5,), rng)
    model.noise.floor, model.contrastive_weight = FLOOR, CONTRASTIVE
    parameters = list(model.parameters())
    for parameter in parameters:  # some start at zero
        parameter.data += tensor(rng.normal(0, 0.2, parameter.shape))
    widths = 5 + batch_controls, 5, 3, controls, 1, 4
    batch = [tensor(rng.normal(size=(MEMBERS, ROWS, width))) for width in widths]
    ours, expected = (
        torch.autograd.grad(loss, parameters)
        for loss in (model(*batch).total, textbook_loss(model, *batch))
    )
    torch.testing.assert_close(ours, expected, rtol=2e-3, atol=2e-3)


def test_regularisation_follows_the_generalisation_gap():
    overfitting, sound = (AdaptiveRegularisation(rows=1_000, gain=0.1) for _ in range(2))
    for _ in range(30):
        overfitting.observe(0.2)
        sound.observe(0.0)
    assert sound.level == 0
    assert overfitting.contrastive_weight < sound.contrastive_weight / 5
    assert overfitting.weight_decay > 10 * sound.weight_decay
