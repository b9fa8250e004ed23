"""The singular value decomposition of a prepared matrix, by the cheapest route that keeps its digits."""

from dataclasses import dataclass

import numpy as np

from hdcli.core.arrays import Floats
from hdcli.core.blocks import BLOCK_CELLS, Source, row_blocks, spans
from hdcli.core.pca import iterative, lanczos
from hdcli.core.pca.lanczos import RESOLVED_RATIO
from hdcli.core.pca.passes import free_memory, gram, is_wide, product, room_for_each_thread, summed, upright
from hdcli.core.workers import Workers

_EPSILON = float(np.finfo(float).eps)
# Beyond this, a few eigenvectors cost less than all of them.
_LARGEST_DENSE_SIDE = 1000
# A squared singular value this far below the largest may be zero, for all that the Gram matrix shows.
_VISIBLE_RATIO = 1e-13
# The Gram matrix, its eigenvectors and LAPACK's workspace.
_DENSE_COPIES = 5


@dataclass(frozen=True, eq=False)
class Components:
    """The leading terms of X = U diag(d) V'."""

    squares: Floats  # (k,) d^2, descending
    scores: Floats  # (n, k) U diag(d)
    loadings: Floats  # (p, k) V


@dataclass(frozen=True, kw_only=True, eq=False)
class Spectrum:
    source: Source
    centred: bool
    offset: float
    squares: Floats  # squared singular values, descending, without those that are zero up to rounding
    vectors: Floats  # their singular vectors on the shorter side
    total: float  # the sum of all squared cells
    complete: bool  # whether `squares` are all that there are, or only the leading ones
    projections: Floats | None = None  # of the longer side's lines onto `vectors`, if already computed

    @staticmethod
    def unknown(source: Source, centred: bool, offset: float = 0.0) -> "Spectrum":
        """With no component found yet."""
        vectors = np.empty((min(source.shape), 0))
        return Spectrum(
            source=source,
            centred=centred,
            offset=offset,
            squares=np.empty(0),
            vectors=vectors,
            total=np.nan,
            complete=False,
        )

    @property
    def freedom(self) -> tuple[int, int]:
        """The shape, less the row that centring uses up."""
        return self.source.shape[0] - self.centred, self.source.shape[1]

    @property
    def tails(self) -> Floats:
        """The squared error left by 0, 1, .., all of the known components."""
        unknown = 0.0 if self.complete else max(self.total - self.squares.sum(), 0.0)
        return unknown + np.append(np.cumsum(self.squares[::-1])[::-1], 0.0)

    def reaching(self, count: int, workers: Workers, seed: int) -> "Spectrum":
        """This spectrum if its first `count` values are there and accurate, else one in which they are."""
        known = self.complete or count <= len(self.squares)
        if known and (self.squares[:count] >= RESOLVED_RATIO * self.squares[:1]).all():
            return self
        return leading_spectrum(
            self.source, count, workers, centred=self.centred, offset=self.offset, seed=seed
        )

    def loadings(self, count: int, workers: Workers) -> Floats:
        """Those of `components`. A tall matrix gives them without a pass."""
        if is_wide(self.source):
            return self.components(count, workers).loadings
        return self.vectors[:, :count] * conventional_signs(self.vectors[:, :count])

    def components(self, count: int, workers: Workers) -> Components:
        """The first `count`, or as many as there are. Each loading's largest entry is positive."""
        squares, short = self.squares[:count], self.vectors[:, :count].copy()
        workers.require(8 * len(squares) * sum(self.source.shape), f"Holding {len(squares):,} components")
        known = self.projections
        long = product(upright(self.source), short, workers) if known is None else known[:, :count].copy()
        values = np.sqrt(squares)
        if len(squares) and squares[-1] < RESOLVED_RATIO * squares[0]:
            # Rounding leaves a trace of the large components in the small ones; this removes it.
            long, triangle = np.linalg.qr(long)
            long *= np.copysign(values, np.diag(triangle))
        if is_wide(self.source):
            long /= values
            scores, loadings = short * values, long
        else:
            scores, loadings = long, short
        signs = conventional_signs(loadings)
        scores *= signs
        loadings *= signs
        return Components(squares, scores, loadings)


def conventional_signs(loadings: Floats) -> Floats:
    """The signs that make each column's first entry of largest size positive. Near ties count as ties."""
    signs = np.ones(loadings.shape[1])
    for index, column in enumerate(loadings.T):
        sizes = np.abs(column)
        signs[index] = np.copysign(1.0, column[np.argmax(sizes >= (1 - 1e-8) * sizes.max())])
    return signs


