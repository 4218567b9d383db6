"""Rep4Ex's baselines, which see no instruments and so identify nothing."""

from pydantic import Field, PositiveFloat, PositiveInt

from latentiv.core.sample import Context, Sample
from latentiv.encoders.base import Representation
from latentiv.encoders.neural import NeuralEncoder


class Autoencoder(NeuralEncoder):
    """A plain autoencoder with the settings of Rep4Ex F.2."""

    epochs: PositiveInt = 1000
    batch_size: int = Field(256, ge=2)
    learning_rate: PositiveFloat = 5e-3

    def fit(self, sample: Sample, context: Context) -> Representation:
        from latentiv.encoders.objectives.reconstruction import Reconstruction

        task = self._task(sample, context)
        objective = Reconstruction(task.trainer, *task.widths)
        curves = task.trainer.train(objective, [task.x, task.c], task.weights)
        return task.finish(objective.encoder.export(), curves)


class VAE(Autoencoder):
    """A variational autoencoder with a standard normal prior; the latent is the posterior mean."""

    def fit(self, sample: Sample, context: Context) -> Representation:
        from latentiv.encoders.objectives.reconstruction import Variational

        task = self._task(sample, context)
        objective = Variational(task.trainer, *task.widths)
        curves = task.trainer.train(objective, [task.x, task.c], task.weights)
        return task.finish(objective.encoder.export(outputs=task.latent_dim), curves)
