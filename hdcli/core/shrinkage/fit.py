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
        return float(((self.values - x) ** 2).sum() + (v * (2 * self.slopes - 1)).sum())

    def limited(self, x: Floats, v: Floats, limit: float) -> "Fit":
        """Limited translation (Efron and Morris 1972): no value moves by more than `limit` standard errors."""
        reach = limit * np.sqrt(v)
        values = np.clip(self.values, x - reach, x + reach)
        held = values != self.values
        slopes = None if self.slopes is None else np.where(held, 1.0, self.slopes)
        return replace(self, values=values, slopes=slopes, n_limited=int(held.sum()))


def weighted_center(x: Floats, weights: Floats, toward_zero: bool) -> tuple[float, Floats]:
    """The centre, and each estimate's share in it."""
    if toward_zero:
        return 0.0, np.zeros(len(x))
    shares = weights / weights.sum()
    anchor = x[shares.argmax()]  # so that equal estimates are exactly their own mean
    return float(anchor + (shares * (x - anchor)).sum()), shares


def median(values: Floats) -> float:
    """NumPy's own imports its masked arrays, which costs more than most fits."""
    middle = [(len(values) - 1) // 2, len(values) // 2]
    return float((np.partition(values, middle)[middle] / 2).sum())
