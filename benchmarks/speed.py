"""Time everything that users call, through the library, `kedro run` and the command line.

    python benchmarks/speed.py                                  # every size that fits in memory
    python benchmarks/speed.py --sizes 10000x100 1000000x100 --routes library

Prints a Markdown table with a column for each size. Each route runs in a process of its own, in a
temporary folder, so that imports and peak memory are counted as a user meets them. Run it on an
otherwise idle machine.
"""

import argparse
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from timing import (
    MACHINE,
    MEMORY,
    SCRIPTS,
    Figures,
    copy_project,
    in_a_new_process,
    markdown,
    peak_gigabytes,
    time_command,
)

SIZES = [f"{rows}x{width}" for width in (10, 1000) for rows in (10**3, 10**4, 10**5, 10**6)]
SIZES += ["10000x100", "1000000x100"]
ROUTES = ("library", "kedro", "cli")
ACTIONS = 10_000
CSV_CELLS = 20_000_000  # writing a larger CSV file would take longer than the benchmark
COPIES_IN_MEMORY = 4  # of X, by a route that reads a file and versions what it read


def make_data(folder: Path, rows: int, features: int) -> dict[str, float]:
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


def time_library(folder: Path, settings: dict[str, Any]) -> dict[str, float]:
    figures = Figures()
    timed = figures.timed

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
    figures["peak of fit (GB)"] = peak_gigabytes()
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
    figures["peak of all calls (GB)"] = peak_gigabytes()

    from latentiv.files import read_table

    for name, file in (("read Parquet", "table.parquet"), ("read CSV", "table.csv")):
        if (folder / file).exists():
            timed(name, lambda file=file: read_table(folder / file))
    return figures


def time_kedro(folder: Path, settings: dict[str, Any]) -> dict[str, float]:
    table = {"path": str(folder / "table.parquet"), "outcome": "y"}
    table |= {"instruments": ["a*"], "features": ["x*"]}
    project = copy_project(folder, {"table": table, "model": settings})
    command = [SCRIPTS / "kedro", "run", "--pipelines"]
    return {
        **time_command("kedro run, analysis", [*command, "analysis"], project, memory=True),
        **time_command("kedro run, second stage alone", [*command, "second_stage"], project),
    }


def time_cli(folder: Path, settings: dict[str, Any]) -> dict[str, float]:
    latentiv = SCRIPTS / "latentiv"
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in settings.items()]
    roles = ["--instruments=a*", "--features=x*", "--outcome=y"]
    fit = [latentiv, "fit", "table.parquet", *roles, *flags, "--out=out"]
    predict = [latentiv, "predict", "out/model", "table.parquet", "--out=answers.parquet"]
    imports = [sys.executable, "-c", "import torch, kedro.framework.session, mlflow"]
    return {
        **time_command("import torch, Kedro and MLflow", imports, folder),
        **time_command("latentiv --help", [latentiv, "--help"], folder),
        **time_command("latentiv fit", fit, folder, memory=True),
        **time_command("latentiv predict", predict, folder, memory=True),
        **time_command("latentiv predict --do", [*predict, "--do"], folder),
    }


def measure(
    rows: int, features: int, routes: Sequence[str], settings: dict[str, Any]
) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        figures = in_a_new_process(make_data, folder, rows, features)
        if "library" in routes:
            figures |= in_a_new_process(time_library, folder, settings)
        if "kedro" in routes:
            figures |= time_kedro(folder, settings)
        if "cli" in routes:
            figures |= time_cli(folder, settings)
    return figures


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

    columns = {}
    for size in sizes:
        rows, features = map(int, size.split("x"))
        heading = f"{rows:,} × {features:,}"
        if COPIES_IN_MEMORY * 8 * rows * features > MEMORY:
            print(f"{heading}: skipped, too large for this machine's memory", file=sys.stderr)
            continue
        columns[heading] = measure(rows, features, routes, settings)
        print(markdown({heading: columns[heading]}), end="\n\n", file=sys.stderr, flush=True)
    print(markdown(columns))
    print(f"\n{MACHINE}; settings: {settings or 'defaults'}")


if __name__ == "__main__":
    main()
