"""Rules that take a share B_j of each estimate's distance e_j to the centre: x_j - B_j e_j."""

from dataclasses import dataclass

import numpy as np

from hdcli.core.arrays import Floats
from hdcli.core.blocks import spans
from hdcli.core.shrinkage.fit import Fit, median, weighted_center

_GRID_POINTS = 80
# Above this many estimates, the grid search pools those whose variances agree to 2%.
_POOL_FROM = 2000
_POOL_LOG_WIDTH = 0.02
_NOISIEST_IN_MEAN = 30  # times the median standard error
_TOLERANCE = 1e-11
_BLOCK_ROWS = 2**13  # temporaries of this size stay in cache


def fixed_share(x: Floats, kept: Floats, toward_zero: bool) -> Fit:
    center, shares = weighted_center(x, None, toward_zero)
    return Fit(
        values=np.where(kept == 1, x, center + kept * (x - center)),
        center=center,
        slopes=kept + (1 - kept) * shares,
        shrinkage=float(1 - kept.mean()),
    )


def james_stein(x: Floats, v: Floats, toward_zero: bool, constant: float, positive_part: bool) -> Fit:
    """B = constant / sum(e^2 / v), around the precision-weighted mean. Unequal variances are never pooled."""
    center, shares = weighted_center(x, 1 / v, toward_zero)
    e = x - center
    standardised = e**2 / v
    total = float(standardised.sum())
    if total == 0 or (positive_part and total <= constant):
        return Fit(values=np.full(len(x), center), center=center, slopes=shares, shrinkage=1.0)
    share = constant / total
    slopes = 1 - share * (1 - shares - 2 * standardised / total)
    return Fit(values=x - share * e, center=center, slopes=slopes, shrinkage=share)


def sure_shrinkage(x: Floats, v: Floats, toward_zero: bool, *, lost: int, guarded: bool) -> Fit:
    """Xie, Kou and Brown (2012): B_j = v_j / (v_j + A), with the A that minimises a risk estimate.

    That is sum(B^2 e^2 - 2 (1 - lost / p) B v). With `lost` counting only the fitted centre it is SURE;
    with two more, equal variances give positive-part James-Stein.
    """
    center, shares = weighted_center(x, _capped_weights(v) if guarded else None, toward_zero)
    e = x - center
    risk = _Risk(v, e**2, (1 - lost / len(x)) * v)
    prior = risk.minimiser()
    floor = _plausible_prior(v, risk.squares, prior) if guarded else prior
    precision = np.reciprocal(v + floor)
    share = v * precision
    pull = precision * e  # share * pull is how fast a value rises with A
    # A is the root of an equation in the data, which gives its derivative by each e_j.
    if floor > prior:
        prior_slopes = pull * (2 / (pull @ pull))
    elif prior > 0 and (curvature := risk.derivatives(prior)[1]) > 0:
        prior_slopes = share**2 * pull * (4 / curvature)
    else:
        prior_slopes = np.zeros(len(x))
    prior_slopes -= shares * prior_slopes.sum()
    return Fit(
        values=x - share * e if floor else np.full(len(x), center),
        center=center,
        slopes=1 - share * (1 - shares - pull * prior_slopes),
        shrinkage=float(share.mean()),
        prior_sd=floor**0.5,
    )


def _capped_weights(v: Floats) -> Floats | None:
    """Equal, but for the rare estimate so noisy that it would drag the plain mean away from all the others."""
    if 2 * np.count_nonzero(v < v.max() / _NOISIEST_IN_MEAN**2) < len(v):
        return None  # all are 1, as this count shows more quickly than the median
    return np.minimum(1.0, _NOISIEST_IN_MEAN**2 * median(v) / v)


@dataclass(frozen=True, eq=False)
class _Risk:
    """sum(B^2 squares - 2 B credits) as a function of A."""

    v: Floats
    squares: Floats
    credits: Floats

    def minimiser(self) -> float:
        """There can be several minima, so a grid finds the best one before Newton's method refines it."""
        low, high = self.v.min() / 100, 100 * self.squares.max()
        if high <= low:
            return 0.0
        grid = np.append(0.0, low * (high / low) ** (np.arange(_GRID_POINTS) / (_GRID_POINTS - 1)))
        coarse = self._pooled() if len(self.v) > _POOL_FROM else self
        share = coarse.v / (coarse.v + grid[:, None])
        best = int((share**2 @ coarse.squares - 2 * share @ coarse.credits).argmin())
        bracket = grid[max(best - 1, 0)], grid[min(best + 1, _GRID_POINTS)]
        start = coarse._refined(grid[best], *bracket)
        return start if coarse is self else self._refined(start, *bracket)

    def derivatives(self, prior: float) -> tuple[float, float]:
        first = second = 0.0
        for rows in spans(len(self.v), _BLOCK_ROWS):
            precision = 1 / (self.v[rows] + prior)
            share = self.v[rows] * precision
            fall = share * precision  # -dB/dA
            taken = share * self.squares[rows]
            gap = self.credits[rows] - taken
            first += 2 * float(fall @ gap)
            second += 2 * float((fall * precision) @ (taken - 2 * gap))
        return first, second

    def _refined(self, prior: float, low: float, high: float) -> float:
        while high - low > _TOLERANCE * high:
            slope, curvature = self.derivatives(prior)
            low, high = (low, prior) if slope >= 0 else (prior, high)
            newton = prior - slope / curvature if curvature > 0 else np.nan
            if abs(newton - prior) < _TOLERANCE**0.5 * prior:  # the next step would be its square
                return float(newton)
            prior = newton if low < newton < high else (low + high) / 2
        return float(prior)

    def _pooled(self) -> "_Risk":
        bins = (np.log(self.v / self.v.min()) / _POOL_LOG_WIDTH).astype(int)
        counts = np.bincount(bins)
        v, squares, credits = (
            np.bincount(bins, each)[counts > 0].astype(float) for each in (self.v, self.squares, self.credits)
        )
        return _Risk(v / counts[counts > 0], squares, credits)


def _plausible_prior(v: Floats, squares: Floats, prior: float) -> float:
    """The least A >= prior that the data do not flatly contradict.

    The total error hardly feels the precise estimates, so a few noisy ones can drive A to 0 and ruin them.
    Under the right A, sum(e^2 / (v + A)) is about p; it may be twice that plus four standard deviations.
    """
    ceiling = 2 * len(v) + 4 * (2 * len(v)) ** 0.5
    while True:
        precision = np.reciprocal(v + prior)
        total = float(squares @ precision)
        if total <= ceiling * (1 + _TOLERANCE):
            return prior
        # Newton's method on 1 / total, which is concave, so the steps rise to the root.
        prior += (total / ceiling - 1) * total / float((squares * precision) @ precision)
