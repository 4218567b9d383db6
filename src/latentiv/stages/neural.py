"""The papers' second stages. A network's last hidden layer is the outcome model's basis."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
from pydantic import PositiveInt

from latentiv.core.layers import Dense, Scaler
from latentiv.core.sample import Array, Context, Sample
from latentiv.linalg import regress
from latentiv.nn.settings import Training
from latentiv.records import record
from latentiv.stages.bases import Basis, EmptyBasis
from latentiv.stages.first_stage import FirstStage
from latentiv.stages.outcome import OutcomeModel

if TYPE_CHECKING:
    from latentiv.stages.regression import Regression

_LOGISTIC_SLOPE = 0.25  # at a probability of one half


@record("network_basis")
class NetworkBasis(Basis):
    scaler: Scaler
    network: Dense

    def __call__(self, points: Array) -> Array:
        return self.network.hidden(self.scaler(points))


class NeuralStage(Training):
    """Tanh networks as in InfoIV B.2, with a logistic link if the outcome is binary."""

    def _regress(
        self,
        inputs: list[tuple[Array, Scaler]],
        sample: Sample,
        context: Context,
        averaged_over: Array | None = None,
    ) -> OutcomeModel:
        """Y on f(first input), h(second input) if there is one, and the controls."""
        from latentiv.nn.loop import Trainer, draw_epoch
        from latentiv.stages.regression import AveragedRegression, Regression

        logistic = sample.binary
        units = Scaler(np.zeros(1), np.ones(1)) if logistic else Scaler.fit(sample.y)
        scalers = [scaler for _, scaler in inputs]
        points = np.stack([scaler(values) for values, scaler in inputs], axis=1)
        trainer = Trainer(self, context, "second stage", points.shape[2])
        points_, c, y = map(trainer.tensor, (points, sample.c, units(sample.y)[:, 0]))
        if averaged_over is None:
            objective = Regression(trainer, points_, c, y, logistic)
        else:
            v = averaged_over[draw_epoch(sample.weights, trainer.rng)] / scalers[0].scale
            objective = AveragedRegression(trainer, points_, c, y, logistic, trainer.tensor(v))
        if objective.linear:
            # Adam moves a coefficient too slowly to find a strong control from a random start.
            design = np.column_stack([sample.c, *points.swapaxes(0, 1), np.ones(len(points))])
            slopes = regress(design, units(sample.y), sample.weights)[: sample.c.shape[1]]
            start = slopes / (_LOGISTIC_SLOPE if logistic else 1)
            objective.linear.layers[0][0].copy_(trainer.tensor(start))
        losses = trainer.train(objective, sample.weights)["outcome"][:, 0].tolist()
        return replace(_outcome_model(objective, scalers, units), losses=losses)


class AdditiveMLP(NeuralStage):
    """The control function of both papers: Y on f(Z) + h(V)."""

    def fit(
        self, z: Array, v: Array, sample: Sample, first_stage: FirstStage, context: Context
    ) -> OutcomeModel:
        scaler, of_v = Scaler.fit(z), Scaler.fit(v)
        # A V of pure rounding error must not be blown up into a regressor.
        of_v = replace(of_v, scale=np.maximum(of_v.scale, 1e-6 * scaler.scale))
        return self._regress([(z, scaler), (v, of_v)], sample, context)


class Naive(NeuralStage):
    """Y on f(Z) with no correction: the confounded baseline, trained for twice the epochs."""

    epochs: PositiveInt = 100

    def fit(
        self, z: Array, v: Array, sample: Sample, first_stage: FirstStage, context: Context
    ) -> OutcomeModel:
        return self._regress([(z, Scaler.fit(z))], sample, context)


def _outcome_model(objective: Regression, scalers: list[Scaler], units: Scaler) -> OutcomeModel:
    networks = [objective.network.export(copy) for copy in range(len(scalers))]
    effect, control, *_ = *map(NetworkBasis, scalers, networks), EmptyBasis()
    if objective.linear:
        networks.append(objective.linear.export())
    constant = sum(network.biases[-1] for network in networks)
    coef = units.scale * np.concatenate([*(n.weights[-1][:, 0] for n in networks), constant])
    coef[-1] += units.mean[0]
    return OutcomeModel(effect, control, coef, logistic=objective.logistic)
