"""InfoIV's encoders, which learn to tell a row's own instruments from other rows'."""

from typing import TYPE_CHECKING

from pydantic import NonNegativeFloat, PositiveInt

from latentiv.core.sample import Context, Sample
from latentiv.encoders.base import Representation
from latentiv.encoders.neural import NeuralEncoder, Task
from latentiv.linalg import residualise

if TYPE_CHECKING:
    from latentiv.encoders.objectives.contrastive import BilinearHead, LogisticHead


class _ContrastiveEncoder(NeuralEncoder):
    reconstruction: NonNegativeFloat = 0.0

    def fit(self, sample: Sample, context: Context) -> Representation:
        from latentiv.encoders.objectives.contrastive import Contrastive
        from latentiv.encoders.objectives.reconstruction import Decoder

        task = self._task(sample, context)
        head, encoder = self._head(task), task.trainer.network(task.x.shape[1], task.latent_dim)
        decoder = Decoder(task.trainer, *task.widths) if self.reconstruction else None
        objective = Contrastive(head, encoder, decoder, self.reconstruction)
        # Only what the controls leave of the instruments may reward the encoder.
        a = residualise(task.a, task.c, task.weights)
        curves = task.trainer.train(objective, [task.x, a, task.c], task.weights)
        return task.finish(encoder.export(), curves)

    def _head(self, task: Task) -> BilinearHead | LogisticHead:
        raise NotImplementedError


class InfoNCE(_ContrastiveEncoder):
    """InfoIV A.3.2: the score z' W a, against the other instruments of the batch.

    `reconstruction` weighs a decoder's squared error; at zero there is no decoder.
    """

    def _head(self, task: Task) -> BilinearHead:
        from latentiv.encoders.objectives.contrastive import BilinearHead

        return BilinearHead(task.trainer, task.latent_dim, task.a.shape[1])


class Auxiliary(_ContrastiveEncoder):
    """InfoIV A.3.1: the logistic head Σᵢ ψᵢ(φᵢ(x), a), each ψᵢ with the layers `head_hidden`."""

    head_hidden: tuple[PositiveInt, ...] = (16, 16)

    def _head(self, task: Task) -> LogisticHead:
        from latentiv.encoders.objectives.contrastive import LogisticHead

        return LogisticHead(task.trainer, task.latent_dim, task.a.shape[1], self.head_hidden)
