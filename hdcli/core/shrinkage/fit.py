"""What every rule returns. Throughout, x are the estimates and v their sampling variances."""

from dataclasses import dataclass, field, replace

import numpy as np

from hdcli.core.arrays import Floats


@dataclass(frozen=True, kw_only=True, eq=False)
class Fit:
    values: Floats
    center: float
    # Each value's derivative by its own estimate; None if the rule jumps, which makes SURE invalid.
    slopes: Floats | None
    shrinkage: float  # the mean share of the distance to the centre that the rule takes away
    prior_sd: float | None = None  # the fitted spread of the true values
    threshold: float | None = None  # in standard errors
    n_limited: int = 0
    posterior: dict[str, Floats] = field(default_factory=dict)  # sd, low and high, in the unit of x
    false_sign_rate: Floats | None = None

    def sure(self, x: Floats, v: Floats) -> float | None:
        """Stein's unbiased estimate of the total squared error, for independent normal errors."""
        if self.slopes is None:
            return None
        moves = self.values - x
        return float(moves @ moves + 2 * (v @ self.slopes) - v.sum())

    def limited(self, x: Floats, v: Floats, limit: float) -> "Fit":
        """Limited translation (Efron and Morris 1972): no value moves by more than `limit` standard errors."""
        reach = limit * np.sqrt(v)
        held = np.flatnonzero(np.abs(self.values - x) > reach)
        assert self.slopes is not None
        values, slopes = self.values.copy(), self.slopes.copy()
        values[held], slopes[held] = x[held] + np.copysign(reach[held], values[held] - x[held]), 1.0
        return replace(self, values=values, slopes=slopes, n_limited=len(held))


def weighted_center(x: Floats, weights: Floats | None, toward_zero: bool) -> tuple[float, Floats]:
    """The centre, and each estimate's share in it. Without weights, all count the same."""
    if toward_zero:
        return 0.0, np.broadcast_to(0.0, len(x))
    if weights is None:
        return float(x[0] + (x - x[0]).mean()), np.broadcast_to(1 / len(x), len(x))
    shares = weights / weights.sum()
    anchor = x[shares.argmax()]  # so that equal estimates are exactly their own mean
    return float(anchor + shares @ (x - anchor)), shares


def median(values: Floats) -> float:
    """NumPy's own imports its masked arrays, which costs more than most fits."""
    half = len(values) // 2
    parted = np.partition(values, half)
    return float(parted[half] if len(values) % 2 else parted[half] / 2 + parted[:half].max() / 2)
