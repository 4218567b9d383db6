"""What every stage is given: the rows as plain arrays, and the settings of the fit."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from scipy import sparse

from latentiv.core.levels import Levels, LevelTable
from latentiv.core.matrix import Matrix
from latentiv.core.parallel import in_parallel
from latentiv.linalg import Array
from latentiv.records import record

Effort = Literal["quick", "standard", "thorough"]
Source = Literal["a", "c", "z", "v"]
OutcomeKind = Literal["binary", "count", "continuous"]

_ROWS_PER_LEVEL = 10  # of which absorbing the level costs one


@record("sample")
class Sample:
    """Checked training rows.

    `x` is in the user's units, (rows, features) or (rows, channels, height, width), with NaN only
    for masked missing values; until the encoder has compressed it, it may be a `Matrix`.
    Instruments `a` and controls `c` (possibly no columns) are centred,
    scaled and jointly of full rank. `y` is in outcome units. `weights` are positive, and
    `clusters` are integer codes; two-way clusters have the way with more of them in `crossed`.
    `kind` is read from `y` once, and subsamples keep it. Of several `outcomes`, `y` is the first.

    Categories of many levels are in `a_levels` and `c_levels`. Once they are condensed, the last
    columns of `a` and `c` stand for them, `a_table` and `c_table` give those for new rows, and each
    row's squared residual counts `inflation` times. Small absorbed levels serve as `clusters` if
    the user gave none, which `clusters_assumed` marks.
    """

    x: Array
    y: Array
    a: Array
    c: Array
    weights: Array
    clusters: Array | None = None
    crossed: Array | None = None
    kind: OutcomeKind | None = None
    a_levels: Levels | None = None
    c_levels: Levels | None = None
    a_table: LevelTable | None = None
    c_table: LevelTable | None = None
    inflation: Array | None = None
    clusters_assumed: bool = False
    outcomes: Array | None = None

    def __post_init__(self) -> None:
        if self.kind is None:
            object.__setattr__(self, "kind", _kind_of(self.y))

    def __len__(self) -> int:
        return len(self.y)

    @property
    def features(self) -> int:
        return int(np.prod(self.x.shape[1:]))

    @property
    def binary(self) -> bool:
        return self.kind == "binary"

    @property
    def clusterings(self) -> list[Array]:
        return [labels for labels in (self.clusters, self.crossed) if labels is not None]

    @property
    def units(self) -> int:
        """How many independent units there are: clusters, or else rows."""
        return len(self) if self.clusters is None else int((np.bincount(self.clusters) > 0).sum())

    @property
    def exogenous(self) -> Array:
        """The first stage's regressors: instruments, controls and a constant."""
        return np.column_stack([self.a, self.c, np.ones(len(self))])

    @property
    def exogenous_width(self) -> int:
        return self.a.shape[1] + self.c.shape[1] + 1

    @property
    def given_widths(self) -> tuple[int, int]:
        """How many columns of `a` and of `c` are the user's own."""
        scores, means = (table.width if table else 0 for table in (self.a_table, self.c_table))
        return self.a.shape[1] - scores, self.c.shape[1] - means

    @property
    def given_exogenous(self) -> Array:
        instruments, controls = self.given_widths
        return np.hstack([self.a[:, :instruments], self.c[:, :controls]])

    @property
    def given_controls(self) -> Array:
        """The controls as new rows have them: the user's columns, then the levels' codes."""
        if self.c_levels is None:
            return self.c
        return np.hstack([self.c[:, : self.given_widths[1]], self.c_levels.codes])

    @property
    def at_full_scores(self) -> Array:
        """The instruments as new rows have them, with no row left out of its level's score."""
        if self.a_levels is None or self.a_table is None:
            return self.a
        return np.hstack([self.a[:, : self.given_widths[0]], self.a_table(self.a_levels.codes)])

    def take(self, rows: Array | slice) -> Sample:
        kinds = np.ndarray | Levels | Matrix
        by_row = {name: v for name, v in vars(self).items() if isinstance(v, kinds)}
        return replace(self, **{name: values[rows] for name, values in by_row.items()})  # type: ignore[arg-type]

    def some(self, limit: int, rng: np.random.Generator) -> Array | slice:
        """About `limit` rows at most, in whole absorbed levels if few of each would be drawn."""
        levels = self.c_levels
        if levels is None or len(self) <= limit:
            return some_rows(len(self), limit, rng)
        count = len(levels.masses[levels.finest])
        if limit >= _ROWS_PER_LEVEL * count:
            return some_rows(len(self), limit, rng)
        is_drawn = rng.random(count) < limit / len(self)
        return np.flatnonzero(is_drawn[levels.codes[:, levels.finest]])

    def unit_sums(self, scores: Array) -> Array:
        """Scores added up within independent units; with two ways, those of both."""
        sums = [cluster_sums(scores, labels) for labels in self.clusterings]
        return np.vstack(sums) if sums else scores

    def effective_rows(self) -> float:
        """Kish's count for the weights, in which rows that repeat within a cluster count once."""
        weights = self.weights
        if self.clusters is not None:
            keys = np.column_stack([self.clusters, self.y, self.x.reshape(len(self), -1)[:, 0]])
            weights = np.bincount(
                np.unique(keys.astype("f"), axis=0, return_inverse=True)[1], weights
            )
        return float(weights.sum() ** 2 / (weights**2).sum())

    def folds(self, count: int, rng: np.random.Generator) -> Array:
        """A fold number for each row. A cluster never straddles two folds."""
        if self.clusters is None:
            return rng.permutation(len(self)) % count
        names, codes = np.unique(self.clusters, return_inverse=True)
        return (rng.permutation(len(names)) % count)[codes]


