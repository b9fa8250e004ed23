"""The leading eigenvectors of V -> T'TV: block Lanczos with thick restarts."""

from collections.abc import Callable

import numpy as np

from hdcli.core.arrays import Floats
from hdcli.errors import HdError

Operator = Callable[[Floats], Floats]

# Rounding is relative to the largest eigenvalue, so one this much smaller has lost six digits.
RESOLVED_RATIO = 1e-6
# In T'(Tv), for a T of unit norm, rounding leaves this much times |Tv|.
_ROUNDING = 1e-15
_BLOCK = 8
_MOST_STEPS = 5000


def basis_size(count: int) -> int:
    return 6 * count + 240


def eigenpairs(
    multiply: Operator, locked: Floats, count: int, tolerance: float, rng: "np.random.Generator"
) -> tuple[Floats, Floats]:
    """The first `count` beside the `locked` vectors, with |Av - lambda v| <= tolerance * lambda if resolved."""
    values, vectors = _converged(multiply, locked, count, _BLOCK, tolerance, rng)
    resolved = values[values > RESOLVED_RATIO * values[0]]
    if (resolved[_BLOCK - 1 :] > (1 - 1e-5) * resolved[: 1 - _BLOCK]).any():
        # A block finds no more copies of a repeated eigenvalue than it has columns.
        return _converged(multiply, locked, count, count, tolerance, rng)
    return values, vectors


def _converged(
    multiply: Operator,
    locked: Floats,
    count: int,
    block_size: int,
    tolerance: float,
    rng: "np.random.Generator",
) -> tuple[Floats, Floats]:
    width, capacity = len(locked), basis_size(count)
    basis, projected = np.empty((width, capacity), order="F"), np.zeros((capacity, capacity))
    block, size = _orthonormal(rng.standard_normal((width, block_size)), locked), 0
    next_check = 0
    for step in range(_MOST_STEPS):
        new, size = slice(size, size + block_size), size + block_size
        basis[:, new], images = block, multiply(block)
        images -= locked @ (locked.T @ images)
        projected[new, :size] = images.T @ basis[:, :size]
        remainder = images - basis[:, :size] @ projected[new, :size].T
        # A trace of noise carries the search on when the Krylov space is exhausted.
        noise = (1e-16 * np.abs(images).max() or 1.0) * rng.uniform(-1, 1, block.shape)
        block = _orthonormal(remainder + noise, locked, basis[:, :size])
        full = size + block_size > capacity
        if size < count or (step < next_check and not full):
            continue
        values, rotation = np.linalg.eigh(projected[:size, :size])
        values, rotation = values[::-1], np.ascontiguousarray(rotation[:, ::-1])
        # Only the newest block's images reach outside the basis.
        residuals = np.linalg.norm(remainder @ rotation[new, :count], axis=0)
        sizes = np.maximum(values[:count], RESOLVED_RATIO * abs(values[0]))
        allowed = tolerance * sizes + _ROUNDING * np.sqrt(sizes)
        if (residuals <= allowed).all():
            return values[:count], basis[:, :size] @ rotation[:, :count]
        # A check costs size^3, and a search that has grown long gains less than a digit in two steps.
        digits_short = np.log10(residuals / allowed + 1).max()
        next_check = step + 1 + int(min(size // 30, 2 * digits_short))
        if full:
            kept = capacity // 3
            basis[:, :kept] = basis[:, :size] @ rotation[:, :kept]
            projected[:kept, :kept], size = np.diag(values[:kept]), kept
    raise HdError(f"the components did not converge in {_MOST_STEPS:,} passes; ask for fewer with -k")


def _orthonormal(block: Floats, *bases: Floats) -> Floats:
    """Repeats the projection whenever cancellation may have spoiled it."""
    block = np.linalg.qr(block)[0]
    for _ in range(4):
        for basis in bases:
            block = block - basis @ (basis.T @ block)
        block, triangle = np.linalg.qr(block)
        if np.abs(np.diag(triangle)).min() > 0.7:
            break
    return block
