import json
import subprocess
import sys
import warnings
from decimal import Decimal
from unittest.mock import Mock

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from latentiv import LatentIV, UnfamiliarFeaturesWarning, files
from latentiv.cli import cli, main

RESULT = ["estimate", "lower", "upper"]
LINEAR = {"encoder": "linear", "second_stage": "linear", "latent_dim": 2}


@pytest.fixture(scope="module")
def fitted(tmp_path_factory, invoke, fit_arguments):
    out = tmp_path_factory.mktemp("fit") / "out"
    result = invoke(*fit_arguments(out, "--no-mlflow"))
    assert result.exit_code == 0, result.output
    return out, result


@pytest.fixture
def fit(tmp_path, invoke, fit_arguments):
    """Fits a table with the given roles, and returns the saved model."""

    def run(table, *roles):
        table.to_csv(tmp_path / "table.csv", index=False)
        given = fit_arguments(tmp_path / "out", file=tmp_path / "table.csv", roles=roles)
        result = invoke(*given, "--no-mlflow", "--quiet")
        assert (result.exit_code, result.stdout) == (0, ""), result.output
        return LatentIV.load(tmp_path / "out/model")

    return run


@pytest.fixture
def predict(tmp_path, invoke):
    def run(model, file, *options):
        result = invoke("predict", model, file, "--out", tmp_path / "answers.csv", *options)
        assert result.exit_code == 0, result.output
        return pd.read_csv(tmp_path / "answers.csv")

    return run


def test_fit_leaves_the_librarys_model_a_report_and_a_summary(fitted, make_trial):
    (out, result), table = fitted, make_trial()
    library = LatentIV(**LINEAR).fit(table.filter(like="x"), table["y"], table[["a", "b", "c"]])
    pd.testing.assert_frame_equal(
        LatentIV.load(out / "model").estimate_do(table), library.estimate_do(table)
    )
    summary = json.loads((out / "summary.json").read_text())
    assert (summary["rows"], summary["latent_dim"]) == (400, 2)
    slope = summary["effects"]["action"]["a: per unit"]
    assert 3 < slope["lower"] < 4 < slope["upper"] < 5  # a moves z0 by 2, whose effect is 2
    assert "trial.csv" in (out / "report.html").read_text()
    assert "Learn representation" in result.stderr
    assert summary["headline"] in result.stdout and "report.html" in result.stdout


def test_fit_reads_the_file_once(tmp_path, invoke, fit_arguments, monkeypatch):
    reader = Mock(wraps=files.read_cells)
    monkeypatch.setattr(files, "read_cells", reader)
    assert invoke(*fit_arguments(tmp_path, "--no-mlflow")).exit_code == 0
    assert reader.call_count == 1


def test_fitting_again_replaces_the_results_and_keeps_the_earlier(tmp_path, invoke, fit_arguments):
    (tmp_path / "notes.txt").write_text("mine")
    for dimension in (1, 2):
        invoke(*fit_arguments(tmp_path, "--latent-dim", dimension, "--no-mlflow"))
    kept = sorted(tmp_path.glob("data/05_model/model/*/model"))
    assert [LatentIV.load(folder).latent_dim_ for folder in kept] == [1, 2]
    assert LatentIV.load(tmp_path / "model").latent_dim_ == 2
    assert json.loads((tmp_path / "summary.json").read_text())["version"] == kept[1].parent.name
    assert len([*(tmp_path / "model").iterdir()]) == 2
    assert not any(path.is_symlink() for path in tmp_path.rglob("*"))
    assert (tmp_path / "notes.txt").read_text() == "mine"


