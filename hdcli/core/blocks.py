"""Sources of matrix blocks, and lazy views of them.

An engine that reads its matrix only through a `Source` runs unchanged on an array in memory, on a file
larger than memory and on a cluster. Sources are picklable and safe to read from several threads.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any, Protocol

import numpy as np

from hdcli.core.arrays import Floats, Ints

Index = slice | Ints
ALL = slice(None)

# Blocks of 4 MiB stay in cache. Their size is independent of the thread count, and so are the results.
BLOCK_CELLS = 2**19


class Source(Protocol):
    """A float64 matrix, NaN where a cell is missing."""

    @property
    def shape(self) -> tuple[int, int]: ...

    @property
    def in_memory(self) -> bool:
        """Whether the cells are held in memory. If not, every read costs I/O."""

    def read(self, rows: Index = ALL, columns: Index = ALL) -> Floats:
        """The block, in any memory order. It may be a view of the source: never write into it."""


@dataclass(frozen=True, eq=False)
class ArraySource:
    values: Floats
    in_memory = True

    @property
    def shape(self) -> tuple[int, int]:
        return self.values.shape[0], self.values.shape[1]

    def read(self, rows: Index = ALL, columns: Index = ALL) -> Floats:
        if isinstance(rows, slice) or isinstance(columns, slice):
            return self.values[rows, columns]
        return self.values[np.ix_(rows, columns)]


@dataclass(frozen=True, eq=False)
class View:
    """The base of sources that compute their blocks from another source."""

    base: Source

    @property
    def shape(self) -> tuple[int, int]:
        return self.base.shape

    @property
    def in_memory(self) -> bool:
        return self.base.in_memory


@dataclass(frozen=True, eq=False)
class Transposed(View):
    @property
    def shape(self) -> tuple[int, int]:
        return self.base.shape[1], self.base.shape[0]

    def read(self, rows: Index = ALL, columns: Index = ALL) -> Floats:
        return self.base.read(columns, rows).T


@dataclass(frozen=True, eq=False)
class Mirrored(View):
    """A matrix that other processes get from the same cells elsewhere, such as a file that all can read."""

    mirror: Source

    @property
    def in_memory(self) -> bool:
        return False

    def read(self, rows: Index = ALL, columns: Index = ALL) -> Floats:
        return self.base.read(rows, columns)

    def __reduce__(self) -> Any:
        return Subset, (self.mirror,)


@dataclass(frozen=True, eq=False)
class Subset(View):
    """Some rows and columns, in the order given. None keeps them all."""

    rows: Ints | None = None
    columns: Ints | None = None

    @property
    def shape(self) -> tuple[int, int]:
        n, p = self.base.shape
        return n if self.rows is None else len(self.rows), p if self.columns is None else len(self.columns)

    def read(self, rows: Index = ALL, columns: Index = ALL) -> Floats:
        return self.base.read(_compose(self.rows, rows), _compose(self.columns, columns))


def _compose(kept: Ints | None, index: Index) -> Index:
    return index if kept is None else as_slice(kept[index])


def as_slice(positions: Ints) -> Index:
    """A slice if the positions are consecutive, since a slice is read without a copy."""
    if len(positions) and positions[-1] - positions[0] == len(positions) - 1:
        return (
            slice(int(positions[0]), int(positions[-1]) + 1) if (np.diff(positions) == 1).all() else positions
        )
    return positions


@dataclass(frozen=True, eq=False)
class Stacked:
    """The rows of several sources with the same columns, one below the other."""

    parts: Sequence[Source]

    @cached_property
    def _bounds(self) -> list[int]:
        return [0, *accumulate(part.shape[0] for part in self.parts)]

    @property
    def shape(self) -> tuple[int, int]:
        return self._bounds[-1], self.parts[0].shape[1]

    @property
    def in_memory(self) -> bool:
        return all(part.in_memory for part in self.parts)

    def read(self, rows: Index = ALL, columns: Index = ALL) -> Floats:
        wanted = range(self.shape[0])[rows] if isinstance(rows, slice) else rows
        width = len(range(self.shape[1])[columns] if isinstance(columns, slice) else columns)
        block = np.empty((len(wanted), width))
        for part, (top, bottom) in zip(self.parts, pairwise(self._bounds), strict=True):
            if isinstance(wanted, range):
                start, stop = max(top, wanted.start), min(bottom, wanted.stop)
                if start < stop:
                    here = slice(start - wanted.start, stop - wanted.start)
                    block[here] = part.read(slice(start - top, stop - top), columns)
            elif len(inside := np.flatnonzero((wanted >= top) & (wanted < bottom))):
                block[as_slice(inside)] = part.read(as_slice(wanted[inside] - top), columns)
        return block


def positions(index: Index, length: int) -> Ints:
    return np.arange(*index.indices(length)) if isinstance(index, slice) else index


def spans(length: int, step: int) -> list[slice]:
    """Consecutive slices of at most `step` that cover range(length)."""
    step = max(1, step)
    return [slice(start, min(start + step, length)) for start in range(0, length, step)]


def row_blocks(source: Source, cells: int = BLOCK_CELLS) -> list[slice]:
    return spans(source.shape[0], cells // max(1, source.shape[1]))


def column_blocks(source: Source, cells: int = BLOCK_CELLS) -> list[slice]:
    return spans(source.shape[1], cells // max(1, source.shape[0]))


def long_side_blocks(source: Source, cells: int = BLOCK_CELLS) -> list[tuple[slice, slice]]:
    """(rows, columns) of blocks that cut the longer side: the cheapest way to visit every cell once."""
    if source.shape[0] > source.shape[1]:
        return [(rows, ALL) for rows in row_blocks(source, cells)]
    return [(ALL, columns) for columns in column_blocks(source, cells)]
