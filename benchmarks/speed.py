"""Time everything that users call, through the library, `kedro run` and the command line.

    python benchmarks/speed.py                                  # every size that fits in memory
    python benchmarks/speed.py --sizes 10000x100 1000000x100 --routes library

Prints a Markdown table with a column for each size. Each route runs in a process of its own, in a
temporary folder, so that imports and peak memory are counted as a user meets them. Run it on an
otherwise idle machine.
"""

from __future__ import annotations

import argparse
import json
import os
import platform
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

PROJECT = Path(__file__).resolve().parents[1]
SCRIPTS = Path(sys.executable).parent
SIZES = [f"{rows}x{width}" for width in (10, 1000) for rows in (10**3, 10**4, 10**5, 10**6)]
SIZES += ["10000x100", "1000000x100"]
ROUTES = ("library", "kedro", "cli")
ACTIONS = 10_000
CSV_CELLS = 20_000_000  # writing a larger CSV file would take longer than the benchmark
COPIES_IN_MEMORY = 4  # of X, by a route that reads a file and versions what it read

Figures = dict[str, float]


def make_data(folder: Path, rows: int, features: int) -> Figures:
    """One world for each width, whatever the rows, so that errors compare across sizes."""
    import numpy as np
    import pandas as pd

    from latentiv.simulation import Design, World

    design = Design(
        latents=3, instruments=4, features=features, mixing="smooth", feature_noise=0.02
    )
    world, rng = World(design), np.random.default_rng(0)
    test, train = (world.sample(rng, world.draw_actions(rng, n)) for n in (5_000, rows))
    np.savez(folder / "rows.npz", x=train.x, y=train.y, a=train.a, test_x=test.x, test_z=test.z)
    table = pd.DataFrame(train.x, copy=False).add_prefix("x")
    table = table.join(pd.DataFrame(train.a).add_prefix("a")).assign(y=train.y)
    table.to_parquet(folder / "table.parquet", row_group_size=max(1, 5_000_000 // features))
    if table.size <= CSV_CELLS:
        table.to_csv(folder / "table.csv", index=False, float_format="%.7g")
    return {"size of X (GB)": train.x.nbytes / 1e9}


def time_library(folder: Path, settings: dict[str, Any]) -> Figures:
    figures: Figures = {}

    def timed(name: str, call: Callable[[], Any]) -> Any:
        start = time.perf_counter()
        result = call()
        figures[name] = time.perf_counter() - start
        return result

    import numpy as np

    timed("import torch", lambda: __import__("torch"))
    model = timed("import LatentIV", lambda: __import__("latentiv").LatentIV(**settings))
    from latentiv.estimator import steps
    from latentiv.reporting import write_report
    from latentiv.simulation import latent_r2

    diagnose = steps.diagnose
    steps.diagnose = lambda *parts: timed("checks, within fit", lambda: diagnose(*parts))
    data = np.load(folder / "rows.npz")
    x, y, a = data["x"], data["y"], data["a"]
    actions = np.random.default_rng(0).normal(size=(ACTIONS, a.shape[1]))
    timed("fit", lambda: model.fit(x, y, instruments=a))
    figures["peak of fit (GB)"] = _peak_gigabytes()
    figures["latent error (1 - R²)"] = 1 - latent_r2(
        model.transform(data["test_x"]), data["test_z"]
    )

    z = timed("transform", lambda: model.transform(x))
    calls = {
        "inverse_transform, 1,000 rows": lambda: model.inverse_transform(z[:1_000]),
        "predict": lambda: model.predict(x),
        "predict_interval": lambda: model.predict_interval(x),
        "effect": lambda: model.effect(x, x[::-1]),
        "effect_interval": lambda: model.effect_interval(x, x[::-1]),
        f"predict_do, {ACTIONS:,} actions": lambda: model.predict_do(actions),
        f"predict_do_interval, {ACTIONS:,} actions": lambda: model.predict_do_interval(actions),
        "predict_do given X": lambda: model.predict_do(a, x),
        "action_distance": lambda: model.action_distance(a),
        "best_action": lambda: model.best_action((-2, 2)),
        "summary": model.summary,
        "save": lambda: model.save(folder / "model"),
        "load": lambda: model.load(folder / "model"),
        "report": lambda: write_report(model, folder / "report.html", x, y, instruments=a),
    }
    for name, call in calls.items():
        timed(name, call)
    figures["peak of all calls (GB)"] = _peak_gigabytes()

    from latentiv.files import read_table

    for name, file in (("read Parquet", "table.parquet"), ("read CSV", "table.csv")):
        if (folder / file).exists():
            timed(name, lambda file=file: read_table(folder / file))
    return figures


def time_kedro(folder: Path, settings: dict[str, Any]) -> Figures:
    """In a copy of the project's configuration, so that the checkout gains no data or runs."""
    project = folder / "project"
    shutil.copytree(PROJECT / "conf/base", project / "conf/base")
    for name in ("pyproject.toml", ".telemetry", "conf/logging.yml"):
        if (PROJECT / name).exists():
            shutil.copy(PROJECT / name, project / name)
    (project / "src").mkdir()
    (project / "conf/local").mkdir()
    table = {"path": str(folder / "table.parquet"), "outcome": "y"}
    table |= {"instruments": ["a*"], "features": ["x*"]}
    (project / "conf/local/parameters.yml").write_text(
        json.dumps({"table": table, "model": settings})
    )
    command = [SCRIPTS / "kedro", "run", "--pipelines"]
    return {
        **_time_command("kedro run, analysis", [*command, "analysis"], project, memory=True),
        **_time_command("kedro run, second stage alone", [*command, "second_stage"], project),
    }


def time_cli(folder: Path, settings: dict[str, Any]) -> Figures:
    latentiv = SCRIPTS / "latentiv"
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in settings.items()]
    roles = ["--instruments=a*", "--features=x*", "--outcome=y"]
    fit = [latentiv, "fit", "table.parquet", *roles, *flags, "--out=out"]
    predict = [latentiv, "predict", "out/model", "table.parquet", "--out=answers.parquet"]
    imports = [sys.executable, "-c", "import torch, kedro.framework.session, mlflow"]
    return {
        **_time_command("import torch, Kedro and MLflow", imports, folder),
        **_time_command("latentiv --help", [latentiv, "--help"], folder),
        **_time_command("latentiv fit", fit, folder, memory=True),
        **_time_command("latentiv predict", predict, folder, memory=True),
        **_time_command("latentiv predict --do", [*predict, "--do"], folder),
    }


def _time_command(name: str, command: Sequence[Any], folder: Path, memory: bool = False) -> Figures:
    log = folder / "log.txt"
    quiet = os.environ | {"MLFLOW_DISABLE_TELEMETRY": "true", "KEDRO_DISABLE_TELEMETRY": "true"}
    quiet.pop("MLFLOW_TRACKING_URI", None)
    start = time.perf_counter()
    with log.open("w") as output:
        process = subprocess.Popen(command, cwd=folder, env=quiet, stdout=output, stderr=output)
        _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        sys.exit(f"{name} failed:\n{log.read_text()[-3000:]}")
    figures = {name: time.perf_counter() - start}
    return figures | ({f"peak of {name} (GB)": _peak_gigabytes(usage)} if memory else {})


def _peak_gigabytes(usage: Any = None) -> float:
    import resource

    peak = (usage or resource.getrusage(resource.RUSAGE_SELF)).ru_maxrss
    return peak * (1 if sys.platform == "darwin" else 1024) / 1e9


def _in_a_new_process(function: Callable[..., Figures], *arguments: Any) -> Figures:
    """This process stays small, since a child's peak memory starts from its parent's."""
    from concurrent.futures import ProcessPoolExecutor
    from multiprocessing import get_context

    with ProcessPoolExecutor(1, mp_context=get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def measure(rows: int, features: int, routes: Sequence[str], settings: dict[str, Any]) -> Figures:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        figures = _in_a_new_process(make_data, folder, rows, features)
        if "library" in routes:
            figures |= _in_a_new_process(time_library, folder, settings)
        if "kedro" in routes:
            figures |= time_kedro(folder, settings)
        if "cli" in routes:
            figures |= time_cli(folder, settings)
    return figures


def markdown(columns: dict[str, Figures]) -> str:
    names = dict.fromkeys(name for figures in columns.values() for name in figures)
    lines = [["Seconds, unless stated", *columns], ["---"] + ["---:"] * len(columns)]
    for name in names:
        cells = [f"{found[name]:.3g}" if name in found else "" for found in columns.values()]
        lines.append([name, *cells])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--sizes", nargs="+", default=SIZES, metavar="ROWSxFEATURES")
    parser.add_argument("--routes", nargs="+", choices=ROUTES, default=ROUTES)
    for setting in ("effort", "encoder", "second-stage", "latent-dim", "device"):
        parser.add_argument(f"--{setting}", help="as in LatentIV")
    arguments = vars(parser.parse_args())
    sizes, routes = arguments.pop("sizes"), arguments.pop("routes")
    settings = {name: value for name, value in arguments.items() if value is not None}

    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    columns = {}
    for size in sizes:
        rows, features = map(int, size.split("x"))
        heading = f"{rows:,} × {features:,}"
        if COPIES_IN_MEMORY * 8 * rows * features > memory:
            print(f"{heading}: skipped, too large for this machine's memory", file=sys.stderr)
            continue
        columns[heading] = measure(rows, features, routes, settings)
        print(markdown({heading: columns[heading]}), end="\n\n", file=sys.stderr, flush=True)
    print(markdown(columns))
    machine = f"{os.cpu_count()} cores ({platform.machine()}), {memory / 1e9:.0f} GB"
    print(f"\n{machine}; settings: {settings or 'defaults'}")


if __name__ == "__main__":
    main()