@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
def test_predictions_are_the_librarys(tmp_path, fitted, predict, make_trial, suffix):
    folder, table = fitted[0] / "model", make_trial(50, seed=1).iloc[:, ::-1]
    model, path = LatentIV.load(folder), tmp_path / f"new{suffix}"
    table.to_csv(path, index=False) if suffix == ".csv" else table.to_parquet(
        path, row_group_size=7
    )
    for options, expected in [
        ([], model.estimate(table)),
        (["--do"], model.estimate_do(table)[RESULT]),
        (["--do", "--distance", "--level", "0.5"], model.estimate_do(table, level=0.5)),
        (["--do", "--given", "features"], model.estimate_do(table, table)[RESULT]),
        (["--keep", "c"], table[["c"]].join(model.estimate(table))),
    ]:
        pd.testing.assert_frame_equal(predict(folder, path, *options), expected, check_dtype=False)


def test_controls_clusters_weights_and_categories(tmp_path, fit, predict, make_trial):
    rows = np.arange(400)
    table = make_trial().assign(age=rows % 37, school=rows // 10, w=1 + rows % 3)
    table.loc[5, "x1"] = np.nan
    with pytest.warns(UserWarning, match="Dropped 1 of 400"):
        model = fit(
            table,
            *("--instruments", "a,b", "--instruments", "c", "--categorical", "c"),
            *("--features", "x*", "--outcome", "y", "--controls", "age"),
            *("--clusters", "school", "--weights", "w", "--missing", "drop"),
        )
    used = table.drop(index=5).astype({"c": str})
    library = LatentIV(**LINEAR).fit(
        *(used.filter(like="x"), used["y"], used[["a", "b", "c"]]),
        *(used[["age"]], used["school"], used["w"]),
    )
    pd.testing.assert_frame_equal(model.summary().actions, library.summary().actions)
    answers = predict(tmp_path / "out/model", tmp_path / "table.csv", "--do", "--given", "controls")
    expected = library.estimate_do(table.astype({"c": str}), controls=table)
    pd.testing.assert_frame_equal(answers, expected[RESULT])


@pytest.mark.parametrize("layout", ["array", "samples as rows", "samples as columns"])
def test_features_from_a_second_file(tmp_path, fitted, fit, predict, make_trial, layout):
    table = make_trial().assign(id=[f"s{row}" for row in range(400)])
    features = table.set_index("id").filter(like="x")
    path = tmp_path / ("features.npy" if layout == "array" else "features.csv")
    if layout == "array":
        np.save(path, features.to_numpy())
    else:
        (features[::-1] if layout == "samples as rows" else features[::-1].T).to_csv(path)
    second = ("--feature-file", path, "--id", "id")
    fit(table.drop(columns=features.columns), "--instruments", "a,b,c", "--outcome", "y", *second)
    answers = predict(tmp_path / "out/model", tmp_path / "table.csv", *second)
    pd.testing.assert_frame_equal(answers, LatentIV.load(fitted[0] / "model").estimate(table))


def test_images_from_a_column_of_paths(tmp_path, fit, predict, make_trial):
    table = make_trial(120)
    pixels = np.clip(128 + 8 * np.tile(table.filter(like="x"), 4), 0, 255).astype(np.uint8)
    table["picture"] = [f"{row}.png" for row in table.index]
    for name, image in zip(table["picture"], pixels.reshape(-1, 4, 4), strict=True):
        Image.fromarray(image).save(tmp_path / name)
    model = fit(table, "--instruments", "a,b,c", "--features", "pict*", "--outcome", "y")
    assert model.schema_.features.shape == (1, 4, 4)
    answers = predict(tmp_path / "out/model", tmp_path / "table.csv")
    from_pixels = model.predict(pd.Series([str(tmp_path / name) for name in table["picture"]]))
    np.testing.assert_allclose(answers["estimate"], from_pixels)
    assert np.corrcoef(answers["estimate"], table["y"])[0, 1] > 0.8


def test_column_names_stay_text(fit, make_trial):
    names = {"a": "${globals:x}", "b": "dose, daily", "c": "???", "y": "\\${y}"}
    model = fit(
        make_trial().rename(columns=names),
        *("--instruments", '${globals:x},"dose, daily",???', "--features", "x*"),
        *("--outcome", names["y"]),
    )
    assert [*model.schema_.instruments.names, model.schema_.outcome.name] == [*names.values()]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--outcome", "yy"], "Did you mean 'y'"),
        (["--outcome", "x*"], "in both X and y"),
        (["--weights", "x*"], "must be one column"),
        (["--features", "y"], "'y' is in both"),
        (["--encoder", "lineer"], "Did you mean 'linear'"),
        (["--latent-dim", "0"], "whole number"),
        (["--latent-dim", "4"], "4 latents need at least 4"),
        (["--encoder", "identity", "--latent-dim", "auto"], "at least 4 independent"),
        (["--laten-dim", "2"], "--latent-dim"),
    ],
)
def test_a_mistake_in_fit_gets_one_message(tmp_path, invoke, fit_arguments, options, message):
    result = invoke(*fit_arguments(tmp_path, "--no-mlflow", "--quiet", *options))
    assert result.exit_code != 0 and message in result.stderr
    assert not (tmp_path / "model").exists()


