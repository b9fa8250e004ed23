"""(1 - s) S + s T for a simple target T, with S the sample covariance of divisor n."""

from dataclasses import dataclass, replace

import numpy as np

from hdcli.core.arrays import Floats
from hdcli.core.blocks import BLOCK_CELLS, spans
from hdcli.core.covariance.spectral import Spectral, decomposed


@dataclass(frozen=True, eq=False)
class LinearFit:
    matrix: Floats
    intensity: float  # s
    sample: Spectral
    shrunk: Spectral


def sample_covariance(x: Floats) -> LinearFit:
    sample = _standardised_spectral(x)
    return LinearFit(x.T @ x / len(x), 0.0, sample, sample)


def toward_identity(x: Floats, *, oas: bool) -> LinearFit:
    """T = (tr S / p) I, with the intensity of Ledoit and Wolf (2004) or of OAS, as scikit-learn has them."""
    n, p = x.shape
    sample = decomposed(x, n, np.ones(p))
    mean = sample.values.sum() / p
    intensity = oas_intensity(sample.values, p, n) if oas else ledoit_wolf_intensity(sample.values, x)
    matrix = x.T @ x
    matrix *= (1 - intensity) / n
    matrix[np.diag_indices(p)] += intensity * mean
    return LinearFit(matrix, intensity, sample, blended(sample, intensity, mean))


def ledoit_wolf_intensity(eigenvalues: Floats, x: Floats) -> float:
    n, p = x.shape
    square_sum = (eigenvalues**2).sum()
    noise = ((np.einsum("ij,ij->i", x, x) ** 2).mean() - square_sum) / n
    return _ratio(noise, square_sum - eigenvalues.sum() ** 2 / p)


def oas_intensity(eigenvalues: Floats, p: int, n: int) -> float:
    """Chen et al. (2010), equation 23, without its 2/p terms."""
    trace, square_sum = eigenvalues.sum(), (eigenvalues**2).sum()
    return _ratio(square_sum + trace**2, (n + 1) * (square_sum - trace**2 / p))


def keeping_variances(x: Floats, *, common_correlation: bool) -> LinearFit:
    """T has the sample variances, and correlations of 0 or of their mean (Ledoit and Wolf 2004, "Honey, ..")."""
    n, p = x.shape
    matrix = x.T @ x / n
    variances = matrix.diagonal().copy()
    sd = np.sqrt(variances)
    np.fill_diagonal(matrix, 0.0)
    correlation = float((1 / sd) @ matrix @ (1 / sd)) / (p * (p - 1)) if common_correlation else 0.0
    # Off the diagonal, pi sums the variances of S's entries and rho their covariances with T's, times n.
    blocks = [x[rows] for rows in spans(n, BLOCK_CELLS // p)]
    pi = sum(_off_diagonal(block**2, block**2) for block in blocks) / n - np.vdot(matrix, matrix)
    rho = 0.0
    if correlation:
        cubes = sum(_off_diagonal(block**2 * block / sd, block * sd) for block in blocks) / n
        rho = correlation * (cubes - sd @ matrix @ sd)
    gap = np.outer(sd, sd)
    gap *= correlation
    gap -= matrix
    np.fill_diagonal(gap, 0.0)
    intensity = _ratio((pi - rho) / n, np.vdot(gap, gap))
    gap *= intensity
    matrix += gap
    np.fill_diagonal(matrix, variances)
    sample = _standardised_spectral(x)
    shrunk = blended(sample, intensity, 1 - correlation)
    return LinearFit(matrix, intensity, sample, _plus_constant(shrunk, intensity * correlation))


def blended(sample: Spectral, intensity: float, level: float) -> Spectral:
    return replace(sample, values=(1 - intensity) * sample.values + intensity * level, rest=intensity * level)


def _ratio(noise: float, distance: float) -> float:
    """An intensity, within [0, 1] but for rounding. A sample that equals its target gets 1."""
    ratio = min(noise, distance) / distance if distance > 0 else 1.0
    return float(ratio) if ratio > 1e-13 else 0.0


def _standardised_spectral(x: Floats) -> Spectral:
    """Through the correlations, so that columns on small scales keep their digits."""
    sd = np.sqrt(np.einsum("ij,ij->j", x, x) / len(x))
    sd[sd == 0] = 1.0
    return decomposed(x / sd, len(x), sd)


def _off_diagonal(a: Floats, b: Floats) -> float:
    """The sum over rows of a_i b_j for i != j. Subtracting the diagonal would cancel beside a large column."""
    return float(np.vdot(a[:, 1:], b[:, :-1].cumsum(axis=1)) + np.vdot(b[:, 1:], a[:, :-1].cumsum(axis=1)))


def _plus_constant(matrix: Spectral, constant: float) -> Spectral:
    """With the constant added to every entry before the scaling. That adds one direction at most."""
    if not constant:
        return matrix
    basis, values = matrix.vectors, matrix.values
    outside = 1 - basis @ basis.sum(axis=0)
    if len(values) < len(basis) and (size := np.linalg.norm(outside)) > 1e-7:
        basis, values = np.column_stack([basis, outside / size]), np.append(values, matrix.rest)
    ones = basis.sum(axis=0)
    values, turn = np.linalg.eigh(np.diag(values) + constant * np.outer(ones, ones))
    return replace(matrix, vectors=basis @ turn, values=np.where(values > 1e-13 * values[-1], values, 0.0))
