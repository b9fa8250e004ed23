"""V -> T'TV / trace(T'T) for a tall matrix T, by whatever costs least over the products still to come.

The division keeps squares from overflowing. Costs are nanoseconds on two cores, of which only the ratios
matter; no clock is read, so the route and the result are the same on every run.
"""

from dataclasses import dataclass

import numpy as np

from hdcli.core.arrays import Floats
from hdcli.core.blocks import ALL, BLOCK_CELLS, ArraySource, Index, Source, Transposed, row_blocks
from hdcli.core.pca.passes import free_memory, gram, summed
from hdcli.core.preparation import Prepared
from hdcli.core.scratch import OpenFile, Scratch
from hdcli.core.workers import Advance, Workers

_GRAM_COST = 0.012  # for each cell of T and each of its columns
_FILE_COST = 2.5  # for each cell that a pass reads from a file
# The compiled pass takes little over half the time, which repays Numba's start only in a long, large search.
_FEWEST_NUMBA_CELLS = 4 * 10**7
_FEWEST_NUMBA_STEPS = 12
_MOST_NUMBA_VECTORS = 16
_NUMBA_BYTES = 2**27


def _pass_cost(n_vectors: int) -> float:
    """For each cell."""
    return 0.4 + 0.045 * n_vectors


class DoubleProducts:
    """Passes over T, until the Gram matrix promises to be cheaper.

    With `unformed`, the vectors are centred and scaled in place of the cells. That spares a copy of every
    block, but rounding is then relative to the cells before centring.
    """

    def __init__(
        self, tall: Source, total: float, workers: Workers, advance: Advance, unformed: bool
    ) -> None:
        self._tall, self._total, self._workers, self._advance = tall, total, workers, advance
        self._parts = _Unformed.of(tall) if unformed else None
        self._gram: Floats | None = None

    def __call__(self, vectors: Floats, steps_left: float) -> Floats:
        self._advance(1)
        length, width = self._tall.shape
        reading = 0.0 if self._tall.in_memory else _FILE_COST
        saving = steps_left * (_pass_cost(vectors.shape[1]) * (1 - width / length / 2) + reading)
        fits = 32 * width**2 < free_memory(self._tall, self._workers)
        if self._gram is None and fits and saving > _GRAM_COST * width:
            self._gram = gram(self._tall, self._workers)
        if self._gram is None:
            return self.by_pass(vectors, steps_left)
        return (vectors.T @ self._gram).T / self._total

    def by_pass(self, vectors: Floats, steps_left: float) -> Floats:
        """For the small components, which the Gram matrix would have lost."""
        if self._parts:
            return self._parts.times(vectors, self._workers) / self._total
        return summed(_there_and_back, self._tall, self._workers, vectors) / self._total


def copy_fits_in_memory(tall: Source, workers: Workers) -> bool:
    return tall.in_memory and free_memory(tall, workers) > 6 * tall.shape[0] * tall.shape[1]


class SingleProducts:
    """Passes over a copy in single precision, which halves the arithmetic and the memory traffic."""

    def __init__(self, tall: Source, total: float, workers: Workers, advance: Advance) -> None:
        self._workers, self._advance, self._compiled = workers, advance, False
        (length, width), factor, room = tall.shape, total**-0.5, free_memory(tall, workers)
        self._copy: Source
        if copy_fits_in_memory(tall, workers):
            self._copy = ArraySource(values := np.empty(tall.shape, np.float32))
            room -= values.nbytes

            def keep(rows: slice) -> None:
                np.multiply(tall.read(rows), factor, out=values[rows])
        else:
            scratch = Scratch(workers, "A copy in single precision", 4 * length * width)
            self._copy = _SingleFile(scratch.file, tall.shape)

            def keep(rows: slice) -> None:
                scratch.write_at(
                    (tall.read(rows) * factor).astype(np.float32, order="C"), 4 * width * rows.start
                )

        list(workers.map(keep, row_blocks(tall)))
        self._may_compile = length * width >= _FEWEST_NUMBA_CELLS and room > _NUMBA_BYTES

    def __call__(self, vectors: Floats, steps_left: float) -> Floats:
        self._advance(1)
        self._compiled |= self._may_compile and steps_left >= _FEWEST_NUMBA_STEPS
        function = _there_and_back
        if self._compiled and vectors.shape[1] <= _MOST_NUMBA_VECTORS and vectors.shape[1] % 2 == 0:
            from hdcli.core.pca.kernels import there_and_back as function
        single = np.asfortranarray(vectors, np.float32)
        return summed(function, self._copy, self._workers, single, cells=2 * BLOCK_CELLS).astype(float)


@dataclass(frozen=True, eq=False)
class _SingleFile:
    """Gives runs of whole rows, and leaves them in single precision."""

    file: OpenFile
    shape: tuple[int, int]
    in_memory = False

    def read(self, rows: Index = ALL, columns: Index = ALL) -> Floats:
        assert isinstance(rows, slice)
        block = np.empty((rows.stop - rows.start, self.shape[1]), np.float32)
        self.file.read_into(block, 4 * self.shape[1] * rows.start)
        return block


def _there_and_back(rows: slice, tall: Source, vectors: Floats) -> Floats:
    """Both products while the block is in cache, so that a pass reads memory once."""
    block = tall.read(rows)
    return ((vectors.T @ block.T) @ block).T


@dataclass(frozen=True, eq=False)
class _Unformed:
    """T = diag(long_weights) (cells - long_shift short_shift') diag(short_weights)"""

    cells: Source
    long_weights: Floats
    long_shift: Floats
    short_weights: Floats
    short_shift: Floats

    @staticmethod
    def of(tall: Source) -> "_Unformed | None":
        source = tall.base if isinstance(tall, Transposed) else tall
        if not isinstance(source, Prepared) or source.preparation.fill is not None:
            return None
        fitted, ones = source.preparation, np.broadcast_to(1.0, source.shape[0])
        weights = np.where(fitted.constant & (fitted.center != 0), 0.0, 1 / fitted.scale)
        parts = _Unformed(source.base, ones, ones, weights, fitted.center)
        return (
            parts
            if source is tall
            else _Unformed(Transposed(source.base), weights, fitted.center, ones, ones)
        )

    def times(self, vectors: Floats, workers: Workers) -> Floats:
        inner = vectors.T * self.short_weights
        sums = summed(_shifted_there_and_back, self.cells, workers, inner, inner @ self.short_shift, self)
        return ((sums[:, :-1] - np.outer(sums[:, -1], self.short_shift)) * self.short_weights).T


def _shifted_there_and_back(
    rows: slice, cells: Source, inner: Floats, shift: Floats, parts: _Unformed
) -> Floats:
    """Vectors are rows here. The last column is their product with the long shift."""
    block, long_shift = cells.read(rows), parts.long_shift[rows]
    images = (
        (inner @ block.T - np.outer(shift, long_shift)) * parts.long_weights[rows] * parts.long_weights[rows]
    )
    return np.column_stack([images @ block, images @ long_shift])
