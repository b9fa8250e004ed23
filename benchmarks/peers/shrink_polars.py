"""shrink_polars.py IN OUT METHOD: polars for the table, and the rules as a careful user writes them in NumPy."""

import sys

import numpy as np
import polars as pl

source, target, method = sys.argv[1:]
table = pl.read_csv(source, separator="\t")
x, se = table["beta"].to_numpy(), table["se"].to_numpy()
v, p = se**2, len(x)

if method == "auto":
    from scipy.optimize import minimize_scalar

    e = x - x.mean()

    def criterion(log_prior: float) -> float:
        share = v / (v + np.exp(log_prior))
        return ((share * e) ** 2).sum() - 2 * (1 - 3 / p) * (share * v).sum()

    best = minimize_scalar(criterion, bounds=np.log([v.min() / 100, 100 * (e**2).max()])).x
    shrunk = x - np.clip(v / (v + np.exp(best)) * e, -2 * se, 2 * se)
elif method == "james-stein":
    e = x - np.average(x, weights=1 / v)
    shrunk = x - min(1, (p - 3) / (e**2 / v).sum()) * e
elif method == "soft":
    sizes, inside = np.sort(np.abs(x / se)), np.arange(1, p + 1)
    risks = np.cumsum(sizes**2) + (p - inside) * sizes**2 - 2 * inside
    threshold = sizes[risks[sizes <= np.sqrt(2 * np.log(p))].argmin()]
    shrunk = np.sign(x) * np.maximum(np.abs(x) - threshold * se, 0)
else:
    e = x - np.median(x)
    doublings = np.ceil(np.log2(400 * (e**2 - v).max() / v.min()))
    grid = np.append(0, v.min() / 100 * 2 ** np.arange(doublings + 1))[:, None]
    likelihoods = np.exp(-(e**2) / (grid + v) / 2) / np.sqrt(grid + v)
    weights = np.full(len(grid), 1 / len(grid))
    for _ in range(200):
        weights *= likelihoods @ (1 / (weights @ likelihoods)) / p
    shrunk = x - e * (weights @ (likelihoods * v / (grid + v))) / (weights @ likelihoods)
table.with_columns(shrunk=shrunk).write_csv(target, separator="\t")
