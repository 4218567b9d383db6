"""A convolutional autoencoder. It sees images only, so its codes cannot leak A or Y."""

import math
from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import conv2d, conv_transpose2d, mse_loss, silu

from latentiv.core.sample import Array, Context, chunks
from latentiv.nn.device import choose_device, threads_for
from latentiv.nn.loop import Loss, Run, torch_generator, train, trapezoid
from latentiv.nn.network import tensor

CODES = 24  # few enough that the reduction of a table keeps them all
_CHANNELS = (8, 16, 32, 32)  # each layer halves the height and width
_SMALLEST_SIDE = 4  # the kernel's own
_BATCH, _RATE = 64, 6e-3
_FALLING = 0.5  # of the steps, over which the learning rate falls and the noise averages out
_STEPS = {"quick": 150, "standard": 600, "thorough": 3_000}
_CURVE_POINTS = 30
# Noise on the codes keeps them smooth in the image, and the penalty stops them outgrowing it.
_CODE_NOISE, _CODE_PENALTY = 0.1, 2e-3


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


class ConvolutionalAutoencoder(nn.Module):
    """The weights of `encode` and `decode`, and their loss on noisy codes."""

    def __init__(self, shape: Sequence[int], rng: np.random.Generator) -> None:
        super().__init__()
        channels = [shape[0], *_CHANNELS[: halvings(shape[1:])]]
        pairs = list(pairwise(channels))
        flat = channels[-1] * math.prod(shape[1:]) // 4 ** len(pairs)

        def layer(size: Sequence[int], fan_in: int, outputs: int) -> list[Tensor]:
            weight = rng.normal(size=size) * math.sqrt(2 / fan_in)
            return [tensor(weight), tensor(np.zeros(outputs))]

        down = [w for i, o in pairs for w in layer((o, i, 4, 4), 16 * i, o)]
        to_codes = layer((flat, CODES), 2 * flat, CODES)
        from_codes = layer((CODES, flat), CODES, flat)
        up = [w for i, o in pairs[::-1] for w in layer((o, i, 4, 4), 8 * o, i)]
        self.encoder = nn.ParameterList(down + to_codes)
        self.decoder = nn.ParameterList(from_codes + up)

    def forward(self, images: Tensor, noise: Tensor) -> Loss:
        codes = encode(images.contiguous(memory_format=torch.channels_last), list(self.encoder))
        decoded = decode(codes + _CODE_NOISE * noise, list(self.decoder), images.shape[2:])
        error = mse_loss(decoded, images)
        return Loss(error + _CODE_PENALTY * codes.square().mean(), {"reconstruction": error})


def train_autoencoder(
    images: Array, context: Context
) -> tuple[list[Array], list[Array], list[float]]:
    """The encoder's weights, the decoder's, and the loss curve, for standardised images."""
    rng, steps = context.rng("autoencoder"), _STEPS[context.effort]
    work = 6 * _BATCH * 16 * _CHANNELS[0] * math.prod(images.shape[2:])
    device = choose_device(context.device, work)
    model = ConvolutionalAutoencoder(images.shape[1:], rng).to(device)
    optimiser = torch.optim.Adam(model.parameters(), _RATE, fused=True)
    generator, rows = torch_generator(rng, device), tensor(images, device)

    def batches() -> Iterator[tuple[Tensor, Tensor]]:
        while True:
            picks = torch.randint(len(rows), (_BATCH,), generator=generator, device=device)
            yield rows[picks], rows.new_empty(_BATCH, CODES).normal_(generator=generator)

    def before_step(step: int) -> None:
        optimiser.param_groups[0]["lr"] = _RATE * trapezoid(step, steps, _FALLING)

    advice = "Look for extreme pixel values."
    run = Run("image encoder", steps, steps // _CURVE_POINTS, context.progress, advice)
    with threads_for():
        curves = train(model, batches(), optimiser, run, before_step)
    encoding = [weight.numpy(force=True) for weight in model.encoder]
    decoding = [weight.numpy(force=True) for weight in model.decoder]
    return encoding, decoding, curves["reconstruction"].ravel().tolist()
