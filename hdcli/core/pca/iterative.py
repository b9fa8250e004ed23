"""The leading right singular vectors of a tall matrix T when both its sides are large."""

from collections.abc import Iterator

import numpy as np

from hdcli.core.arrays import Floats, random_stream
from hdcli.core.blocks import BLOCK_CELLS, Source
from hdcli.core.pca.lanczos import RESOLVED_RATIO, Operator, eigenpairs
from hdcli.core.pca.passes import free_memory, gram, single_precision_copy, summed
from hdcli.core.workers import Advance, Workers

# Of |T'Tv - lambda v| / lambda. An eigenvalue's own error is about the square of this.
TOLERANCE = 1e-9
# What a search in single precision must reach, when its result is checked in double precision.
_SINGLE_TOLERANCE = 1e-6
# From this width on, the Gram matrix costs more than all the passes of a hard search.
_WIDEST_GRAM = 4000
# One pass costs as much as this many columns of the Gram matrix.
_COLUMNS_IN_PASS = 150


def leading_vectors(
    tall: Source, count: int, total: float, floor: float, workers: Workers, seed: int, tolerance: float
) -> Floats:
    """Up to `count` eigenvectors of T'T, whose trace is `total`; fewer if the others are below `floor`.

    Eigenvalues too small to resolve beside the largest are sought again with the larger ones projected out.
    """
    found, rng = np.empty((tall.shape[1], 0)), random_stream(seed, 0)
    with workers.track("Finding components", None) as advance:
        products = _Products(tall, total, workers, advance)
        if total > 0 and products.suit_single_precision:
            goal = max(tolerance, _SINGLE_TOLERANCE)
            values, vectors = eigenpairs(products.in_single_precision(), found, count, goal / 2, rng)
            images = products.by_pass(vectors)
            if (np.linalg.norm(images - vectors @ (vectors.T @ images), axis=0) <= goal * values).all():
                return vectors
        while total > 0 and (wanted := count - found.shape[1]) > 0:
            multiply = products.by_pass if found.size else products.by_cheapest_route()
            values, vectors = eigenpairs(multiply, found, wanted, tolerance, rng)
            if values[0] * total <= floor:
                break
            found = np.hstack([found, vectors[:, values >= RESOLVED_RATIO * values[0]]])
    return found


class _Products:
    """V -> T'TV / total. The division keeps squares from overflowing."""

    def __init__(self, tall: Source, total: float, workers: Workers, advance: Advance) -> None:
        self._tall, self._total, self._workers, self._advance = tall, total, workers, advance

    @property
    def suit_single_precision(self) -> bool:
        length, width = self._tall.shape
        room = free_memory(self._tall, self._workers) > 6 * length * width
        return width > _WIDEST_GRAM and self._tall.in_memory and room

    def by_pass(self, vectors: Floats) -> Floats:
        self._advance(1)
        return summed(_there_and_back, self._tall, self._workers, vectors) / self._total

    def in_single_precision(self) -> Operator:
        """Passes are limited by memory traffic, which this halves."""
        from hdcli.core.pca.kernels import there_and_back

        copy = single_precision_copy(self._tall, self._total**-0.5, self._workers)

        def multiply(vectors: Floats) -> Floats:
            self._advance(1)
            count = vectors.shape[1]
            rows = np.zeros((count + count % 2, len(vectors)), np.float32)
            rows[:count] = vectors.T
            return summed(there_and_back, copy, self._workers, rows, cells=4 * BLOCK_CELLS)[:count].T.astype(
                float
            )

        return multiply

    def by_cheapest_route(self) -> Operator:
        """Passes, until they have cost half as much as the Gram matrix; from then on, that matrix."""
        routes = self._routes()
        return lambda vectors: next(routes)(vectors)

    def _routes(self) -> Iterator[Operator]:
        width = self._tall.shape[1]
        fits = 24 * width**2 < free_memory(self._tall, self._workers)
        n_passes = 0
        while not fits or n_passes < width // (2 * _COLUMNS_IN_PASS):
            n_passes += 1
            yield self.by_pass
        explicit = gram(self._tall, self._workers)
        explicit /= self._total
        while True:
            yield explicit.__matmul__


def _there_and_back(block: Floats, vectors: Floats) -> Floats:
    """Both products while the block is in cache, so that a pass reads memory once."""
    return ((block @ vectors).T @ block).T
