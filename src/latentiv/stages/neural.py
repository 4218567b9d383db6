"""The papers' second stages. A network's last hidden layer is the outcome model's basis."""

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
        from latentiv.nn.loop import draw_epoch
        from latentiv.nn.trainer import Trainer
        from latentiv.stages.regression import AveragedRegression, Regression

        logistic = sample.binary
        units = Scaler(np.zeros(1), np.ones(1)) if logistic else Scaler.fit(sample.y)
        scalers = [scaler for _, scaler in inputs]
        points = np.stack([scaler(values) for values, scaler in inputs], axis=1)
        y = units(sample.y)[:, 0]
        # Adam moves a coefficient too slowly to find a strong control from a random start.
        design = np.column_stack([sample.c, *points.swapaxes(0, 1), np.ones(len(points))])
        control_coef = regress(design, y[:, None], sample.weights)[: sample.c.shape[1], 0]
        control_coef /= _LOGISTIC_SLOPE if logistic else 1

        trainer = Trainer(self, context, "second stage", points.shape[2])
        network = trainer.network(points.shape[2], 1, "tanh", copies=len(inputs))
        regression = Regression(network, control_coef, logistic)
        objective: Regression | AveragedRegression = regression
        if averaged_over is not None:
            v = averaged_over[draw_epoch(sample.weights, trainer.rng)] / scalers[0].scale
            objective = AveragedRegression(regression, v, trainer.generator())
        curves = trainer.train(objective, [points, sample.c, y], sample.weights)
        losses = curves["outcome"].ravel().tolist()
        return replace(_outcome_model(regression, scalers, units), losses=losses)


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


def _outcome_model(regression: Regression, scalers: list[Scaler], units: Scaler) -> OutcomeModel:
    networks = [regression.network.export(copy) for copy in range(len(scalers))]
    effect, control, *_ = *map(NetworkBasis, scalers, networks, strict=True), EmptyBasis()
    last_layers = [network.weights[-1][:, 0] for network in networks]
    constant = sum(network.biases[-1] for network in networks)
    control_coef = regression.control_coef.numpy(force=True)
    coef = units.scale * np.concatenate([*last_layers, control_coef, constant])
    coef[-1] += units.mean[0]
    return OutcomeModel(effect, control, coef, logistic=regression.logistic)
