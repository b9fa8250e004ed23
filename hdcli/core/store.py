"""Collecting a matrix from its blocks: in memory while it fits, else in a scratch file.

Engines cut the longer side. So in a file a tall matrix is row-major, and a wide one is a stack of bands
of rows, each column-major: either way a block takes few reads.
"""

from collections.abc import Iterable
from typing import Literal

import numpy as np

from hdcli.core.arrays import Floats
from hdcli.core.blocks import ArraySource, Source, Stacked, Transposed, row_blocks, spans
from hdcli.core.scratch import FileSource, Scratch
from hdcli.core.workers import Workers

_BAND_CELLS = 2**22


def fits_in_memory(n_cells: int, workers: Workers) -> bool:
    """The rest of the budget is for a transformed copy or a second input, and for the engine.

    A cluster that is given a scratch folder reads its blocks from there.
    """
    return not n_cells or (
        8 * n_cells <= workers.spare_memory // 3 and not (workers.cluster and workers.scratch)
    )


def stored_copy(source: Source, name: str, workers: Workers) -> Source:
    """Of a source whose row blocks are cheap."""
    store = Store(source.shape[1], source.shape[0], name, workers)
    for block in workers.map(source.read, row_blocks(source)):
        store.append(block)
    return store.finish()


def by_columns(source: Source, name: str, workers: Workers) -> Source:
    """The matrix for an engine that needs whole columns, which a tall file gives only at a pass per block."""
    n, p = source.shape
    if source.in_memory or n <= p:
        return source
    if fits_in_memory(n * p, workers):
        return ArraySource(source.read())
    spill = _Spill(p, True, Scratch(workers, f"The matrix in {name}", 8 * n * p), workers)
    for block in workers.map(source.read, row_blocks(source)):
        spill.append_by_columns(len(block), [block])
    return spill.finish()


def by_rows(source: Source, name: str, workers: Workers) -> Source:
    """As `by_columns`, for whole rows of a wide matrix."""
    return Transposed(by_columns(Transposed(source), name, workers))


class Store:
    def __init__(
        self,
        width: int,
        expected_rows: int | None,
        name: str,
        workers: Workers,
        order: Literal["C", "F"] = "C",
    ) -> None:
        self._name, self._workers, self._order = name, workers, order
        self._expected_rows = expected_rows or 0
        self._held = _Buffer(np.empty((0, width)))
        self._spill: _Spill | None = None
        if expected_rows:
            # Rows that are never written take no memory, so reserving too many is free.
            self._reserve(expected_rows, expected_rows + (expected_rows // 4 if order == "C" else 0))

    def append(self, block: Floats) -> None:
        self.append_by_columns(len(block), [block])

    def append_by_columns(self, n_rows: int, blocks: Iterable[Floats]) -> None:
        """The next rows, as blocks of columns from left to right."""
        if self._spill is None and n_rows > self._held.room:
            self._reserve(needed := self._held.n_rows + n_rows, 2 * needed)
        (self._spill or self._held).append_by_columns(n_rows, blocks)

    def finish(self) -> Source:
        return self._spill.finish() if self._spill else ArraySource(self._held.filled)

    def _reserve(self, needed_rows: int, wanted_rows: int) -> None:
        held = self._held.filled
        width = held.shape[1]
        if fits_in_memory(needed_rows * width, self._workers):
            self._held = _Buffer(np.empty((wanted_rows, width), order=self._order))
        else:
            expected_bytes = 8 * width * max(needed_rows, self._expected_rows)
            scratch = Scratch(self._workers, f"The matrix in {self._name}", expected_bytes)
            self._held = _Buffer(np.empty((0, width)))
            self._spill = _Spill(width, width > (self._expected_rows or 4096), scratch, self._workers)
        for rows in spans(len(held), _BAND_CELLS // 8 // max(1, width)):
            self.append(held[rows])


class _Buffer:
    def __init__(self, values: Floats) -> None:
        self.values, self.n_rows = values, 0

    @property
    def room(self) -> int:
        return len(self.values) - self.n_rows

    @property
    def filled(self) -> Floats:
        return self.values[: self.n_rows]

    def append_by_columns(self, n_rows: int, blocks: Iterable[Floats]) -> None:
        rows, left = slice(self.n_rows, self.n_rows + n_rows), 0
        for block in blocks:
            self.values[rows, left : left + block.shape[1]] = block
            left += block.shape[1]
        self.n_rows += n_rows


class _Spill:
    def __init__(self, width: int, banded: bool, scratch: Scratch, workers: Workers) -> None:
        self._width, self._banded, self._scratch, self._workers = width, banded, scratch, workers
        cells = min(_BAND_CELLS, workers.spare_memory // 32)
        self._buffer = _Buffer(np.empty((max(1, cells // width), width)))
        self._parts: list[Source] = []

    def append_by_columns(self, n_rows: int, blocks: Iterable[Floats]) -> None:
        if n_rows > self._buffer.room:
            self._flush()
        if n_rows <= self._buffer.room:
            self._buffer.append_by_columns(n_rows, blocks)
        elif self._banded:
            self._write_band(n_rows, blocks)
        else:  # many rows that come by columns, as from Parquet: the transpose of a wide matrix by rows
            transpose = _Spill(n_rows, True, self._scratch, self._workers)
            for block in blocks:
                transpose.append_by_columns(block.shape[1], [block.T])
            self._parts.append(Transposed(transpose.finish()))

    def finish(self) -> Source:
        self._flush()
        return self._parts[0] if len(self._parts) == 1 else Stacked(self._parts)

    def _flush(self) -> None:
        held, self._buffer.n_rows = self._buffer.filled, 0
        if len(held) and self._banded:
            self._write_band(len(held), [held])
        elif len(held):
            offset, n_rows = self._write(held), len(held)
            if self._parts and isinstance(last := self._parts[-1], FileSource):
                offset, n_rows = last.offset, last.shape[0] + n_rows
                self._parts.pop()
            self._parts.append(FileSource(self._scratch.file, offset, (n_rows, self._width)))

    def _write_band(self, n_rows: int, blocks: Iterable[Floats]) -> None:
        offset = min(self._write(block.T) for block in blocks)
        self._parts.append(Transposed(FileSource(self._scratch.file, offset, (self._width, n_rows))))

    def _write(self, values: Floats) -> int:
        offset = self._scratch.size
        for rows in spans(len(values), 2**17 // values.shape[1]):
            self._scratch.append(np.ascontiguousarray(values[rows], dtype=np.float64))
        return offset
