import inspect
import json

import numpy as np
import pandas as pd
import pytest
import yaml
from kedro.io import DataCatalog

from latentiv import InputError, LatentIV
from latentiv.datasets.formats import for_display
from latentiv.pipeline_registry import register_pipelines
from latentiv.project.parameters import validate
from latentiv.project.runs import conf_source, run_pipeline
from latentiv.simulation import Design, simulate

STAGES = ["simulate", "representation", "first_stage", "second_stage", "diagnostics"]


@pytest.fixture(scope="module")
def whole(tmp_path_factory, simulated):
    folder = tmp_path_factory.mktemp("whole [1]")  # brackets must not be read as a pattern
    return folder, simulated("__default__", folder)


def test_every_intermediate_is_versioned_and_none_is_pickled(whole):
    folder, run = whole
    expected = {"sample", "truth", "encoder", "latents", "first_stage", "control_variables"}
    expected |= {"second_stage", "predictions", "metrics", "figures", "diagnostics", "report"}
    assert expected <= set(run.entries)
    assert {entry.path.parent.name for entry in run.entries.values()} == {run.version}
    suffixes = {file.suffix for file in folder.rglob("[!.]*") if file.is_file()}
    assert suffixes == {".json", ".safetensors", ".parquet", ".png", ".html"}


def test_the_control_function_beats_the_naive_regression(whole):
    metrics = whole[1].load("metrics")
    assert metrics["latent_r2"] > 0.99
    for error in ("effect_error", "shifted_error", "do_error"):
        assert metrics[error] < metrics["naive"][error] / 3


def test_intervals_and_checks_reach_the_catalog(whole):
    run = whole[1]
    for name in ("do_curve", "action_curves", "effects"):
        table = run.entries[name].read(run.entries[name].path)
        assert (table["lower"] < table["estimate"]).all() and len(table) > 1
        assert (table["estimate"] < table["upper"]).all()
    summary = json.loads(run.entries["summary"].path.read_text())
    verdicts = {name: check["verdict"] for name, check in summary["checks"].items()}
    assert verdicts == run.load("model").diagnostics_["verdict"].to_dict()


@pytest.mark.parametrize(
    "settings",
    [
        {"encoder": {"name": "infonce", "epochs": 2}, "second_stage": "linear"},
        {"encoder": "linear", "second_stage": {"name": "additive_mlp", "epochs": 2}},
        {"encoder": "auto", "second_stage": "auto", "effort": "quick"},
    ],
    ids=["infonce", "additive_mlp", "auto"],
)
def test_stages_run_one_by_one_give_the_numbers_of_the_library(tmp_path, simulated, settings):
    settings = settings | {"latent_dim": 2, "random_state": 3}
    for stage in STAGES:
        run = simulated(stage, tmp_path, model=settings)
    observed, truth = simulate(Design(preset="linear", rows=400, test_rows=200))
    library = LatentIV(**settings).fit(observed.x, observed.y, instruments=observed.a)
    piped = LatentIV.load(run.entries["model"].path)
    x, a = truth.test.x, truth.unseen.a
    np.testing.assert_allclose(piped.transform(x), library.transform(x), rtol=1e-7, atol=1e-9)
    pd.testing.assert_frame_equal(piped.estimate(x), library.estimate(x), rtol=1e-7)
    pd.testing.assert_frame_equal(piped.estimate_do(a), library.estimate_do(a), rtol=1e-7)
    pd.testing.assert_frame_equal(piped.diagnostics_, library.diagnostics_)


def test_a_run_reads_its_own_versions_while_another_saves_newer_ones(tmp_path, simulated):
    first = simulated("simulate", tmp_path)
    second = simulated("simulate", tmp_path, simulation={"rows": 300})
    entry = first.entries["sample"]
    entry.release()
    assert (len(entry.load()), len(second.load("sample"))) == (400, 300)


def test_a_new_second_stage_reuses_the_stored_encoder(tmp_path, simulated):
    first = simulated(STAGES[:4], tmp_path)
    second = simulated("second_stage", tmp_path, model={"second_stage": "2sls"})
    assert second.entries["encoder"].path == first.entries["encoder"].path
    assert second.entries["second_stage"].lineage().settings["model.second_stage"] == "2sls"
    assert first.entries["second_stage"].path.exists()


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"simulation": {"seed": 1}}, "simulation.seed was 0, and in this run it is 1"),
        ({"model": {"latent_dim": 1}}, "model.latent_dim was 2, and in this run it is 1"),
        ({"model": {"encoder": {"name": "mmr", "epochs": 1}}}, "model.encoder was 'linear'"),
    ],
)
def test_a_partial_run_with_other_settings_is_refused(whole, simulated, changes, reason):
    with pytest.raises(InputError, match=reason):
        simulated("second_stage", whole[0], **changes)


def test_new_data_is_not_paired_with_an_old_encoder(tmp_path, simulated):
    simulated(STAGES[:2], tmp_path)
    simulated("simulate", tmp_path)
    with pytest.raises(InputError, match="different runs: the version of 'sample'"):
        simulated("first_stage", tmp_path)
    with pytest.raises(InputError, match="different runs"):
        simulated(["simulate", "first_stage"], tmp_path)
    assert not (tmp_path / "data/03_first_stage").exists()


def test_an_analysis_is_not_scored_against_a_simulations_truth(tmp_path, simulated, trial_file):
    table = {"path": trial_file, "instruments": ["a", "b"], "features": "x*", "outcome": "y"}
    simulated("simulate", tmp_path)
    simulated(["ingest", *STAGES[1:4]], tmp_path, table=table)
    with pytest.raises(InputError, match="different runs"):
        simulated("evaluation", tmp_path, table=table)


