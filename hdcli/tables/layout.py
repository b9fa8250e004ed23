"""Settling a text table's layout from its first lines: separator, decimal mark, titles and header."""

import re
from collections import Counter
from dataclasses import dataclass

import numpy as np

from hdcli.core.arrays import Floats, Texts
from hdcli.errors import InputError, counted, quoted
from hdcli.options.reading import TableOptions
from hdcli.tables import vocabulary
from hdcli.tables.cells import MISSING, NUMBER, as_numbers
from hdcli.tables.grid import MAX_COLUMNS, numbered
from hdcli.tables.streams import count
from hdcli.tables.tokens import Tokens, tokenise

COMMENT_MARKS = (b"#", b"!")

_SEPARATORS = "\t;|, "  # in order of preference
_SAMPLE_LINES = 60
_SAMPLE_CELLS = 40  # of each line
_EITHER_NUMBER = re.compile(NUMBER.replace(r"\.", "[.,]").replace("[-+]?", "[-+\N{MINUS SIGN}]?", 1))
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
_PREAMBLE = re.compile(rb'(?:(?:"?[#!].*|[\s,;]*?)\n)*')


@dataclass(frozen=True, kw_only=True, eq=False)
class Layout:
    separator: str
    decimal: str
    columns: Texts
    has_header: bool
    data_start: int  # in bytes
    notices: tuple[str, ...]
    doubts: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class _Line:
    record: int
    count: int  # of cells
    filled: int  # cells up to the last non-empty one
    cells: list[str]  # of a long line, only both ends

    @property
    def numbers(self) -> list[str]:
        return [cell for cell in self.cells if _is_number(cell)]


@dataclass(frozen=True, eq=False)
class _Reading:
    """The sample as one separator splits it."""

    tokens: Tokens
    lines: list[_Line]  # the non-empty ones
    width: int  # the usual number of cells in a row

    @property
    def rows(self) -> list[_Line]:
        return [line for line in self.lines if line.count == self.width]


def preamble_end(head: bytes) -> int:
    """Where the leading comments and empty lines end."""
    match = _PREAMBLE.match(head)
    return match.end() if match else 0


def settle_layout(head: bytes, first_line: int, name: str, options: TableOptions) -> Layout:
    start = preamble_end(head)
    comments = [line for line in head[:start].splitlines() if line.strip(b" \t,;")]
    if start == len(head):
        raise InputError(f"{name} holds no table" if comments else f"{name} is empty")
    reading = _best_reading(head[start:], name, options)
    tokens, lines = reading.tokens, reading.lines

    def line_number(line: _Line) -> int:
        return first_line + head.count(b"\n", 0, start) + tokens.lines_before(line.record)

    n_titles = 0 if options.skip is not None else _count_titles(reading)
    top, *below = lines[n_titles:]
    notices, doubts = [], []
    if n_titles:
        notices.append(f"Skipped {counted(n_titles, 'title line')} above line {line_number(top)} of {name}")
    rows = [line for line in below if line.count == reading.width]
    names = tokens.record(top.record)
    commented = _commented_header(comments, tokens.separator, top, rows) if not n_titles else None
    has_header = options.header if options.header_rows is None else True
    if commented and has_header is not False:
        names, has_header, data = commented, True, [top, *below]
    else:
        if has_header is None:
            has_header, reason = _has_header(top, rows)
            place = f"{name}, line {line_number(top)}"
            if has_header and reason == "mixed":
                doubts.append(
                    f"{place} mixes words and numbers: pass --header for names, or --no-header for data"
                )
            elif reason:
                role, flag = ("the header", "--no-header") if has_header else ("data", "--header")
                notices.append(f"{place} holds numbers and was taken as {role}; {flag} says otherwise")
        data = below[(options.header_rows or 1) - 1 :] if has_header else [top, *below]
    if not data:
        raise InputError(f"{name} has a header and 0 data rows")
    width = max((line.filled for line in data if line.count == reading.width), default=0)
    columns = _column_names(names, width) if has_header else numbered(max(width, top.filled))
    if has_header and options.header_rows is None and _is_second_header(data):
        doubts.append(
            f"{name}, line {line_number(data[0])}: row {quoted(data[0].cells[0])} looks like a second header "
            "and holds nearly all the variance; --header-rows 2 skips it, --header-rows 1 keeps it"
        )
    return Layout(
        separator=tokens.separator,
        decimal=options.decimal or _decimal_mark(data, tokens.separator, name),
        columns=columns,
        has_header=has_header,
        data_start=start + tokens.record_start(data[0].record),
        notices=tuple(notices),
        doubts=tuple(doubts),
    )


