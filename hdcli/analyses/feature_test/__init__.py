"""`hd feature-test`: one test for each feature, adjusted."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hdcli.analyses.discoveries import METHODS, STOREY_FALLBACK, Survey, p_column, survey, verdict_columns
from hdcli.analyses.feature_test.design import Comparison, comparison
from hdcli.analyses.groups import Groups
from hdcli.analyses.loading import load
from hdcli.analyses.missing import Gaps
from hdcli.analyses.result import Result
from hdcli.core.adjust.family import adjust_in_place
from hdcli.core.adjust.rule import ADAPTIVE
from hdcli.core.arrays import Texts
from hdcli.core.blocks import BLOCK_CELLS, Subset
from hdcli.core.feature_tests.design import Design
from hdcli.core.feature_tests.run import FeatureTests, max_t_adjusted, max_t_plan, run_tests
from hdcli.core.feature_tests.welch import GroupMoments
from hdcli.core.moments import column_moments
from hdcli.core.p_values import PValues
from hdcli.core.permutations import Relabellings
from hdcli.core.preparation import most_variable
from hdcli.core.shrinkage.fit import median
from hdcli.core.store import by_columns
from hdcli.core.workers import Workers
from hdcli.errors import InputError, counted, listed
from hdcli.options.feature_test import FeatureTestOptions
from hdcli.options.reading import MatrixOptions
from hdcli.tables.formats import Data
from hdcli.tables.matrix import Matrix
from hdcli.tables.table import Table

# Standard errors that are too small by the root of this turn a level of 0.05 into 0.09.
_POOLING_BIAS = 1.3
_FEW_ARRANGEMENTS = 1000


@dataclass(frozen=True, eq=False)
class FeatureTestDetails:
    options: FeatureTestOptions
    comparison: Comparison
    features: Texts
    tests: FeatureTests
    adjusted: PValues
    survey: Survey
    title: str  # of the test


@dataclass(frozen=True, eq=False)
class _Adjusted:
    p: PValues
    scalars: dict[str, Any]
    notices: list[str]


def feature_test(data: Data, options: FeatureTestOptions, reading: MatrixOptions, workers: Workers) -> Result:
    dataset = load(data, reading, workers, gaps=Gaps(keep=True), named=options.named)
    matrix = dataset.matrix
    compared = comparison(matrix, options, workers)
    design, kept = compared.design, most_variable(dataset.moments, reading.top_variable)
    plan = (
        max_t_plan(design, options.permutations, options.seed, workers) if options.method == "maxt" else None
    )
    _announce(len(kept), compared.groups, workers)
    matrix = replace(matrix, source=by_columns(matrix.source, matrix.name, workers))
    # The moderated test needs every feature for its prior, and must count them all: a feature's total
    # variance holds its effect, and a shrunken variance no longer cancels that.
    n_tests = None
    if len(kept) < matrix.shape[1] and options.test == "moderated":
        tests = run_tests(matrix.source, design, options.test, workers)
        n_tests = int(np.count_nonzero(~np.isnan(tests.p.values)))
        matrix, tests = matrix.take_features(kept), tests.take(kept)
    else:
        matrix = matrix if len(kept) == matrix.shape[1] else matrix.take_features(kept)
        tests = run_tests(matrix.source, design, options.test, workers)
    seen = survey(tests.p, workers)
    if not seen.n_tested:
        raise InputError(
            f"{matrix.name}: no feature can be tested, as each has too few observed cells or no spread"
        )
    if plan is not None:
        adjusted = _by_permutation(matrix, design, tests, seen, plan, options, workers)
    else:
        adjusted = _by_p_values(design, tests, seen, n_tests, options, workers)
    title, statistic = _names(options.test, design)
    return Result(
        command="feature-test",
        input=dataset.input,
        tables=_tables(matrix, compared.groups, tests, verdict_columns(adjusted.p, options.alpha), workers),
        scalars={"test": options.test, "statistic": statistic, "effect": compared.effect}
        | _scalars(compared, tests, adjusted, options),
        notices=(
            *dataset.notices,
            *compared.notices,
            *_notices(matrix, design, tests, options),
            *adjusted.notices,
        ),
        details=FeatureTestDetails(options, compared, matrix.features, tests, adjusted.p, seen, title),
    )


def _announce(n_features: int, groups: Groups | None, workers: Workers) -> None:
    sizes = {"tests": (n_features, 7)}
    if groups is not None:
        sizes["groups"] = n_features, 1 + 3 * len(groups.names)
    if "groups" in workers.announce(sizes):
        workers.require(8 * math.prod(sizes["groups"]), "The table of each group's means")


def _by_p_values(
    design: Design,
    tests: FeatureTests,
    seen: Survey,
    n_tests: int | None,
    options: FeatureTestOptions,
    workers: Workers,
) -> _Adjusted:
    done = adjust_in_place(
        tests.p.copy(), options.method, alpha=options.alpha, n_tests=n_tests, workers=workers
    )
    rule, notices = done.rule, []
    pi0 = rule.null_share if options.method in ADAPTIVE else None
    if rule.null_share_is_guess:
        notices.append(STOREY_FALLBACK)
    if rule.n_tests > seen.n_tested:
        notices.append(
            f"All {rule.n_tests:,} features count as tests, since --top-variable favours those with small "
            "moderated p-values"
        )
    if options.test in ("wilcoxon", "ks") and np.isnan(done.cutoff):
        plan = design.plan(_FEW_ARRANGEMENTS, options.seed)
        if plan.exact and 2 * rule.n_tests / plan.count > options.alpha:
            notices.append(
                f"These samples allow only {counted(plan.count, 'arrangement')}, too few for a rank test to "
                f"single out one of {counted(int(rule.n_tests), 'feature')}; --test moderated can"
            )
    return _Adjusted(done.adjusted, {"n_tests": rule.n_tests, "pi0": pi0}, notices)


def _by_permutation(
    matrix: Matrix,
    design: Design,
    tests: FeatureTests,
    seen: Survey,
    plan: Relabellings,
    options: FeatureTestOptions,
    workers: Workers,
) -> _Adjusted:
    adjusted = max_t_adjusted(matrix.source, design, options.test, tests, plan, workers)
    notices = []
    if plan.smallest_p_value > options.alpha:
        notices.append(
            f"These samples allow only {counted(plan.count, 'arrangement')}, so maxt cannot go below "
            f"{plan.smallest_p_value:.3g} and finds nothing at --alpha {options.alpha:g}; try --method holm"
        )
    scalars = {"n_tests": seen.n_tested, "n_arrangements": plan.count, "exact": plan.exact}
    return _Adjusted(PValues(adjusted), scalars, notices)


def _names(test: str, design: Design) -> tuple[str, str]:
    """Of the test and of its statistic."""
    letter = "t" if design.n_tested == 1 else "F"
    if test == "ks":
        return "Kolmogorov-Smirnov", "D"
    if test != "wilcoxon":
        kind = {"moderated": "Moderated", "welch": "Welch's"}.get(test, "Ordinary")
        return f"{'Ordinary' if test == 'welch' and design.is_one_sample else kind} {letter}-test", letter
    if design.is_one_sample:
        return "Wilcoxon signed-rank", "z"
    if design.groups is None:
        return "Spearman's rank correlation", "rho"
    return ("Wilcoxon rank-sum", "z") if design.n_tested == 1 else ("Kruskal-Wallis", "H")


def _tables(
    matrix: Matrix, groups: Groups | None, tests: FeatureTests, verdicts: dict[str, Any], workers: Workers
) -> dict[str, Any]:
    columns: dict[str, Any] = {
        "effect": tests.effect,
        "se": tests.se,
        "statistic": tests.statistic,
        "p_value": p_column(tests.p),
    }
    tables: dict[str, Any] = {"tests": Table.of({"feature": matrix.features, **columns, **verdicts})}
    if groups is not None:
        tables["groups"] = lambda: _group_table(matrix, groups, workers)
    return tables


def _group_table(matrix: Matrix, groups: Groups, workers: Workers) -> Table:
    table = Table.of({"feature": matrix.features})
    for code, name in enumerate(groups.names):
        moments = column_moments(Subset(matrix.source, rows=groups.rows(code)), workers)
        table = table.with_columns(
            {
                f"n_{name}": moments.count,
                f"mean_{name}": np.where(moments.count > 0, moments.mean, np.nan),
                f"sd_{name}": np.where(moments.count > 1, np.sqrt(moments.variance()), np.nan),
            }
        )
    return table


def _scalars(
    compared: Comparison, tests: FeatureTests, adjusted: _Adjusted, options: FeatureTestOptions
) -> dict[str, Any]:
    rejected, groups = adjusted.p.values <= options.alpha, compared.groups
    scalars: dict[str, Any] = {
        "method": options.method,
        "error_rate": METHODS[options.method].error_rate,
        "alpha": options.alpha,
        "n_rejected": np.count_nonzero(rejected),
        "n_untested": np.count_nonzero(np.isnan(tests.p.values)),
    }
    if compared.design.n_tested == 1:
        scalars["n_up"] = np.count_nonzero(rejected & (tests.effect > 0))
        scalars["n_down"] = np.count_nonzero(rejected & (tests.effect < 0))
    if groups is not None:
        scalars["groups"] = dict(zip(groups.names, groups.sizes, strict=True))
        scalars["reference"] = groups.names[0] if len(groups.names) == 2 else None
    if options.test == "moderated":
        scalars |= {"prior_df": tests.prior.df, "prior_variance": tests.prior.variance}
    return scalars | adjusted.scalars


def _notices(
    matrix: Matrix, design: Design, tests: FeatureTests, options: FeatureTestOptions
) -> Iterator[str]:
    untested = matrix.features[np.isnan(tests.p.values)]
    if len(untested):
        yield (
            f"{counted(len(untested), 'feature')} with too few observed cells or no spread got no p-value, and "
            f"no place in the count of tests: {listed(untested)}"
        )
    glance = matrix.source.read(
        columns=slice(0, min(matrix.shape[1], 200, 1 + BLOCK_CELLS // matrix.shape[0]))
    )
    if (
        options.test in ("moderated", "t", "welch")
        and options.method != "maxt"
        and (glance == 0).mean() > 0.5
    ):
        yield "Most cells are 0, which makes t-tests too hopeful when groups differ in size; see --test wilcoxon"
    elif options.test not in ("welch", "ks") and design.groups is not None and not design.is_adjusted:
        understated = GroupMoments.of(glance, design.grouping).pooling_bias()
        if len(understated) >= 20 and median(understated) > _POOLING_BIAS:
            yield (
                "The smaller groups vary more than the larger, which makes this test too hopeful; "
                "--test welch allows for that"
            )
