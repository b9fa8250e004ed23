"""Parquet and Feather files as a grid. A list column becomes one column per position."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hdcli.core.arrays import Floats, Ints, Texts
from hdcli.core.blocks import BLOCK_CELLS, spans
from hdcli.core.workers import Workers
from hdcli.errors import InputError, quoted
from hdcli.options.reading import TableOptions
from hdcli.tables import arrow
from hdcli.tables.grid import Grid
from hdcli.tables.scratch import Shelf
from hdcli.tables.store import Store
from hdcli.tables.typed import (
    PIECE_ROWS,
    Originals,
    Piece,
    passes_through,
    rounds_integers,
    rows_to_read,
    typed_grid,
)

# With more columns than this, a page of each no longer fits in memory at once.
_MANY_COLUMNS = 32


@dataclass(frozen=True)
class _Part:
    """Consecutive rows, read a few fields at a time."""

    n_rows: int
    read: Callable[[list[int]], Any]  # an Arrow table or record batch


def parquet_grid(file: Any, name: str, options: TableOptions, workers: Workers) -> Grid:
    from pyarrow.parquet import ParquetFile

    limits = {"thrift_string_size_limit": 2**30, "thrift_container_size_limit": 2**30}
    opened = partial(ParquetFile, file, pre_buffer=False, page_checksum_verification=True, **limits)
    source = opened()
    schema, metadata = source.schema_arrow, source.metadata
    is_flat = not any(map(pa.types.is_nested, set(schema.types)))
    if is_flat and len(schema) > _MANY_COLUMNS:
        read = partial(source.reader.read_row_group, use_threads=False)
        groups = range(metadata.num_row_groups)
        parts = (_Part(metadata.row_group(group).num_rows, partial(read, group)) for group in groups)
    else:
        batches = opened(metadata=metadata, buffer_size=2**20).iter_batches(PIECE_ROWS if is_flat else 2048)
        parts = (_Part(len(batch), batch.select) for batch in batches)
    return _grid(parts, schema, metadata.num_rows, name, options, workers)


def parquet_folder_grid(path: str, options: TableOptions, workers: Workers) -> Grid:
    """Arrow's datasets know which files are parts, and turn folders named key=value into columns."""
    from pyarrow.dataset import HivePartitioning, dataset

    files = dataset(path, format="parquet", partitioning=HivePartitioning.discover(infer_dictionary=True))
    if not files.files:
        raise InputError(f"{path} is a folder without Parquet files")

    def parts() -> Iterator[_Part]:
        names = next(files.get_fragments()).physical_schema.names
        for fragment in files.get_fragments():
            if sorted(fragment.physical_schema.names) != sorted(names):
                raise InputError(f"{fragment.path} has other columns than {files.files[0]}")
            batches = fragment.to_batches(files.schema, batch_size=PIECE_ROWS, batch_readahead=1)
            yield from (_Part(len(batch), batch.select) for batch in batches)

    return _grid(parts(), files.schema, files.count_rows(), path, options, workers)


def feather_grid(file: Any, name: str, options: TableOptions, workers: Workers) -> Grid:
    source = pa.ipc.open_file(pa.OSFile(file) if isinstance(file, str) else file)
    batches = map(source.get_batch, range(source.num_record_batches))
    parts = (_Part(len(batch), batch.select) for batch in batches)
    return _grid(parts, source.schema, source.count_rows(), name, options, workers)


def _kind(kind: Any) -> str:
    if pa.types.is_float32(kind) or pa.types.is_float64(kind) or pa.types.is_integer(kind):
        return "plain"
    if pa.types.is_decimal(kind) or pa.types.is_float16(kind):
        return "number"
    is_list = pa.types.is_nested(kind) and hasattr(kind, "value_type")
    return "list" if is_list and _kind(kind.value_type) in ("plain", "number") else "other"


def _grid(
    parts: Iterator[_Part], schema: Any, n_rows: int, name: str, options: TableOptions, workers: Workers
) -> Grid:
    n_rows = rows_to_read(name, n_rows, len(schema), options)
    parts = (part for part in parts if part.n_rows)
    first = next(parts)
    fields = _Fields.of(schema, first, name, passes_through(options))
    store, shelf = Store(len(fields.stored_columns), n_rows, name, workers, order="F"), Shelf(workers, name)
    index = (schema.pandas_metadata or {}).get("index_columns", [])
    # pandas stores a range as its bounds. Only the plain count from 0 says nothing.
    counter = next(
        (
            each
            for each in index
            if isinstance(each, dict) and (each["name"] or each["start"] or each["step"] != 1)
        ),
        None,
    )
    pieces: list[Piece] = []
    done = 0
    with workers.track(f"Reading {name}", n_rows) as advance:
        for part in chain([first], parts):
            n_wanted = min(part.n_rows, n_rows - done)
            originals = fields.originals(part, fields.others)
            if counter:
                steps = counter["start"] + counter["step"] * np.arange(done, done + part.n_rows)
                originals[fields.n_columns] = arrow.from_numpy(steps)
            store.append_by_columns(
                n_wanted, (block[:n_wanted] for block in fields.blocks(part, done, originals, workers))
            )
            for rows in spans(n_wanted, PIECE_ROWS):
                # Concatenating copies a slice out of its large buffer.
                held = {column: pa.concat_arrays([cells[rows]]) for column, cells in originals.items()}
                kept = shelf.keep(held, sum(cells.nbytes for cells in held.values()))
                pieces.append((slice(done + rows.start, done + rows.stop), kept))
            done += n_wanted
            advance(n_wanted)
            if done == n_rows:
                break
    if done < n_rows:
        raise InputError(f"{name} is damaged: it holds {done:,} of its {n_rows:,} rows")
    columns = fields.column_names()
    indexes = [int(fields.offsets[fields.names.index(each)]) for each in index if each in fields.names]
    columns[[column for column in indexes if columns[column].startswith("__index_level_")]] = ""
    if counter:
        columns, indexes = np.append(columns, str(counter["name"] or "")), [len(columns)]
    slots = np.full(len(columns), -1)
    slots[fields.stored_columns] = np.arange(len(fields.stored_columns))
    vectors = {fields.names[field]: fields.columns_of(field) for field in fields.lists}
    return typed_grid(
        name, columns, store.finish(), slots, pieces, options, index_columns=tuple(indexes), vectors=vectors
    )


