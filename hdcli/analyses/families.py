"""The families of tests in a table: whether each looks whole, and its adjustment."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from hdcli.analyses.discoveries import Survey
from hdcli.analyses.p_value_reading import Tests, term_column
from hdcli.core.adjust import Rule, adjust_in_place, weighted_in_place
from hdcli.core.arrays import Floats, Ints
from hdcli.core.p_values import PValues
from hdcli.core.sorting import ascending_order
from hdcli.core.workers import Workers
from hdcli.errors import InputError, counted, listed, quoted
from hdcli.options.fdr import FdrOptions
from hdcli.options.reading import TableOptions
from hdcli.tables.rows import Rows
from hdcli.tables.where import Condition

# Ten true nulls all fall below 0.5 once in a thousand lists.
_SUSPECT_LENGTH = 10
_CURVE_POINTS = 4000
_THREADED_SIZE = 10_000
_GENETIC_MODELS = {"ADD", "DOM", "REC", "HOM", "HET", "ALLELIC"}


@dataclass(frozen=True, eq=False)
class Family:
    name: str | None  # the value of --by
    rule: Rule
    n_listed: int
    n_rejected: int
    cutoff: float


@dataclass(frozen=True, eq=False)
class Curve:
    """A family's sorted p-values, each divided by its weight: the first ones, then ever fewer."""

    family: Family
    ranks: Ints
    rows: Ints
    p: Floats


def check_terms(tests: Tests, rows: Rows, options: FdrOptions, reading: TableOptions) -> Iterator[str]:
    """A covariate's tiny p-values would loosen the threshold for the variants."""
    handled = [options.by or "", *(Condition.parse(text).column for text in reading.where)]
    column, models = term_column(rows), [term for term in tests.terms if term.upper() in _GENETIC_MODELS]
    if len(tests.terms) < 2 or "TEST" in map(str.upper, handled) or not (models or column == "TEST"):
        return
    mixed = f"{rows.name}: column {quoted(column)} has several values ({listed(tests.terms)})"
    if options.n_tests is None:
        raise InputError(
            f"{mixed}, so rows for covariates may be mixed in. Keep one with --where "
            f"{quoted(f'{column}={(models or tests.terms)[0]}')}, adjust each with --by {column}, "
            "or confirm one family with --n-tests"
        )
    yield f"{mixed}, and all were adjusted together"


def check_complete(seen: Survey, place: str, options: FdrOptions) -> Iterator[str]:
    """A list that was filtered by its p-values invalidates every method."""
    n = seen.n_tested
    if options.n_tests is not None or seen.n_above_half:
        return
    if n >= _SUSPECT_LENGTH:
        raise _filtered(place, n, n)
    if n > 1:
        yield "No p-value is above 0.5. If the list was cut to its top hits, give the full count with --n-tests"


def _filtered(place: str, n_listed: int, n_total: int) -> InputError:
    return InputError(
        f"{place}: none of the {n_listed:,} p-values is above 0.5, so the list has probably been filtered, "
        f"which invalidates every method.\nGive the number of tests run with --n-tests, or --n-tests {n_total} "
        "if the list is complete"
    )


def adjust_families(
    tests: Tests, n_tested: int, place: str, options: FdrOptions, workers: Workers
) -> tuple[PValues, list[Family]]:
    """Overwrites the tests' p-values and weights."""
    # The number of p-values in the whole table confirms that it is complete, however it is grouped.
    n_tests = None if options.n_tests == n_tested else options.n_tests
    # Each doubling of the number of families doubles the chance that one looks filtered.
    suspect_length = _SUSPECT_LENGTH + math.log2(len(tests.family_names) or 1)

    def adjust(name: str | None, p: PValues, rows: Ints | slice) -> tuple[PValues, Family]:
        where = place if name is None else f"{place}, group {quoted(name)}"
        n_listed = len(p.values) - int(np.count_nonzero(np.isnan(p.values)))
        if options.n_tests is None and n_listed >= suspect_length and not (p.values > 0.5).any():
            raise _filtered(where, n_listed, n_tested)
        if n_tests is not None and n_tests < n_listed:
            raise InputError(
                f"--n-tests {n_tests} is less than the {counted(n_listed, 'p-value')} in {where}"
            )
        weights = None if tests.weights is None else tests.weights[rows]
        if weights is not None and n_listed:
            if n_tests not in (None, n_listed):
                raise InputError(
                    f"--weights needs every test's weight, but {where} lists fewer than --n-tests"
                )
            if not (weights > 0).any(where=~np.isnan(p.values)):
                raise InputError(f"{where}: every weight in {quoted(options.weights)} is 0")
        done = adjust_in_place(
            p, options.method, alpha=options.alpha, n_tests=n_tests, weights=weights, workers=workers
        )
        n_rejected = int(np.count_nonzero(p.values <= options.alpha))
        return done.adjusted, Family(name, done.rule, n_listed, n_rejected, done.cutoff)

    if tests.families is None:
        adjusted, family = adjust(None, tests.p, slice(None))
        return adjusted, [family]
    return _adjust_groups(tests, tests.families, adjust, workers)


def _adjust_groups(
    tests: Tests,
    codes: Ints,
    adjust: Callable[[str, PValues, Ints], tuple[PValues, Family]],
    workers: Workers,
) -> tuple[PValues, list[Family]]:
    members = _family_rows(codes)
    tiny: dict[int, float] = {}

    def adjust_group(code: int) -> Family:
        rows = members[code]
        adjusted, family = adjust(tests.family_names[code], tests.p.take(rows), rows)
        tests.p.values[rows] = adjusted.values
        tiny.update(zip(rows[adjusted.tiny_rows].tolist(), adjusted.tiny_log10.tolist(), strict=True))
        return family

    # Threads gain nothing on small groups, and a few large ones side by side would take more memory.
    sizes = [len(rows) for rows in members]
    side_by_side = np.mean(sizes) > _THREADED_SIZE and max(sizes) * workers.threads < len(codes) / 2
    families = list((workers.map if side_by_side else map)(adjust_group, range(len(members))))
    tiny_rows = sorted(tiny)
    logs = np.array([tiny[row] for row in tiny_rows])
    return PValues(tests.p.values, np.array(tiny_rows, int), logs), families


def family_curves(tests: Tests, families: list[Family], most: int, workers: Workers) -> Iterator[Curve]:
    """Of the largest few families. Overwrites the tests' p-values and weights."""
    members = None if tests.families is None else _family_rows(tests.families)
    largest = sorted(range(len(families)), key=lambda code: -families[code].n_listed)[:most]
    for code in sorted(code for code in largest if families[code].n_listed):
        family, rows = families[code], slice(None) if members is None else members[code]
        p = PValues(tests.p.values[rows])
        if tests.weights is not None:
            weighted_in_place(p, tests.weights[rows])
        spaced = np.geomspace(1, family.n_listed, _CURVE_POINTS // len(largest)).round().astype(int)
        ranks = np.union1d(spaced, [max(1, family.n_rejected)])
        shown = ascending_order(p.values, workers)[ranks - 1]
        yield Curve(family, ranks, shown if members is None else members[code][shown], p.values[shown])


def _family_rows(codes: Ints) -> list[Ints]:
    """Each family's rows, ascending. Sorting code and row as one integer is quicker than a stable argsort."""
    keys = codes.astype(np.int64)
    keys <<= 32
    keys |= np.arange(len(codes), dtype=np.uint32)
    keys.sort()
    starts = np.searchsorted(keys, np.arange(1, int(codes.max()) + 1) << 32)
    keys &= 2**32 - 1
    return np.split(keys, starts)
