"""`hd fdr`: a table of tests, with its p-values adjusted."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np

from hdcli.analyses.discoveries import (
    METHODS,
    STOREY_FALLBACK,
    Survey,
    count_below_range,
    p_column,
    survey,
    verdict_columns,
)
from hdcli.analyses.families import Curve, Family, adjust_families, check_complete, check_terms, family_curves
from hdcli.analyses.p_value_origin import Origin, find_origin, id_column
from hdcli.analyses.p_value_reading import read_tests, row_bytes
from hdcli.analyses.result import Input, Result
from hdcli.core.p_values import PValues
from hdcli.core.workers import Workers
from hdcli.errors import InputError, counted, listed
from hdcli.options.fdr import FdrOptions
from hdcli.options.reading import TableOptions
from hdcli.tables import names
from hdcli.tables.formats import Data
from hdcli.tables.rows import Rows, read_rows

_LOG_COLUMN = "neglog10_p_adjusted"


@dataclass(frozen=True, eq=False)
class FdrDetails:
    options: FdrOptions
    survey: Survey
    families: list[Family]
    adjusted: PValues
    rows: Rows
    origin: Origin

    def leader_names(self) -> list[str]:
        column = id_column(self.rows)
        if column is None:
            return [f"row {row + 1}" for row in self.survey.leaders]
        return list(self.rows.texts_at(column, self.survey.leaders))

    def curves(self, most: int) -> Iterator[Curve]:
        """Of the largest families. The raw p-values gave their memory to the adjusted ones, so they are read again."""
        workers = self.rows.workers
        workers.require(len(self.adjusted.values) * (9 + row_bytes(self.origin, self.options)), "--plot")
        tests = read_tests(self.rows, self.origin, self.options)
        return family_curves(tests, self.families, most, workers)


def fdr(data: Data | list[Data], options: FdrOptions, reading: TableOptions, workers: Workers) -> Result:
    rows = read_rows(_inputs(data), reading, workers)
    origin = find_origin(rows, options)
    tests = read_tests(rows, origin, options)
    seen = survey(tests.p, workers)
    if not seen.n_tested:
        raise InputError(f"{rows.name}: all {origin.description} are missing")
    notices = [*rows.notices, *origin.notices, *tests.notices]
    notices += [*check_terms(tests, rows, options, reading), *check_complete(seen, rows.name, options)]
    if len(replaced := {"p_adjusted", "reject"}.intersection(rows.columns)) == 1:  # an earlier run has both
        notices.append(f"The input's own column {listed(replaced)} was replaced; rename it to keep it")
    columns: dict[str, Any] = {}
    if origin.is_statistic:
        columns["p_computed" if "p_value" in rows.columns else "p_value"] = p_column(tests.p.copy())
    adjusted, families = adjust_families(tests, seen.n_tested, rows.name, options, workers)
    if options.add_neglog10 or _LOG_COLUMN in rows.columns:
        columns[_LOG_COLUMN] = 0.0 - adjusted.log10()
    elif n_tiny := count_below_range(adjusted):
        notices.append(
            f"{counted(n_tiny, 'adjusted p-value')} below 1e-308: written in full to text, but Parquet, Excel "
            "and most readers make them 0; --add-neglog10 keeps them as logarithms"
        )
    return Result(
        command="fdr",
        input=_described(rows, origin, len(adjusted.values), seen.n_tested),
        tables={"adjusted": _titled(rows, origin).table(columns | verdict_columns(adjusted, options.alpha))},
        scalars=_scalars(families, options),
        notices=(*notices, *_family_notices(families)),
        details=FdrDetails(options, seen, families, adjusted, rows, origin),
    )


def _inputs(data: Data | list[Data]) -> list[Data]:
    if not isinstance(data, list):
        return [data]
    if all(each is None or isinstance(each, Real) for each in data):
        return [np.array(data, dtype=float)]
    if twice := names.repeated([each for each in data if isinstance(each, str)]):
        raise InputError(f"{listed(twice)} is given twice, so its tests would count twice")
    return data


def _titled(rows: Rows, origin: Origin) -> Rows:
    """An input without a header gets a name for its p-values, by which a later run finds them."""
    if rows.grid.has_header or origin.is_statistic:
        return rows
    title = "p_value" if origin.kind == "p" else "neglog10_p_value"
    columns = np.where(rows.columns == origin.columns[0], title, rows.columns)
    return replace(rows, columns=columns, numeric=(*rows.numeric, title))


def _described(rows: Rows, origin: Origin, n_rows: int, n_tested: int) -> Input:
    n_missing = n_rows - n_tested
    missing = f", {n_missing:,} missing" if n_missing else ""
    facts = {
        "name": rows.name,
        "n_rows": n_rows,
        "n_missing": n_missing,
        "column": origin.columns[0],
        "kind": origin.kind,
        "se_column": origin.columns[1] if origin.kind == "estimate" else None,
    }
    return Input(f"Read {rows.name}: {counted(n_rows, 'row')}; {origin.description}{missing}", facts)


def _scalars(families: list[Family], options: FdrOptions) -> dict[str, Any]:
    def own(family: Family) -> dict[str, Any]:
        return {
            "n_tests": family.rule.n_tests,
            "n_rejected": family.n_rejected,
            "p_threshold": family.cutoff if options.weights is None else np.nan,
            "pi0": family.rule.null_share,
        }

    common = {
        "method": options.method,
        "error_rate": METHODS[options.method].error_rate,
        "alpha": options.alpha,
    }
    if options.by is None:
        return common | own(families[0])
    return common | {
        "n_tests": sum(family.rule.n_tests for family in families),
        "n_rejected": sum(family.n_rejected for family in families),
        "groups": [{"group": family.name} | own(family) for family in families],
    }


def _family_notices(families: list[Family]) -> Iterator[str]:
    if guessed := [family.name for family in families if family.rule.null_share_is_guess and family.n_listed]:
        yield STOREY_FALLBACK + ("" if guessed == [None] else f", in {listed(guessed)}")
    if len(families) > 1 and all(family.rule.n_tests <= 1 for family in families):
        yield "Every group of --by holds one test, so nothing was adjusted"