def whole_spectrum(
    source: Source, workers: Workers, *, centred: bool, accurate: int | None = None, offset: float = 0.0
) -> Spectrum:
    """Every singular value, from the Gram matrix of the shorter side.

    That squares the condition number, so QR takes over if any of the first `accurate` values would lose
    digits; with None, if the rank would be in doubt. `offset` is the Frobenius norm of what centring
    subtracted: the cells' rounding is relative to it.
    """
    tall = upright(source)
    width = tall.shape[1]
    workers.require(8 * _DENSE_COPIES * width**2, f"The whole spectrum of {width:,} components")
    squares, vectors = np.linalg.eigh(gram(tall, workers))
    most = min(source.shape[0] - centred, source.shape[1])
    squares, vectors = squares[::-1][:most], vectors[:, ::-1]
    visible = _VISIBLE_RATIO * squares[0]
    ratio = _VISIBLE_RATIO if accurate is None else RESOLVED_RATIO
    if (squares[:accurate] < ratio * squares[0]).any():
        _, values, rows = np.linalg.svd(_triangular_factor(tall, workers))
        squares, vectors, visible = values[:most] ** 2, rows.T, 0.0
    rank = np.count_nonzero(squares > max(visible, _rounding_floor(tall, squares[0], offset)))
    return Spectrum(
        source=source,
        centred=centred,
        offset=offset,
        squares=squares[:rank],
        vectors=vectors[:, :rank],
        total=float(squares[:rank].sum()),
        complete=True,
    )


def leading_spectrum(
    source: Source,
    count: int,
    workers: Workers,
    *,
    centred: bool,
    offset: float = 0.0,
    seed: int = 0,
    tolerance: float = iterative.TOLERANCE,
) -> Spectrum:
    """At least the first `count` singular values, or all that are not zero, each to full accuracy."""
    tall = upright(source)
    if not prefers_iteration(source, count, workers):
        return whole_spectrum(source, workers, centred=centred, accurate=count, offset=offset)
    workers.require(
        8 * (2 * lanczos.basis_size(count) * tall.shape[1] + 3 * count * tall.shape[0]), f"-k {count}"
    )
    total = float(summed(_sum_of_squares, tall, workers)[0])
    floor = _rounding_floor(tall, total, offset)
    vectors = iterative.leading_vectors(tall, count, total, floor, workers, seed, tolerance)
    # The values come from T itself, not from its square.
    projections = product(tall, vectors, workers)
    _, values, rotation = np.linalg.svd(_triangle(projections))
    rank = np.count_nonzero(values**2 > floor)
    return Spectrum(
        source=source,
        centred=centred,
        offset=offset,
        squares=values[:rank] ** 2,
        vectors=vectors @ rotation[:rank].T,
        total=total,
        complete=bool(rank < count),
        projections=projections @ rotation[:rank].T,
    )


def prefers_iteration(source: Source, count: int, workers: Workers) -> bool:
    width = min(source.shape)
    crowded = 8 * _DENSE_COPIES * width**2 > free_memory(source, workers)
    if crowded:
        return lanczos.basis_size(count) + 2 * count < width
    return width > _LARGEST_DENSE_SIDE and 25 * count < width


def _sum_of_squares(block: Floats) -> Floats:
    return np.einsum("ij,ij->", block, block).reshape(1)


def _rounding_floor(tall: Source, largest_square: float, offset: float) -> float:
    return (_EPSILON * ((4 + np.sqrt(tall.shape[0])) * np.sqrt(max(largest_square, 0.0)) + 2 * offset)) ** 2


def _triangular_factor(tall: Source, workers: Workers) -> Floats:
    """R of T = QR. It has T's singular values and right vectors, and is found block by block."""
    width = tall.shape[1]
    blocks = row_blocks(tall, max(BLOCK_CELLS, 2 * width**2))
    if not room_for_each_thread(2 * width, workers):
        return _piece_factor(row_blocks(tall, max(BLOCK_CELLS, width**2)), tall)
    pieces = [blocks[span] for span in spans(len(blocks), min(64, -(-len(blocks) // 4)))]
    factor: Floats = np.empty((0, width))
    for part in workers.distribute(_piece_factor, pieces, tall, label="Factorising"):
        factor = _triangle(np.vstack([factor, part])) if len(factor) else part
    return factor


def _piece_factor(blocks: list[slice], tall: Source) -> Floats:
    factor: Floats = np.empty((0, tall.shape[1]))
    for rows in blocks:
        factor = _triangle(np.vstack([factor, tall.read(rows)]))
    return factor


def _triangle(matrix: Floats) -> Floats:
    return np.asarray(np.linalg.qr(matrix, mode="r"))
