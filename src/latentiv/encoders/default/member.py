"""One fitted member: an encoder's guess at the latents, refined by inverting its decoder.

g is simpler than its inverse, so a decoder of the same size is the more exact of the two.
"""

from dataclasses import replace

import numpy as np

from latentiv.core.layers import SkipDense
from latentiv.core.sample import Array
from latentiv.records import record

_BLOCK_ROWS = 128  # the decoder's layers at all their nearby points stay in the cache


@record("refined_member")
class Member:
    """Inputs are the reduced features and any batch controls. Sources are Z and nuisance latents.

    `decoder` maps the sources and those controls to `inputs @ to_white`, whose noise has unit
    covariance. Its slopes are taken over `width`, which smooths its kinks. The latents are
    `sources @ readout + inputs @ line + offset`.
    """

    encoder: SkipDense
    decoder: SkipDense
    to_white: Array
    width: float
    readout: Array
    line: Array
    offset: Array

    def __call__(self, inputs: Array) -> Array:
        blocks = np.array_split(inputs, len(inputs) // _BLOCK_ROWS + 1)
        sources = np.concatenate([self.refined(self.encoder(block), block) for block in blocks])
        return np.asarray(sources @ self.readout + inputs @ self.line + self.offset)

    def refined(self, guess: Array, inputs: Array) -> Array:
        """One Gauss-Newton step on ‖x − g(s)‖² + ‖s − guess‖². More steps gain nothing."""
        (rows, count), features = guess.shape, self.to_white.shape[1]
        at = np.hstack([guess, inputs[:, features:]])
        near = at[:, None] + self.width * np.eye(count + 1, at.shape[1], -1)
        decoded = self.decoder(near.reshape(-1, at.shape[1])).reshape(rows, count + 1, features)
        slopes = (decoded[:, 1:] - decoded[:, :1]) / self.width
        error = inputs @ self.to_white - decoded[:, 0]
        step = np.linalg.solve(slopes @ slopes.mT + np.eye(count), slopes @ error[..., None])
        return np.asarray(guess + step[..., 0])

    def then(
        self, matrix: Array, added: Array | float = 0.0, offset: Array | float = 0.0
    ) -> Member:
        """The member whose output is `self(x) @ matrix + x @ added + offset`."""
        return replace(
            self,
            readout=self.readout @ matrix,
            line=self.line @ matrix + added,
            offset=self.offset @ matrix + offset,
        )
