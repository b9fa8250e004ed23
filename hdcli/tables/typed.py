"""Inputs whose columns have types as a grid: Arrow tables (Parquet, Feather), arrays and pandas frames."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from hdcli.core.arrays import Bools, Floats, Ints, Texts
from hdcli.core.blocks import BLOCK_CELLS, as_slice, spans
from hdcli.errors import InputError, quoted
from hdcli.options.reading import TableOptions
from hdcli.tables import arrow
from hdcli.tables.cells import Spelling
from hdcli.tables.grid import Batch, Grid, numbered, sample_rows


@dataclass(frozen=True, eq=False)
class TypedBatch:
    """The numeric columns as one array, so that their number costs nothing, beside the other columns."""

    name: str
    spelling: Spelling
    rows: Ints  # in the file, from 0
    values: NDArray[Any]
    slots: Ints  # each column's position in `values`, or -1
    originals: dict[int, arrow.Array]  # the columns that `values` lacks or would round

    def __len__(self) -> int:
        return len(self.rows)

    def numbers(self, columns: Ints) -> tuple[Floats, Ints]:
        slots = self.slots[columns]
        if (slots >= 0).all():
            values = self.values[:, as_slice(slots)].astype(np.float64, copy=False)
            return self.spelling.without_codes(values), np.empty(0, dtype=int)
        values = np.empty((len(self), len(columns)))
        words = np.zeros(values.shape, dtype=bool)
        values[:, slots >= 0] = self.numbers(columns[slots >= 0])[0]
        for position in np.flatnonzero(slots < 0):
            values[:, position], words[:, position] = self.spelling.parse(self.texts(columns[position]))
        return values, np.flatnonzero(words)

    def texts(self, column: int) -> arrow.Array:
        cells = self.typed(column)
        if pa.types.is_nested(cells.type) or pa.types.is_binary(cells.type):
            return arrow.strings("" if cell is None else str(cell) for cell in cells.to_pylist())
        texts = pc.coalesce(cells.cast(pa.string()), arrow.scalar(""))
        if pa.types.is_timestamp(cells.type):
            return pc.replace_substring_regex(texts, r"( 00:00:00(\.0+)?|\.0+)$", "")
        return texts

    def typed(self, column: int) -> arrow.Array:
        if column in self.originals:
            return self.originals[column]
        values = self.values[:, self.slots[column]]
        return arrow.from_numpy(values.astype(values.dtype.newbyteorder("=")), missing=np.isnan(values))

    def verbatim(self, separator: str) -> None:
        return None

    def take(self, rows: Ints) -> "TypedBatch":
        chosen = arrow.from_numpy(rows)
        originals = {column: cells.take(chosen) for column, cells in self.originals.items()}
        return replace(self, rows=self.rows[rows], values=self.values[as_slice(rows)], originals=originals)

    def place(self, row: int) -> str:
        return f"{self.name}, row {self.rows[row] + 1}"


@dataclass(kw_only=True, eq=False)
class TypedGrid(Grid):
    def open(self, piece: TypedBatch, needed_width: int) -> Batch:
        return piece


def _grid(
    batches: Iterable[TypedBatch], columns: Texts, n_rows: int, options: TableOptions, **facts: Any
) -> Grid:
    n_rows = min(n_rows, options.rows or n_rows)

    def pieces() -> Iterator[TypedBatch]:
        for batch in batches:
            wanted = min(len(batch), n_rows - int(batch.rows[0]))
            for rows in spans(wanted, BLOCK_CELLS // len(columns)):
                yield batch.take(np.arange(rows.start, rows.stop))
            if batch.rows[-1] + 1 >= n_rows:
                return

    remaining = pieces()
    first = next(remaining)
    return TypedGrid(
        name=first.name,
        columns=columns,
        spelling=first.spelling,
        pieces=chain([first], remaining),
        sample=first.take(sample_rows(len(first), len(columns))),
        expected_rows=n_rows,
        **facts,
    )


def _refuse_empty(name: str, n_rows: int, n_columns: int) -> None:
    if not n_rows or not n_columns:
        raise InputError(f"{name} has {n_rows:,} data rows and {n_columns:,} columns")


def array_grid(values: NDArray[Any], name: str, options: TableOptions) -> Grid:
    if values.dtype.kind not in "fiub" or values.ndim not in (1, 2):
        raise InputError(f"{name} holds {values.dtype} in {values.ndim} dimensions, not a matrix of numbers")
    values = values[:, None] if values.ndim == 1 else values
    n, p = values.shape
    _refuse_empty(name, n, p)
    batch = TypedBatch(
        name, Spelling(".", options.na, options.not_na), np.arange(n), values, np.arange(p), {}
    )
    return _grid([batch], numbered(p), n, options, has_header=False)


def frame_grid(frame: Any, name: str, options: TableOptions) -> Grid:
    """A pandas frame. Its index gives the ids, unless it only counts from 0."""
    _refuse_empty(name, *frame.shape)
    index = frame.index
    counts_rows = index.names == [None] and np.array_equal(index, np.arange(len(index)))
    levels = [] if counts_rows else [index.get_level_values(level) for level in range(index.nlevels)]
    kinds = np.array([dtype.kind for dtype in frame.dtypes])
    numeric = np.isin(kinds, list("fiu"))
    values = frame.iloc[:, as_slice(np.flatnonzero(numeric))].to_numpy(dtype=np.float64, na_value=np.nan)
    kept = _kept_as_they_are(~numeric, numeric & (kinds != "f"))
    series = dict(enumerate(levels)) | {len(levels) + int(j): frame.iloc[:, j] for j in kept}
    originals = {
        column: _whole(pa.array(cells.astype("string") if cells.dtype == object else cells))
        for column, cells in series.items()
    }
    slots = np.concatenate([np.full(len(levels), -1), np.where(numeric, np.cumsum(numeric) - 1, -1)])
    names = ["" if level.name is None else str(level.name) for level in levels] + list(
        map(str, frame.columns)
    )
    spelling = Spelling(".", options.na, options.not_na)
    batch = TypedBatch(name, spelling, np.arange(len(frame)), values, slots, originals)
    return _grid(
        [batch], np.array(names, dtype=object), len(frame), options, index_columns=tuple(range(len(levels)))
    )


def _kept_as_they_are(not_numeric: Bools, integer: Bools) -> Ints:
    """A float would round a long integer id. In a wide table of integers, ids stand at either end."""
    integers = np.flatnonzero(integer)
    return np.unique(np.concatenate([np.flatnonzero(not_numeric), integers[:50], integers[-50:]]))


def _whole(cells: Any) -> arrow.Array:
    return cells.combine_chunks() if isinstance(cells, pa.ChunkedArray) else cells


def arrow_grid(
    record_batches: Iterator[Any], schema: Any, n_rows: int, name: str, options: TableOptions
) -> Grid:
    """A list column becomes one column per position."""
    _refuse_empty(name, n_rows, len(schema))
    filled = (batch for batch in record_batches if len(batch))
    first = next(filled)
    types = schema.types
    kind_of = {kind: _kind(kind) for kind in set(types)}
    kinds = np.array([kind_of[kind] for kind in types])
    widths = np.ones(len(kinds), dtype=int)
    lists = np.flatnonzero(kinds == "list").tolist()
    for field in lists:
        lengths = arrow.to_floats(pc.list_value_length(first.column(field)))
        widths[field] = np.bincount(lengths[lengths > 0].astype(int), minlength=2)[1:].argmax() + 1
    field_names = schema.names
    offsets = np.cumsum(widths) - widths
    columns = np.repeat(np.array(field_names, dtype=object), widths)
    for field in lists:
        columns[offsets[field] : offsets[field] + widths[field]] += [f"[{i}]" for i in range(widths[field])]
    plain = np.flatnonzero((kinds == "float") | (kinds == "integer")).tolist()
    expanded = [*np.flatnonzero(kinds == "decimal").tolist(), *lists]
    slots = np.full(len(columns), -1)
    order = np.concatenate(
        [offsets[plain], *(offsets[field] + np.arange(widths[field]) for field in expanded)]
    )
    slots[order] = np.arange(len(order))
    kept = _kept_as_they_are(kinds == "other", kinds == "integer")
    spelling = Spelling(".", options.na, options.not_na)

    def batches() -> Iterator[TypedBatch]:
        done = 0
        for batch in chain([first], filled):
            rows = np.arange(done, done + len(batch))
            blocks = (
                [np.asarray(batch.select(plain).to_tensor(null_to_nan=True, row_major=False))]
                if plain
                else []
            )
            originals = {int(offsets[field]): batch.column(int(field)) for field in kept}
            shell = TypedBatch(name, spelling, rows, np.empty((len(rows), 0)), slots, originals)
            blocks += [
                _as_block(batch.column(field), widths[field], field_names[field], shell) for field in expanded
            ]
            yield replace(shell, values=blocks[0] if len(blocks) == 1 else np.hstack([shell.values, *blocks]))
            done += len(batch)

    index_names = [
        each for each in (schema.pandas_metadata or {}).get("index_columns", []) if each in field_names
    ]
    index_columns = tuple(int(offsets[field_names.index(each)]) for each in index_names)
    vectors = {field_names[field]: offsets[field] + np.arange(widths[field]) for field in lists}
    return _grid(batches(), columns, n_rows, options, index_columns=index_columns, vectors=vectors)


def _kind(kind: Any) -> str:
    if pa.types.is_float32(kind) or pa.types.is_float64(kind):
        return "float"
    if pa.types.is_integer(kind):
        return "integer"
    if pa.types.is_decimal(kind) or pa.types.is_float16(kind):
        return "decimal"
    is_list = pa.types.is_nested(kind) and hasattr(kind, "value_type")
    return "list" if is_list and _kind(kind.value_type) in ("float", "integer", "decimal") else "other"


def _as_block(cells: arrow.Array, width: int, name: str, batch: TypedBatch) -> Floats:
    """A list or decimal column as floats. A null list is a row of missing cells."""
    if not pa.types.is_nested(cells.type):
        return arrow.to_floats(cells.cast(pa.string()) if pa.types.is_decimal(cells.type) else cells)[:, None]
    lengths = arrow.to_floats(pc.list_value_length(cells))
    present = ~np.isnan(lengths)
    if (wrong := present & (lengths != width)).any():
        row = int(wrong.argmax())
        label = next((f" ({quoted(batch.texts(column)[row].as_py())})" for column in batch.originals), "")
        raise InputError(
            f"{batch.place(row)}{label}: {quoted(name)} has {lengths[row]:.0f} values, expected {width}"
        )
    values = arrow.to_floats(cells.flatten()).reshape(-1, width)
    if present.all():
        return values
    block = np.full((len(cells), width), np.nan)
    block[present] = values
    return block