def _is_number(cell: str) -> bool:
    return _EITHER_NUMBER.fullmatch(cell) is not None


def _is_word(cell: str) -> bool:
    return not _is_number(cell) and cell.lower() not in MISSING


def _best_reading(body: bytes, name: str, options: TableOptions) -> _Reading:
    n_lines = min(_SAMPLE_LINES, (options.rows or _SAMPLE_LINES) + (2 if options.skip is not None else 10))
    end = 0
    for line in range(20 * n_lines):  # room for empty lines and for line breaks in cells
        if line >= 6 and end > 2**17:
            break
        end = body.find(b"\n", end) + 1 or len(body)
    sample = body[:end]
    present = [each for each in _SEPARATORS if each.encode() in sample and each != options.decimal]
    if _is_one_column_with_decimal_commas(sample):
        present = []
    readings = [_split(sample, each, n_lines, name) for each in options.sep or present]
    if options.sep is None:
        # Spaces also stand inside text, so they separate only where nothing else does throughout.
        if any(
            each.width > 1 and each.tokens.separator != " " and _fit(each) == (True, 1) for each in readings
        ):
            readings = [each for each in readings if each.tokens.separator != " "]
        readings = [each for each in readings if each.width > 1]
    unsplit = "," if b"," not in sample else ";"
    return max(readings or [_split(sample, unsplit, n_lines, name)], key=_merit)


def _is_one_column_with_decimal_commas(sample: bytes) -> bool:
    header, *cells = sample[:2000].decode(errors="replace").split("\n")[:-1] or [""]
    return (
        _is_word(header)
        and not set(header) & set(_SEPARATORS[:-1])
        and not any(_is_word(cell.strip()) for cell in cells)
        and bool(cells)
    )


def _split(sample: bytes, separator: str, n_lines: int, name: str) -> _Reading:
    if len(sample) > MAX_COLUMNS and count(sample, separator) > MAX_COLUMNS * count(sample, "\n"):
        raise InputError(f"{name} has more than the limit of {MAX_COLUMNS:,} columns")
    tokens = tokenise(sample, separator)
    filled = tokens.filled_counts()
    records = np.flatnonzero(filled)[:n_lines].tolist()
    lines = [
        _Line(r, int(tokens.counts[r]), int(filled[r]), tokens.record(r, _SAMPLE_CELLS)) for r in records
    ]
    lines = [line for line in lines if not is_comment(line.cells[: line.filled])] or lines
    if not lines:
        raise InputError(f"{name} is empty")
    votes: Counter[int] = Counter()
    for line in lines:
        votes[line.count] += 1 + len(line.numbers)
    return _Reading(tokens, lines, max(votes, key=lambda width: (votes[width], width)))


def is_comment(filled_cells: list[str]) -> bool:
    """Below the header, a comment is a marked line of one cell, since an id may start with the mark."""
    return len(filled_cells) == 1 and filled_cells[0].startswith(("#", "!")) and _is_word(filled_cells[0])


def _fit(reading: _Reading) -> tuple[bool, float]:
    """Whether a header or the first line suits the rows, and the share of the lines after it that do."""
    lines, width = reading.lines, reading.width
    first = lines.index(reading.rows[0])
    suits = first == 0 or not lines[first].numbers or lines[first - 1].count >= max(2, width - 1)
    return suits, len(reading.rows) / (len(lines) - first)


def _merit(reading: _Reading) -> tuple[bool, float]:
    """The right separator gives rows of one length that are full of numbers."""
    return _fit(reading)[0], sum(0.1 + len(row.numbers) / len(row.cells) for row in reading.rows)


def _count_titles(reading: _Reading) -> int:
    """Lines of words above the table: too narrow to be its header, or with a better header below."""
    lines = reading.lines
    width = max(line.filled for line in reading.rows)
    numeric = [2 * len(line.numbers) > sum(map(bool, line.cells)) for line in lines]
    is_row = [
        line.count == reading.width and bool(line.numbers) and line.filled > min(2, width - 1)
        for line in lines
    ]
    # Numbers are never skipped: the header is the first such line or one above it.
    first_row = next((i for i in range(len(lines)) if numeric[i] or is_row[i]), len(lines) - 1)

    def suitability(position: int) -> int:
        line = lines[position]
        if width > 2 and sum(map(bool, line.cells)) == 1:
            return 0
        if line.filled == width:
            return 3
        return 2 if line.filled > width else int(line.count == width - 1 or line.filled >= max(2, width - 1))

    # Of two full lines the second holds units, but a title fills a single column as well as a header does.
    best = max(range(first_row)[:: 1 if width > 1 else -1], key=suitability, default=0)
    return best if first_row and suitability(best) else first_row


