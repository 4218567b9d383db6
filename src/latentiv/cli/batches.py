"""Predictions for a file, a batch of rows at a time, here or on a Dask cluster."""

import warnings
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import pandas as pd
import pyarrow as pa

from latentiv import files
from latentiv.cli.notices import Notice, gathering
from latentiv.errors import InputError, MissingColumnError, UnfamiliarFeaturesWarning
from latentiv.estimator.answers import Given
from latentiv.estimator.latent_iv import LatentIV
from latentiv.files import parquet
from latentiv.files.cells import TEXT, level_name
from latentiv.files.options import Origin
from latentiv.files.reading import explaining, is_parquet
from latentiv.inputs import InputWarning
from latentiv.project.table import UserTable

_PARTS_PER_THREAD = 2  # enough to keep a cluster busy, without finished parts piling up
_FAR = 3  # standard deviations
_FAR_WARNING = (
    f"Some actions lie more than {_FAR} standard deviations outside the training actions, where "
    "a prediction only continues the fitted trend. --distance shows which."
)


class Batch(NamedTuple):
    rows: pd.DataFrame
    kept: pd.DataFrame
    features: Any = None  # if they are not among the rows' columns


class Answer(NamedTuple):
    table: pd.DataFrame
    notices: list[Notice]


Piece = Batch | parquet.Part


@dataclass(frozen=True)
class Question:
    """What to ask a model about each row. The fields are the options of `latentiv predict`."""

    model: LatentIV
    source: UserTable
    do: bool
    given: tuple[str, ...]
    distance: bool
    level: float
    keep: tuple[str, ...]

    def pieces(self) -> Iterable[Piece]:
        """Parquet's row groups, still unread; or the batches of a table that is read whole."""
        place = self.source.place()
        with explaining(place):
            # A second file's rows are matched against the whole table at once.
            if is_parquet(place) and not (self.source.feature_file or self.source.data_rows):
                return parquet.parts_of(place)
        table = self.source.read()
        kept = files.take_columns(table, self.keep).apply(_with_one_type)
        x = self._elsewhere(table) if self._uses_features else None
        starts = range(0, len(table), parquet.BATCH_ROWS)
        spans = (slice(start, start + parquet.BATCH_ROWS) for start in starts)
        return (Batch(table.iloc[s], kept.iloc[s], None if x is None else x[s]) for s in spans)

    def answer(self, piece: Piece) -> Iterator[Answer]:
        for batch in [piece] if isinstance(piece, Batch) else self._batches(piece):
            with gathering() as notices:
                table = self._answer(batch)
            yield Answer(table, notices)

    def _batches(self, part: parquet.Part) -> Iterator[Batch]:
        with explaining(part.file):
            for rows in parquet.read_batches(part, self._columns()):
                kept = files.take_columns(rows, self.keep)
                yield Batch(Origin().attach(rows, self.source.options()), kept)

    @property
    def _uses_features(self) -> bool:
        return not self.do or "features" in self.given

    @property
    def _uses_controls(self) -> bool:
        needed = self._uses_features and self.model.model_.encoder.uses_controls
        return needed or "controls" in self.given

    def _columns(self) -> list[str]:
        schema = self.model.schema_
        return [
            *(schema.instruments.names if self.do else ()),
            *(self._feature_columns() if self._uses_features else ()),
            *(schema.controls.names if self._uses_controls else ()),
            *self.keep,
        ]

    def _feature_columns(self) -> tuple[str, ...]:
        features = self.model.schema_.features
        if features.path_column:
            return (features.path_column,)
        if not features.names:
            raise InputError("The model was fitted on an array of images: pass --feature-file.")
        return features.names

    def _answer(self, batch: Batch) -> pd.DataFrame:
        schema, rows = self.model.schema_, batch.rows
        x = (
            self._features(rows)
            if self._uses_features and batch.features is None
            else batch.features
        )
        controls = files.take_columns(rows, schema.controls.names) if self._uses_controls else None
        if self.do:
            actions = files.take_columns(rows, schema.instruments.names)
            answer = self.model.estimate_do(actions, x, controls, self.level)
            if not self.distance and (answer.pop("distance") > _FAR).any():
                warnings.warn(_FAR_WARNING, InputWarning, stacklevel=1)
        else:
            given: Given = "controls" if "controls" in self.given else None
            answer = self.model.estimate(x, controls, self.level, given)
            if self.distance:
                answer["distance"] = self.model.feature_distance(x)
        if clash := set(self.keep) & set(answer.columns):
            raise InputError(f"--keep cannot copy {clash.pop()!r}: a result has that name.")
        return pd.concat([batch.kept, answer.set_axis(rows.index)], axis="columns")

    def _features(self, rows: pd.DataFrame) -> Any:
        chosen = files.take_columns(rows, self._feature_columns())
        if self.model.schema_.features.path_column:
            return files.read_images(files.as_labels(chosen.iloc[:, 0]), self.source.place().parent)
        return files.as_numbers(chosen)

    def _elsewhere(self, table: pd.DataFrame) -> Any:
        """The features, unless they are among the table's columns."""
        features, place = self.model.schema_.features, self.source.place()
        if not self.source.feature_file:
            if place.suffix.lower() != ".h5ad":
                return None
            stored = files.open_features(place, layer=self.source.layer or features.layer)
            assert stored is not None
            return stored[table.index - 1]
        found = self.source.read_features(table, features.columns or ())
        is_named = features.columns and isinstance(found, pd.DataFrame)
        return files.take_columns(found, features.names) if is_named else found


