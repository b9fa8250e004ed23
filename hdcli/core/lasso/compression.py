"""Least squares sees tall data only through the weighted Gram matrix of the design and the target.

Its Cholesky factor serves as a design of at most P + 1 rows, on which every fit is the same. Half of that design
is zero. A Gram matrix here is its lower triangle, with the target last.
"""

from dataclasses import dataclass, replace

import numpy as np

from hdcli.core.arrays import Floats, Ints
from hdcli.core.blocks import BLOCK_CELLS, Subset, as_slice, spans
from hdcli.core.lasso.design import Design, weighted_moments
from hdcli.core.lasso.lapack import add_gram, pivoted_cholesky
from hdcli.core.lasso.problem import Problem
from hdcli.core.workers import Workers

# A variance found by subtraction is trusted down to this share of the variance over all rows.
_CANCELLATION = 1e-5
_MOST_STORED_BYTES = 100 * 2**20


@dataclass(frozen=True, eq=False)
class Compressed:
    design: Design
    y: Floats  # (1, m) centred; the m rows have equal weight
    spread: Floats  # (P,) 0 for the intercept


class Grams:
    """The Gram matrix of all rows, and from it that of any of them. `parts` are sets that will be left out in turn."""

    def __init__(
        self, problem: Problem, design: Design, parts: list[Ints], room: float, workers: Workers
    ) -> None:
        self._problem, self._design, self._rows = problem, design, problem.rows
        self._center = float(problem.y[0] @ problem.weights_on(self._rows))
        width, n = design.shape[0] + 1, len(self._rows)
        are_kept = sum(map(len, parts)) == n and 8 * width**2 * len(parts) <= min(_MOST_STORED_BYTES, room)
        if not are_kept:
            parts = [self._rows[piece] for piece in spans(n, -(-n // workers.threads))]
        grams = list(workers.map(self.of, parts, design))
        self._left_out = {
            (part[0], len(part)): (part, gram) for part, gram in zip(parts, grams, strict=True) if are_kept
        }
        self._whole = grams[0].copy() if are_kept else grams[0]
        for gram in grams[1:]:
            self._whole += gram
        self.n_bytes = self._whole.nbytes * (1 + len(self._left_out))

    def of(self, rows: Ints, design: Design) -> Floats:
        return self._added(np.zeros((design.shape[0] + 1,) * 2), rows, design, 1.0)

    def _added(self, gram: Floats, rows: Ints, design: Design, factor: float) -> Floats:
        problem = self._problem
        for piece in spans(len(rows), max(128, BLOCK_CELLS // 2 // len(gram))):
            index = as_slice(rows[piece])
            y, weights = problem.y[0, index] - self._center, problem.weights[index]
            block = np.column_stack([design.fixed[:, index].T, design.features.read(index), y])
            if (weights != 1).any():
                block *= np.sqrt(weights)[:, None]
            add_gram(gram, block, factor)
        return gram

    def shared(self, rows: Ints) -> Floats | None:
        """Of these rows on the design of all rows, unless that would lose digits."""
        design, others = self._design, np.setdiff1d(self._rows, rows, assume_unique=True)
        if not len(others):
            return self._whole.copy()
        part, left_out = self._left_out.get((others[0], len(others)), (rows, self._whole))
        if np.array_equal(part, others):
            gram = self._whole - left_out
        elif len(others) < len(rows):
            gram = self._added(self._whole.copy(), others, design, -1.0)
        else:
            gram = self.of(rows, design)
        doubtful = np.flatnonzero(_squares(gram) < _CANCELLATION * self._whole.diagonal())[1:]
        if len(doubtful):
            first = len(design.fixed)
            if doubtful[0] < first or doubtful[-1] == len(gram) - 1:
                return None
            columns = Subset(design.features, columns=doubtful - first)
            if weighted_moments(columns, self._problem.weights_on(rows)).squares.any():
                return None
            gram[doubtful] = gram[:, doubtful] = 0.0  # constant on these rows
        return gram


def _squares(gram: Floats) -> Floats:
    """Of each column about its mean."""
    return gram.diagonal() - gram[:, 0] ** 2 / gram[0, 0]


def compressed(design: Design, gram: Floats, dtype: type) -> Compressed:
    """The Gram matrix is used up."""
    total = float(gram[0, 0])
    spread = np.sqrt(np.maximum(_squares(gram), 0.0) / total) * np.append(design.varies, True)
    # The intercept is made the first pivot. Eliminating it centres the others, which then have unit variance.
    units = spread.copy()
    units[0] = 0.5 / np.sqrt((gram.diagonal() / np.where(spread > 0, spread, np.inf) ** 2).max() / total + 1)
    inverse = np.divide(1, units * np.sqrt(total), out=np.zeros(len(units)), where=units > 0)
    gram *= inverse
    gram *= inverse[:, None]
    order, rank = pivoted_cholesky(gram, len(gram) * float(np.finfo(float).eps))
    lengths = np.minimum(np.argsort(order) + 1, rank)
    columns: Floats = np.zeros((len(gram) - 1, rank), dtype)
    y = np.zeros((1, rank))
    for row, column in zip(gram, order, strict=True):
        into, length = columns[column] if column < len(columns) else y[0], lengths[column]
        into[:length] = row[:length] * (units[column] * np.sqrt(rank))
    y[0, 0] = spread[0] = 0.0
    return Compressed(replace(design, cache=columns, lengths=lengths[:-1]), y, spread[:-1])
