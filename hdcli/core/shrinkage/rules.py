"""One rule on one set of estimates, whatever their unit and whichever of them can enter a fit."""

import math
import sys
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from hdcli.core.arrays import Bools, Floats
from hdcli.core.blocks import ALL
from hdcli.core.shrinkage import linear, thresholds
from hdcli.core.shrinkage.fit import Fit, median
from hdcli.core.workers import Workers

DEFAULT_LIMIT = 2.0
POSTERIOR_COLUMNS = ("posterior_sd", "posterior_low", "posterior_high", "lfsr")
# Standard errors this many times below or above the typical one count as 0 or infinity.
_RANGE = 1e30
_ENOUGH_FOR_A_UNIT = 10_000


@dataclass(frozen=True, kw_only=True)
class Rule:
    method: str
    toward_zero: bool = False
    constant: float | None = None  # james-stein, in place of its own
    positive_part: bool = True  # james-stein and stein
    limit: float | None = None  # the largest move, in standard errors
    factor: float = 1.0  # linear: the share that is kept
    threshold: float | Literal["sure", "universal"] = "universal"  # soft and hard
    level: float | None = None  # mixture: of the intervals; None gives only the means

    @property
    def fewest(self) -> int:
        """Below this many estimates the rule has nothing to gain."""
        if self.method in ("linear", "minimax", "soft", "hard"):
            return 1
        return 3 if self.toward_zero and self.method != "mixture" else 4

    @property
    def sure_is_optimistic(self) -> bool:
        """Whether SURE treats as fixed something that was tuned on the estimates."""
        return self.method == "mixture" or (self.method == "soft" and self.threshold == "sure")


@dataclass(frozen=True, kw_only=True, eq=False)
class Shrunk:
    values: Floats  # NaN where the estimate or its standard error is missing
    posterior: dict[str, Floats] = field(default_factory=dict)  # by the names in POSTERIOR_COLUMNS
    n_fitted: int = 0
    too_few: bool = True  # the estimates were left as they are
    center: float = math.nan
    shrinkage: float = 0.0
    prior_sd: float | None = None
    threshold: float | None = None
    n_limited: int = 0
    unshrunk_risk: float = 0.0  # sum(v) over the fitted estimates
    sure: float | None = 0.0
    minimax_risk: float = 0.0  # for that rule, the largest risk that its bounds allow
    effective_count: float = 0.0  # sum(v) / max(v)


def shrink_estimates(
    estimates: Floats, se: Floats, rule: Rule, workers: Workers, bounds: Floats | None = None
) -> Shrunk:
    """An estimate with se 0 keeps its value, and one with infinite se gets the centre. Neither is fitted.

    `bounds` on the size of each true value are for the minimax rule.
    """
    values = np.where(np.isnan(se), np.nan, estimates)
    unit, usable, vague = _sorted_out(values, se)
    posterior = _certain_posterior(values, se) if rule.level else {}
    if not usable.any():
        if rule.toward_zero:
            return Shrunk(values=np.where(vague, 0.0, values), posterior=posterior, center=0.0)
        return Shrunk(values=values, posterior=posterior)  # there is no mean to move to
    fitted = ALL if usable.all() else np.flatnonzero(usable)
    x, v = values[fitted] / unit, (se[fitted] / unit) ** 2
    too_few = len(x) < rule.fewest
    if too_few:
        fit = linear.fixed_share(x, np.ones(len(x)), rule.toward_zero)
    else:
        fit = _fit(x, v, rule, workers, None if bounds is None else bounds[fitted] / unit)
    values[fitted], values[vague] = fit.values * unit, fit.center * unit
    if fit.false_sign_rate is not None:
        summaries = [*(each * unit for each in fit.posterior.values()), fit.false_sign_rate]
        for column, summary in zip(posterior.values(), summaries, strict=True):
            column[fitted] = summary
    sure = None if rule.method == "hard" else fit.sure(x, v)
    return Shrunk(
        values=values,
        posterior=posterior,
        n_fitted=len(x),
        too_few=too_few,
        center=fit.center * unit,
        shrinkage=fit.shrinkage,
        prior_sd=None if fit.prior_sd is None else fit.prior_sd * unit,
        threshold=fit.threshold,
        n_limited=fit.n_limited,
        unshrunk_risk=float(v.sum()) * unit * unit,
        sure=None if sure is None else sure * unit * unit,
        minimax_risk=float((v * fit.slopes).sum()) * unit * unit if rule.method == "minimax" else 0.0,
        effective_count=float(v.sum() / v.max()),
    )


def _sorted_out(values: Floats, se: Floats) -> tuple[float, Bools, Bools]:
    """A unit near the typical se, the estimates that can be fitted, and those that say nothing.

    The unit is a power of two, so that dividing by it changes no digit.
    """
    noisy = se > np.abs(values) / _RANGE  # and neither is missing
    finite = se[noisy & np.isfinite(se)]
    typical = median(finite[:: 1 + len(finite) // _ENOUGH_FOR_A_UNIT]) if len(finite) else 1.0
    unit = math.ldexp(0.5, math.frexp(typical)[1])
    vague = noisy & (se > min(unit * _RANGE, sys.float_info.max))
    return unit, noisy & ~vague & (se > unit / _RANGE), vague


def _certain_posterior(values: Floats, se: Floats) -> dict[str, Floats]:
    """An estimate without error is its own posterior. The other rows are left for the fit."""
    exact = np.where(se == 0, values, np.nan)
    columns = (np.abs(exact) * 0, exact, exact.copy(), np.full(len(values), np.nan))
    return dict(zip(POSTERIOR_COLUMNS, columns, strict=True))


def _fit(x: Floats, v: Floats, rule: Rule, workers: Workers, bounds: Floats | None) -> Fit:
    zero = rule.toward_zero
    lost = 0 if zero else 1  # the dimension that a fitted centre takes
    match rule.method:
        case "auto":
            fit = linear.sure_shrinkage(x, v, zero, lost=lost + 2, guarded=True)
        case "sure":
            fit = linear.sure_shrinkage(x, v, zero, lost=lost, guarded=False)
        case "james-stein" | "stein":
            usual = len(x) - lost - (2 if rule.method == "james-stein" else 0)
            constant = usual if rule.constant is None else rule.constant
            fit = linear.james_stein(x, v, zero, constant, rule.positive_part)
        case "linear":
            fit = linear.fixed_share(x, np.full(len(x), rule.factor), zero)
        case "minimax":
            assert bounds is not None
            squares = np.minimum(bounds, _RANGE**2) ** 2
            fit = linear.fixed_share(x, squares / (squares + v), zero)
        case "soft" | "hard":
            named = {"sure": None, "universal": thresholds.universal_threshold(len(x))}
            threshold = named[rule.threshold] if isinstance(rule.threshold, str) else rule.threshold
            fit = thresholds.thresholded(x, v, zero, threshold, hard=rule.method == "hard")
        case _:
            from hdcli.core.shrinkage.mixture import mixture

            fit = mixture(x, v, zero, rule.level, workers)
    return fit if rule.limit is None else fit.limited(x, v, rule.limit)