def _with_one_type(column: pd.Series) -> pd.Series:
    """Python's objects get their type from the whole column, where a batch may show none."""
    if column.dtype != object:
        return column
    if pd.api.types.infer_dtype(column) in ("mixed", "mixed-integer", "empty"):
        return column.map(level_name, na_action="ignore").astype(TEXT)
    return pd.Series(pd.arrays.ArrowExtensionArray(pa.array(column)), column.index)


def answers(question: Question, scheduler: str | None) -> Iterator[pd.DataFrame]:
    """The answers for a file's rows, in their order. Each distinct warning is given once."""
    shown: set[Notice] = set()
    rows = outside = 0
    try:
        pieces = question.pieces()
        for answer in (
            _on_cluster(question, pieces, scheduler)
            if scheduler
            else (answer for piece in pieces for answer in question.answer(piece))
        ):
            rows += len(answer.table)
            outside += max((notice.outside for notice in answer.notices), default=0)
            for notice in answer.notices:
                if not notice.outside and notice not in shown:
                    shown.add(notice)
                    warnings.warn(notice.message, notice.category, stacklevel=1)
            yield answer.table
    except MissingColumnError as error:
        if question.do or question.given:
            raise
        raise InputError(f"{error} To predict from the instruments alone, add --do.") from error
    if outside:
        warnings.warn(UnfamiliarFeaturesWarning(outside, rows), stacklevel=1)


def _on_cluster(question: Question, pieces: Iterable[Piece], scheduler: str) -> Iterator[Answer]:
    from dask import delayed

    from latentiv.project.cluster import connect

    with connect(scheduler) as client:
        # As a task, unlike scattered data, the model is sent once and survives a worker's death.
        shared = client.compute(delayed(question, traverse=False))
        window = _PARTS_PER_THREAD * max(1, sum(client.nthreads().values()))
        pending: deque[Any] = deque()
        for piece in pieces:
            pending.append(client.submit(_answer_part, shared, piece, pure=False))
            if len(pending) > window:
                yield from pending.popleft().result()
        while pending:
            yield from pending.popleft().result()


def _answer_part(question: Question, piece: Piece) -> list[Answer]:
    return list(question.answer(piece))
