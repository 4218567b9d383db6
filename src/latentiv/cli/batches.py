"""Predictions for a file, a batch of rows at a time, here or on a Dask cluster."""

import warnings
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from latentiv import files
from latentiv.errors import InputError, MissingColumnError
from latentiv.estimator.answers import Given
from latentiv.estimator.latent_iv import LatentIV
from latentiv.inputs import InputWarning

_PARTS_PER_THREAD = 2  # enough to keep a cluster busy, without finished parts piling up
_FAR = 3  # standard deviations
_FAR_WARNING = (
    f"Some actions lie more than {_FAR} standard deviations outside the training actions, where "
    "a prediction only continues the fitted trend. --distance shows which."
)


@dataclass(frozen=True)
class Question:
    """What to ask a model about each row. The fields are the options of `latentiv predict`."""

    model: LatentIV
    reading: files.ReadOptions
    do: bool
    given: tuple[str, ...]
    distance: bool
    level: float
    keep: tuple[str, ...]
    feature_file: Path | None
    id: str | None

    def answer(self, part: files.Part) -> Iterator[pd.DataFrame]:
        # A second file's rows are matched against the whole table at once.
        try:
            batches = (
                [files.read_table(part.path, self.reading)]
                if self.feature_file
                else files.read_batches(part, self._columns(), self.reading)
            )
            yield from (self._answer(batch, part.path.parent) for batch in batches)
        except MissingColumnError as error:
            if self.do or self.given:
                raise
            raise InputError(f"{error} To predict from the instruments alone, add --do.") from error

    @property
    def _uses_features(self) -> bool:
        return not self.do or "features" in self.given

    @property
    def _uses_controls(self) -> bool:
        needed = self._uses_features and self.model.model_.encoder.uses_controls
        return needed or "controls" in self.given

    def _columns(self) -> list[str]:
        schema = self.model.schema_
        names = [
            *(schema.instruments.names if self.do else ()),
            *(self._feature_columns() if self._uses_features else ()),
            *(schema.controls.names if self._uses_controls else ()),
            *self.keep,
        ]
        return list(dict.fromkeys(names))

    def _feature_columns(self) -> tuple[str, ...]:
        features = self.model.schema_.features
        if features.path_column:
            return (features.path_column,)
        if not features.names:
            raise InputError("The model was fitted on an array of images: pass --feature-file.")
        return features.names

    def _answer(self, batch: pd.DataFrame, folder: Path) -> pd.DataFrame:
        x = self._features(batch, folder) if self._uses_features else None
        controls = self._covariates(batch, "controls") if self._uses_controls else None
        if self.do:
            actions = self._covariates(batch, "instruments")
            answer = self.model.estimate_do(actions, x, controls, self.level)
            if not self.distance and (answer.pop("distance") > _FAR).any():
                warnings.warn(_FAR_WARNING, InputWarning, stacklevel=1)
        else:
            given: Given = "controls" if "controls" in self.given else None
            answer = self.model.estimate(x, controls, self.level, given)
        if clash := set(self.keep) & set(answer.columns):
            raise InputError(f"--keep cannot copy {clash.pop()!r}: a result has that name.")
        kept = files.take_columns(batch, self.keep)
        return pd.concat([kept, answer.set_axis(batch.index)], axis="columns")

    def _features(self, batch: pd.DataFrame, folder: Path) -> Any:
        features = self.model.schema_.features
        if self.feature_file:
            found: Any = files.read_features(
                batch,
                features.columns or (),
                feature_file=self.feature_file,
                id_column=self.id,
                options=self.reading,
            )
            is_named = features.columns and isinstance(found, pd.DataFrame)
            return files.take_columns(found, features.names) if is_named else found
        if features.path_column:
            return files.read_features(batch, [features.path_column], folder=folder)
        return files.as_numbers(files.take_columns(batch, features.names))

    def _covariates(self, batch: pd.DataFrame, role: str) -> pd.DataFrame:
        columns = getattr(self.model.schema_, role).columns
        categories = [column.name for column in columns if column.levels is not None]
        chosen = files.take_columns(batch, [column.name for column in columns])
        return files.as_numbers_or_labels(chosen, categories)


def answers(question: Question, path: Path, scheduler: str | None) -> Iterator[pd.DataFrame]:
    """The answers for a file's rows, in their order."""
    parts = [files.Part(path)] if question.feature_file else files.table_parts(path)
    if scheduler is None:
        for part in parts:
            yield from question.answer(part)
    else:
        yield from _on_cluster(question, parts, scheduler)


def _on_cluster(
    question: Question, parts: list[files.Part], scheduler: str
) -> Iterator[pd.DataFrame]:
    from dask import delayed

    from latentiv.project.cluster import connect

    with connect(scheduler) as client:
        # As a task, unlike scattered data, the model is sent once and survives a worker's death.
        shared = client.compute(delayed(question, traverse=False))
        window = _PARTS_PER_THREAD * max(1, sum(client.nthreads().values()))
        pending: deque[Any] = deque()
        for part in parts:
            pending.append(client.submit(_answer_part, shared, part, pure=False))
            if len(pending) > window:
                yield from pending.popleft().result()
        while pending:
            yield from pending.popleft().result()


def _answer_part(question: Question, part: files.Part) -> list[pd.DataFrame]:
    return list(question.answer(part))
