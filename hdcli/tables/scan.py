"""The one pass over a grid that collects its features and labels, and refuses cells that are neither."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from hdcli.core.arrays import Bools, Floats, Ints, Texts
from hdcli.core.blocks import Source, Subset, long_side_blocks
from hdcli.core.workers import Workers
from hdcli.errors import InputError, quoted
from hdcli.tables import arrow
from hdcli.tables.grid import Batch, Grid
from hdcli.tables.roles import Roles
from hdcli.tables.store import Store
from hdcli.tables.vocabulary import MISSING_CODES
from hdcli.tables.where import Condition, selected

# A short Python string, and its share of the sets that look for repeats.
_BYTES_PER_LABEL = 80


@dataclass(frozen=True, eq=False)
class Scanned:
    source: Source
    features: Ints  # the grid's columns that the source holds
    labels: dict[int, Texts]
    codes: dict[float, Counter[int]]  # how often each usual missing-value code stands in each grid column


@dataclass(frozen=True, eq=False)
class _Part:
    rows: Ints
    values: Floats
    has_numbers: Bools  # for each column that had shown no value
    texts: dict[int, arrow.Array]
    first_words: dict[int, tuple[Any, int]]  # piece and row, to name if the column turns out to hold numbers
    codes: list[tuple[float, Ints]]


def scan(grid: Grid, roles: Roles, conditions: list[tuple[int, Condition]], workers: Workers) -> Scanned:
    features, stored = roles.numeric, grid.stored(roles.numeric)
    if stored is not None:
        roles = replace(roles, numeric=features[:0], known_numeric=roles.known_numeric[:0])
    undecided = roles.numeric[~roles.known_numeric]
    store = Store(len(roles.numeric), None if conditions else grid.expected_rows, grid.name, workers)
    has_numbers = np.zeros(len(undecided), dtype=bool)
    pieces: list[tuple[Ints, dict[int, arrow.Array]]] = []
    first_words: dict[int, tuple[Any, int]] = {}
    codes: list[tuple[float, Ints]] = []
    n_rows = 0
    with workers.track(f"Reading {grid.name}", grid.expected_rows) as advance:
        for part in workers.map(_read_piece, grid.pieces, grid, roles, conditions):
            n_rows += len(part.rows)
            workers.require(
                n_rows * (1 + len(part.texts)) * _BYTES_PER_LABEL,
                f"Holding the ids and labels of {grid.name}",
            )
            store.append(part.values)
            has_numbers |= part.has_numbers
            pieces.append((part.rows, part.texts))
            first_words = part.first_words | first_words
            codes += part.codes
            advance(len(part.rows))
    if not n_rows:
        raise InputError(
            f"no row of {grid.name} meets --where" if conditions else f"{grid.name} has 0 data rows"
        )
    source = store.finish()
    if stored is not None:
        rows = np.concatenate([rows for rows, _ in pieces])
        source = Subset(stored, rows=rows) if conditions else stored
        codes = _check_stored(source, rows, features, grid, workers)

    def first_refusal(column: int) -> InputError:
        piece, row = first_words[column]
        return refusal(grid, selected(grid.open(piece, 0), conditions, grid.spelling), row, column)

    for column in undecided[has_numbers]:
        if column in first_words:
            raise first_refusal(column)
    late_labels = [int(column) for column in undecided if column in first_words]
    labels = {
        column: pa.concat_arrays(
            [texts.get(column) or arrow.strings([""] * len(rows)) for rows, texts in pieces]
        )
        for column in sorted([*roles.labels.tolist(), *late_labels])
    }
    for column in roles.unproven:
        if column in first_words and grid.spelling.is_number_column(labels[column]):
            raise first_refusal(column)
    blank = [column for column in undecided[~has_numbers] if not grid.columns[column] or not grid.has_header]
    kept = np.flatnonzero(~np.isin(features, [*late_labels, *blank]))
    return Scanned(
        source if len(kept) == len(features) else Subset(source, columns=kept),
        features[kept],
        {column: arrow.to_texts(cells) for column, cells in labels.items()},
        {
            code: Counter(np.concatenate([at for each, at in codes if each == code]).tolist())
            for code in dict(codes)
        },
    )


def _check_stored(
    source: Source, rows: Ints, features: Ints, grid: Grid, workers: Workers
) -> list[tuple[float, Ints]]:
    def check(where: tuple[slice, slice]) -> list[tuple[float, Ints]]:
        block, columns = source.read(*where), features[where[1]]

        def infinite(row: int, slot: int) -> InputError:
            place = (
                f"{grid.name}, row {rows[where[0]][row] + 1}, column {quoted(grid.columns[columns[slot]])}"
            )
            return grid.spelling.not_a_number(place, str(block[row, slot]))

        return _missing_codes(block, columns, infinite)

    return [found for part in workers.map(check, long_side_blocks(source)) for found in part]


def _missing_codes(
    values: Floats, columns: Ints, infinite: Callable[[int, int], InputError]
) -> list[tuple[float, Ints]]:
    """Each usual code among the values, with the column of each of its cells. Infinities are refused."""
    lowest, highest = (extreme.reduce(values, axis=None, initial=0) for extreme in (np.fmin, np.fmax))
    if np.isinf([lowest, highest]).any():
        raise infinite(*np.argwhere(np.isinf(values))[0])
    found = ((code, values == code) for code in MISSING_CODES if code >= lowest)
    return [(code, columns[np.nonzero(cells)[1]]) for code, cells in found if cells.any()]


def _read_piece(piece: object, grid: Grid, roles: Roles, conditions: list[tuple[int, Condition]]) -> _Part:
    batch = selected(grid.open(piece, roles.needed_width), conditions, grid.spelling)
    values, words = batch.numbers(roles.numeric)
    rows, slots = np.divmod(words, max(1, len(roles.numeric)))
    strays = np.flatnonzero(roles.known_numeric[slots])
    if len(strays):
        raise refusal(grid, batch, rows[strays[0]], roles.numeric[slots[strays[0]]])
    label = next(iter(roles.labels), None)
    codes = _missing_codes(
        values, roles.numeric, lambda row, slot: refusal(grid, batch, row, roles.numeric[slot], label)
    )
    wordy, first = np.unique(roles.numeric[slots], return_index=True)
    first_rows = dict(zip(wordy.tolist(), rows[first], strict=True))
    texts = {column: batch.texts(column) for column in [*roles.labels.tolist(), *first_rows]}
    for column in roles.unproven.tolist():
        # Nearly always the first cell is a word already.
        for cells in (texts[column][:1], texts[column]):
            is_word = grid.spelling.parse(cells)[1]
            if is_word.any():
                first_rows[column] = is_word.argmax()
                break
    return _Part(
        batch.rows,
        values,
        np.isfinite(values[:, ~roles.known_numeric]).sum(axis=0) > 0,
        texts,
        {column: (piece, row) for column, row in first_rows.items()},
        codes,
    )


def refusal(
    grid: Grid, batch: Batch, row: int, column: int, label: int | None = None, excludable: bool = True
) -> InputError:
    """The error for a cell that should hold a finite number."""
    cell = batch.take(np.array([row]))
    named = "" if label is None else f" (row {quoted(cell.texts(label)[0].as_py())})"
    place = f"{cell.place(0)}{named}, column {quoted(grid.columns[column])}"
    text = cell.texts(column)[0].as_py()
    if text == grid.columns[column]:
        return InputError(f"{cell.place(0)} repeats the header; remove it, or stop above it with --rows")
    is_first_line = grid.separator and cell.place(0) == grid.sample.place(0)
    if (
        is_first_line
        and not any(map(str.isdigit, text))
        and np.isnan(cell.numbers(np.arange(len(grid.columns)))[0]).all()
    ):
        return InputError(
            f"{place}: {quoted(text)} is not a number; if the line is part of the header, pass --header-rows 2"
        )
    return grid.spelling.not_a_number(place, text, excludable)
