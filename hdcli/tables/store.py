"""Collecting a matrix from blocks of rows."""

import numpy as np

from hdcli.core.arrays import Floats
from hdcli.core.blocks import ArraySource, Source
from hdcli.core.workers import Workers


class Store:
    def __init__(self, width: int, expected_rows: int | None, name: str, workers: Workers) -> None:
        self._name, self._workers, self._n_rows = name, workers, 0
        self._values = np.empty((0, width))
        if expected_rows:
            self._reserve(expected_rows, expected_rows + expected_rows // 4)

    def append(self, block: Floats) -> None:
        end = self._n_rows + len(block)
        if end > len(self._values):
            self._reserve(end, 2 * end)
        self._values[self._n_rows : end] = block
        self._n_rows = end

    def finish(self) -> Source:
        return ArraySource(self._values[: self._n_rows])

    def _reserve(self, needed_rows: int, wanted_rows: int) -> None:
        """Rows that are never written take no memory, so reserving too many is free."""
        row_bytes = 8 * max(1, self._values.shape[1])
        self._workers.require(needed_rows * row_bytes, f"The matrix in {self._name}")
        values = np.empty((min(wanted_rows, self._workers.spare_memory // row_bytes), self._values.shape[1]))
        values[: self._n_rows] = self._values[: self._n_rows]
        self._values = values
