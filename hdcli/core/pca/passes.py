"""Passes over a matrix in blocks of its longer side, so that wide and tall data share every algorithm."""

from collections.abc import Callable
from typing import Any

import numpy as np

from hdcli.core.arrays import Floats
from hdcli.core.blocks import BLOCK_CELLS, ArraySource, Source, Transposed, row_blocks, spans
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
    """The sum of `function(block, *shared)` over blocks of rows."""
    blocks = row_blocks(tall, cells)
    per_piece = min(-(-len(blocks) // _FEWEST_PIECES), _MOST_BLOCKS_IN_PIECE * BLOCK_CELLS // cells)
    pieces = [blocks[span] for span in spans(len(blocks), per_piece)]
    parts = workers.distribute(_piece_sum, pieces, function, tall, *shared, label=label)
    total = next(parts)
    for part in parts:
        total += part
    return total


def _piece_sum(blocks: list[slice], function: Callable[..., Floats], tall: Source, *shared: Any) -> Floats:
    total = function(tall.read(blocks[0]), *shared)
    for rows in blocks[1:]:
        total += function(tall.read(rows), *shared)
    return total


def gram(tall: Source, workers: Workers) -> Floats:
    """T'T."""
    width = tall.shape[1]
    cells = max(BLOCK_CELLS, _GRAM_BLOCK_ROWS * width)
    if room_for_each_thread(width, workers):
        return summed(_block_gram, tall, workers, cells=cells, label="Multiplying")
    return _piece_sum(row_blocks(tall, cells), _block_gram, tall)


def _block_gram(block: Floats) -> Floats:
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


def free_memory(source: Source, workers: Workers) -> int:
    return workers.spare_memory - (8 * source.shape[0] * source.shape[1] if source.in_memory else 0)


def single_precision_copy(tall: Source, factor: float, workers: Workers) -> Source:
    """A view's cells times a factor, computed once for many passes."""
    values = np.empty(tall.shape, np.float32)
    list(workers.map(lambda rows: np.multiply(tall.read(rows), factor, out=values[rows]), row_blocks(tall)))
    return ArraySource(values)
