"""The noise variance of each row and column, from what the leading components leave."""

from dataclasses import dataclass

import numpy as np

from hdcli.core.arrays import Floats
from hdcli.core.blocks import row_blocks
from hdcli.core.pca.passes import is_wide, upright
from hdcli.core.pca.spectrum import Spectrum
from hdcli.core.workers import Workers

# A line that a component fits exactly says nothing about its noise, and is given the typical variance.
_LEAST_FREEDOM = 0.02


@dataclass(frozen=True, eq=False)
class LineVariances:
    """Of the lines along the longer and the shorter side. Each is right up to one common factor."""

    long: Floats
    short: Floats
    short_leverage: Floats


def line_variances(
    spectrum: Spectrum,
    rank: int,
    workers: Workers,
    *,
    sample_shares: Floats | None = None,
    long_weights: Floats | None = None,
) -> LineVariances:
    """Mean squared residuals, each divided by 1 - leverage, since a fit absorbs that share of a line's noise.

    `sample_shares` are the samples' weights in the mean, if they differ. `long_weights` weigh the long
    lines in the short lines' means.
    """
    tall, vectors = upright(spectrum.source), np.ascontiguousarray(spectrum.vectors[:, :rank])
    n, wide = spectrum.source.shape[0], is_wide(spectrum.source)
    of_mean = np.broadcast_to(spectrum.centred * (1 / n if sample_shares is None else sample_shares), n)
    long, short = np.empty(tall.shape[0]), np.zeros(tall.shape[1])

    def block_squares(rows: slice) -> Floats:
        block = tall.read(rows)
        projected = block @ vectors if spectrum.projections is None else spectrum.projections[rows, :rank]
        squares = np.matmul(projected, vectors.T, out=np.empty_like(block))
        squares -= block
        squares *= squares
        leverage = projected**2 @ (1 / spectrum.squares[:rank]) + (0.0 if wide else of_mean[rows])
        long[rows] = _unshrunk(squares @ np.ones(len(short)), leverage)
        return (np.ones(len(block)) if long_weights is None else long_weights[rows]) @ squares

    for part in workers.map(block_squares, row_blocks(tall)):
        short += part
    leverage = np.einsum("ij,ij->i", vectors, vectors) + (of_mean if wide else 0.0)
    return LineVariances(_filled(long), _filled(_unshrunk(short, leverage)), leverage)


def _unshrunk(squares: Floats, leverage: Floats) -> Floats:
    return squares / np.where(1 - leverage < _LEAST_FREEDOM, np.nan, 1 - leverage)


def _filled(variances: Floats) -> Floats:
    unknown = np.isnan(variances)
    if unknown.any():
        variances[unknown] = 1.0 if unknown.all() else variances[~unknown].mean()
    return variances


def dispersion(variances: Floats) -> float:
    """The squared coefficient of variation."""
    return float(np.var(variances / (variances.mean() or 1.0)))
