"""A table whose rows pass through to the output as written, while a few columns are read from it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hdcli.core.arrays import Floats, Ints, Texts
from hdcli.core.workers import Workers
from hdcli.errors import InputError, listed
from hdcli.options.reading import TableOptions
from hdcli.tables import arrow, names
from hdcli.tables.formats import Data, open_grid
from hdcli.tables.grid import Batch, Census, Grid
from hdcli.tables.scan import refusal
from hdcli.tables.table import Table
from hdcli.tables.where import Condition, selected

R = TypeVar("R")


@dataclass(frozen=True, eq=False)
class Piece:
    """Some rows of one input, not yet split into cells."""

    grid: Grid
    content: Callable[[], Any]
    needed_width: int
    conditions: list[tuple[int, Condition]]

    def open(self) -> Batch:
        return selected(
            self.grid.open(self.content(), self.needed_width), self.conditions, self.grid.spelling
        )


@dataclass(frozen=True, kw_only=True, eq=False)
class Rows:
    """The rows of one or more inputs with the same columns. Each read is a pass over them."""

    name: str
    columns: Texts
    positions: Ints  # of those columns in the files
    grid: Grid  # of the first input
    numeric: tuple[str, ...]  # the columns that start with numbers rather than words
    notices: tuple[str, ...]
    pieces: list[Piece]
    workers: Workers
    _lengths: list[int] = field(default_factory=list)  # rows in each piece, known after the first pass

    def each_batch(self, function: Callable[[Batch, Grid], R]) -> Iterator[R]:
        def visit(piece: Piece) -> tuple[int, R]:
            batch = piece.open()
            return len(batch), function(batch, piece.grid)

        lengths = []
        for length, result in self.workers.map(visit, self.pieces, label=f"Reading {self.name}"):
            lengths.append(length)
            yield result
        if not sum(lengths):
            raise InputError(f"no row of {self.name} meets --where")
        self._lengths[:] = lengths

    @property
    def bounds(self) -> Ints:
        """Piece i holds the rows bounds[i] to bounds[i + 1] - 1."""
        if not self._lengths:
            list(self.each_batch(lambda batch, grid: None))
        return np.cumsum([0, *self._lengths])

    def position(self, name: str) -> int:
        return int(self.positions[names.position_of(self.columns, name, self.name)])

    def numbers(self, *wanted: str) -> list[Floats]:
        """Columns as floats, in one pass. Missing cells are NaN, infinities stay, and a word is an error."""
        columns, order = np.unique([self.position(name) for name in wanted], return_inverse=True)

        def parse(batch: Batch, grid: Grid) -> Floats:
            values, words = batch.numbers(columns)
            if len(words):
                raise refusal(grid, batch, words[0] // len(columns), columns[words[0] % len(columns)])
            return values

        blocks = list(self.each_batch(parse))
        return [np.concatenate([block[:, slot] for block in blocks]) for slot in order]

    def strings(self, name: str) -> arrow.Array:
        column = self.position(name)
        return pa.concat_arrays(list(self.each_batch(lambda batch, grid: output_texts(batch, grid, column))))

    def texts(self, name: str) -> Texts:
        return arrow.to_texts(self.strings(name))

    def groups(self, name: str) -> tuple[Texts, Ints]:
        """A column's different texts in order of appearance, and each row's position among them."""
        coded = self.strings(name).dictionary_encode()
        return arrow.to_texts(coded.dictionary), arrow.raw_values(coded.indices, np.int32)

    def texts_at(self, name: str, rows: Ints) -> Texts:
        """A few cells, for which only their pieces are opened."""
        column, bounds = self.position(name), self.bounds
        holders = np.searchsorted(bounds, rows, side="right") - 1
        cells = np.empty(len(rows), dtype=object)
        for holder in sorted(set(holders.tolist())):
            piece, inside = self.pieces[holder], holders == holder
            texts = output_texts(piece.open(), piece.grid, column)
            cells[inside] = texts.take(arrow.from_numpy(rows[inside] - bounds[holder])).to_pylist()
        return cells

    def place(self, row: int) -> str:
        bounds = self.bounds
        holder = int(np.searchsorted(bounds, row, side="right")) - 1
        return self.pieces[holder].open().place(row - bounds[holder])

    def table(self, columns: dict[str, Any]) -> Table:
        """These rows with the columns appended. Input columns of the same names are replaced."""
        kept = np.array([name not in columns for name in self.columns])
        rows = replace(self, columns=self.columns[kept], positions=self.positions[kept])
        return Table(input_rows=rows).with_columns(columns)


def output_texts(batch: Batch, grid: Grid, column: int) -> arrow.Array:
    """A column's cells as written, but with decimal points, like every number that `hd` writes."""
    cells = batch.texts(column)
    return with_decimal_points(cells) if grid.spelling.decimal == "," else cells


def with_decimal_points(cells: arrow.Array) -> arrow.Array:
    return pc.replace_substring_regex(cells, r"^([-+]?\d*),(\d+([eE][-+]?\d+)?)$", r"\1.\2")


def read_rows(inputs: Sequence[Data], options: TableOptions, workers: Workers) -> Rows:
    pieces: list[Piece] = []
    grids: list[Grid] = []
    for data in inputs:
        with open_grid(data, options, workers) as grid:
            grids.append(grid)
            if grid.doubts:
                raise InputError(grid.doubts[0])
            if not np.array_equal(grid.columns, grids[0].columns):
                raise InputError(
                    f"{grid.name} has the columns {listed(grid.columns, 8)}, but {grids[0].name} has "
                    f"{listed(grids[0].columns, 8)}"
                )
            census = Census.of(grid)
            numeric = np.flatnonzero(census.n_numbers > census.n_words)
            conditions = [Condition.parse(text) for text in options.where]
            tests = [(names.position_of(grid.columns, each.column, grid.name), each) for each in conditions]
            needed_width = 1 + int(numeric.max(initial=-1))
            pieces += [Piece(grid, grid.kept(content), needed_width, tests) for content in grid.pieces]
    first = grids[0]
    return Rows(
        name=first.name if len(grids) == 1 else f"{first.name} and {len(grids) - 1} more",
        columns=first.columns,
        positions=np.arange(len(first.columns)),
        grid=first,
        numeric=tuple(first.columns[numeric]),
        notices=tuple(notice for grid in grids for notice in grid.notices),
        pieces=pieces,
        workers=workers,
    )
