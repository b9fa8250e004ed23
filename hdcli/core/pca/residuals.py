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
    long, long_leverage, short = np.empty(tall.shape[0]), np.empty(tall.shape[0]), np.zeros(tall.shape[1])
    weights = np.ones(len(long)) if long_weights is None else long_weights

    def block_squares(rows: slice) -> Floats:
        block = tall.read(rows)
        projected = block @ vectors
        squares = np.matmul(projected, vectors.T, out=np.empty_like(block))
        squares -= block
        squares *= squares
        long[rows] = squares @ np.ones(len(short))
        long_leverage[rows] = projected**2 @ (1 / spectrum.squares[:rank])
        return weights[rows] @ squares

    for part in workers.map(block_squares, row_blocks(tall)):
        short += part
    short_leverage = np.einsum("ij,ij->i", vectors, vectors)
    if spectrum.centred:
        of_samples = short_leverage if is_wide(spectrum.source) else long_leverage
        of_samples += 1 / len(of_samples) if sample_shares is None else sample_shares
    return LineVariances(_unshrunk(long, long_leverage), _unshrunk(short, short_leverage), short_leverage)


def _unshrunk(squares: Floats, leverage: Floats) -> Floats:
    freedom = np.maximum(1 - leverage, 0.0)
    typical = squares.sum() / (freedom.sum() or 1.0)
    return np.where(freedom < _LEAST_FREEDOM, typical, squares / np.maximum(freedom, _LEAST_FREEDOM))


def dispersion(variances: Floats) -> float:
    """The squared coefficient of variation."""
    return float(np.var(variances / (variances.mean() or 1.0)))
