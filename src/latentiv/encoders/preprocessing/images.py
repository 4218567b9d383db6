"""Images: a convolutional autoencoder turns them into codes, which are then treated as a table."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch
from torch.nn.functional import interpolate

from latentiv.core.layers import Scaler
from latentiv.core.sample import Array, Context, Sample, chunks
from latentiv.encoders.base import Encoder, Representation
from latentiv.encoders.decoder import Decoder, fit_decoder
from latentiv.encoders.preprocessing import convolution
from latentiv.encoders.preprocessing.reduction import fitted_rows
from latentiv.records import record

LONGEST_SIDE = 64  # larger images are averaged down to it
_SCALING_CELLS = 4_000_000  # bounds the cost of a mean and a standard deviation


def _resized(images: Array, shape: tuple[int, ...]) -> Array:
    if images.shape[2:] == shape:
        return images
    return interpolate(torch.tensor(images), shape, mode="bilinear", antialias=True).numpy()


@record("pixels")
class Pixels:
    """Resizes images to `shape` and standardises each channel, whose mean fills missing values."""

    original: tuple[int, ...]
    shape: tuple[int, ...]
    channels: Scaler

    @classmethod
    def fit(cls, images: Array) -> Pixels:
        sides = np.array(images.shape[2:]) * min(1, LONGEST_SIDE / max(images.shape[2:]))
        unit = 2 ** convolution.halvings(sides.tolist())
        shape = tuple(int(unit * max(round(side / unit), 1)) for side in sides)
        channels = Scaler.fit(np.moveaxis(images, 1, -1).reshape(-1, images.shape[1]))
        return cls(images.shape[2:], shape, channels)

    def __call__(self, images: Array) -> Array:
        scaled = (images - self.channels.mean[:, None, None]) / self.channels.scale[:, None, None]
        return _resized(np.nan_to_num(scaled, copy=False), self.shape)

    def undo(self, images: Array) -> Array:
        scaled = _resized(images, self.original)
        return scaled * self.channels.scale[:, None, None] + self.channels.mean[:, None, None]


@record("image_encoder")
class ImageEncoder(Encoder):
    pixels: Pixels
    encoding: list[Array]
    decoding: list[Array]
    of_codes: Encoder
    to_codes: Decoder

    @property
    def uses_controls(self) -> bool:
        return self.of_codes.uses_controls

    def encode_block(self, x: Array, c: Array) -> Array:
        return self.of_codes.encode_block(convolution.run_encoder(self.pixels(x), self.encoding), c)

    def decode(self, z: Array) -> Array:
        codes = self.to_codes.decode(z)
        return self.pixels.undo(convolution.run_decoder(codes, self.decoding, self.pixels.shape))


def fit_on_images(
    sample: Sample, context: Context, fit_table: Callable[[Sample, Context], Representation]
) -> Representation:
    few = sample.x[fitted_rows(sample, context.rng("images"))]
    pixels = Pixels.fit(few[:: few.size // _SCALING_CELLS + 1])
    small = np.concatenate([pixels(few[b]).astype("f") for b in chunks(len(few), few[0].size)])
    encoding, decoding, losses = convolution.train_autoencoder(small, context)
    blocks = chunks(len(sample), 4 * few[0].size)
    codes = np.concatenate([convolution.run_encoder(pixels(sample.x[b]), encoding) for b in blocks])
    table = replace(sample, x=codes)
    learned = fit_table(table, context)
    to_codes = fit_decoder(learned.latents.z, table)
    encoder = ImageEncoder(pixels, encoding, decoding, learned.encoder, to_codes)
    return Representation(
        encoder, learned.latents, {"image reconstruction": losses} | learned.losses
    )