def test_missing_values_are_refused_with_the_option_to_use(
    tmp_path, invoke, fit_arguments, make_trial
):
    table = make_trial()
    table.assign(x1=table["x1"].shift(1)).to_csv(tmp_path / "gaps.csv", index=False)
    result = invoke(*fit_arguments(tmp_path / "out", "--no-mlflow", file=tmp_path / "gaps.csv"))
    assert result.exit_code == 1 and "--missing drop" in result.stderr


def test_a_mistake_in_predict_leaves_files_alone(tmp_path, fitted, invoke, make_trial):
    model, rows, out = fitted[0] / "model", tmp_path / "rows.csv", tmp_path / "out.csv"
    make_trial(20).drop(columns="x2").to_csv(rows, index=False)
    before = rows.read_text()
    out.write_text("earlier")
    for arguments, message in [
        ([model, rows, "--out", out], "'x2'"),
        ([model, rows, "--do", "--out", rows], "write over the input"),
        ([model.parent, rows, "--out", out], f"Did you mean {model}"),
        ([model, rows, "--do", "--given", "controls", "--out", out], "without controls"),
    ]:
        result = invoke("predict", *arguments)
        assert result.exit_code != 0 and message in result.stderr
    assert (rows.read_text(), out.read_text()) == (before, "earlier")


@pytest.mark.parametrize(
    ("options", "status"),
    [(None, 0), (["--effort", "hard"], 2), (["--encoder", "x"], 1), (["--outcome", "yy"], 1)],
)
def test_help_and_refusals_import_nothing_heavy(tmp_path, script, fit_arguments, options, status):
    arguments = ["--help"] if options is None else fit_arguments(tmp_path / "out", *options)
    command = [sys.executable, "-X", "importtime", script("latentiv"), *arguments]
    done = subprocess.run(command, capture_output=True, text=True)
    imported = {line.split("|")[-1].strip().split(".")[0] for line in done.stderr.splitlines()}
    assert done.returncode == status and "Traceback" not in done.stderr
    assert "click" in imported and not imported & {"torch", "kedro", "mlflow"}
    assert not (tmp_path / "out").exists()


def test_a_file_of_actions_gets_a_hint_and_a_far_one_a_warning(tmp_path, fitted, invoke, predict):
    model, path = fitted[0] / "model", tmp_path / "planned.csv"
    path.write_text("a,b,c\n400,0,0\n")
    refused = invoke("predict", model, path, "--out", tmp_path / "answers.csv")
    assert refused.exit_code == 1 and "add --do" in refused.stderr
    with pytest.warns(UserWarning, match="outside the training actions"):
        assert list(predict(model, path, "--do").columns) == RESULT


def test_warnings_of_many_batches_come_once(tmp_path, fitted, predict, make_trial):
    table = make_trial(60).assign(a=400)
    table.loc[::2, "x1"] += 50
    table.to_parquet(tmp_path / "far.parquet", row_group_size=10)
    with warnings.catch_warnings(record=True, action="always") as caught:
        predict(fitted[0] / "model", tmp_path / "far.parquet", "--do")
        answers = predict(fitted[0] / "model", tmp_path / "far.parquet", "--distance")
    assert sum("training actions" in str(warning.message) for warning in caught) == 1
    (unfamiliar,) = (w.message for w in caught if w.category is UnfamiliarFeaturesWarning)
    assert (unfamiliar.outside, unfamiliar.rows) == (30, 60)
    assert list(answers["distance"] > 0) == [True, False] * 30


