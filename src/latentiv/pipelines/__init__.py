"""One Kedro pipeline for each stage. The nodes only call what `LatentIV.fit` calls."""

SHARED_SETTINGS = ("latent_dim", "effort", "device", "random_state")


def wiring(*entries: str, settings: tuple[str, ...] = ()) -> dict[str, str]:
    """A node's inputs by keyword: catalog entries, and the named settings of the model.

    A node is given only the settings that it may use, and its outputs depend on just those. So a
    new second stage can be fitted to a stored encoder, while a new `latent_dim` refuses it.
    """
    inputs = {entry.removeprefix("params:"): entry for entry in entries}
    return inputs | {name: f"params:model.{name}" for name in settings}
