"""Adjusting a family of p-values for multiple testing.

Each method gives the k-th smallest p-value a bound, and a running minimum from the top (step-up) or
maximum from the bottom (step-down) makes the bounds monotone. The p-values are visited in blocks and
overwritten, so a family takes 16 bytes a test.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from hdcli.core import hommel
from hdcli.core.arrays import Floats, Ints
from hdcli.core.blocks import spans
from hdcli.core.p_values import PValues
from hdcli.core.sorting import BLOCK, ascending_order
from hdcli.core.workers import Workers

_ONE_THREAD = Workers(memory=0)
_STEP_DOWN = ("holm", "holm-sidak")
_SINGLE_STEP = ("bonferroni", "sidak")
_STOREY_CUT = 0.5
# No method multiplies by 10 ** _REACH, so p-values further apart than that do not affect each other.
_REACH = 40
_BAND = 150
_HOPELESS = 1e100  # stands for p / 0, and stays finite under every factor


@dataclass(frozen=True, eq=False)
class Rule:
    """A method, with what it knows of one family."""

    method: str
    alpha: float
    n_tests: int
    null_share: float | None = None  # the adaptive methods' estimate of the share of true nulls
    null_share_is_guess: bool = False  # Storey's estimate could not be made, so it is 1
    remaining_weight: Floats | None = None  # weighted Holm: of the tests from each rank on

    def bound(self, p: Floats, ranks: Floats) -> Floats:
        m = float(self.n_tests)
        match self.method:
            case "bh":
                return p * (m / ranks)
            case "bky":
                return np.minimum(p * (m / ranks), 1.0) * ((self.null_share or 1.0) * (1 + self.alpha))
            case "by":
                return p * (_harmonic(self.n_tests) * m / ranks)
            case "quadratic":
                return p * (2 * m * m / (ranks * (ranks + 1)))
            case "storey":
                return p * (m / ranks) * np.where(p <= _STOREY_CUT, self.null_share or 1.0, 1.0)
            case "bonferroni":
                return p * m
            case "holm" if self.remaining_weight is not None:
                return p * np.maximum(self.remaining_weight[ranks.astype(int) - 1], _HOPELESS**-0.5)
            case "holm" | "hochberg":
                return p * (m + 1 - ranks)
            case "sidak" | "holm-sidak":
                with np.errstate(divide="ignore"):
                    return 0.0 - np.expm1(np.log1p(-p) * (m if self.method == "sidak" else m + 1 - ranks))
        raise ValueError(f"no method is called {self.method}")

    def line(self, ranks: Floats) -> Floats:
        """The p-value at each rank whose bound is alpha. Hommel has no line, and rejects all under Hochberg's."""
        rule = replace(self, method="hochberg") if self.method == "hommel" else self
        small = 1e-100
        slope = rule.bound(np.full(len(ranks), small), ranks) / small
        if self.method.endswith("sidak"):
            return -np.expm1(math.log1p(-self.alpha) / slope)
        return self.alpha / slope


@dataclass(frozen=True, eq=False)
class Adjustment:
    adjusted: PValues
    rule: Rule
    cutoff: float  # the largest rejected p-value, divided by its weight; NaN if none is rejected


def adjust(p_values: ArrayLike, method: str, *, alpha: float = 0.05, n_tests: int | None = None) -> Floats:
    """Adjusted p-values in the order given. NaN stays NaN and is not counted as a test."""
    family = PValues(np.array(p_values, dtype=np.float64))
    return adjust_in_place(family, method, alpha=alpha, n_tests=n_tests).adjusted.values


def adjust_in_place(
    family: PValues,
    method: str,
    *,
    alpha: float,
    n_tests: int | None = None,
    weights: Floats | None = None,
    workers: Workers = _ONE_THREAD,
) -> Adjustment:
    """Overwrites the family's values, and the weights. Tests beyond those listed count as p = 1."""
    if weights is not None:
        family = weighted_in_place(family, weights)
    values = family.values
    if method in _SINGLE_STEP and not len(family.tiny_rows):
        rule = Rule(method, alpha, n_tests or len(values) - int(np.count_nonzero(np.isnan(values))))
        return Adjustment(family, rule, _adjust_unsorted(values, rule, workers))
    order = ascending_order(values, workers)
    head_log10 = _sort_head(family, order)
    rule = Rule(method, alpha, n_tests or len(order))
    if method == "storey":
        rule = _with_storey_share(rule, values, order)
    if method == "bky" and len(order):
        rule = _with_two_stage_share(rule, values, order, workers)
    if method == "holm" and weights is not None:
        remaining = weights[order[::-1]]
        rule = replace(rule, remaining_weight=np.cumsum(remaining, out=remaining)[::-1])
    cutoff = _sweep(values, order, 0, rule, workers)
    if len(head_log10):
        family = _with_tiny(family, order[: len(head_log10)], _adjusted_logs(head_log10, rule))
    return Adjustment(family, rule, cutoff)


def weighted_in_place(family: PValues, weights: Floats) -> PValues:
    """p / w, with the weights scaled to a mean of 1 over the tests. A weight of 0 gives up its test."""
    values, rows = family.values, family.tiny_rows
    tested = ~np.isnan(values)
    weights[~tested] = 0.0
    if not tested.any():
        return family
    weights /= weights.max()
    weights *= np.count_nonzero(tested) / weights.sum()
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        np.minimum(np.divide(values, weights, out=values), _HOPELESS, out=values)
    values[tested & (weights == 0)] = _HOPELESS
    kept = weights[rows] > 0
    logs = family.tiny_log10[kept] - np.log10(weights[rows[kept]])
    values[rows[kept]] = 10.0**logs
    return PValues(values, rows[kept], logs)


