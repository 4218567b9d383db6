"""Screens, panels and large files, side by side with scanpy and pyfixest.

    python benchmarks/scale.py                    # all jobs; scanpy must be installed for its row
    python benchmarks/scale.py --jobs panels --routes library

Prints a Markdown table for each job. Each measurement runs in a process of its own, after its
imports. Run it on an otherwise idle machine. The job `counts` measures errors instead of times.
"""

import argparse
import sys
import tempfile
import warnings
from collections.abc import Sequence
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from timing import (
    MACHINE,
    SCRIPTS,
    Figures,
    copy_project,
    in_a_new_process,
    markdown,
    peak_gigabytes,
    time_command,
)

from latentiv import LatentIV
from latentiv.reporting import write_report
from latentiv.simulation import Screen, latent_r2, simulate_screen

SCREENS = [(50_000, 15_000, 200), (200_000, 20_000, 2_000)]  # cells, genes, guides
PANELS = [(20_000, 900), (1_000_000, 50_000)]  # rows, firms
FILES = [(100_000, 4_000), (400_000, 4_000)]  # rows, columns
COUNTS = {
    "5,000 cells, 2,000 genes, 100 guides": {},
    "8 guides": {"guides": 8, "active": 1},
    "100 genes": {"genes": 100, "programme": 0.4, "depth": 500},
    "500 counts a cell": {"depth": 500},
    "5 latents": {"latents": 5},
    "40 nuisance programmes": {"nuisances": 40},
    "Few genes, large changes": {"programme": 0.02, "fold_change": 0.8},
    "All genes change": {"programme": 1, "fold_change": 0.5},
}
SCANPY_CELLS = 50_000  # beyond, its PCA takes longer than all the rest of the benchmark
ROUTES = ("library", "kedro", "cli")


def time_calls(model: LatentIV, folder: Path, x: Any, y: Any, **inputs: Any) -> Figures:
    figures = Figures()
    figures.timed("predict_interval, all rows", lambda: model.predict_interval(x))
    figures.timed("summary", model.summary)
    figures.timed("best_action", model.best_action)
    figures.timed("save", lambda: model.save(folder / "model"))
    figures.timed("report", lambda: write_report(model, folder / "report.html", x, y, **inputs))
    return figures


def time_commands(folder: Path, table: dict[str, str], routes: Sequence[str]) -> dict[str, float]:
    figures, latentiv = {}, SCRIPTS / "latentiv"
    if "kedro" in routes:
        command = [SCRIPTS / "kedro", "run", "--pipelines", "analysis"]
        figures |= time_command("kedro run", command, copy_project(folder, {"table": table}), True)
    if "cli" in routes:
        roles = [f"--{name}={value}" for name, value in table.items() if name != "path"]
        fit = [latentiv, "fit", table["path"], *roles, "--out=out"]
        predict = [latentiv, "predict", "out/model", table["path"], "--out=answers.parquet"]
        figures |= time_command("latentiv fit", fit, folder, memory=True)
        figures |= time_command("latentiv predict", predict, folder, memory=True)
    return figures


def write_screen(folder: Path, cells: int, genes: int, guides: int) -> dict[str, float]:
    screen = simulate_screen(Screen(cells=cells, genes=genes, guides=guides, depth=4_000))
    screen.to_anndata().write_h5ad(folder / "screen.h5ad")
    np.save(folder / "z.npy", screen.z)
    size = screen.counts.data.nbytes + screen.counts.indices.nbytes
    return {"non-zeros (millions)": screen.counts.nnz / 1e6, "size of X (GB)": size / 1e9}


def fit_screen(folder: Path) -> Figures:
    import_module("torch")
    data, figures = import_module("anndata").read_h5ad(folder / "screen.h5ad"), Figures()
    before = peak_gigabytes()
    model = figures.timed("fit", lambda: LatentIV().fit(data, "growth", instruments="guide"))
    figures["added by fit (GB)"] = peak_gigabytes() - before
    z = model.transform(data).to_numpy()
    figures["latent error (1 - R²)"] = 1 - latent_r2(z, np.load(folder / "z.npy"))
    figures |= time_calls(model, folder, data, "growth", instruments="guide")
    return figures


def scanpy_pca(folder: Path) -> Figures:
    import scanpy

    def normalise_and_reduce(data: Any) -> None:
        scanpy.pp.normalize_total(data)
        scanpy.pp.log1p(data)
        scanpy.pp.pca(data, n_comps=50)

    data, figures = import_module("anndata").read_h5ad(folder / "screen.h5ad"), Figures()
    normalise_and_reduce(data[:200].copy())  # which compiles its kernels
    figures.timed("scanpy: normalise and PCA", lambda: normalise_and_reduce(data))
    return figures


def screen(folder: Path, routes: Sequence[str], *size: int) -> dict[str, float]:
    figures = in_a_new_process(write_screen, folder, *size)
    if find_spec("scanpy") and size[0] <= SCANPY_CELLS:
        figures |= in_a_new_process(scanpy_pca, folder)
    if "library" in routes:
        figures |= in_a_new_process(fit_screen, folder)
    table = {"path": str(folder / "screen.h5ad"), "instruments": "guide", "outcome": "growth"}
    return figures | time_commands(folder, table, routes)


