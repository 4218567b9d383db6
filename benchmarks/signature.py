"""The signature's false discovery rate, power, coverage, and agreement across seeds.

    python benchmarks/signature.py [--encoder linear] [--draws 40]

Prints a Markdown table. Each cell changes the base design in one or two ways, and each draw is a
new world. The features come in programmes: one for each latent, one for the confounder, and the
rest is noise. The instruments move all latents together.
"""

import argparse
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
from joblib import Parallel, delayed
from scipy import sparse, special, stats
from threadpoolctl import threadpool_limits

from latentiv import LatentIV, NotIdentifiedError

RATE, SHARED = 0.1, 0.3  # the q at which features are called; a cluster's share of each variance
TOGETHER = 0.6  # the correlation of the latents' parts that the instruments move
COLUMNS = ["False discoveries", "Power", "Covered, changing", "Covered, still", "Seeds agree"]


@dataclass(frozen=True)
class Cell:
    """`overlap` of each programme is in the next too. `correlation` is that of the latents' V."""

    rows: int = 2_000
    features: int = 100
    programme: int = 15
    effects: tuple[float, ...] = (1.0, 0.0)
    overlap: int = 0
    correlation: float = 0.0
    noise: float = 1.0
    arms: int = 0
    clusters: int = 0
    absorbed: int = 0
    weighted: bool = False
    missing: float = 0.0
    outcome: str = "straight"
    reading: str = "straight"

    def __str__(self) -> str:
        changed = (f"{k} = {v}" for k, v in vars(self).items() if v != getattr(Cell, k))
        return ", ".join(changed) or "base"


CELLS = [
    Cell(),
    Cell(rows=300),
    Cell(effects=(0.0, 0.0)),
    Cell(effects=(0.15, 0.0)),
    Cell(effects=(1.0, -0.5, 0.0)),
    Cell(noise=3.0),
    Cell(correlation=0.6),
    Cell(overlap=4),
    Cell(overlap=4, correlation=0.6),
    Cell(overlap=10, correlation=0.6),
    Cell(effects=(1.0, -0.5), correlation=0.5),
    Cell(arms=100),
    Cell(clusters=30),
    Cell(absorbed=200),
    Cell(weighted=True),
    Cell(missing=0.2),
    Cell(outcome="curved"),
    Cell(outcome="binary"),
    Cell(reading="curved"),
    Cell(reading="observed"),
    Cell(reading="counts", features=500, programme=50, arms=8),
]


def draw(cell: Cell, seed: int) -> tuple[dict[str, Any], np.ndarray]:
    """The arguments of `fit`, and the true signature: for curved readings, only where it is 0."""
    rng, n, effects = np.random.default_rng(seed), cell.rows, np.array(cell.effects)
    dim, groups = len(effects), rng.integers(cell.clusters or cell.absorbed or 1, size=n)

    def of_groups(columns: int) -> np.ndarray:
        return rng.normal(size=(groups.max() + 1, columns))[groups]

    def noise(columns: int) -> np.ndarray:
        own = rng.normal(size=(n, columns))
        return (
            SHARED**0.5 * of_groups(columns) + (1 - SHARED) ** 0.5 * own if cell.clusters else own
        )

    def alike(correlation: float) -> np.ndarray:
        return correlation + (1 - correlation) * np.eye(dim)

    turn = stats.ortho_group.rvs(dim + 2, random_state=rng)[:, :dim]
    a = noise(dim + 2)
    moved = a @ turn
    if cell.arms:
        a = rng.integers(cell.arms, size=n)
        means = rng.normal(size=(cell.arms, dim))
        moved = np.sqrt(cell.arms) * np.linalg.qr(means - means.mean(0))[0][a]
        a = np.char.add("arm", a.astype(str))
    v, hidden = noise(dim) @ np.linalg.cholesky(alike(cell.correlation)).T, noise(1)
    z = moved @ np.linalg.cholesky(alike(TOGETHER)).T + v
    index = z @ effects - 0.7 * v.sum(1) + 0.7 * hidden[:, 0] + 0.5 * noise(1)[:, 0]

    loadings = np.zeros((dim + 1, cell.features))
    for k, own in enumerate(loadings):
        start = k * (cell.programme - cell.overlap) if k < dim else k * cell.programme
        own[start : start + cell.programme] = rng.uniform(0.2, 1.0, cell.programme)
    loadings *= np.outer(rng.choice([-1, 1], dim + 1), rng.choice([-1, 1], cell.features))
    x = np.hstack([z, hidden]) @ loadings
    inputs: dict[str, Any] = {"instruments": a}
    if cell.absorbed:
        x, index = x + of_groups(cell.features), index + of_groups(1)[:, 0]
        inputs["controls"] = np.char.add("level", groups.astype(str))
    if cell.reading == "counts":
        x = _counts(0.4 * x, rng)
    elif cell.reading == "observed":
        x, loadings = z, np.eye(dim)
    else:
        x = np.logaddexp(0, x) * 2 if cell.reading == "curved" else x
        x = x + cell.noise * noise(cell.features)
        x[rng.random(x.shape) < cell.missing] = np.nan
    index += 0.25 * z[:, 0] ** 2 * (cell.outcome == "curved")
    y = rng.binomial(1, special.expit(index)) if cell.outcome == "binary" else index
    inputs["clusters"] = groups if cell.clusters else None
    inputs["sample_weight"] = rng.exponential(size=n) if cell.weighted else None

    of_z, of_latents = alike(TOGETHER) + alike(cell.correlation), loadings[:dim]
    variance = ((of_z @ of_latents) * of_latents).sum(0)
    if cell.reading != "observed":
        variance += loadings[dim] ** 2 + cell.noise**2 + bool(cell.absorbed)
    step = effects / (of_latents**2 / variance).sum(1)  # each programme at its own cost
    length = np.sqrt(effects @ of_z @ effects) / (effects @ step) if effects.any() else 0.0
    truth = length * step @ of_latents
    if cell.reading in ("counts", "curved"):
        truth[truth != 0] = np.nan
    return inputs | {"X": x, "y": y}, truth


