"""Empirical Bayes with a mixture of normals around one centre as the prior, after Stephens (2017)."""

import math
from dataclasses import dataclass

import numpy as np

from hdcli.core.arrays import Floats
from hdcli.core.blocks import spans
from hdcli.core.shrinkage.fit import Fit, median
from hdcli.core.workers import Workers

_EM_STEPS = 200
# Above this many estimates, the prior is fitted to cells of nearly equal variance and size.
_POOL_FROM = 20_000
_LOG_VARIANCE_WIDTH = 0.05
_SIZE_WIDTH = 0.025
_BLOCK_CELLS = 2**16
# Components that no estimate of a block gives this much posterior weight are left out of its summaries.
_NEGLIGIBLE = 1e-12


@dataclass(frozen=True, eq=False)
class _Prior:
    """sum_k weights_k N(0, variances_k). The first component is the point mass."""

    variances: Floats
    weights: Floats


def mixture(x: Floats, v: Floats, toward_zero: bool, level: float | None, workers: Workers) -> Fit:
    """Posterior means. With a `level`, also central intervals and the other posterior summaries."""
    center = 0.0 if toward_zero else median(x)
    e = x - center
    prior = _fitted_prior(e**2, v)
    blocks = spans(len(x), _BLOCK_CELLS // len(prior.weights))
    summaries = np.empty((5 if level else 2, len(x)))
    parts = workers.map(lambda rows: _posterior(e[rows], v[rows], prior, level), blocks)
    for rows, part in zip(blocks, parts, strict=True):
        summaries[:, rows] = part
    kept, variance, *tails = summaries
    return Fit(
        values=center + kept * e,
        center=center,
        slopes=variance / v,  # Tweedie's formula, with the prior held fixed
        shrinkage=float(1 - kept.mean()),
        prior_sd=math.sqrt(prior.weights @ prior.variances),
        posterior={"sd": np.sqrt(variance), "low": center + tails[0], "high": center + tails[1]}
        if level
        else {},
        false_sign_rate=tails[2] if level else None,
    )


def _fitted_prior(squares: Floats, v: Floats) -> _Prior:
    smallest = v.min() / 100
    largest = max(4 * (squares - v).max(), 0.64 * v.min())
    doublings = math.ceil(math.log2(largest / smallest) - 1e-9)
    variances = np.append(0.0, smallest * 2.0 ** np.arange(doublings + 1))
    squares, v, counts = _pooled(squares, v) if len(v) > _POOL_FROM else (squares, v, np.ones(len(v)))
    likelihoods = _likelihoods(squares, v, variances, np.zeros(len(variances)))
    weights, shares = np.full(len(variances), 1 / len(variances)), counts / counts.sum()
    for _ in range(_EM_STEPS):
        weights *= likelihoods @ (shares / (weights @ likelihoods))
        weights = np.maximum(weights, 1e-100)  # so that it has a logarithm
    return _Prior(variances, weights)


def _pooled(squares: Floats, v: Floats) -> tuple[Floats, Floats, Floats]:
    """The mean square, the mean variance and the count of each occupied cell."""
    by_variance = (np.log(v / v.min()) / _LOG_VARIANCE_WIDTH).astype(int)
    by_size = (np.arcsinh(np.sqrt(squares / v)) / _SIZE_WIDTH).astype(int)
    _, cells, counts = np.unique(
        by_variance * (by_size.max() + 1) + by_size, return_inverse=True, return_counts=True
    )
    return np.bincount(cells, squares) / counts, np.bincount(cells, v) / counts, counts.astype(float)


def _likelihoods(squares: Floats, v: Floats, variances: Floats, log_weights: Floats) -> Floats:
    """(components, estimates): weighted densities, each estimate's divided by its largest."""
    totals = variances[:, None] + v
    logs = log_weights[:, None] - (np.log(totals) + squares / totals) / 2
    return np.exp(np.maximum(logs - logs.max(axis=0), -200))  # denormal numbers are slow


def _posterior(e: Floats, v: Floats, prior: _Prior, level: float | None) -> list[Floats]:
    """The share of e that is kept and the variance; then the interval and the false sign rate."""
    weights = _likelihoods(e**2, v, prior.variances, np.log(prior.weights))
    weights /= weights.sum(axis=0)
    at_center = weights[0]
    used = 1 + np.flatnonzero(weights[1:].max(axis=1) > _NEGLIGIBLE)
    weights, variances = weights[used], prior.variances[used, None]
    shares = variances / (variances + v)
    kept = (weights * shares).sum(axis=0)
    between = (weights * (shares - kept) ** 2).sum(axis=0) + at_center * kept**2
    variance = kept * v + between * e**2
    if level is None:
        return [kept, variance]
    from hdcli.core.shrinkage.posterior_tails import interval_and_sign_rate  # needs SciPy

    return [kept, variance, *interval_and_sign_rate(e, v, shares, weights, at_center, level)]
