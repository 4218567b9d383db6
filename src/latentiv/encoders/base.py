"""What an encoder method takes and returns."""

from dataclasses import dataclass, field
from typing import Any, Protocol, runtime_checkable

import numpy as np

from latentiv.core.matrix import Block, Matrix
from latentiv.core.parallel import in_parallel
from latentiv.core.sample import Array, Context, Sample, chunks
from latentiv.records import record


class Encoder:
    """A fitted map from features to latents. Subclasses are records that define `encode_block`."""

    @property
    def uses_controls(self) -> bool:
        """Whether the latents depend on the controls, which must then be given with new rows."""
        return False

    def encode_block(self, x: Array, c: Array) -> Array:
        """The latents of a few rows: (rows, latents), or (members, rows, latents)."""
        raise NotImplementedError

    def members(self, x: Array, c: Array) -> Array:
        """Each member's latents in shared coordinates, (members, rows, latents)."""
        blocks = chunks(len(x), max(int(np.prod(x.shape[1:])), 1024))
        parts = in_parallel(lambda rows: self.encode_block(x[rows], c[rows]), blocks)
        return np.concatenate([part if part.ndim == 3 else part[None] for part in parts], axis=1)

    def encode(self, x: Array, c: Array) -> Array:
        """The latents, (rows, latents)."""
        return self.members(x, c).mean(0)

    def decode(self, z: Array) -> Array | None:
        """The features that latents stand for, if this encoder has a decoder of its own."""
        return None


class Compression:
    """A fitted map from many features to a few dense columns. Subclasses are records."""

    @property
    def notes(self) -> list[str]:
        """What it does to the features, for the summary."""
        return []

    @property
    def least(self) -> float | None:
        """The least value that a feature can have, if there is one."""
        return None

    def of_block(self, block: Block) -> Array:
        raise NotImplementedError

    def as_read(self, table: Array) -> Array:
        """What `compress` gives for the training rows, from the table that was fitted on."""
        return table

    def compress(self, x: Array | Matrix) -> Array:
        return Matrix.of(x).stacked(self.of_block, "compressing features")


@record("latents")
class Latents:
    """The training rows' latents, which the stages are fitted on.

    `unseen` marks the rows whose latents come from a member that did not train on them. `error`
    is the estimated covariance of the latents' error, where the encoder can tell. An
    encoder whose `z` is fitted on all rows gives the checks cross-fitted latents as `held_out`.
    """

    z: Array
    unseen: Array
    error: Array | None = None
    held_out: Array | None = None
    terms: tuple[Any, ...] | None = None  # the first stage's, if they were chosen with the encoder
    table: Array | None = None  # the compressed features, if the encoder read those

    def for_checks(self) -> Latents:
        return self if self.held_out is None else Latents(self.held_out, self.unseen, self.error)


@dataclass(frozen=True)
class Representation:
    """A fitted encoder, the training rows' latents, and loss curves by name."""

    encoder: Encoder
    latents: Latents
    losses: dict[str, list[float]] = field(default_factory=dict)


@runtime_checkable
class EncoderMethod(Protocol):
    def fit(self, sample: Sample, context: Context) -> Representation: ...
