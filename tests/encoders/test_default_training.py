"""The default encoder's objective and its optimiser."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from sklearn.linear_model import Ridge
from torch.distributions import MultivariateNormal, kl_divergence
from torch.nn.functional import cross_entropy, pad

from latentiv.encoders.default.member import Member
from latentiv.encoders.default.objective import (
    COUPLING,
    OUTCOME_FLOOR,
    START_LOG_SD,
    LatentModel,
    LinearSolution,
    Shape,
)
from latentiv.encoders.default.regularisation import AdaptiveRegularisation
from latentiv.nn.network import SkipNetwork, tensor

MEMBERS, ROWS, FLOOR, CONTRASTIVE = 2, 20, 0.1, 3.0


def textbook_loss(model, inputs, target, a, c, y, noise):
    """With whole covariance matrices, the log determinant, and every candidate's prior mean."""
    mean, scales = model.encoder(inputs).split([4, 10], 2)
    root = torch.eye(4).repeat(MEMBERS, ROWS, 1, 1)
    root[..., *torch.tril_indices(4, 4, -1)] = COUPLING * scales[..., 4:]
    root = root * (scales[..., :4, None] + START_LOG_SD).exp()
    z, expected = mean[..., :2], model.prior(torch.cat([a, c], 2))
    prior = MultivariateNormal(pad(expected, (0, 2)), torch.eye(4))
    divergence = kl_divergence(MultivariateNormal(mean, scale_tril=root), prior).sum()

    drawn = (mean + (root @ noise[..., None])[..., 0]) / model.spread
    error = model.decoder(torch.cat([drawn, inputs[..., 5:]], 2)) - target
    volume = (error.mT @ error / ROWS + FLOOR * torch.eye(5)).logdet().sum()

    others = [model.prior(torch.cat([a[:, [j] * ROWS], c], 2)) for j in range(ROWS)]
    logits = torch.stack([-(z - other).square().sum(2) / 2 for other in others], 1)
    contrastive = cross_entropy(logits, torch.arange(ROWS).repeat(MEMBERS, 1), reduction="sum")

    unmoved = torch.cat([z - expected, mean[..., 2:], c], 2)
    points = pad(z / model.spread[..., :2], (0, 2 + c.shape[2])), unmoved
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


def test_an_exported_network_keeps_its_values_between_affine_maps(rng):
    network = SkipNetwork(rng.normal(size=(2, 3, 4)), (6, 5), "relu", rng)
    network.last.weight.data += tensor(rng.normal(size=network.last.weight.shape))
    x, before, shift, after = (rng.normal(size=size) for size in [(9, 2), (2, 3), 3, (4, 2)])
    expected = network(tensor(x @ before + shift))[1].detach().numpy() @ after + 1
    exported = network.export(1).after(before, shift).then(after, 1.0)
    assert_allclose(exported(x), expected, atol=1e-4)


def test_under_a_linear_decoder_refinement_is_ridge_regression_around_the_guess(rng):
    to_guess, loadings, to_white = (rng.normal(size=size) for size in [(6, 2), (3, 5), (6, 5)])
    encoder, decoder = (
        SkipNetwork(matrix[None], (4,), "relu", rng).export(0) for matrix in (to_guess, loadings)
    )
    member = Member(encoder, decoder, to_white, 0.1, np.eye(2), np.zeros((6, 2)), np.zeros(2))
    inputs = rng.normal(size=(300, 6))  # the last column is a batch control
    guess = inputs @ to_guess
    left = inputs @ to_white - np.hstack([guess, inputs[:, 5:]]) @ loadings
    step = Ridge(alpha=1.0, fit_intercept=False).fit(loadings[:2].T, left.T).coef_
    assert_allclose(member(inputs), guess + step, atol=1e-4)
