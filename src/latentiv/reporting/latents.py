"""What each latent axis stands for. The axes are arbitrary, so a signature says more."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from latentiv.core.sample import Array
from latentiv.reporting.style import MODEL, PANEL_INCHES, panels, short

if TYPE_CHECKING:
    from latentiv.estimator.latent_iv import LatentIV

MOST_LATENTS = 12
_IMAGE_STEPS = np.arange(-2.0, 3.0)


def draw_latents(fitted: LatentIV, columns: int = 3) -> Figure:
    if not fitted.schema_.features.names:
        sweeps = latent_sweeps(fitted, _IMAGE_STEPS)
        figure, axes = panels(len(sweeps), columns=1)
        width = 6 if columns > 1 else PANEL_INCHES[0]
        figure.set_size_inches(width, (0.5 + width / 5) * len(sweeps))
        for panel, name, images in zip(axes, fitted.get_feature_names_out(), sweeps, strict=False):
            _draw_images(panel, images, sweeps)
            panel.set_ylabel(name)
        return figure
    profiles = latent_profiles(fitted)
    figure, axes = panels(len(profiles), columns)
    for panel, (name, profile) in zip(axes, profiles.items(), strict=True):
        panel.barh(range(len(profile)), profile["in_sd"], color=MODEL)
        panel.set_yticks(range(len(profile)), [short(name, 18) for name in profile.index])
        panel.axvline(0, color="black", linewidth=0.8)
        panel.set(title=f"One sd more of {short(name, 18)}", xlabel="change in feature (sd)")
        panel.invert_yaxis()
    return figure


def latent_sweeps(fitted: LatentIV, steps: Array) -> Array:
    """The features at `steps` standard deviations along each latent: (latents, steps, ...)."""
    decoder = fitted.model_.decoder
    moves = np.diag(decoder.latents.scale)[:MOST_LATENTS, None] * steps[:, None]
    z = (decoder.latents.mean + moves).reshape(-1, fitted.latent_dim_)
    return decoder.decode(z).reshape(len(moves), len(steps), *decoder.shape)


def latent_profiles(fitted: LatentIV, count: int = 6) -> dict[str, pd.DataFrame]:
    """For each latent, the features that change most with one standard deviation of it.

    `change` is in a feature's own units, and `in_sd` in its standard deviations.
    """
    below, above = np.moveaxis(latent_sweeps(fitted, np.array([-0.5, 0.5])), 1, 0)
    names, scale = list(fitted.schema_.features.names), fitted.model_.decoder.feature_scale
    profiles = {}
    for latent, change in zip(fitted.get_feature_names_out(), above - below, strict=False):
        table = pd.DataFrame({"change": change, "in_sd": change / scale}, index=names)
        profiles[latent] = table.iloc[np.argsort(-np.abs(change / scale), kind="stable")[:count]]
    return profiles


def _draw_images(panel: Axes, images: Array, every_image: Array) -> None:
    """A strip of images, on a brightness scale that all strips share."""
    low, high = np.quantile(every_image, [0.001, 0.999])
    strip = np.clip((np.concatenate(images, axis=-1) - low) / ((high - low) or 1.0), 0, 1)
    strip = np.moveaxis(strip, 0, -1) if len(strip) == 3 else strip.mean(0)
    panel.imshow(strip, cmap="gray", vmin=0, vmax=1)
    width = images.shape[-1]
    edges = width * np.arange(len(images)) - 0.5
    panel.set_xticks(
        edges + width / 2, [f"{step:+g} sd" if step else "mean" for step in _IMAGE_STEPS]
    )
    panel.set_yticks([])
    for edge in edges[1:]:
        panel.axvline(edge, color="white")
