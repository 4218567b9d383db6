"""One Kedro pipeline for each stage. The nodes only call what `LatentIV.fit` calls."""

SHARED_SETTINGS = ("latent_dim", "effort", "device", "random_state", "first_stage")

# Whether terms are chosen depends on the second stage, but any second stage can go on from the
# result. So the nodes before it read these settings, and their tags keep them out of the lineage.
LOOK_AHEAD = ("second_stage", "modifiers")
REUSABLE = [f"reusable.model.{name}" for name in LOOK_AHEAD]


def wiring(*entries: str, settings: tuple[str, ...] = ()) -> dict[str, str]:
    """A node's inputs by keyword: catalog entries, and the named settings of the model.

    A node is given only the settings that it may use, and its outputs depend on just those. So a
    new second stage can be fitted to a stored encoder, while a new `latent_dim` refuses it.
    """
    inputs = {entry.removeprefix("params:"): entry for entry in entries}
    return inputs | {name: f"params:model.{name}" for name in settings}
