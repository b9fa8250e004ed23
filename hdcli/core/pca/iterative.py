"""The leading right singular vectors of a tall matrix T when both its sides are large."""

import numpy as np

from hdcli.core.arrays import Floats, random_stream
from hdcli.core.blocks import Source, Transposed
from hdcli.core.pca.lanczos import RESOLVED_RATIO, eigenpairs
from hdcli.core.pca.operators import DoubleProducts, SingleProducts
from hdcli.core.pca.passes import Projected, free_memory, product, projected
from hdcli.core.pca.spiked import bulk_edge
from hdcli.core.workers import Workers

# What a search in single precision must reach, when its result is checked in double precision.
_SINGLE_TOLERANCE = 1e-6
# From this width on, the Gram matrix costs more than all the passes of a hard search.
_WIDEST_GRAM = 4000
_WIDEST_FILE_GRAM = 1500  # the same for a rough search through a file
# Centring the vectors in place of the cells costs two digits if the mean is this many times the spread.
_LARGEST_UNFORMED_OFFSET = 100


def leading_vectors(
    tall: Source,
    count: int,
    total: float,
    offset: float,
    floor: float,
    tolerance: float,
    seed: int,
    workers: Workers,
) -> tuple[Floats, Projected]:
    """Up to `count` eigenvectors of T'T, whose trace is `total`; fewer if the others are below `floor`.

    Rougher ones may follow, which stand above the noise. Eigenvalues too small to resolve beside the largest
    are sought again with the larger ones projected out.
    """
    length, width = tall.shape
    found, rng = np.empty((width, 0)), random_stream(seed, 0)
    # A cluster's workers would not see the copy, unless it is in memory.
    local = workers.cluster is None or (tall.in_memory and free_memory(tall, workers) > 6 * length * width)
    rough = tolerance >= _SINGLE_TOLERANCE and (tall.in_memory or width > _WIDEST_FILE_GRAM)
    with workers.track("Finding components", None) as advance:
        if total > 0 and local and (width > _WIDEST_GRAM or rough):
            goal = max(tolerance, _SINGLE_TOLERANCE)
            values, vectors = eigenpairs(
                SingleProducts(tall, total, workers, advance), found, count, goal / 2, rng
            )
            vectors = vectors[:, : _worth_keeping(values, count, tall, workers)]
            lines = projected(tall, vectors, workers)
            images = product(Transposed(tall), lines.values[:, :count] / total, workers)
            residuals = np.linalg.norm(images - vectors @ (vectors.T @ images), axis=0)
            if (residuals <= goal * values[:count]).all():
                return vectors, lines
        while total > 0 and (wanted := count - found.shape[1]) > 0:
            unformed = not found.size and offset <= _LARGEST_UNFORMED_OFFSET * np.sqrt(total)
            products = DoubleProducts(tall, total, workers, advance, unformed)
            values, vectors = eigenpairs(
                products.by_pass if found.size else products, found, wanted, tolerance, rng
            )
            if values[0] * total <= floor:
                break
            values = values[: wanted if found.size else _worth_keeping(values, count, tall, workers)]
            found = np.hstack([found, vectors[:, np.flatnonzero(values >= RESOLVED_RATIO * values[0])]])
    return found, projected(tall, found, workers)


def _worth_keeping(shares: Floats, count: int, tall: Source, workers: Workers) -> int:
    """Further components that are signal would otherwise count as noise in the trust figures."""
    length, width = tall.shape
    shares = shares[: max(count, free_memory(tall, workers) // (8 * 4 * length))]
    noise = (1 - np.cumsum(shares)) / (width - np.arange(len(shares)))
    return count + int(np.cumprod(shares[count:] > noise[count:] * bulk_edge(width / length)).sum())