@dataclass(frozen=True, eq=False)
class _Fields:
    """How a file's fields map to the grid's columns."""

    file_name: str
    names: list[str]
    widths: Ints
    offsets: Ints  # of each field's first column
    plain: list[int]  # numbers that Arrow turns into a matrix in bulk
    converted: list[int]  # decimals, half floats and lists
    lists: list[int]
    others: list[int]

    @staticmethod
    def of(schema: Any, first: _Part, file_name: str, keep_types: bool) -> "_Fields":
        types = schema.types
        kind_of = {kind: "other" if keep_types else _kind(kind) for kind in set(types)}
        kinds = np.array([kind_of[kind] for kind in types])
        plain, numbers, lists, others = (
            np.flatnonzero(kinds == kind).tolist() for kind in ("plain", "number", "list", "other")
        )
        widths = np.ones(len(kinds), dtype=int)
        for field in lists:
            lengths = arrow.to_floats(pc.list_value_length(_batch(first, [field]).column(0)))
            widths[field] += np.bincount(lengths[lengths > 0].astype(int), minlength=2)[1:].argmax()
        return _Fields(
            file_name, schema.names, widths, np.cumsum(widths) - widths, plain, numbers + lists, lists, others
        )

    @property
    def n_columns(self) -> int:
        return int(self.widths.sum())

    def column_names(self) -> Texts:
        names = np.repeat(np.array(self.names, dtype=object), self.widths)
        for field in self.lists:
            names[self.columns_of(field)] += np.array(
                [f"[{i}]" for i in range(self.widths[field])], dtype=object
            )
        return names

    def columns_of(self, field: int) -> Ints:
        return self.offsets[field] + np.arange(self.widths[field])

    @property
    def stored_columns(self) -> Ints:
        return np.concatenate([self.offsets[self.plain], *map(self.columns_of, self.converted)])

    def originals(self, part: _Part, fields: list[int]) -> Originals:
        if not fields:
            return {}
        batch = _batch(part, fields)
        batch.validate(full=True)
        return dict(zip(self.offsets[fields].tolist(), map(_without_views, batch.columns), strict=True))

    def blocks(self, part: _Part, first_row: int, originals: Originals, workers: Workers) -> Iterator[Floats]:
        """The stored columns from left to right. Those that floats would round are added to `originals`."""

        def read(group: slice) -> tuple[Floats, Originals]:
            fields = self.plain[group]
            block = np.asarray(_batch(part, fields).to_tensor(null_to_nan=True, row_major=False))
            return block, self.originals(part, [fields[column] for column in rounds_integers(block)])

        for block, exact in workers.map(read, spans(len(self.plain), BLOCK_CELLS // part.n_rows)):
            originals |= exact
            yield block
        for field in self.converted:
            cells = _batch(part, [field]).column(0)
            if field in self.lists:
                yield self._vectors(cells, field, first_row, originals)
            else:
                yield arrow.to_floats(cells.cast(pa.string()) if pa.types.is_decimal(cells.type) else cells)[
                    :, None
                ]

    def _vectors(self, cells: arrow.Array, field: int, first_row: int, originals: Originals) -> Floats:
        """A null list is a row of missing cells."""
        cells.validate(full=True)
        lengths, width = arrow.to_floats(pc.list_value_length(cells)), self.widths[field]
        present = ~np.isnan(lengths)
        if (wrong := present & (lengths != width)).any():
            row = int(wrong.argmax())
            label = next((f" ({quoted(labels[row].as_py())})" for labels in originals.values()), "")
            raise InputError(
                f"{self.file_name}, row {first_row + row + 1}{label}: {quoted(self.names[field])} has "
                f"{lengths[row]:.0f} values, expected {width}"
            )
        values = arrow.to_floats(cells.flatten()).reshape(-1, width)
        if present.all():
            return values
        block = np.full((len(cells), width), np.nan)
        block[present] = values
        return block


def _without_views(cells: arrow.Array) -> arrow.Array:
    """polars writes text as views, on which few of Arrow's functions work."""
    if pa.types.is_dictionary(cells.type):
        return pa.DictionaryArray.from_arrays(cells.indices, _without_views(cells.dictionary))
    return cells.cast(pa.string()) if pa.types.is_string_view(cells.type) else cells


def _batch(part: _Part, fields: list[int]) -> Any:
    table = part.read(fields)
    return table.combine_chunks().to_batches()[0] if isinstance(table, pa.Table) else table
