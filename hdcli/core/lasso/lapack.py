"""BLAS and LAPACK in place, on the lower triangle of a C-ordered matrix.

NumPy copies its matrices, and SciPy's wrappers hold the interpreter lock, which would stall the other folds.
So these call SciPy's C entry points. Fortran sees the transpose, and so an upper triangle.
"""

import ctypes

import numpy as np
from numba.extending import get_cython_function_address

from hdcli.core.arrays import Floats, Ints


def _call(library: str, name: str, *arguments: bytes | int | float | np.ndarray) -> None:
    arrays = [np.asarray(each, np.intc if isinstance(each, int) else None) for each in arguments]
    assert all(array.flags.c_contiguous for array in arrays)
    address = get_cython_function_address(f"scipy.linalg.cython_{library}", name)
    ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * len(arrays))(address)(
        *(array.ctypes.data for array in arrays)
    )


def add_gram(gram: Floats, block: Floats, factor: float = 1.0) -> None:
    """gram += factor * block' block."""
    turned = not block.flags.c_contiguous
    stored = np.ascontiguousarray(block.T if turned else block, dtype=float)
    sizes = block.shape[1], block.shape[0]
    _call(
        "blas",
        "dsyrk",
        b"U",
        b"T" if turned else b"N",
        *sizes,
        factor,
        stored,
        stored.shape[1],
        1.0,
        gram,
        len(gram),
    )


def pivoted_cholesky(matrix: Floats, tolerance: float) -> tuple[Ints, int]:
    """L L' = matrix[order][:, order]. Returns the order, and the rank: how many pivots exceed the tolerance."""
    size, pivots, (rank, info) = len(matrix), np.empty(len(matrix), np.intc), np.zeros((2, 1), np.intc)
    _call("lapack", "dpstrf", b"U", size, matrix, size, pivots, rank, tolerance, np.empty(2 * size), info)
    return pivots - 1, int(rank[0])


def upper_cholesky(matrix: Floats) -> bool:
    """R'R = matrix, on the upper triangle. If that fails, the part below the diagonal is still as it was."""
    info = np.zeros(1, np.intc)
    _call("lapack", "dpotrf", b"L", len(matrix), matrix, len(matrix), info)
    return not info[0]
