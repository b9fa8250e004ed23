"""The one pass over a grid that collects its features and labels, and refuses cells that are neither."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from hdcli.core.arrays import Bools, Floats, Ints, Texts
from hdcli.core.blocks import Source, Subset
from hdcli.core.workers import Workers
from hdcli.errors import InputError, quoted
from hdcli.tables import arrow
from hdcli.tables.grid import Batch, Grid
from hdcli.tables.roles import Roles
from hdcli.tables.store import Store
from hdcli.tables.vocabulary import MISSING_CODES
from hdcli.tables.where import Condition, selected


@dataclass(frozen=True, eq=False)
class Scanned:
    source: Source
    features: Ints  # the grid's columns that the source holds
    labels: dict[int, Texts]
    codes: dict[float, Counter[int]]  # how often each usual missing-value code stands in each grid column


@dataclass(frozen=True, eq=False)
class _Part:
    values: Floats
    has_numbers: Bools  # for each column that had shown no value
    texts: dict[int, arrow.Array]
    first_words: dict[int, InputError]  # what to say if such a column turns out to hold numbers
    codes: dict[float, Ints]


def scan(grid: Grid, roles: Roles, conditions: list[tuple[int, Condition]], workers: Workers) -> Scanned:
    undecided = roles.numeric[~roles.known_numeric]
    store = Store(len(roles.numeric), None if conditions else grid.expected_rows, grid.name, workers)
    has_numbers = np.zeros(len(undecided), dtype=bool)
    pieces: list[tuple[int, dict[int, arrow.Array]]] = []
    first_words: dict[int, InputError] = {}
    codes: dict[float, Counter[int]] = {}
    with workers.track(f"Reading {grid.name}", grid.expected_rows) as advance:
        for part in workers.map(_read_piece, grid.pieces, grid, roles, conditions):
            store.append(part.values)
            has_numbers |= part.has_numbers
            pieces.append((len(part.values), part.texts))
            first_words = part.first_words | first_words
            for code, columns in part.codes.items():
                codes.setdefault(code, Counter()).update(columns.tolist())
            advance(len(part.values))
    source = store.finish()
    if not source.shape[0]:
        raise InputError(
            f"no row of {grid.name} meets --where" if conditions else f"{grid.name} has 0 data rows"
        )
    for column in undecided[has_numbers]:
        if column in first_words:
            raise first_words[column]
    late_labels = [int(column) for column in undecided if column in first_words]
    labels = {
        column: pa.concat_arrays([texts.get(column) or arrow.strings([""] * n) for n, texts in pieces])
        for column in sorted([*roles.labels.tolist(), *late_labels])
    }
    for column in roles.unproven:
        if column in first_words and grid.spelling.is_number_column(labels[column]):
            raise first_words[column]
    blank = [column for column in undecided[~has_numbers] if not grid.columns[column] or not grid.has_header]
    kept = np.flatnonzero(~np.isin(roles.numeric, [*late_labels, *blank]))
    return Scanned(
        source if len(kept) == len(roles.numeric) else Subset(source, columns=kept),
        roles.numeric[kept],
        {column: arrow.to_texts(cells) for column, cells in labels.items()},
        codes,
    )


def _read_piece(piece: object, grid: Grid, roles: Roles, conditions: list[tuple[int, Condition]]) -> _Part:
    batch = selected(grid.open(piece, roles.needed_width), conditions, grid.spelling)
    values, words = batch.numbers(roles.numeric)
    rows, slots = np.divmod(words, max(1, len(roles.numeric)))
    strays = np.flatnonzero(roles.known_numeric[slots])
    if len(strays):
        raise refusal(grid, batch, rows[strays[0]], roles.numeric[slots[strays[0]]])
    lowest, highest = (extreme.reduce(values, axis=None, initial=0) for extreme in (np.fmin, np.fmax))
    if np.isinf([lowest, highest]).any():
        row, slot = np.argwhere(np.isinf(values))[0]
        raise refusal(grid, batch, row, roles.numeric[slot], label=next(iter(roles.labels), None))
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
        values,
        np.isfinite(values[:, ~roles.known_numeric]).sum(axis=0) > 0,
        texts,
        {column: refusal(grid, batch, row, column) for column, row in first_rows.items()},
        {
            code: roles.numeric[np.nonzero(values == code)[1]]
            for code in MISSING_CODES
            if code >= lowest and (values == code).any()
        },
    )


def refusal(grid: Grid, batch: Batch, row: int, column: int, label: int | None = None) -> InputError:
    """The error for a cell that should hold a finite number."""
    cell = batch.take(np.array([row]))
    named = "" if label is None else f" (row {quoted(cell.texts(label)[0].as_py())})"
    place = f"{cell.place(0)}{named}, column {quoted(grid.columns[column])}"
    return grid.spelling.not_a_number(place, cell.texts(column)[0].as_py())
