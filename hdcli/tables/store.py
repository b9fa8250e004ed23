"""Collecting a matrix from its blocks: in memory while it fits, else in a scratch file."""

from collections.abc import Iterable
from typing import Literal

import numpy as np

from hdcli.core.arrays import Floats
from hdcli.core.blocks import ArraySource, Source, Stacked, Transposed, row_blocks, spans
from hdcli.core.workers import Workers
from hdcli.tables.scratch import FileSource, Scratch

_BAND_CELLS = 2**22


def fits_in_memory(n_cells: int, workers: Workers) -> bool:
    """The rest of the budget is for a transformed copy or a second input, and for the engine.

    A cluster that is given a scratch folder reads its blocks from there.
    """
    return not n_cells or (
        8 * n_cells <= workers.spare_memory // 3 and not (workers.cluster and workers.scratch)
    )


def by_columns(source: Source, name: str, workers: Workers) -> Source:
    """The matrix for an engine that needs whole columns, which a tall file gives only at a pass per block."""
    n, p = source.shape
    if source.in_memory or n <= p:
        return source
    store = Store(p, n, name, workers, by_columns=True)
    for block in workers.map(source.read, row_blocks(source)):
        store.append(block)
    return store.finish()


class Store:
    """Engines cut the longer side, so in a file a tall matrix is row-major and a wide one is a stack of
    bands of rows, each column-major.
    """

    def __init__(
        self,
        width: int,
        expected_rows: int | None,
        name: str,
        workers: Workers,
        order: Literal["C", "F"] = "C",
        by_columns: bool = False,
    ) -> None:
        self._width, self._name, self._workers, self._order = width, name, workers, order
        self._expected_rows = expected_rows or 0
        self._is_wide = by_columns or width > (expected_rows or 4096)
        self._values, self._n_held = np.empty((0, width)), 0
        self._scratch: Scratch | None = None
        self._parts: list[Source] = []
        if expected_rows:
            # Rows that are never written take no memory, so reserving too many is free.
            self._reserve(expected_rows, expected_rows + (expected_rows // 4 if order == "C" else 0))

    def append(self, block: Floats) -> None:
        self.append_by_columns(len(block), [block])

    def append_by_columns(self, n_rows: int, blocks: Iterable[Floats]) -> None:
        """The next rows, as blocks of columns from left to right."""
        end = self._n_held + n_rows
        if end > len(self._values) and self._scratch is None:
            self._reserve(end, 2 * end)
        if self._n_held + n_rows > len(self._values):
            self._flush()
        if n_rows > len(self._values):
            self._write_band(n_rows, blocks)
            return
        rows, left = slice(self._n_held, self._n_held + n_rows), 0
        for block in blocks:
            self._values[rows, left : left + block.shape[1]] = block
            left += block.shape[1]
        self._n_held += n_rows

    def finish(self) -> Source:
        if self._scratch is None:
            return ArraySource(self._values[: self._n_held])
        self._flush()
        return self._parts[0] if len(self._parts) == 1 else Stacked(self._parts)

    def _reserve(self, needed_rows: int, wanted_rows: int) -> None:
        if fits_in_memory(needed_rows * self._width, self._workers):
            values = np.empty((wanted_rows, self._width), order=self._order)
            values[: self._n_held] = self._values[: self._n_held]
        else:
            expected_bytes = 8 * self._width * max(needed_rows, self._expected_rows)
            self._scratch = Scratch(self._workers, f"The matrix in {self._name}", expected_bytes)
            self._flush()
            cells = min(_BAND_CELLS, self._workers.spare_memory // 32)
            values = np.empty((max(1, cells // self._width), self._width), order=self._order)
        self._values = values

    def _flush(self) -> None:
        held, self._n_held = self._values[: self._n_held], 0
        if not len(held):
            return
        if self._is_wide:
            self._write_band(len(held), [held])
            return
        assert self._scratch
        offset, n_rows = self._write(held), len(held)
        if self._parts and isinstance(last := self._parts[-1], FileSource):
            offset, n_rows = last.offset, last.shape[0] + n_rows
            self._parts.pop()
        self._parts.append(FileSource(self._scratch.file, offset, (n_rows, self._width)))

    def _write_band(self, n_rows: int, blocks: Iterable[Floats]) -> None:
        assert self._scratch
        offset = min(self._write(block.T) for block in blocks)
        self._parts.append(Transposed(FileSource(self._scratch.file, offset, (self._width, n_rows))))

    def _write(self, values: Floats) -> int:
        assert self._scratch
        offset = self._scratch.size
        for rows in spans(len(values), 2**17 // values.shape[1]):
            self._scratch.append(np.ascontiguousarray(values[rows], dtype=np.float64))
        return offset
