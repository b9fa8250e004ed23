"""Rules for sparse means (Donoho and Johnstone 1994, 1995). Thresholds are in standard errors."""

import math

import numpy as np

from hdcli.core.arrays import Floats
from hdcli.core.shrinkage.fit import Fit, median, weighted_center

_NORMAL_MAD = 0.6744897501960817


def noise_from_mad(x: Floats) -> float:
    """The standard deviation of the noise, if most true values are equal."""
    return median(np.abs(x - median(x))) / _NORMAL_MAD


def universal_threshold(p: int) -> float:
    return math.sqrt(2 * math.log(p))


def sure_threshold(sizes: Floats) -> float:
    """Among 0 and the |z| up to the universal threshold, the t with the least SURE.

    SURE(t) = p - 2 #{|z| <= t} + sum min(z^2, t^2).
    """
    p = len(sizes)
    candidates = np.append(0.0, np.sort(sizes[sizes <= universal_threshold(p)]))
    inside = np.arange(len(candidates))  # of tied candidates the last has the right count, and the least SURE
    risks = np.cumsum(candidates**2) + (p - inside) * candidates**2 - 2 * inside
    return float(candidates[risks.argmin()])


def thresholded(x: Floats, v: Floats, toward_zero: bool, threshold: float | None, *, hard: bool) -> Fit:
    """Without a threshold, SURE chooses it."""
    center, shares = weighted_center(x, 1 / v, toward_zero)
    e, se = x - center, np.sqrt(v)
    sizes = np.abs(e) / se
    threshold = sure_threshold(sizes) if threshold is None else threshold
    outside = sizes > threshold
    moves = np.zeros(len(x)) if hard else np.minimum(threshold, sizes)
    return Fit(
        values=np.where(outside, x - np.copysign(moves * se, e), center),
        center=center,
        slopes=None if hard else np.where(outside, 1.0, shares),
        shrinkage=float(np.divide(moves, sizes, out=np.ones(len(x)), where=outside).mean()),
        threshold=threshold,
    )
