"""How the files beside this one were made, by release 0.1.0 (commit 1ba12f9).

They stand for what users already hold, so they are never made again: a release that cannot
reproduce them needs a migration. `questions.py` is shared with the test.
"""

import runpy
import shutil
from pathlib import Path

import numpy as np
import pandas as pd

from latentiv import LatentIV, __version__
from latentiv.inputs import prepare
from latentiv.project.runs import run_pipeline
from latentiv.simulation import Design, simulate
from latentiv.storage import save_record

HERE = Path(__file__).parent
QUESTIONS = runpy.run_path(str(HERE / "questions.py"))
FEATURES = [f"x{column}" for column in range(5)]


def trial(rows, skewed=False):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "dose": rng.uniform(-2, 2, rows),
            "heat": rng.uniform(-2, 2, rows),
            "arm": rng.choice(["a", "b", "c"], rows),
            "age": rng.uniform(20, 60, rows),
        }
    )
    v = rng.exponential(size=(rows, 2)) if skewed else rng.normal(size=(rows, 2))
    z = np.c_[table["dose"] + (table["arm"] == "b"), table["heat"] + table["age"] / 40] + v
    table[FEATURES] = np.sinh(z @ rng.normal(size=(2, 5)) / 2) + 0.02 * rng.normal(size=(rows, 5))
    return table, 2 * np.tanh(z[:, 0]) - z[:, 1] - v[:, 0] + 0.2 * rng.normal(size=rows)


def fit(table, y, features=FEATURES, clusters=None, **settings):
    model = LatentIV(**{"latent_dim": 2, "effort": "quick"} | settings)
    return model.fit(table[features], y, table[["dose", "heat", "arm"]], table[["age"]], clusters)


def models():
    yield "default", fit(*trial(1_500))
    table, y = trial(3_000, skewed=True)
    table[FEATURES] += np.outer(table["age"] / 10, [1, -1, 0, 1, 1])  # a batch effect
    yield "skewed", fit(table, y, missing="mask")
    table, y = trial(700)
    yield (
        "binary",
        fit(table, y + np.random.default_rng(1).logistic(size=700) > -1, encoder="linear"),
    )
    table, y = trial(120)
    classic = {"encoder": "identity", "second_stage": "linear"}
    yield "classic", fit(table, y, FEATURES[:2], np.arange(120) // 4, **classic)
    small = {"hidden": [4], "epochs": 3}
    for name, stage in ("control_function", "additive_mlp"), ("plug_in", "plugin_2sls"):
        methods = {"encoder": {"name": "infonce"} | small, "second_stage": {"name": stage} | small}
        yield name, fit(*trial(400), **methods)
    table, y = trial(400)
    images = QUESTIONS["as_images"](table)
    model = LatentIV(2, second_stage="linear", effort="quick")
    yield "images", model.fit(images, y, table[["dose", "heat", "arm"]], table[["age"]])


def main():
    if __version__ != "0.1.0" or (HERE / "catalog").exists():
        raise SystemExit("These files exist, and must stay as they are.")
    new = trial(1_500)[0].head(6).round(3)
    new.loc[4, FEATURES] *= 6  # far from the training rows
    new.loc[5, "x2"] = 500.0  # an outlier
    new.to_csv(HERE / "rows.csv", index=False)
    for name, model in models():
        folder = HERE / "models" / name
        if not folder.exists():
            model.save(folder)
        answers = QUESTIONS["answers"](LatentIV.load(folder), new)
        answers.to_csv(folder.with_suffix(".csv"), index=False, float_format="%.8g")

    observed, _ = simulate(Design(preset="linear", rows=30, test_rows=10))
    save_record([observed, prepare(observed.x, observed.y, observed.a)], HERE / "other_records")
    run_pipeline("__default__", HERE / "catalog", QUESTIONS["CATALOG_PARAMETERS"])
    for pictures in ("*/*figures", "*/report.html"):  # large, and no stage reads them
        for folder in (HERE / "catalog/data").glob(pictures):
            shutil.rmtree(folder)
    for lock in (HERE / "catalog").rglob(".lock"):
        lock.unlink()


if __name__ == "__main__":
    main()
