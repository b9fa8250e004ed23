"""Passes over a matrix in blocks of its longer side, so that wide and tall data share every algorithm."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from hdcli.core.arrays import Floats
from hdcli.core.blocks import BLOCK_CELLS, Source, Transposed, row_blocks, spans
from hdcli.core.workers import Workers

# A piece of a sum returns one result for many blocks, which keeps a cluster's traffic small.
_FEWEST_PIECES = 8
_MOST_BLOCKS_IN_PIECE = 64
# Adding a block's products to the Gram matrix is cheap only beside this many rows' worth of work.
_GRAM_BLOCK_ROWS = 512


def is_wide(source: Source) -> bool:
    return source.shape[1] >= source.shape[0]


def upright(source: Source) -> Source:
    """The matrix or its transpose, whichever is tall."""
    return Transposed(source) if is_wide(source) else source


def summed(
    function: Callable[..., Floats],
    tall: Source,
    workers: Workers,
    *shared: Any,
    cells: int = BLOCK_CELLS,
    label: str | None = None,
) -> Floats:
    """The sum of `function(rows, tall, *shared)` over blocks of rows."""
    blocks = row_blocks(tall, cells)
    per_piece = min(-(-len(blocks) // _FEWEST_PIECES), _MOST_BLOCKS_IN_PIECE * BLOCK_CELLS // cells)
    pieces = [blocks[span] for span in spans(len(blocks), per_piece)]
    parts = workers.distribute(_piece_sum, pieces, function, tall, *shared, label=label)
    total = next(parts)
    for part in parts:
        total += part
    return total


def _piece_sum(blocks: list[slice], function: Callable[..., Floats], tall: Source, *shared: Any) -> Floats:
    total = function(blocks[0], tall, *shared)
    for rows in blocks[1:]:
        total += function(rows, tall, *shared)
    return total


def gram(tall: Source, workers: Workers) -> Floats:
    """T'T."""
    width = tall.shape[1]
    if room_for_each_thread(width, workers):
        cells = max(BLOCK_CELLS, _GRAM_BLOCK_ROWS * width)
        return summed(_block_gram, tall, workers, cells=cells, label="Multiplying")
    # Mirroring and adding a block's products takes one thread, so the blocks are as long as memory allows.
    cells = min(4 * width**2, (free_memory(tall, workers) - 16 * width**2) // 32)
    return _piece_sum(row_blocks(tall, max(cells, BLOCK_CELLS)), _block_gram, tall)


def _block_gram(rows: slice, tall: Source) -> Floats:
    block = tall.read(rows)
    return block.T @ block


def room_for_each_thread(width: int, workers: Workers) -> bool:
    """Whether square results are small enough for many to be in flight. If not, BLAS takes the threads."""
    return width <= 1500 and 8 * width**2 * (3 * workers.threads + 2) <= workers.spare_memory // 2


def product(source: Source, factor: Floats, workers: Workers) -> Floats:
    """source @ factor, for a factor of few columns."""
    result = np.zeros((source.shape[0], factor.shape[1]))
    blocks = row_blocks(upright(source))
    if is_wide(source):
        for part in workers.map(lambda columns: source.read(columns=columns) @ factor[columns], blocks):
            result += part
    else:
        for rows, part in zip(
            blocks, workers.map(lambda rows: source.read(rows) @ factor, blocks), strict=True
        ):
            result[rows] = part
    return result


class Projected(NamedTuple):
    """The lines of the longer side."""

    values: Floats  # along some vectors
    squares: Floats  # of their whole lengths


def projected(tall: Source, vectors: Floats, workers: Workers) -> Projected:
    lines = Projected(np.empty((tall.shape[0], vectors.shape[1])), np.empty(tall.shape[0]))
    vectors = np.ascontiguousarray(vectors)

    def fill(rows: slice) -> None:
        block = tall.read(rows)
        np.matmul(block, vectors, out=lines.values[rows])
        np.einsum("ij,ij->i", block, block, out=lines.squares[rows])

    list(workers.map(fill, row_blocks(tall)))
    return lines


def free_memory(source: Source, workers: Workers) -> int:
    return workers.spare_memory - (8 * source.shape[0] * source.shape[1] if source.in_memory else 0)