def _counts(changes: np.ndarray, rng: np.random.Generator) -> sparse.csr_array:
    """Negative binomial, with about 1,000 a row."""
    means = np.exp(changes + 1.5 * rng.normal(size=changes.shape[1]))
    means *= rng.lognormal(np.log(1_000), 0.5, (len(means), 1)) / means.sum(1, keepdims=True)
    return sparse.csr_array(rng.poisson(means * rng.gamma(5, 0.2, means.shape)))


def measure(cell: Cell, seed: int, twice: bool, **settings: Any) -> list[float]:
    """A value for each of the `COLUMNS`. With `twice`, a second seed is fitted to the same rows."""
    inputs, truth = draw(cell, seed)
    if cell.reading == "observed":
        settings |= {"encoder": "identity"}
    with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
        try:
            found, *other = (
                LatentIV(random_state=state, missing="mask", **settings).fit(**inputs).signature()
                for state in range(1 + twice)
            )
        except NotIdentifiedError:
            return [np.nan] * len(COLUMNS)
        called, still = found["q_value"].to_numpy() <= RATE, truth == 0
        covered = ((found["lower"] <= truth) & (truth <= found["upper"])).to_numpy()
        return [
            (called & still).sum() / max(called.sum(), 1),
            called[~still].mean(),
            covered[np.abs(truth) > 0].mean(),
            covered[still].mean(),
            found["estimate"].corr(other[0]["estimate"], "spearman") if twice else np.nan,
        ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--cells", default="", help="only those whose label holds this text")
    parser.add_argument("--draws", type=int, default=40)
    parser.add_argument("--refits", type=int, default=3, help="draws that get a second seed")
    parser.add_argument("--first-seed", type=int, default=8_000)
    parser.add_argument("--encoder", default="linear")
    parser.add_argument("--effort", choices=["quick", "standard", "thorough"], default="standard")
    parser.add_argument("--jobs", type=int, default=-1)
    options = parser.parse_args()
    settings = {"encoder": options.encoder, "effort": options.effort}
    print(f"| Design | {' | '.join(COLUMNS)} |\n|---" + "|---:" * len(COLUMNS) + "|")
    for cell in (cell for cell in CELLS if options.cells in str(cell)):
        found = Parallel(options.jobs)(
            delayed(measure)(cell, options.first_seed + j, j < options.refits, **settings)
            for j in range(options.draws)
        )
        *shares, agreement = np.ma.masked_invalid(found).T
        cells = [f"{share.mean():.1%}" if share.count() else "" for share in shares]
        cells.append(f"{agreement.min():.3f}" if agreement.count() else "")
        print(f"| {cell} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
