"""Sums of the kernel in linear time, from random Fourier features (Rahimi and Recht, 2007).

The frequencies are drawn without regard to the labels. They define a kernel in its own right, whose
permutation test is exact and whose MMD^2 is unbiased for that of the kernel asked for.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from hdcli.core.arrays import Floats, random_stream
from hdcli.core.blocks import Source, spans
from hdcli.core.distances import TILE_ROWS, feature_spans
from hdcli.core.mmd.bins import Bins
from hdcli.core.mmd.kernels import Kernel
from hdcli.core.workers import Workers

_STREAM = 4
_STRIP_CELLS = 2**16
_PIECE_CELLS = 2**20
# In units of the median distance. It keeps a wild value finite in single precision.
_FARTHEST = 1e15


@dataclass(frozen=True, kw_only=True, eq=False)
class FourierKernel:
    """K(a, b) = sum_k weights_k cos(frequencies_k'(a - b)/h) - offset, without its diagonal."""

    points: Source  # centred, in the order of the bins
    bins: Bins
    unit: float  # the median distance
    frequencies: Floats  # (p, count)
    weights: Floats  # (2 count,): for the cosine of each frequency, then for its sine
    offset: float

    @staticmethod
    def draw(
        points: Source, bins: Bins, kernel: Kernel, unit: float, count: int, seed: int
    ) -> "FourierKernel":
        rng = random_stream(seed, _STREAM)
        radii, weights = kernel.spectrum(count, rng)
        frequencies = rng.standard_normal((points.shape[1], count), dtype=np.float32)
        frequencies *= radii
        weights = weights if kernel.has_bandwidth else unit * weights
        return FourierKernel(
            points=points,
            bins=bins,
            unit=unit,
            frequencies=frequencies,
            weights=np.tile(weights, 2),
            offset=0.0 if kernel.has_bandwidth else weights.sum(),
        )

    def bin_sums(self, bandwidths: Floats, workers: Workers) -> Floats:
        """As `TiledKernel.bin_sums`."""
        sizes = self.bins.sizes
        totals = np.zeros((len(bandwidths), len(sizes), len(self.weights)))
        parts = workers.distribute(
            _feature_sums, self._pieces, self, bandwidths, label="Summing random features"
        )
        for rows, part in zip(self._pieces, parts, strict=True):
            totals[:, self.bins.covering(rows)] += part
        unwanted = np.diag(sizes * self._diagonal) + self.offset * np.outer(sizes, sizes)
        sums = np.empty((len(bandwidths), len(sizes), len(sizes)))
        for total, out in zip(totals, sums, strict=True):
            np.subtract((total * self.weights) @ total.T, unwanted, out=out)
        return sums

    def times(self, weights: Floats, bandwidth: float, workers: Workers) -> Floats:
        """As `TiledKernel.times`."""
        totals = sum(workers.distribute(_weighted_sums, self._pieces, self, weights, bandwidth))
        coefficients = self.weights[:, None] * totals
        products = workers.distribute(
            _products, self._pieces, self, coefficients, bandwidth, label="Scoring samples"
        )
        unwanted = self._diagonal * weights + self.offset * weights.sum(axis=0)
        return np.concatenate(list(products)) - unwanted

    def strips(self, rows: slice, bandwidths: list[float]) -> Iterator[tuple[slice, int, Floats]]:
        """Positions, the number of a bandwidth, and the features there, which the next step overwrites."""
        count = self.frequencies.shape[1]
        projections = np.zeros((rows.stop - rows.start, count), dtype=np.float32)
        for columns in feature_spans(self.points):
            block = np.clip(self.points.read(rows, columns) / self.unit, -_FARTHEST, _FARTHEST)
            projections += block.astype(np.float32) @ self.frequencies[columns]
        for strip in spans(len(projections), _STRIP_CELLS // count):
            angles = np.empty_like(projections[strip])
            features = np.empty((len(angles), 2 * count), dtype=np.float32)
            for number, bandwidth in enumerate(bandwidths):
                np.multiply(projections[strip], min(self.unit / bandwidth, _FARTHEST), out=angles)
                np.cos(angles, out=features[:, :count])
                np.sin(angles, out=features[:, count:])
                yield slice(rows.start + strip.start, rows.start + strip.stop), number, features

    @property
    def _pieces(self) -> list[slice]:
        return spans(self.points.shape[0], min(TILE_ROWS, _PIECE_CELLS // self.frequencies.shape[1]))

    @property
    def _diagonal(self) -> float:
        """K(a, a), as cos^2 + sin^2 = 1."""
        return self.weights.sum() / 2 - self.offset


def _feature_sums(rows: slice, fourier: FourierKernel, bandwidths: Floats) -> Floats:
    covered = fourier.bins.covering(rows)
    sums = np.zeros((len(bandwidths), covered.stop - covered.start, len(fourier.weights)))
    for positions, number, features in fourier.strips(rows, bandwidths.tolist()):
        if number == 0:
            members = fourier.bins.membership(positions, np.float32)
            top = fourier.bins.covering(positions).start - covered.start
        sums[number, top : top + len(members)] += members @ features
    return sums


def _weighted_sums(rows: slice, fourier: FourierKernel, weights: Floats, bandwidth: float) -> Floats:
    return np.sum([features.T @ weights[at] for at, _, features in fourier.strips(rows, [bandwidth])], axis=0)


def _products(rows: slice, fourier: FourierKernel, coefficients: Floats, bandwidth: float) -> Floats:
    return np.concatenate([features @ coefficients for _, _, features in fourier.strips(rows, [bandwidth])])
