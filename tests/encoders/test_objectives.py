"""The papers' losses against NumPy, SciPy and torch.distributions."""

import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist
from scipy.special import expit, log_expit, log_softmax
from torch.distributions import Normal, kl_divergence

from latentiv.core.sample import Context
from latentiv.encoders.objectives.contrastive import BilinearHead, LogisticHead
from latentiv.encoders.objectives.reconstruction import Variational, moment_restriction
from latentiv.linalg import residualise
from latentiv.nn.network import tensor
from latentiv.nn.settings import Training
from latentiv.nn.trainer import Trainer
from latentiv.stages.regression import AveragedRegression, Regression

ROWS = 24
X, A, C, Z = (np.random.default_rng(width).normal(size=(ROWS, width)) for width in (5, 3, 1, 2))


@pytest.fixture
def trainer():
    return Trainer(Training(hidden=(6, 4)), Context(device="cpu"), "test", 5)


def test_infonce_picks_among_the_instruments_of_the_batch(trainer):
    head = BilinearHead(trainer, 2, 3)
    expected = -np.diag(log_softmax(Z @ head.keys.export()(A).T, axis=1)).mean()
    assert head(tensor(Z[None]), tensor(A)).item() == pytest.approx(expected, rel=1e-5)


def test_the_logistic_head_gives_each_latent_its_own_network(trainer):
    head = LogisticHead(trainer, 2, 3, (4, 4))

    def logit(a):
        return sum(head.psi.export(i)(np.column_stack([Z[:, i], a])) for i in range(2))

    expected = -(log_expit(logit(A)) + log_expit(-logit(np.roll(A, 1, 0)))).mean()
    assert head(tensor(Z[None]), tensor(A)).item() == pytest.approx(expected, rel=1e-5)


def test_the_moment_restriction_ignores_what_is_linear_in_the_instruments():
    residual = residualise(Z, A, np.ones(ROWS))
    expected = (residual @ residual.T * np.exp(-cdist(A, A, "sqeuclidean") / (2 * 1.5**2))).mean()
    copies = tensor(np.stack([Z, Z + A[:, :2] + 5]))
    np.testing.assert_allclose(moment_restriction(copies, tensor(A), 1.5), expected, rtol=1e-3)


def test_the_variational_divergence(trainer):
    objective = Variational(trainer, 5, 2, 1)
    mean, log_sd = objective.encoder(tensor(X)).chunk(2, 2)
    expected = kl_divergence(Normal(mean, log_sd.exp()), Normal(0, 1)).sum(2).mean()
    torch.testing.assert_close(objective(tensor(X), tensor(C)).terms["divergence"], expected)


@pytest.mark.parametrize("logistic", [False, True])
def test_the_averaged_regression_is_unbiased_for_the_error_of_the_exact_mean(trainer, logistic):
    network, v = trainer.network(2, 1, "tanh", hidden=()), 3 * A[:, :2]
    fitted = network.export()(Z[:, None] + v)[..., 0] + 0.5 * C
    y = (expit(fitted) if logistic else fitted).mean(1) + 0.2
    regression = Regression(network, np.array([0.5]), logistic)
    objective = AveragedRegression(regression, v, trainer.generator())
    batch = [tensor(np.repeat(column, 20_000, 0)) for column in (Z[:, None], C, y)]
    assert objective(*batch).total.item() == pytest.approx(0.2**2, abs=0.01)


@pytest.mark.parametrize("activation", ["leaky_relu", "silu", "tanh"])
def test_an_exported_network_gives_the_same_outputs(trainer, activation):
    network = trainer.network(5, 2, activation, copies=2)
    np.testing.assert_allclose(network.export(1)(X), network(tensor(X))[1].detach(), atol=1e-6)
