"""The leading eigenvectors of T'T when both sides of T are large: block Lanczos with thick restarts."""

from collections.abc import Callable

import numpy as np

from hdcli.core.arrays import Floats, random_stream
from hdcli.core.blocks import Source
from hdcli.core.pca.passes import free_memory, gram, held, summed
from hdcli.core.workers import Workers
from hdcli.errors import HdError

Operator = Callable[[Floats], Floats]

# Of |T'Tv - lambda v| / lambda. An eigenvalue's own error is about the square of this.
TOLERANCE = 1e-7
# Rounding in T'T is relative to its largest eigenvalue, so one this much smaller has lost six digits.
RESOLVED_RATIO = 1e-6
_BLOCK = 8
_MOST_STEPS = 5000
_CELLS_IN_CACHE = 2**17


def basis_size(count: int) -> int:
    return 6 * count + 240


def leading_vectors(
    tall: Source,
    count: int,
    total: float,
    floor: float,
    workers: Workers,
    seed: int,
    tolerance: float = TOLERANCE,
) -> Floats:
    """Up to `count` eigenvectors, (width, count); fewer if the other eigenvalues are below `floor`.

    `total` is the trace of T'T, by which it is divided so that no square overflows.
    Eigenvalues too small to resolve beside the largest are sought again with the larger ones projected out.
    """
    tall = held(tall, workers)
    rng = random_stream(seed, 0)
    found = np.empty((tall.shape[1], 0))
    with workers.track("Finding components", None) as advance:
        while total > 0 and (wanted := count - found.shape[1]) > 0:
            multiply = _operator(tall, total, found, workers, advance)
            values, vectors = _converged(multiply, found, wanted, _BLOCK, tolerance, rng)
            if wanted > _BLOCK and (values[_BLOCK - 1 :] > (1 - 1e-5) * values[: 1 - _BLOCK]).any():
                # A block finds no more copies of a repeated eigenvalue than it has columns.
                values, vectors = _converged(multiply, found, wanted, wanted, tolerance, rng)
            if values[0] * total <= floor:
                break
            found = np.hstack([found, vectors[:, values >= RESOLVED_RATIO * values[0]]])
    return found


def _operator(
    tall: Source, total: float, locked: Floats, workers: Workers, advance: Callable[[int], None]
) -> Operator:
    """V -> T'TV. It turns to the explicit Gram matrix once its passes have cost a good part of one."""
    length, width = tall.shape
    worthwhile = not tall.in_memory or length > 1.5 * width or width < 4000
    may_form = worthwhile and not locked.size and 24 * width**2 < free_memory(tall, workers)
    passes_left = width // 400 if tall.in_memory else 0
    explicit: Floats | None = None

    def multiply(vectors: Floats) -> Floats:
        nonlocal passes_left, explicit
        if may_form and passes_left == 0:
            explicit = gram(tall, workers)
        passes_left -= 1
        advance(1)
        images = summed(_there_and_back, tall, workers, vectors) if explicit is None else explicit @ vectors
        return (images - locked @ (locked.T @ images)) / total

    return multiply


def _there_and_back(block: Floats, vectors: Floats) -> Floats:
    """Both products while a few rows are in cache, so that a pass reads memory once."""
    step = max(4, _CELLS_IN_CACHE // block.shape[1])
    images = np.zeros(vectors.shape[::-1])
    for start in range(0, len(block), step):
        rows = block[start : start + step]
        images += (rows @ vectors).T @ rows
    return images.T


def _converged(
    multiply: Operator,
    locked: Floats,
    count: int,
    block_size: int,
    tolerance: float,
    rng: "np.random.Generator",
) -> tuple[Floats, Floats]:
    """Ritz values and vectors whose residuals meet the tolerance, as far as rounding lets them."""
    width, capacity = len(locked), basis_size(count)
    basis, images = np.empty((width, capacity), order="F"), np.empty((width, capacity), order="F")
    projected = np.zeros((capacity, capacity))
    block, size = _orthonormal(rng.standard_normal((width, block_size)), locked), 0
    for step in range(_MOST_STEPS):
        new, size = slice(size, size + block_size), size + block_size
        basis[:, new], images[:, new] = block, multiply(block)
        projected[new, :size] = images[:, new].T @ basis[:, :size]
        # A trace of noise carries the search on when the Krylov space is exhausted.
        noise = (1e-16 * np.abs(images[:, new]).max() or 1.0) * rng.standard_normal(block.shape)
        block = _orthonormal(images[:, new] + noise, locked, basis[:, :size])
        full = size + block_size > capacity
        if size < count or (step % (1 + size // 80) and not full):
            continue
        values, rotation = (each[..., ::-1] for each in np.linalg.eigh(projected[:size, :size]))
        leading = np.ascontiguousarray(rotation[:, :count])
        vectors = basis[:, :size] @ leading
        residuals = np.linalg.norm(images[:, :size] @ leading - vectors * values[:count], axis=0)
        if (residuals <= tolerance * np.maximum(values[:count], RESOLVED_RATIO * abs(values[0]))).all():
            return values[:count], vectors
        if full:
            kept = np.ascontiguousarray(rotation[:, : capacity // 3])
            size, before = kept.shape[1], size
            basis[:, :size], images[:, :size] = basis[:, :before] @ kept, images[:, :before] @ kept
            projected[:size, :size] = np.diag(values[:size])
    raise HdError(f"the components did not converge in {_MOST_STEPS:,} passes; ask for fewer with -k")


def _orthonormal(block: Floats, *bases: Floats) -> Floats:
    for _ in range(2):  # the second round removes what cancellation left of the first
        for basis in bases:
            block = block - basis @ (basis.T @ block)
        block = np.linalg.qr(block)[0]
    return block
