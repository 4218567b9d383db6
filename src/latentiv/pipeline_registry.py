"""The pipelines that `kedro run --pipelines` can name."""

from kedro.pipeline import Pipeline

from latentiv.pipelines import (
    diagnostics,
    evaluation,
    first_stage,
    ingest,
    reporting,
    representation,
    second_stage,
    simulate,
    study_cell,
)


def register_pipelines() -> dict[str, Pipeline]:
    fitting = {
        "representation": representation.create_pipeline(),
        "first_stage": first_stage.create_pipeline(),
        "second_stage": second_stage.create_pipeline(),
        "diagnostics": diagnostics.create_pipeline(),
    }
    named = fitting | {
        "simulate": simulate.create_pipeline(),
        "ingest": ingest.create_pipeline(),
        "evaluation": evaluation.create_pipeline(),
        "reporting": reporting.create_pipeline(),
    }
    fit = Pipeline(list(fitting.values()))
    scored = named["evaluation"] + reporting.create_pipeline(evaluated=True)
    return named | {
        "__default__": named["simulate"] + fit + scored,
        "analysis": named["ingest"] + fit + named["reporting"],
        "study_cell": study_cell.create_pipeline(),
        "study_cell_latents": study_cell.create_latents_pipeline(),
    }
