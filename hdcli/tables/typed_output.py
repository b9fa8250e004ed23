"""A table with typed columns in Arrow, from which Parquet, Excel and the API's frames are made."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hdcli.core.blocks import ALL, spans
from hdcli.core.workers import Workers
from hdcli.tables import arrow, vocabulary
from hdcli.tables.cells import Spelling
from hdcli.tables.rows import Rows, output_texts
from hdcli.tables.table import Block, Column, Patched, Table

_GROUP_ROWS = 2**18
# A cell is held as read, by columns and as encoded, in half of the spare memory.
_BYTES_PER_CELL = 48


def to_arrow(table: Table, rows: slice = ALL) -> Any:
    """The table, or some of its rows."""
    rows = slice(*rows.indices(table.n_rows)[:2])
    n_rows = rows.stop - rows.start
    arrays = (
        [cells[rows] for cells in _input_columns(table.input_rows, rows.stop)] if table.input_rows else []
    )
    for part in table.parts:
        if isinstance(part, Block):
            values = np.asfortranarray(part.source.read(rows)).ravel(order="F")
            cells = arrow.from_numpy(values, np.isnan(values) if np.isnan(values).any() else None)
            arrays += [cells.slice(column * n_rows, n_rows) for column in range(len(part.names))]
        else:
            arrays.append(_column(part.cells, rows))
    return pa.Table.from_arrays(arrays, names=table.names)


def with_typed_labels(table: Table) -> Table:
    """Labels such as a target or a dose as numbers. Ids stay text."""

    def typed(part: Column | Block) -> Column | Block:
        if isinstance(part, Block) or not part.is_label or vocabulary.ID.fullmatch(part.name):
            return part
        cells = _as_numbers(arrow.strings(part.cells.values), Spelling())
        if pa.types.is_string(cells.type) or cells.null_count == len(cells):
            return part
        values = arrow.raw_values(cells, np.int64 if pa.types.is_integer(cells.type) else np.float64)
        return Column(part.name, Patched(values, np.flatnonzero(arrow.to_bools(cells.is_null()))))

    return replace(table, parts=tuple(map(typed, table.parts)))


def _column(cells: Patched, rows: slice) -> arrow.Array:
    values = cells.values[rows]
    missing = np.isnan(values) if values.dtype.kind == "f" else np.zeros(len(values), dtype=bool)
    if cells.texts is None:
        missing[cells.rows[(cells.rows >= rows.start) & (cells.rows < rows.stop)] - rows.start] = True
    return arrow.from_numpy(values, missing)


def _input_columns(rows: Rows, n_rows: int) -> list[arrow.Array]:
    def columns_of(piece: Any) -> list[arrow.Array]:
        batch = piece.open()
        if piece.grid.separator is None:
            return [batch.typed(column) for column in rows.positions]
        return [output_texts(batch, piece.grid, column) for column in rows.positions]

    pieces = rows.pieces[: max(1, int(np.searchsorted(rows.bounds, n_rows)))]
    columns = [pa.concat_arrays(parts) for parts in zip(*rows.workers.map(columns_of, pieces), strict=True)]
    if rows.grid.separator is None:
        return columns
    spelling = Spelling(".", rows.grid.spelling.na, rows.grid.spelling.not_na)
    return [
        _as_numbers(cells, spelling) if name in rows.numeric and not vocabulary.ID.fullmatch(name) else cells
        for name, cells in zip(rows.columns, columns, strict=True)
    ]


def _as_numbers(cells: arrow.Array, spelling: Spelling) -> arrow.Array:
    """Text becomes numbers only where nothing is lost: not 007, a long integer or 1e-400."""
    values, words = spelling.parse(cells)
    lossy = pc.match_substring_regex(
        cells, r"^-?0\d|^-?\d{16,}$|[eE][-+]?(30[89]|3[1-9]\d|[4-9]\d\d|\d{4,})$"
    )
    if words.any() or arrow.to_bools(lossy).any():
        return cells
    numbers = arrow.from_numpy(values, np.isnan(values))
    whole = not np.isinf(values).any() and not any(
        mark in bytes(arrow.string_bytes(cells)) for mark in b".eE"
    )
    return numbers.cast(pa.int64()) if whole else numbers


def row_groups(table: Table, workers: Workers) -> Iterator[Any]:
    """The table as at least one Arrow table, each small enough for the memory budget."""
    table = with_typed_labels(table)
    if table.input_rows:
        yield to_arrow(table)
    else:
        step = group_rows(len(table.names), workers)
        yield from (to_arrow(table, rows) for rows in spans(table.n_rows, step) or [ALL])


def group_rows(n_columns: int, workers: Workers) -> int:
    return max(1, min(_GROUP_ROWS, workers.spare_memory // (_BYTES_PER_CELL * n_columns)))
