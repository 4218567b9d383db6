"""The hook that ties a run to its own catalog versions and refuses to mix those of others."""

import secrets
from contextlib import suppress
from functools import reduce
from itertools import combinations
from operator import or_
from typing import Any

from kedro.framework.hooks import hook_impl
from kedro.framework.project import pipelines
from kedro.io import DataCatalog
from kedro.io.core import is_parameter
from kedro.pipeline import Node, Pipeline
from pydantic import BaseModel

from latentiv.core.locations import reaching
from latentiv.datasets import AtomicDataset
from latentiv.datasets.lineage import Lineage
from latentiv.errors import InputError
from latentiv.project.parameters import RefusedRun
from latentiv.project.sources import Sources


def entries(catalog: DataCatalog, names: list[str] | set[str]) -> dict[str, AtomicDataset[Any]]:
    """Those of the named datasets that are this project's versioned entries."""
    found = {name: catalog.get(name) for name in sorted(names)}
    return {name: entry for name, entry in found.items() if isinstance(entry, AtomicDataset)}


class VersionHook:
    """Settles, before any node runs, the one version of each entry that the run will touch.

    Kedro alone would load whichever version is newest at the moment a node asks for it.
    """

    def __init__(self) -> None:
        self.version = ""
        self.pinned: dict[str, AtomicDataset[Any]] = {}
        self.to_save: dict[str, AtomicDataset[Any]] = {}

    @hook_impl(tryfirst=True)
    def before_pipeline_run(
        self, run_params: dict[str, Any], pipeline: Pipeline, catalog: DataCatalog
    ) -> None:
        # Kedro's run id is a millisecond, which two runs can share.
        version = self.version = f"{run_params['run_id']}-{secrets.token_hex(3)}"
        whole = [pipelines[name] for name in run_params["pipeline_names"] or ["__default__"]]
        self.pinned, self.to_save = entries(catalog, pipeline.datasets()), {}
        try:
            settings = _current_settings(catalog)
            for entry in self.pinned.values():  # now, and not after an hour of training
                with reaching(entry.folder), suppress(FileNotFoundError):
                    entry.folder.stat()
        except (InputError, OSError) as error:
            raise RefusedRun(str(error)) from error
        current = Lineage(
            settings=settings,
            # So that the rest of `analysis` is never run on a simulated sample, or the reverse.
            makers={out: node.name for p in whole for node in p.nodes for out in node.outputs},
        )
        lineages = {
            name: _keep(name, entry, current)
            for name, entry in entries(catalog, pipeline.inputs()).items()
        }
        for node in pipeline.nodes:
            outputs = entries(catalog, node.outputs)
            if run_params["only_missing_outputs"] and all(e.exists() for e in outputs.values()):
                lineages |= {name: _keep(name, entry, current) for name, entry in outputs.items()}
                _merge(lineages, node.inputs + node.outputs)
                continue
            lineage = _merge(lineages, node.inputs) | Lineage(
                settings=_settings_of(node, current),
                versions=dict.fromkeys(outputs, version),
                makers=dict.fromkeys(outputs, node.name),
            )
            lineages |= dict.fromkeys(node.outputs, lineage)
            for entry in outputs.values():
                entry.pin(version, lineage)
            self.to_save |= outputs


def _current_settings(catalog: DataCatalog) -> dict[str, Any]:
    """Each block's values, and a stamp of each file that one names, so that an edit to it shows."""
    settings = {}
    for block, values in catalog["parameters"].load().items():
        if isinstance(values, BaseModel):
            for name, plain in values.model_dump(mode="json").items():
                settings[f"{block}.{name}"] = plain
        if isinstance(values, Sources):
            settings |= {f"{block}.{name}.file": stamp for name, stamp in values.stamps().items()}
    return settings


def _settings_of(node: Node, current: Lineage) -> dict[str, Any]:
    given = tuple(f"{name.removeprefix('params:')}." for name in node.inputs if is_parameter(name))
    return {
        name: value
        for name, value in current.settings.items()
        if f"{name}.".startswith(given) and f"reusable.{name}" not in node.tags
    }


def _keep(name: str, entry: AtomicDataset[Any], current: Lineage) -> Lineage:
    """Pin an earlier run's version, provided that it was made with this run's settings."""
    if not entry.exists():
        raise RefusedRun(
            f"This run needs '{name}', which has not been saved here. "
            "Run the earlier stages first, or the whole pipeline."
        )
    version = str(entry.resolve_load_version())
    lineage = entry.lineage()
    for setting, then, now in lineage.conflicts(current):
        raise RefusedRun(
            f"'{name}' (version {version}) was made when {setting} was {then!r}, and in this run "
            f"it is {now!r}. Use the same, or run again from the stage that it belongs to."
        )
    entry.pin(version, lineage)
    return lineage


def _merge(lineages: dict[str, Lineage], names: list[str]) -> Lineage:
    """The joint lineage of entries that are used together, provided that they have one."""
    used = [name for name in names if name in lineages]
    for first, second in combinations(used, 2):
        for source, ours, theirs in lineages[first].conflicts(lineages[second]):
            raise RefusedRun(
                f"'{first}' and '{second}' come from different runs: {source} is {ours!r} for one "
                f"and {theirs!r} for the other. Run again from the stage that makes the older."
            )
    return reduce(or_, (lineages[name] for name in used), Lineage())


VERSIONS = VersionHook()