def _commented_header(
    comments: list[bytes], separator: str, top: _Line, rows: list[_Line]
) -> list[str] | None:
    """The last comment, if it has a name for each column and the first line is data: '#CHROM', '# a,b'."""
    if not comments or (_words_over_numbers(top, rows) or not top.numbers):
        return None
    names = tokenise(re.sub(rb"^#+ +", b"", comments[-1]) + b"\n", separator).record(0)
    return names if len(names) == top.count and all(names[1:]) else None


def _words_over_numbers(top: _Line, rows: list[_Line]) -> list[str]:
    below = zip(*(row.cells for row in rows), strict=True)
    return [
        cell
        for cell, column in zip(top.cells, below, strict=False)
        if _is_word(cell) and sum(map(_is_number, column)) > sum(map(_is_word, column))
    ]


def _has_header(top: _Line, rows: list[_Line]) -> tuple[bool, str | None]:
    """Whether the first line names the columns, and why that is open to doubt, if it is."""
    if not top.numbers:
        return any(map(_is_word, top.cells)), None
    values, body = _values([top]), _values(rows)
    whole = all(cell.lstrip("-").isdecimal() for cell in top.numbers)
    below_second_header = rows[1:] if _is_second_header(rows) else rows
    like_names = _is_axis(values, below_second_header) or (
        whole and len(values) > 2 and _mostly_fractions(body)
    )
    if vocabulary.ID.fullmatch(top.cells[0]) or vocabulary.AXIS.fullmatch(top.cells[0]):
        return True, None
    if words := _words_over_numbers(top, rows):
        return True, None if like_names or whole or len(words) >= len(values) else "mixed"
    if not top.cells[0] and all(row.cells[0] for row in rows) and (like_names or whole):
        return True, None
    counting = top.cells in [[str(i + first) for i in range(len(top.cells))] for first in (0, 1)]
    counting &= len(top.cells) > 1 and _mostly_fractions(body)
    return like_names or counting or (bool(rows) and top.count == rows[0].count - 1), "numbers"


def _mostly_fractions(values: Floats) -> bool:
    return bool(len(values)) and np.mean(values != np.rint(values)) > 0.9


def _is_monotone(values: Floats) -> bool:
    steps = np.diff(values[np.isfinite(values)])
    return len(steps) > 1 and bool((steps > 0).all() or (steps < 0).all())


def _values(lines: list[_Line]) -> Floats:
    return np.array(as_numbers(tuple(cell for line in lines for cell in line.numbers)))


def _is_far(values: Floats, rows: list[_Line]) -> bool:
    body = _values(rows)
    if not len(body) or not np.isfinite(body).all():
        return False
    margin = 2 * np.ptp(body)
    return bool(values.min() > body.max() + margin or values.max() < body.min() - margin)


def _is_axis(values: Floats, rows: list[_Line]) -> bool:
    """Wavelengths or the like: in order, and either far from the data or too many to be so by chance."""
    if not rows or not _is_monotone(values):
        return False
    ordered_below = any(_is_monotone(_values([row])) for row in rows[:5])
    return _is_far(values, rows) or (len(values) >= 8 and not ordered_below)


def _is_second_header(data: list[_Line]) -> bool:
    return len(data) > 3 and _is_monotone(values := _values(data[:1])) and _is_far(values, data[1:])


def _column_names(names: list[str], width: int) -> Texts:
    if len(names) == width - 1:
        names = ["", *names]  # R leaves the row names' column out of the header
    while len(names) > max(width, 1) and not names[-1]:
        names.pop()
    return np.array(names, dtype=object)


def _decimal_mark(data: list[_Line], separator: str, name: str) -> str:
    numbers = [cell for line in data for cell in line.numbers]
    marked = {mark: [cell for cell in numbers if mark in cell] for mark in ".,"}
    usual, other = (",", ".") if separator == ";" else (".", ",")
    plain = {mark: [cell for cell in marked[mark] if not _GROUPED.fullmatch(cell)] for mark in ".,"}
    if len(plain[other]) > len(plain[usual]):
        return other
    if not marked[other] or marked[usual]:
        return usual
    if other == "." and len(marked[other]) == len(numbers):
        return other
    raise InputError(
        f"{name}: {quoted(marked[other][0])} may hold a decimal mark or a thousands separator; "
        f"pass --decimal '{other}', or remove the separators"
    )
