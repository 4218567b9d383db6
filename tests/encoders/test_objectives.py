"""Each hand-written loss against its plain formula under autograd, in value and gradient."""

import numpy as np
import pytest
import torch
from torch.nn import functional

from latentiv.core.sample import Context
from latentiv.encoders.objectives.contrastive import BilinearHead, Contrastive, LogisticHead
from latentiv.encoders.objectives.reconstruction import (
    MomentPenalty,
    OracleStart,
    Reconstruction,
    Variational,
)
from latentiv.nn.loop import Adam, Trainer
from latentiv.nn.settings import Training
from latentiv.stages.regression import AveragedRegression, Regression

ROWS, LATENTS = 24, 2
X, A, C, Z = (
    torch.randn(ROWS, width, generator=torch.Generator().manual_seed(width))
    for width in (5, 3, 1, LATENTS)
)


@pytest.fixture
def trainer():
    return Trainer(Training(hidden=(6, 4)), Context(device="cpu"), "test", 5)


class Plain:
    """A network's parameters as a leaf of autograd."""

    def __init__(self, network):
        self.network, self.leaf = network, network.values.clone().requires_grad_()

    def __call__(self, values, copy=0):
        activation = getattr(functional, self.network.activation)
        for depth, (weight, bias) in enumerate(self.network.split(self.leaf)):
            values = (activation(values) if depth else values) @ weight[copy] + bias[copy]
        return values


def assert_matches(objective, formula, weights=None):
    """`formula` maps the plain networks to the terms, whose weighted sum is the loss."""
    plain = [Plain(network) for network in objective.networks]
    expected = formula(*plain)
    sum((term * (weights or {}).get(name, 1)).sum() for name, term in expected.items()).backward()
    terms = objective.step([column.clone() for column in objective.columns])
    assert terms.keys() == expected.keys()
    for name, term in terms.items():
        torch.testing.assert_close(term.ravel(), expected[name].ravel(), rtol=1e-3, atol=1e-6)
    for each in plain:
        assert each.leaf.grad.abs().max() > 1e-4
        torch.testing.assert_close(each.network.gradient, each.leaf.grad, rtol=1e-3, atol=2e-6)


def squared(error):
    return error.square().sum(1).mean()


def test_infonce_with_reconstruction(trainer):
    def formula(encoder, keys, decoder):
        z = encoder(X)
        return {
            "contrastive": functional.cross_entropy(z @ keys(A).T, torch.arange(ROWS)),
            "reconstruction": squared(decoder(torch.cat([z, C], 1)) - X),
        }

    objective = Contrastive(trainer, BilinearHead(trainer, LATENTS, 3), LATENTS, 0.3, X, A, C)
    assert_matches(objective, formula, {"reconstruction": 0.3})


def test_the_logistic_head(trainer):
    def formula(encoder, head):
        def logit(a):
            return sum(head(torch.cat([encoder(X)[:, [i]], a], 1), i) for i in range(LATENTS))

        right = functional.logsigmoid(logit(A)) + functional.logsigmoid(-logit(A.roll(1, 0)))
        return {"contrastive": -right.mean()}

    head = LogisticHead(trainer, LATENTS, 3, (4, 4))
    assert_matches(Contrastive(trainer, head, LATENTS, 0.0, X, A, C), formula)


def test_mmr_at_two_penalties_at_once(trainer):
    penalties, design = torch.tensor([1.0, 1000.0]), torch.cat([A, torch.ones(ROWS, 1)], 1)
    kernel = torch.exp(-torch.cdist(A, A).square() / (2 * 1.5**2))

    def formula(encoder, decoder):
        zs = [encoder(X, copy) for copy in range(2)]
        residuals = [z - design @ torch.linalg.pinv(design) @ z for z in zs]
        rebuilt = [decoder(torch.cat([z, C], 1), copy) for copy, z in enumerate(zs)]
        return {
            "reconstruction": torch.stack([squared(x - X) for x in rebuilt]),
            "moment": torch.stack([(r @ r.T * kernel).mean() for r in residuals]),
        }

    objective = Reconstruction(trainer, LATENTS, X, C, MomentPenalty(A, 1.5, penalties))
    assert_matches(objective, formula, {"moment": penalties})


def test_the_oracle_start(trainer):
    def formula(encoder, decoder):
        return {"latents": squared(encoder(X) - Z), "reconstruction": squared(decoder(Z) - X)}

    assert_matches(OracleStart(Reconstruction(trainer, LATENTS, X, C[:, :0]), Z), formula)


def test_the_variational_bound(trainer):
    objective = Variational(trainer, LATENTS, X, C[:, :0])
    noise = torch.randn(ROWS, LATENTS, generator=objective.generator.clone_state())

    def formula(encoder, decoder):
        mean, log_sd = encoder(X).chunk(2, 1)
        normal = torch.distributions.Normal
        divergence = torch.distributions.kl_divergence(normal(mean, log_sd.exp()), normal(0, 1))
        return {
            "reconstruction": squared(decoder(mean + log_sd.exp() * noise) - X),
            "divergence": divergence.sum(1).mean(),
        }

    assert_matches(objective, formula)


@pytest.mark.parametrize("logistic", [False, True])
def test_additive_regression(trainer, logistic):
    y, v = (X[:, 0] > 0).float(), A[:, :LATENTS]
    loss = functional.binary_cross_entropy_with_logits if logistic else functional.mse_loss
    assert_matches(
        Regression(trainer, torch.stack([Z, v], 1), C, y, logistic),
        lambda both, linear: {"outcome": loss((both(Z) + both(v, 1) + linear(C))[:, 0], y)},
    )


@pytest.mark.parametrize("logistic", [False, True])
def test_averaged_regression(trainer, logistic):
    y, v = X[:, 0], A[:, :LATENTS]
    objective = AveragedRegression(trainer, Z[:, None], C, y, logistic, v)
    drawn = torch.randint(ROWS, (2, 4, ROWS), generator=objective.generator.clone_state())

    def formula(effect, linear):
        values = (effect(Z + v[drawn]) + linear(C))[..., 0]
        first, second = (values.sigmoid() if logistic else values).mean(1) - y
        return {"outcome": (first * second).mean()}

    assert_matches(objective, formula)


def test_adam_takes_the_steps_of_pytorchs_adam(trainer):
    networks = [trainer.network(3, 2), trainer.network(2, 1)]
    leaves = [network.values.clone() for network in networks]
    ours, theirs = Adam(networks, 0.01), torch.optim.Adam(leaves, 0.01)
    for step in range(5):
        for network, leaf in zip(networks, leaves, strict=True):
            leaf.grad = network.gradient.copy_(torch.cos(leaf * 50 + step)).clone()
        ours.step()
        theirs.step()
    for network, leaf in zip(networks, leaves, strict=True):
        torch.testing.assert_close(network.values, leaf)


@pytest.mark.parametrize("activation", ["leaky_relu", "tanh"])
def test_an_exported_network_gives_the_same_outputs(trainer, activation):
    network = trainer.network(5, 2, activation, copies=2)
    np.testing.assert_allclose(network.export(1)(X.numpy()), network.forward(X)[1], atol=1e-6)