def test_an_edited_file_is_noticed(tmp_path, simulated, make_trial):
    path = tmp_path / "table.csv"
    table = {"path": path, "instruments": ["a", "b"], "features": "x*", "outcome": "y"}
    make_trial().to_csv(path, index=False)
    simulated("ingest", tmp_path, table=table)
    make_trial(seed=1).to_csv(path, index=False)
    with pytest.raises(InputError, match=r"table\.path\.file was"):
        simulated("representation", tmp_path, table=table)


def test_an_edited_part_of_a_folder_is_noticed(tmp_path, simulated, make_trial):
    (folder := tmp_path / "parts").mkdir()
    for seed in (0, 1):
        make_trial(seed=seed).to_parquet(folder / f"part.{seed}.parquet")
    table = {"path": folder, "instruments": ["a", "b"], "features": "x*", "outcome": "y"}
    simulated("ingest", tmp_path, table=table)
    simulated("representation", tmp_path, table=table)
    make_trial(seed=2).to_parquet(folder / "part.1.parquet")
    with pytest.raises(InputError, match=r"table\.path\.file was"):
        simulated("representation", tmp_path, table=table)


def test_a_stage_without_its_inputs_says_so(tmp_path, simulated):
    with pytest.raises(InputError, match="needs 'latents', which has not been saved"):
        simulated("first_stage", tmp_path)


def test_an_analysis_without_a_table_says_what_to_set(tmp_path, simulated):
    with pytest.raises(InputError, match=r"table\.path"):
        simulated("analysis", tmp_path)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"modle": {"latent_dim": 2}}, "Did you mean 'model'"),
        ({"model": {"latent_dims": 2}}, "Did you mean 'model.latent_dim'"),
        ({"latent_dim": 2}, "Did you mean 'model.latent_dim'"),
        ({"simulation": {"rows": "many"}}, "simulation.rows: .*integer.*'many'"),
        ({"model": {"encoder": "infonse"}}, "Did you mean 'infonce'"),
    ],
)
def test_a_wrong_parameter_is_an_error(given, message):
    with pytest.raises(InputError, match=message):
        validate(given)


def test_a_run_checks_its_parameters(tmp_path):
    with pytest.raises(InputError, match=r"Unknown parameter 'simulation\.sed'"):
        run_pipeline("simulate", tmp_path, {"simulation": {"sed": 1}})


def test_every_entry_but_the_page_has_a_preview(whole):
    previews = {name: e.preview() for name, e in whole[1].entries.items() if name != "report"}
    assert json.loads(previews["sample"])["x"].startswith("(400, 10)")
    assert previews["effects"]["columns"][:3] == ["of", "term", "estimate"]
    assert previews["evaluation_figures"].startswith("iVBOR")  # a PNG in base64


def test_a_preview_tells_an_unbounded_interval_from_a_missing_number():
    table = pd.DataFrame({"value": [-np.inf, np.nan, 1.23456e-30, 1.23456, 0, 7]})
    assert list(for_display(table, 5)["value"]) == ["-inf", "n/a", "1.235e-30", 1.235, 0]


def test_each_nodes_function_lies_in_the_file_that_kedro_viz_names():
    for pipeline in register_pipelines().values():
        for node in pipeline.nodes:
            assert inspect.getfile(node.func) == inspect.getfile(inspect.unwrap(node.func))


def test_kedro_viz_keeps_the_stages_order_in_every_pipeline():
    manager = pytest.importorskip("kedro_viz.data_access").DataAccessManager()
    config = yaml.safe_load((conf_source() / "base/catalog.yml").read_text())
    manager.add_catalog(DataCatalog.from_config(config), pipelines := register_pipelines())
    manager.add_pipelines(pipelines)
    folders = {e["metadata"]["kedro-viz"]["layer"]: e["filepath"] for e in config.values()}
    for name in pipelines:
        nodes = manager.get_nodes_for_registered_pipeline(name)
        used = {getattr(node, "layer", None) for node in nodes}
        layers = manager.get_sorted_layers_for_registered_pipeline(name)
        assert [layer for layer in layers if layer in used] == sorted(
            used - {None}, key=folders.get
        )


@pytest.mark.parametrize("preset", ["one_sided_offer", "curved_controls"])
def test_a_world_with_controls_is_fitted_and_scored_at_them(tmp_path, simulated, preset):
    run = simulated("__default__", tmp_path, simulation={"preset": preset}, model={"latent_dim": 1})
    model, tried = run.load("model"), run.load("truth").tried
    assert run.load("sample").c.shape == (400, 3)
    expected = model.predict_do(tried.a, controls=tried.c)
    np.testing.assert_allclose(run.load("predictions")["model"].tried, expected)
    assert {"tried_error", "contrast_error"} <= run.load("metrics")["naive"].keys()


def test_chosen_terms_are_entries_and_any_second_stage_can_follow(tmp_path, simulated):
    world = {"preset": "curved_controls", "rows": 2_000, "shifts": []}
    observed, _ = simulate(Design(**world, test_rows=200))

    def run_and_compare(pipelines, stage):
        settings = {"encoder": "identity", "second_stage": stage, "latent_dim": 1}
        run = simulated(pipelines, tmp_path, simulation=world, model=settings)
        library = LatentIV(**settings).fit(observed.x, observed.y, observed.a, observed.c)
        assert run.load("model").summary() == library.summary()
        return run.load("second_stage_terms")

    later = ["second_stage", "diagnostics"]
    terms = run_and_compare(STAGES, "auto")
    assert any(name.startswith("curve(c") for name in terms["first_stage"])
    assert not any(run_and_compare(later, "linear").values())
    run_and_compare(STAGES, "linear")
    assert run_and_compare(later, "auto") == terms
