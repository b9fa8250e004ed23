"""One pass over a table of tests, for its p-values, weights and families."""

import math
import re
from dataclasses import dataclass, field
from decimal import Decimal

import numpy as np
import pyarrow.compute as pc

from hdcli.analyses.p_value_origin import Origin, column_named
from hdcli.core.arrays import Bools, Floats, Ints
from hdcli.core.p_values import TINY, PValues
from hdcli.core.tails import student_p
from hdcli.core.workers import Workers
from hdcli.errors import InputError, counted, listed, quoted
from hdcli.options.fdr import FdrOptions
from hdcli.tables import arrow, vocabulary
from hdcli.tables.cells import NUMBER, as_numbers
from hdcli.tables.grid import Batch, Grid
from hdcli.tables.rows import Rows, output_texts
from hdcli.tables.scan import refusal

_BOUND = re.compile(rf"(?:p ?)?([<≤>≥])=? ?({NUMBER})", re.IGNORECASE)
_NOT_SIGNIFICANT = re.compile(r"n\.? ?s\.?", re.IGNORECASE)
# plink and regenie say in this column which term of the model a row tests.
TERM_COLUMN = "TEST"


@dataclass(frozen=True, eq=False)
class Tests:
    p: PValues
    weights: Floats | None
    families: Ints | None  # each row's position in `family_names`
    family_names: list[str]
    terms: list[str]  # the different values of TERM_COLUMN
    notices: list[str]


@dataclass(eq=False)
class _Part:
    """What one batch gives."""

    p: PValues = field(init=False)
    weights: Floats | None = None
    families: arrow.Array | None = None
    terms: list[str] = field(default_factory=list)
    n_bounds: int = 0
    n_zero_errors: int = 0
    faults: list[tuple[str, int]] = field(default_factory=list)  # a message, and how many cells it is about


@dataclass(frozen=True, eq=False)
class _Cells:
    """One column of one batch."""

    batch: Batch
    grid: Grid
    column: int

    def parsed(self) -> tuple[Floats, Ints]:
        """Values that may be changed, and the rows that hold words."""
        values, words = self.batch.numbers(np.array([self.column]))
        return values[:, 0].copy(), words

    def numbers(self) -> Floats:
        values, words = self.parsed()
        if len(words):
            raise refusal(self.grid, self.batch, words[0], self.column)
        return values

    def distinct(self, rows: Ints) -> tuple[list[str], Ints]:
        """The different texts in these rows, with decimal points, and each row's position among them."""
        coded = self.batch.take(rows).texts(self.column).dictionary_encode()
        texts = pc.replace_substring(coded.dictionary, self.grid.spelling.decimal, ".")
        return texts.to_pylist(), arrow.raw_values(coded.indices, np.int32)

    def fault(self, wrong: Bools, cause: str) -> list[tuple[str, int]]:
        if not wrong.any():
            return []
        row = int(wrong.argmax())
        place = f"{self.batch.place(row)}, column {quoted(self.grid.columns[self.column])}"
        return [(f"{place}: {quoted(self.batch.texts(self.column)[row].as_py())} {cause}", int(wrong.sum()))]


def read_tests(rows: Rows, origin: Origin, options: FdrOptions, workers: Workers) -> Tests:
    def visit(batch: Batch, grid: Grid) -> _Part:
        part = _Part()
        cells = [_Cells(batch, grid, rows.position(name)) for name in origin.columns]
        part.p = (
            _from_statistics(cells, options, part)
            if origin.is_statistic
            else _written(cells[0], origin, part)
        )
        if options.weights is not None:
            part.weights = _weights(_Cells(batch, grid, rows.position(options.weights)), part)
        if options.by is not None:
            part.families = output_texts(batch, grid, rows.position(options.by)).dictionary_encode()
        if TERM_COLUMN in rows.columns:
            part.terms = batch.texts(rows.position(TERM_COLUMN)).unique()[:10].to_pylist()
        return part

    # The p-values, their order and the verdicts; Holm's weights are also summed, and a family is a copy.
    row_bytes = 17 + 16 * (options.weights is not None) + 12 * (options.by is not None)
    collector = _Collector(rows.grid.expected_rows or 0)
    for part in rows.each_batch(visit):
        collector.add(part)
        workers.require(row_bytes * collector.n_rows, f"Adjusting {collector.n_rows:,} p-values or more")
    return collector.finish(options.by and column_named(rows, options.by))


class _Growing:
    """An array that is filled in place. Blocks that were kept and joined would take twice the memory."""

    def __init__(self, capacity: int, dtype: type) -> None:
        self._room = np.empty(capacity, dtype)
        self.values = self._room[:0]

    def extend(self, block: Floats | Ints) -> None:
        start, stop = len(self.values), len(self.values) + len(block)
        if stop > len(self._room):
            self._room = np.empty(2 * stop, self._room.dtype)
            self._room[:start] = self.values
        self._room[start:stop] = block
        self.values = self._room[:stop]


