"""A table with typed columns: in Arrow, and from there in Parquet or Excel."""

import math
from dataclasses import replace
from itertools import chain
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hdcli.core.blocks import ALL, spans
from hdcli.core.workers import Workers
from hdcli.errors import InputError
from hdcli.tables import arrow, vocabulary
from hdcli.tables.cells import Spelling
from hdcli.tables.rows import Rows, output_texts
from hdcli.tables.table import Block, Column, Patched, Table

# What the Parquet writer holds for each column of each row group, until the file is closed.
_CHUNK_BYTES = 1000
_EXCEL_ROWS, _EXCEL_COLUMNS, _EXCEL_CHARACTERS = 1_048_576, 16_384, 32_767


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


def write_parquet(table: Table, file: IO[bytes], workers: Workers) -> None:
    from pyarrow.parquet import ParquetWriter

    if table.input_rows:  # a text column's type depends on all of its cells
        workers.require(
            32 * table.n_rows * len(table.names), "Writing this table as Parquet rather than text"
        )
    group_rows = (
        table.n_rows if table.input_rows else min(2**18, workers.spare_memory // (64 * len(table.names)))
    )
    n_groups = math.ceil(table.n_rows / max(1, group_rows))
    workers.require(
        _CHUNK_BYTES * n_groups * len(table.names), "Writing this many columns as Parquet rather than text"
    )
    groups = (to_arrow(table, rows) for rows in spans(table.n_rows, group_rows) or [ALL])
    first = next(groups)
    # Dictionaries and statistics cost time per column and gain nothing on floats.
    texts = [field.name for field in first.schema if pa.types.is_string(field.type)]
    with ParquetWriter(
        file, first.schema, use_dictionary=texts, write_statistics=len(table.names) < 1000
    ) as writer:
        for group in chain([first], groups):
            writer.write_table(group)


def write_xlsx(table: Table, file: IO[bytes], workers: Workers) -> None:
    from openpyxl import Workbook
    from openpyxl.cell import WriteOnlyCell
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE

    if table.n_rows >= _EXCEL_ROWS or len(table.names) > _EXCEL_COLUMNS:
        raise InputError(
            f"{table.n_rows:,} rows x {len(table.names):,} columns do not fit in an Excel sheet; write .csv or .parquet"
        )
    workers.require(32 * table.n_rows * len(table.names), "Writing this table as .xlsx rather than text")
    workbook = Workbook(write_only=True)
    sheet = workbook.create_sheet()

    def cell(value: Any) -> Any:
        """openpyxl would take '=..' for a formula and round a float to 16 digits, so each is typed here."""
        if value is None or isinstance(value, bool):
            return value
        is_number = isinstance(value, int | float) and math.isfinite(value)
        if len(text := str(value)) > _EXCEL_CHARACTERS:
            raise InputError(
                f"a cell of {len(text):,} characters does not fit in Excel; write .csv or .parquet"
            )
        typed = WriteOnlyCell(sheet, ILLEGAL_CHARACTERS_RE.sub("\N{REPLACEMENT CHARACTER}", text))
        typed.data_type = "n" if is_number else "s"
        return typed

    sheet.append([cell(name) for name in table.names])
    for batch in to_arrow(table).to_batches(1000):
        for row in zip(*(column.to_pylist() for column in batch.columns), strict=True):
            sheet.append([cell(value) for value in row])
    workbook.save(file)