def fit_panel(folder: Path, rows: int, firms: int) -> Figures:
    import pyfixest

    rng = np.random.default_rng(0)
    firm = rng.integers(firms, size=rows)
    shared, v = rng.normal(size=firms)[firm], rng.normal(size=rows)
    offer = shared + rng.normal(size=rows)
    dose = offer + shared + v
    y = 0.5 * dose + 2 * shared + v + rng.normal(size=rows)
    table = pd.DataFrame({"firm": pd.Categorical(firm), "offer": offer, "dose": dose, "y": y})
    table.to_parquet(folder / "panel.parquet")
    x, inputs = table[["dose"]], {"instruments": table[["offer"]], "controls": table[["firm"]]}
    inputs["clusters"] = table["firm"]
    fits = {
        "pyfixest": lambda: pyfixest.feols("y ~ 1 | firm | dose ~ offer", table, {"CRV1": "firm"}),
        "fit, linear": lambda: LatentIV(1, "identity", "linear").fit(x, table["y"], **inputs),
        "fit, default": lambda: LatentIV().fit(x, table["y"], **inputs),
    }
    rounds = [Figures() for _ in range(5)]
    for each in rounds:
        peer, linear, default = (each.timed(name, call) for name, call in fits.items())
    figures = Figures({name: np.median([each[name] for each in rounds]) for name in fits})
    figures["linear slope less pyfixest's"] = linear.coef_[0] - peer.coef()["dose"]
    figures |= time_calls(default, folder, x, table["y"], **inputs)
    return figures


def panel(folder: Path, routes: Sequence[str], *size: int) -> dict[str, float]:
    table = {"path": str(folder / "panel.parquet"), "instruments": "offer", "outcome": "y"}
    table |= {"features": "dose", "controls": "firm", "categorical": "firm", "clusters": "firm"}
    return in_a_new_process(fit_panel, folder, *size) | time_commands(folder, table, routes)


def write_file(folder: Path, rows: int, columns: int) -> dict[str, float]:
    from latentiv.simulation import Design, World

    world = World(
        Design(latents=3, instruments=4, features=columns, mixing="smooth", feature_noise=0.5)
    )
    rng, parts = np.random.default_rng(0), folder / "table.parquet"
    parts.mkdir()
    for part in range(rows // 10_000):
        drawn = world.sample(rng, world.draw_actions(rng, 10_000))
        table = pd.DataFrame(drawn.x.astype("f")).add_prefix("x")
        table = table.join(pd.DataFrame(drawn.a).add_prefix("a").assign(y=drawn.y))
        table.to_parquet(parts / f"part{part}.parquet", use_dictionary=False)
    return {"size of X (GB)": 4 * rows * columns / 1e9}


def file(folder: Path, routes: Sequence[str], *size: int) -> dict[str, float]:
    table = {"path": str(folder / "table.parquet"), "instruments": "a*", "outcome": "y"}
    figures = in_a_new_process(write_file, folder, *size)
    return figures | time_commands(folder, table | {"features": "x*"}, routes)


def against_ridge(changes: dict[str, Any], seed: int) -> tuple[float, float, bool]:
    """On new cells: the default's latent error, a ridge's that is told Z, and the dimension."""
    from sklearn.linear_model import RidgeCV

    design, train, test = Screen(cells=7_000, **changes), slice(5_000), slice(5_000, None)
    drawn = simulate_screen(design, seed)
    counts, cells = drawn.counts.toarray(), drawn.cells[train]
    totals = counts.sum(1, keepdims=True)
    logs = np.log1p(counts / totals * np.median(totals))
    told = RidgeCV(np.logspace(0, 6, 25)).fit(logs[train], drawn.z[train])
    with warnings.catch_warnings(action="ignore"):
        model = LatentIV().fit(drawn.counts[train], cells["growth"], cells[["guide"]])
    found = model.transform(drawn.counts[test]), told.predict(logs[test])
    ours, ridge = (1 - latent_r2(z, drawn.z[test]) for z in found)
    return ours, ridge, model.latent_dim_ == design.latents


def print_counts(seeds: range) -> None:
    from joblib import Parallel, delayed

    print(
        "| Screen | Default | Ridge, told Z | Ratio | Right dimension |\n|---" + "|---:" * 4 + "|"
    )
    for name, changes in COUNTS.items():
        ours, ridge, right = np.transpose(
            Parallel(-1)(delayed(against_ridge)(changes, s) for s in seeds)
        )
        errors = f"{ours.mean():.3f} | {ridge.mean():.3f} | {ours.mean() / ridge.mean():.2f}"
        print(f"| {name} | {errors} | {right.sum():.0f} of {len(seeds)} |", flush=True)


JOBS = {"screens": (screen, SCREENS), "panels": (panel, PANELS), "files": (file, FILES)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--jobs", nargs="+", choices=[*JOBS, "counts"], default=[*JOBS, "counts"])
    parser.add_argument("--routes", nargs="+", choices=ROUTES, default=ROUTES)
    options = parser.parse_args()
    for job in options.jobs:
        if job == "counts":
            print_counts(range(10, 14))
            continue
        (measure, sizes), columns = JOBS[job], {}
        for size in sizes:
            heading = " × ".join(f"{count:,}" for count in size)
            with tempfile.TemporaryDirectory() as folder:
                columns[heading] = measure(Path(folder), options.routes, *size)
            print(markdown({heading: columns[heading]}), end="\n\n", file=sys.stderr, flush=True)
        print(markdown(columns), end="\n\n", flush=True)
    print(MACHINE)


if __name__ == "__main__":
    main()