class _Collector:
    def __init__(self, expected_rows: int) -> None:
        capacity = expected_rows * 5 // 4
        self.p, self.weights = _Growing(capacity, float), _Growing(capacity, float)
        self.families = _Growing(capacity, np.int32)
        self.tiny_rows, self.tiny_log10 = _Growing(0, int), _Growing(0, float)
        self.codes: dict[str, int] = {}
        self.total = _Part()

    @property
    def n_rows(self) -> int:
        return len(self.p.values)

    def add(self, part: _Part) -> None:
        self.tiny_rows.extend(part.p.tiny_rows + self.n_rows)
        self.tiny_log10.extend(part.p.tiny_log10)
        self.p.extend(part.p.values)
        if part.weights is not None:
            self.weights.extend(part.weights)
        if part.families is not None:
            codes = [
                self.codes.setdefault(name, len(self.codes)) for name in part.families.dictionary.to_pylist()
            ]
            self.families.extend(np.array(codes, int)[arrow.raw_values(part.families.indices, np.int32)])
        self.total.terms = list(dict.fromkeys(self.total.terms + part.terms))[:10]
        self.total.n_bounds += part.n_bounds
        self.total.n_zero_errors += part.n_zero_errors
        self.total.faults += part.faults

    def finish(self, by: str | None) -> Tests:
        total, notices = self.total, []
        if total.faults:
            n_bad = sum(count for _, count in total.faults)
            raise InputError(total.faults[0][0].replace("{count}", counted(n_bad, "bad value")))
        if total.n_bounds:
            notices.append(
                f"{counted(total.n_bounds, 'p-value')} given as a bound: '<x' was read as x, and '>x' or 'NS' "
                "as 1, which can only cost discoveries"
            )
        if total.n_zero_errors:
            notices.append(f"{counted(total.n_zero_errors, 'row')} with a standard error of 0 got no p-value")
        if blank := [name for name in self.codes if name.lower() in ("", "na")]:
            notices.append(f"The rows in which {quoted(by)} is {listed(blank)} form a group like any other")
        return Tests(
            PValues(self.p.values, self.tiny_rows.values, self.tiny_log10.values),
            self.weights.values if len(self.weights.values) else None,
            self.families.values if self.codes else None,
            list(self.codes),
            total.terms,
            notices,
        )


def _written(cells: _Cells, origin: Origin, part: _Part) -> PValues:
    values, words = cells.parsed()
    is_log = origin.kind == "neglog10"
    if len(words):
        distinct, codes = cells.distinct(words)
        limits = [_limit(text, is_log) for text in distinct]
        if None in limits:
            raise refusal(
                cells.grid, cells.batch, words[np.argmax(codes == limits.index(None))], cells.column
            )
        values[words] = np.array(limits, dtype=float)[codes]
        part.n_bounds = len(words)
    if is_log:
        cause = "is not -log10 of a p-value, which is 0 or more ({count}); see --na, or --no-neglog10"
        part.faults += cells.fault(values < 0, cause)
        return PValues.from_log10(-np.abs(values))
    small = np.flatnonzero(np.abs(values) < TINY)
    logs, wrong = np.empty(0), (values < 0) | (values > 1)
    if len(small):
        distinct, codes = cells.distinct(small)
        logs = np.array([_log10_of_text(_limit(text, is_log) or text) for text in distinct])[codes]
        wrong[small] |= np.signbit(values[small]) & (logs > -np.inf)
    cause = (
        "is not a p-value from 0 to 1 ({count}); if it means missing pass --na, and for -log10(p) --neglog10"
    )
    part.faults += cells.fault(wrong, cause)
    return PValues(np.abs(values), small[logs > -np.inf], logs[logs > -np.inf])


def _limit(text: str, is_log: bool) -> str | None:
    """The least significant number that a bound such as '<0.001' allows. None if the text is no bound."""
    nothing = "0" if is_log else "1"
    if _NOT_SIGNIFICANT.fullmatch(text):
        return nothing
    bound = _BOUND.fullmatch(text)
    return bound and (bound[2] if (bound[1] in "<≤") != is_log else nothing)


def _log10_of_text(text: str) -> float:
    digits, _, exponent = text.lower().replace("\N{MINUS SIGN}", "-").partition("e")
    mantissa = abs(Decimal(digits))
    if not mantissa:
        return -math.inf
    return math.log10(mantissa.scaleb(-mantissa.adjusted())) + (mantissa.adjusted() + float(exponent or 0))


def _from_statistics(cells: list[_Cells], options: FdrOptions, part: _Part) -> PValues:
    z = cells[0].numbers()
    codes = set(vocabulary.MISSING_CODES) - set(as_numbers(cells[0].grid.spelling.not_na))
    if (z <= max(vocabulary.MISSING_CODES)).any() and len(cells) == 1:
        cause = "is a usual code for a missing value ({count}); pass it to --na, or to --not-na"
        part.faults += cells[0].fault(np.isin(z, list(codes)), cause)
    if len(cells) == 2:
        se = cells[1].numbers()
        part.faults += cells[1].fault(
            se < 0, "is a negative standard error ({count}); if it means missing, see --na"
        )
        part.n_zero_errors = int(np.count_nonzero((se == 0) & ~np.isnan(z)))
        with np.errstate(invalid="ignore", over="ignore"):
            z /= np.where(se > 0, se, np.nan)
    return student_p(z, options.df or math.inf, options.alternative)


def _weights(cells: _Cells, part: _Part) -> Floats:
    weights = cells.numbers()
    wrong = ~((weights >= 0) & (weights < np.inf)) & ~np.isnan(part.p.values)
    part.faults += cells.fault(
        wrong, "is no weight ({count}); --weights needs a finite number, 0 or more, for each test"
    )
    return weights