def test_fit_says_what_it_read(tmp_path, invoke, fit_arguments, make_trial):
    rows = np.arange(400)
    table = make_trial().assign(
        day=np.datetime64("2024-01-01") + rows % 90,
        site=np.resize(["Bern", "NA", "Chur"], 400),
        plot=[f"{row // 100}.{row % 20 + 1}" for row in rows],
        week=rows % 31,
    )
    table.to_csv(tmp_path / "t.csv", index=False)
    roles = "--controls", "day,site", "--clusters", "plot,week", "--no-mlflow"
    arguments = fit_arguments(tmp_path / "out", *roles, file=tmp_path / "t.csv")
    assert (
        "`--missing-values` option; if not, name the column in `--categorical`"
        in invoke(*arguments).stderr
    )
    printed = invoke(*arguments, "--categorical", "site").stdout
    for line in [
        "Read 400 rows of t.csv (rows 2 to 401)",
        "'a', 'b', 'c': numbers",
        "'day': dates from 2024-01-01 to 2024-03-30",
        "'site': 3 labels ('Bern', 'Chur', 'NA')",
        "'plot': 80 labels",
    ]:
        assert line in printed
    library = LatentIV(**LINEAR).fit(
        *(table.filter(like="x"), table["y"], table[["a", "b", "c"]]),
        *(table[["day", "site"]], table[["plot", "week"]]),
    )
    expected = library.estimate_do(table, controls=table)[RESULT]
    table.assign(day=table["day"].dt.date).astype({"site": "category"}).to_parquet(
        tmp_path / "t.pq"
    )
    for file in ("t.csv", "t.pq"):
        question = "--do", "--given", "controls", "--out", tmp_path / "p.csv"
        assert invoke("predict", tmp_path / "out/model", tmp_path / file, *question).exit_code == 0
        pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "p.csv"), expected)


def test_a_feature_file_has_options_of_its_own(tmp_path, fitted, fit, make_trial):
    table = make_trial().assign(id=range(400))
    table[["id", "x1", "x2", "x3", "x4"]].to_csv(
        tmp_path / "x.txt", sep=":", index=False, header=False
    )
    model = fit(
        table,
        *("--instruments", "a,b,c", "--outcome", "y", "--id", "id"),
        *("--feature-file", tmp_path / "x.txt"),
        *("--feature-options", "separator=:", "--feature-options", "header-row=0"),
    )
    np.testing.assert_allclose(
        model.predict_do(table), LatentIV.load(fitted[0] / "model").predict_do(table)
    )


KEPT = {
    "id": pa.array([1234567890123456789, 1234567890123456790, None, 7]),
    "time": pa.array([0, 1, 2, None], pa.timestamp("ms", "Europe/Zurich")),
    "note": pa.array([None, None, "=x", " y "]),
    "day": pa.array([None, None, 1, 2], pa.date32()),
    "flag": pa.array([None, None, True, False]),
    "price": pa.array([None, None, Decimal("1.10"), Decimal("12345678901234567.25")]),
    "group": pa.array(["p", "p", "q", None]).dictionary_encode(),
}