def _sweep(values: Floats, order: Ints, n_below: int, rule: Rule, workers: Workers) -> float:
    """Replace the values, whose ranks start after `n_below`, by their adjusted ones, and return the cutoff."""

    def points(span: slice) -> tuple[Floats, Floats]:
        return np.arange(n_below + span.start + 1.0, n_below + span.stop + 1.0), values[order[span]]

    blocks, hull, cutoff = spans(len(order), BLOCK), None, math.nan
    if rule.method == "hommel":
        candidates = workers.map(lambda span: hommel.pruned(*points(span)), blocks)
        hull = hommel.SimesHull.of(candidates, n_below, rule.n_tests)
    running, step, carried = (np.maximum, 1, 0.0) if rule.method in _STEP_DOWN else (np.minimum, -1, 1.0)

    def monotone(span: slice) -> tuple[Floats, Floats]:
        ranks, p = points(span)
        bounds = _settled(hull.adjusted(p) if hull else rule.bound(p, ranks), rule.alpha)
        return p[::step], running.accumulate(bounds[::step])

    for span, (p, block) in zip(blocks[::step], workers.map(monotone, blocks[::step]), strict=True):
        values[order[span][::step]] = running(block, carried, out=block)
        carried = block[-1]
        if n_rejected := np.count_nonzero(block <= rule.alpha):
            cutoff = np.fmax(cutoff, p[::step][n_rejected - 1])
    return float(cutoff)


def _adjust_unsorted(values: Floats, rule: Rule, workers: Workers) -> float:
    """As `_sweep`, for a bound that takes no notice of ranks."""

    def block_cutoff(span: slice) -> float:
        bounds = _settled(rule.bound(values[span], np.ones(1)), rule.alpha)
        cutoff = np.fmax.reduce(values[span][bounds <= rule.alpha], initial=np.nan)
        values[span] = bounds
        return cutoff

    return float(np.fmax.reduce([np.nan, *workers.map(block_cutoff, spans(len(values), BLOCK))]))


def _settled(bounds: Floats, alpha: float) -> Floats:
    """At most 1. A bound that is alpha in decimals is alpha, whichever way its floats round."""
    bounds[(bounds > alpha) & (bounds <= alpha * (1 + 1e-15))] = alpha
    return np.minimum(bounds, 1.0, out=bounds)


def _harmonic(m: int) -> float:
    if m < 100:
        return math.fsum(1 / k for k in range(1, m + 1))
    return math.log(m) + np.euler_gamma + 1 / (2 * m) - 1 / (12 * m**2) + 1 / (120 * m**4) - 1 / (252 * m**6)


def _with_storey_share(rule: Rule, values: Floats, order: Ints) -> Rule:
    """The 1 in the numerator keeps the estimate above 0. A list that stops short of 0.95 may have been cut."""
    m = rule.n_tests
    if not len(order) or (m == len(order) and values[order[-1]] < 0.95):
        return replace(rule, null_share=1.0, null_share_is_guess=True)
    n_above = m - np.count_nonzero(values <= _STOREY_CUT)
    return replace(rule, null_share=min(1.0, (1 + int(n_above)) / ((1 - _STOREY_CUT) * m)))


def _with_two_stage_share(rule: Rule, values: Floats, order: Ints, workers: Workers) -> Rule:
    """Benjamini, Krieger and Yekutieli: the share that BH at alpha / (1 + alpha) leaves unrejected."""
    m = rule.n_tests
    slope = rule.alpha / (1 + rule.alpha) / m

    def last_under_line(span: slice) -> int:
        ranks = np.arange(span.start + 1, span.stop + 1)
        return int(ranks[values[order[span]] <= slope * ranks].max(initial=0))

    n_rejected = max(workers.map(last_under_line, spans(len(order), BLOCK)))
    return replace(rule, null_share=1.0 if n_rejected == m else (m - n_rejected) / m)


def _sort_head(family: PValues, order: Ints) -> Floats:
    """Floats cannot order tiny p-values. Order the first ranks by their logarithms, and return those."""
    if not len(family.tiny_rows):
        return np.empty(0)
    head = order[: np.count_nonzero(family.values < 1e-308 * 10.0 ** (_REACH + 1))]
    logs = family.take(head).log10()
    by_log = logs.argsort()
    head[:] = head[by_log]
    return logs[by_log]


def _adjusted_logs(logs: Floats, rule: Rule) -> Floats:
    """Near 0 every method scales with the p-values, so each band is lifted into range and adjusted there."""
    adjusted = logs.copy()
    start = int(np.count_nonzero(logs == -np.inf))
    while start < len(logs):
        low = logs[start]
        first = int(np.searchsorted(logs, low - _REACH))
        stop, last = np.searchsorted(logs, [low + _BAND, low + _BAND + _REACH], side="right")
        lifted = 10.0 ** (logs[first:last] - low) * 1e-250
        _sweep(lifted, np.arange(len(lifted)), first, rule, _ONE_THREAD)
        adjusted[start:stop] = np.log10(lifted[start - first : stop - first] * 1e250) + low
        start = stop
    return adjusted


def _with_tiny(family: PValues, head: Ints, head_log10: Floats) -> PValues:
    """The family, with the logarithms that its tiny rows have among the head's."""
    by_row = head.argsort()
    found = np.isin(head[by_row], family.tiny_rows)
    rows, logs = head[by_row][found], head_log10[by_row][found]
    family.values[rows] = 10.0**logs
    return PValues(family.values, rows, logs)
