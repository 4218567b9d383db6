"""How the instruments move the latents, and the control variables that are left over."""

from kedro.pipeline import Node, Pipeline

from latentiv.estimator import steps


def create_pipeline() -> Pipeline:
    return Pipeline(
        [
            Node(
                steps.fit_first_stage, ["latents", "sample"], "first_stage", name="fit_first_stage"
            ),
            Node(
                steps.control_variables,
                ["first_stage", "latents", "sample"],
                "control_variables",
                name="find_control_variables",
            ),
        ]
    )