@pytest.mark.parametrize("suffix", ["parquet", "csv", "xlsx"])
def test_columns_kept_from_parquet_stay_as_they_came(tmp_path, fitted, invoke, make_trial, suffix):
    rows, out = pa.table(make_trial(4).to_dict("list") | KEPT), tmp_path / f"out.{suffix}"
    pq.write_table(rows, tmp_path / "rows.parquet", row_group_size=2)
    arguments = fitted[0] / "model", tmp_path / "rows.parquet", "--keep", ",".join(KEPT)
    assert invoke("predict", *arguments, "--out", out).exit_code == 0
    if suffix == "parquet":
        kept = pq.read_table(out, columns=list(KEPT))
        assert kept.schema.types == [column.type for column in KEPT.values()]
        assert kept.to_pydict() == rows.select(list(KEPT)).to_pydict()
        assert pd.read_parquet(out)["id"][1] == 1234567890123456790
        return
    cells = (
        openpyxl.load_workbook(out).active.values
        if suffix == "xlsx"
        else pd.read_csv(out, dtype=str, header=None).to_numpy()
    )
    _, first, second, _, last = cells
    assert (first[0], second[0]) == ("1234567890123456789", "1234567890123456790")
    assert pd.Timestamp(first[1]).isoformat() == "1970-01-01T01:00:00+01:00"
    assert (last[2], last[5]) == (" y ", "12345678901234567.25")


def test_columns_kept_from_text_stay_as_typed(tmp_path, fitted, predict, make_trial):
    typed = {
        "id": ["1234567890123456789", "", "007"],
        "time": ["2024-01-01T10:00:00+01:00", "2024-06-01T10:00:00+02:00", ""],
        "plot": ["1.10", "-1.1", "NA"],
    }
    make_trial(3).assign(**typed).to_csv(tmp_path / "rows.csv", index=False)
    predict(fitted[0] / "model", tmp_path / "rows.csv", "--keep", "id,time,plot")
    kept = pd.read_csv(tmp_path / "answers.csv", dtype=str, keep_default_na=False)
    assert kept[list(typed)].to_dict("list") == typed


def test_a_kept_column_that_is_empty_in_the_first_batch(
    tmp_path, fitted, predict, make_trial, monkeypatch
):
    monkeypatch.setattr("latentiv.files.parquet.BATCH_ROWS", 2)
    table = make_trial(4).assign(note=[None, None, 7, "redo"], n=[None, None, 1.5, 2])
    table.to_excel(tmp_path / "rows.xlsx", index=False)
    answers = predict(fitted[0] / "model", tmp_path / "rows.xlsx", "--keep", "note,n")
    assert answers[["note", "n"]][2:].to_numpy().tolist() == [["7", 1.5], ["redo", 2]]


def test_every_file_may_be_a_url(bucket, fitted, invoke, fit_arguments, make_trial):
    table = make_trial().assign(id=range(400))
    (bucket / "t.csv").write_text(table.drop(columns="x1").to_csv(index=False))
    (bucket / "x.csv").write_text(table.filter(regex="x|id")[::-1].to_csv(index=False))
    second = "--feature-file", bucket / "x.csv", "--id", "id"
    result = invoke(*fit_arguments(bucket / "out", *second, "--no-mlflow", file=bucket / "t.csv"))
    assert result.exit_code == 0, result.output
    for part in (2, 10):
        rows = table[:50] if part == 2 else table[50:]
        (bucket / f"parts/site=01/{part}.parquet").write_bytes(rows.to_parquet(row_group_size=200))
    expected = LatentIV.load(fitted[0] / "model").estimate(table)
    for rows in ([bucket / "parts"], [bucket / "t.csv", *second]):
        result = invoke("predict", bucket / "out/model", *rows, "--out", bucket / "p.csv")
        assert result.exit_code == 0, result.output
        with (bucket / "p.csv").open("rb") as answers:
            pd.testing.assert_frame_equal(pd.read_csv(answers), expected)
    for absent in ("lost.csv", "lost.parquet"):
        result = invoke("predict", bucket / "out/model", bucket / absent, "--out", bucket / "p.csv")
        assert result.exit_code == 1 and absent in result.stderr and "No such" in result.stderr


def test_patterns_are_not_expanded_against_file_names_on_windows(monkeypatch):
    monkeypatch.setattr(cli, "main", run := Mock())
    monkeypatch.setattr(warnings, "showwarning", warnings.showwarning)
    monkeypatch.setattr("logging.basicConfig", Mock())
    main()
    run.assert_called_once_with(windows_expand_args=False)
