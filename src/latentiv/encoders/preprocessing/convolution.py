"""A convolutional autoencoder. It sees images only, so its codes cannot leak A or Y."""

import math
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import conv2d, conv_transpose2d, silu
from tqdm.auto import tqdm

from latentiv.core.sample import Array, Context, chunks
from latentiv.errors import DivergenceError
from latentiv.nn.device import choose_device, threads_for

CODES = 24
_CHANNELS = (8, 16, 32, 32)  # each layer halves the height and width
_SMALLEST_SIDE = 4
_BATCH = 64
_STEPS = {"quick": 150, "standard": 600, "thorough": 3_000}
_RATE = 6e-3
# Noise on the codes keeps them a smooth function of the image.
_CODE_NOISE = 0.1


def halvings(shape: Sequence[int]) -> int:
    return int(np.clip(math.ceil(math.log2(max(shape) / _SMALLEST_SIDE)), 1, len(_CHANNELS)))


def encode(images: Tensor, weights: Sequence[Tensor]) -> Tensor:
    """`weights` alternates weights and biases: the convolutions', then one linear layer's."""
    for weight, bias in zip(weights[:-2:2], weights[1:-2:2], strict=True):
        images = silu(conv2d(images, weight, bias, stride=2, padding=1))
    return torch.addmm(weights[-1], images.flatten(1), weights[-2])


def decode(codes: Tensor, weights: Sequence[Tensor], shape: Sequence[int]) -> Tensor:
    """The mirror of `encode`, to images of this height and width."""
    grid = [side >> (len(weights) // 2 - 1) for side in shape]
    images = torch.addmm(weights[1], codes, weights[0]).view(len(codes), len(weights[2]), *grid)
    for weight, bias in zip(weights[2::2], weights[3::2], strict=True):
        images = conv_transpose2d(silu(images), weight, bias, stride=2, padding=1)
    return images


def run_encoder(images: Array, weights: Sequence[Array]) -> Array:
    """In double precision, so that the codes don't depend on batching."""
    return encode(torch.tensor(images, dtype=torch.float64), _tensors(weights)).numpy()


def run_decoder(codes: Array, weights: Sequence[Array], shape: Sequence[int]) -> Array:
    tensors = _tensors(weights)
    blocks = chunks(len(codes), 8 * math.prod(shape))
    return np.concatenate([decode(torch.tensor(codes[b]), tensors, shape).numpy() for b in blocks])


def _tensors(weights: Sequence[Array]) -> list[Tensor]:
    return [torch.tensor(weight, dtype=torch.float64) for weight in weights]


def train_autoencoder(
    images: Array, context: Context
) -> tuple[list[Array], list[Array], list[float]]:
    """The encoder's weights, the decoder's, and the loss curve, for standardised images."""
    rng, shape = context.rng("autoencoder"), images.shape[2:]
    channels = [images.shape[1], *_CHANNELS[: halvings(shape)]]
    flat = channels[-1] * math.prod(shape) // 4 ** (len(channels) - 1)
    work = 6 * _BATCH * 16 * _CHANNELS[0] * math.prod(shape)
    device = choose_device(context.device, work)

    def layer(size: Sequence[int], inputs: int, outputs: int) -> list[Tensor]:
        starts = rng.normal(size=size) * math.sqrt(2 / inputs), np.zeros(outputs)
        return [
            torch.tensor(s, dtype=torch.float32, device=device, requires_grad=True) for s in starts
        ]

    pairs = list(pairwise(channels))
    encoder = [w for i, o in pairs for w in layer((o, i, 4, 4), 16 * i, o)]
    encoder += layer((flat, CODES), 2 * flat, CODES)
    decoder = layer((CODES, flat), CODES, flat)
    decoder += [w for i, o in pairs[::-1] for w in layer((o, i, 4, 4), 8 * o, i)]

    steps, losses = _STEPS[context.effort], []
    optimiser = torch.optim.Adam([*encoder, *decoder], _RATE, fused=True)
    generator = torch.Generator(device).manual_seed(int(rng.integers(2**63)))
    rows = torch.from_numpy(images).to(device)
    progress = tqdm(range(steps), "images", leave=False, disable=not context.progress)
    with progress, threads_for(), torch.enable_grad():
        for step in progress:
            batch = rows[torch.randint(len(rows), (_BATCH,), generator=generator, device=device)]
            codes = encode(batch.contiguous(memory_format=torch.channels_last), encoder)
            noise = torch.randn(codes.shape, generator=generator, device=device)
            error = (decode(codes + _CODE_NOISE * noise, decoder, shape) - batch).square().mean()
            optimiser.zero_grad()
            (error + 2e-3 * codes.square().mean()).backward()
            optimiser.param_groups[0]["lr"] = _RATE * min(
                (step + 1) / 20, 1, 2 * (1 - step / steps)
            )
            optimiser.step()
            if (steps - 1 - step) % (steps // 30) == 0:
                losses.append(error.item())
    if not math.isfinite(losses[-1]):
        raise DivergenceError("The image encoder diverged. Look for extreme pixel values.")
    to_encode, to_decode = ([w.detach().cpu().numpy() for w in side] for side in (encoder, decoder))
    return to_encode, to_decode, losses
