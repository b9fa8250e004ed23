"""Making the `Training` of any set of rows, with as much shared between folds as stays exact."""

from dataclasses import replace

import numpy as np
from scipy.linalg.lapack import dpstrf

from hdcli.core.arrays import Floats, Ints
from hdcli.core.blocks import BLOCK_CELLS, ArraySource, Subset, as_slice, spans
from hdcli.core.lasso.design import Design, Training, standardised, weighted_moments
from hdcli.core.lasso.problem import Problem
from hdcli.core.workers import Workers

# Below this size single precision saves no time.
SMALL_CELLS = 500_000
# Folds share the design of all rows unless that puts a column's mean this many of its spreads from zero.
_OFF_CENTRE = 5.0
# A variance found by subtraction is trusted down to this share of the variance over all rows.
_CANCELLATION = 1e-5
_STORED_GRAM_BYTES = 100 * 2**20
_COMPILER_BYTES = 100 * 2**20  # what loading Numba adds to the process


class Trainer:
    """`parts` are sets of rows that will be left out in turn; knowing them saves a pass over a tall matrix."""

    def __init__(self, problem: Problem, workers: Workers, parts: list[Ints] | None = None) -> None:
        self.problem, self._threads = problem, workers.threads
        (n, p), self._n_rows = problem.source.shape, len(problem.rows)
        self._spare = workers.spare_memory - _COMPILER_BYTES - 8 * n * p * problem.source.in_memory
        # Filled cells and the kept features differ between folds, so then each needs its own design.
        self._is_shared = not problem.recipe.fill and (problem.recipe.top_variable or p) >= p
        self.design = standardised(problem, problem.rows, workers)
        width = self.design.shape[0] + 1
        # Each fold's Gram matrix and its factor, in all under three copies, should take no more than the data.
        allowed = min(max(self._room, workers.spare_memory / (2 * self._threads)), 4 * n * p + 2**26)
        self.compresses = problem.is_gaussian and self._n_rows >= 2 * width and 24 * width**2 < allowed
        self._left_out: dict[bytes, Floats] = {}
        if self.compresses:
            self._whole = self._gram_of_all(parts or [], workers)
        else:
            self.design = self._cached(self.design, self._spare / 2, workers)

    @property
    def _room(self) -> float:
        return max(self._spare / (2 * self._threads), 2**24)

    def release(self) -> None:
        """Give up the rounded copy of the design."""
        if self.design.is_rounded:
            self.design = replace(self.design, cache=None)

    def training(self, rows: Ints) -> Training:
        is_whole = len(rows) == self._n_rows
        if is_whole and not self.compresses:
            return self._on(self.design, rows, self.design.varies.astype(float))
        if is_whole:
            return self._compressed(self.design, rows, self._whole.copy())
        shared = self._is_shared and (
            self._by_subtraction(rows) if self.compresses else self._reweighted(rows)
        )
        if shared:
            return shared
        design = standardised(self.problem, rows, Workers())
        if self.compresses:
            return self._compressed(design, rows, self._gram(rows, design))
        return self._on(self._cached(design, self._room, Workers()), rows, design.varies.astype(float))

    def _cached(self, design: Design, room: float, workers: Workers) -> Design:
        cells = design.shape[0] * design.shape[1]
        if cells <= SMALL_CELLS:
            return design.cached(np.float64, workers)
        return design.cached(np.float32, workers) if 4 * cells <= room else design

    def _reweighted(self, rows: Ints) -> Training | None:
        design, weights = self.design, self.problem.weights_on(rows)
        sources = (
            [ArraySource(design.fixed.T), design.features]
            if design.cache is None
            else [ArraySource(design.cache.T)]
        )
        parts = [weighted_moments(source, weights) for source in sources]
        mean = np.concatenate([part.mean for part in parts])
        spread = np.sqrt(np.concatenate([part.squares for part in parts]))
        if ((spread > 0) & (np.abs(mean) > _OFF_CENTRE * spread)).any():
            return None
        return self._on(design, rows, spread)

    def _on(self, design: Design, rows: Ints, spread: Floats) -> Training:
        problem, weights = self.problem, self.problem.weights_on(rows)
        factors = np.concatenate([np.zeros(len(design.fixed)), problem.factors[design.preparation.kept]])
        usable = (spread > 0) & np.isfinite(factors)
        usable[0] = True
        spread = np.where(spread > 0, spread, 1.0)
        offset = float(problem.y[0] @ weights) if problem.is_gaussian else 0.0
        return Training(
            design=design,
            family=problem.family,
            y=problem.y - offset,
            offset=offset,
            weights=weights,
            n_rows=len(rows),
            ids=np.flatnonzero(usable),
            spread=spread,
            norm=spread if problem.scale else np.where(factors > 0, 1 / design.scale, spread),
            factors=np.where(usable, factors, 0.0),
            l1_ratio=problem.l1_ratio,
            nonnegative=problem.nonnegative,
            room=self._room,
        )

    # Least squares sees tall data only through the weighted Gram matrix of the design and the target.

    def _gram(self, rows: Ints, design: Design) -> Floats:
        problem, ids = self.problem, np.arange(design.shape[0])
        y = problem.y[0] - self._target_center
        gram = np.zeros((len(ids) + 1,) * 2)
        for piece in spans(len(rows), max(256, BLOCK_CELLS // len(ids))):
            index = as_slice(rows[piece])
            block = np.column_stack([design.fixed[:, index].T, design.features.read(index), y[index]])
            if np.ptp(problem.weights[index]) > 0 or problem.weights[index][0] != 1:
                block *= np.sqrt(problem.weights[index])[:, None]
            gram += block.T @ block
        return gram

    def _gram_of_all(self, parts: list[Ints], workers: Workers) -> Floats:
        rows, width = self.problem.rows, self.design.shape[0] + 1
        self._target_center = float(self.problem.y[0] @ self.problem.weights_on(rows))
        fits = 8 * width**2 * len(parts) <= min(_STORED_GRAM_BYTES, self._room)
        if self._is_shared and fits and sum(map(len, parts)) == len(rows):
            grams = list(workers.map(self._gram, parts, self.design))
            self._left_out = {part.tobytes(): gram for part, gram in zip(parts, grams, strict=True)}
            return sum(grams, np.zeros(()))
        pieces = [rows[piece] for piece in spans(len(rows), max(4 * width, 4 * BLOCK_CELLS // width))]
        return sum(workers.map(self._gram, pieces, self.design), np.zeros(()))

    def _by_subtraction(self, rows: Ints) -> Training | None:
        others = np.setdiff1d(self.problem.rows, rows, assume_unique=True)
        if len(others) >= len(rows):
            gram = self._gram(rows, self.design)
        else:
            left_out = self._left_out.get(others.tobytes())
            gram = self._whole - (self._gram(others, self.design) if left_out is None else left_out)
        squares = gram.diagonal() - gram[0] ** 2 / gram[0, 0]
        doubtful = np.flatnonzero(squares < _CANCELLATION * self._whole.diagonal())[1:]
        first = len(self.design.fixed)
        if len(doubtful):
            if doubtful[0] < first or doubtful[-1] == len(gram) - 1:
                return None
            columns = Subset(self.design.features, columns=doubtful - first)
            if weighted_moments(columns, self.problem.weights_on(rows)).squares.any():
                return None
            gram[doubtful] = gram[:, doubtful] = 0.0  # constant on these rows
        return self._compressed(self.design, rows, gram)

    def _compressed(self, design: Design, rows: Ints, gram: Floats) -> Training:
        """The same least-squares problem on at most P + 1 rows, which have the same means and covariances.

        The Gram matrix is used up.
        """
        covariance = np.divide(gram, gram[0, 0], out=gram)
        mean = covariance[0].copy()
        for row, center in zip(covariance, mean, strict=True):
            row -= center * mean
        spread = np.sqrt(np.maximum(covariance.diagonal(), 0.0)) * np.append(design.varies, True)
        spread[0] = 0.0
        inverse = np.divide(1, spread, out=np.zeros(len(spread)), where=spread > 0)
        covariance *= inverse
        covariance *= inverse[:, None]
        lower, pivots, rank, _ = dpstrf(covariance.T, lower=True, overwrite_a=True)
        root = np.zeros((len(mean), rank + 1))
        for position, column in enumerate(pivots - 1):
            known = min(position + 1, rank)
            root[column, 1 : known + 1] = lower[position, :known]
        # A reflection that takes the first row, which is empty, to the vector of ones centres every column.
        m, totals = rank + 1, root.sum(axis=1)
        root[:, 1:] -= totals[:, None] / max(m - np.sqrt(m), 1e-9)
        root[:, 0] = totals / np.sqrt(m)
        root *= np.sqrt(m) * spread[:, None]
        root[:-1] += mean[:-1, None]
        columns = root[:-1]
        is_worth_rounding = columns.size > SMALL_CELLS and self.problem.l1_ratio > 0
        cache = columns.astype(np.float32) if is_worth_rounding else columns
        training = self._on(replace(design, cache=cache, unrounded=columns), rows, spread[:-1])
        return replace(training, y=root[-1:], weights=np.full(m, 1 / m), is_compressed=True)