def _kind_of(y: Array) -> OutcomeKind:
    if not len(y) or y.min() < 0 or (y != np.round(y)).any():
        return "continuous"
    return "binary" if y.max() <= 1 else "count"


@dataclass(frozen=True)
class Variable:
    """One of the user's columns, or the treatment: its name, and its columns of a, c, z or v.

    One that is `straight` enters no curve or product.
    """

    name: str
    source: Source
    columns: tuple[int, ...]
    straight: bool = False


@dataclass(frozen=True)
class Context:
    """The settings that all methods share. A `latent_dim` of None asks the method to choose.

    `chooses_terms` lets the first stage add curves and products. `modifiers` names the controls
    with which the effect varies; None asks the method to find them.
    """

    latent_dim: int | None = None
    effort: Effort = "standard"
    device: str = "auto"
    seed: int = 0
    progress: bool = False
    chooses_terms: bool = False
    modifiers: tuple[str, ...] | None = None
    variables: tuple[Variable, ...] = ()

    def exogenous(self, sample: Sample) -> list[Variable]:
        """The instruments and the controls. Without names, each column is a variable."""
        instruments, controls = sample.given_widths
        counts: dict[Source, int] = {"a": instruments, "c": controls}
        given = self.variables or [
            Variable(f"{source}{j}", source, (j,))
            for source in counts
            for j in range(counts[source])
        ]
        scores = tuple(range(instruments, sample.a.shape[1]))
        return [*given, Variable("levels", "a", scores, straight=True)] if scores else [*given]

    def controls(self, sample: Sample) -> list[Variable]:
        return [variable for variable in self.exogenous(sample) if variable.source == "c"]

    def rng(self, purpose: str) -> np.random.Generator:
        """A generator for one purpose, so that a stage draws the same numbers when run alone."""
        return np.random.default_rng([self.seed, *purpose.encode()])


def some_rows(rows: int, limit: int, rng: np.random.Generator) -> Array | slice:
    """All rows, or `limit` of them drawn at random and kept in order."""
    return slice(None) if rows <= limit else np.sort(rng.choice(rows, limit, replace=False))


def chunks(rows: int, width: int) -> list[slice]:
    """Slices that cover `rows`, each small enough for a block of `width` columns to stay cheap."""
    size = max(64, 2**21 // max(width, 64))
    return [slice(start, start + size) for start in range(0, max(rows, 1), size)]


def sums_of_products(columns: Callable[[slice], Array], weights: Array) -> Array:
    """The weighted Gram matrix of a design that `columns` makes anew for each block of rows."""
    width = columns(slice(1)).shape[1]

    def of_block(block: slice) -> Array:
        scaled = columns(block) * np.sqrt(weights[block, None])
        return np.asarray(scaled.T @ scaled)

    blocks = chunks(len(weights), 4 * width)  # making a block takes several of its size
    return sum(in_parallel(of_block, blocks), np.zeros((width, width)))


def in_runs(codes: Array) -> Array:
    """A stable `argsort` of codes in linear time, since SciPy transposes by a counting sort."""
    members = np.ones(len(codes), bool), codes, np.arange(len(codes) + 1)
    return np.asarray(sparse.csr_array(members).tocsc().indices, np.intp)


def crossing(first: Array, second: Array) -> Array:
    """A code for each pair of labels that occurs."""
    return np.unique(first * (second.max() + 1) + second, return_inverse=True)[1]


def cluster_sums(scores: Array, clusters: Array | None) -> Array:
    """Scores added up within each cluster: the units that are independent."""
    if clusters is None:
        return scores
    is_present = np.bincount(clusters) > 0
    codes = clusters if is_present.all() else (np.cumsum(is_present) - 1)[clusters]
    members = np.ones(len(codes), scores.dtype), codes, np.arange(len(codes) + 1)
    return sparse.csc_array(members) @ scores
