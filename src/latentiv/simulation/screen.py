"""A perturbation screen: guides move a few programmes, which show in sparse counts of genes."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.random import Generator
from pydantic import BaseModel, ConfigDict, Field
from scipy import sparse

from latentiv.core.sample import chunks

CONTROL = "control"


class Screen(BaseModel):
    """Z = the guide's effect + V, and Y = ΣZ + confounding · ΣV + noise.

    A gene's share of its cell is a softmax of Z, of nuisance programmes and of the batch, and its
    count is negative binomial around that share of the cell's depth.
    """

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    cells: int = Field(10_000, ge=2)
    genes: int = Field(2_000, ge=2)
    guides: int = Field(100, ge=1, description="Beside the control, which a tenth of the cells get")
    active: float = Field(0.5, gt=0, le=1, description="The share of guides that have an effect")
    strength: float = Field(1.5, ge=0, description="The sd of those effects; V's is 1")
    latents: int = Field(2, ge=1)
    nuisances: int = Field(10, ge=0, description="Programmes that no guide moves")
    programme: float = Field(0.1, gt=0, le=1, description="The share of the genes in each")
    fold_change: float = Field(0.4, ge=0, description="The sd of their log change for a unit of it")
    batches: int = Field(1, ge=1)
    batch_effect: float = Field(0.2, ge=0, description="The sd of each gene's log change")
    depth: float = Field(2_000, gt=0, description="A cell's median total count")
    depth_spread: float = Field(0.5, ge=0, description="The sd of its logarithm")
    dispersion: float = Field(0.2, gt=0, description="A count's variance is μ + dispersion · μ²")
    confounding: float = -1.5


@dataclass(frozen=True)
class ScreenData:
    """`cells` has the columns guide, batch and growth. `z` and `under_guide` are the truth."""

    counts: sparse.csr_array
    cells: pd.DataFrame
    z: np.ndarray
    under_guide: pd.Series  # E[growth | do(guide)]

    def to_anndata(self) -> Any:
        import anndata

        genes = pd.DataFrame(index=[f"gene{j}" for j in range(self.counts.shape[1])], dtype=object)
        return anndata.AnnData(sparse.csr_matrix(self.counts), self.cells.copy(), genes)


def simulate_screen(screen: Screen, seed: int = 0) -> ScreenData:
    world, rng = np.random.default_rng([seed, 2]).spawn(2)
    effects = screen.strength * world.normal(size=(screen.guides + 1, screen.latents))
    effects[0] = effects[1 + int(np.ceil(screen.active * screen.guides)) :] = 0.0
    shape = screen.latents + screen.nuisances, screen.genes
    loadings = (
        screen.fold_change * world.normal(size=shape) * (world.random(shape) < screen.programme)
    )
    base = 1.5 * world.normal(size=screen.genes)
    base = base + screen.batch_effect * world.normal(size=(screen.batches, screen.genes))

    count = screen.cells
    guide = (1 + rng.integers(screen.guides, size=count)) * (rng.random(count) > 0.1)
    batch, v = rng.integers(screen.batches, size=count), rng.normal(size=(count, screen.latents))
    z = effects[guide] + v
    programmes = np.hstack([z, rng.normal(size=(count, screen.nuisances))]).astype("f")
    depths = screen.depth * np.exp(screen.depth_spread * rng.normal(size=(count, 1)))
    growth = z.sum(1) + screen.confounding * v.sum(1) + 0.5 * rng.normal(size=count)
    loadings, base, blocks = loadings.astype("f"), base.astype("f"), []
    for rows in chunks(count, screen.genes):
        means = np.exp(programmes[rows] @ loadings + base[batch[rows]])
        means *= (depths[rows] / means.sum(1, keepdims=True)).astype("f")
        blocks.append(_negative_binomial(rng, means, screen.dispersion))

    guides = [CONTROL, *(f"guide{number}" for number in range(1, screen.guides + 1))]
    batches = [f"batch{number}" for number in range(1, screen.batches + 1)]
    columns = {
        "guide": pd.Categorical.from_codes(guide, pd.Index(guides, dtype=object)),
        "batch": pd.Categorical.from_codes(batch, pd.Index(batches, dtype=object)),
        "growth": growth,
    }
    cells = pd.DataFrame(columns, pd.Index([f"cell{row}" for row in range(count)], dtype=object))
    return ScreenData(sparse.vstack(blocks, "csr"), cells, z, pd.Series(effects.sum(1), guides))


def _negative_binomial(rng: Generator, means: np.ndarray, dispersion: float) -> sparse.csr_array:
    """As Poisson bursts of logarithmic size (Quenouille 1949), so that no zero is drawn."""
    odds = dispersion * means.ravel()
    edges = np.cumsum(np.log1p(odds), dtype=float)
    bursts = np.sort(rng.uniform(0, edges[-1], rng.poisson(edges[-1] / dispersion)))
    places = np.searchsorted(edges, bursts)
    sizes = rng.logseries(odds[places] / (1.0 + odds[places].astype(float)))
    rows, columns = (index.astype(np.int32) for index in np.divmod(places, means.shape[1]))
    return sparse.csr_array((sizes.astype("f"), (rows, columns)), means.shape)
