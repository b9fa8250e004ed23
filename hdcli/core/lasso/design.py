"""The standardised design, and one set of training rows on it."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from hdcli.core.arrays import Bools, Floats, Ints
from hdcli.core.blocks import (
    ALL,
    BLOCK_CELLS,
    ArraySource,
    Index,
    Source,
    Subset,
    as_slice,
    long_side_blocks,
    spans,
)
from hdcli.core.lasso import kernels
from hdcli.core.lasso.columns import Columns, StreamedColumns
from hdcli.core.lasso.families import Family
from hdcli.core.lasso.problem import Models, Problem
from hdcli.core.moments import Moments
from hdcli.core.preparation import Preparation, fit_preparation
from hdcli.core.workers import Workers


@dataclass(frozen=True, kw_only=True, eq=False)
class Design:
    """P columns over all rows: ones, the covariates, then the kept features, centred and scaled."""

    fixed: Floats  # (1 + q, n) the columns before the features
    features: Source
    preparation: Preparation  # of the features
    raw: Source | None  # before it, if products with them can be centred and scaled afterwards
    center: Floats  # (P,)
    scale: Floats
    varies: Bools
    cache: Floats | None = None  # (P, n) all columns, perhaps rounded; it stands in for the rest
    unrounded: Floats | None = None  # the cache in full precision, where the source cannot give it

    @property
    def shape(self) -> tuple[int, int]:
        """(P, n)."""
        return (len(self.center), self.fixed.shape[1]) if self.cache is None else self.cache.shape

    @property
    def is_rounded(self) -> bool:
        return self.cache is not None and self.cache.dtype == np.float32

    def cached(self, dtype: type, workers: Workers) -> "Design":
        cache: Floats = np.empty(self.shape, dtype)
        cache[: len(self.fixed)] = self.fixed

        def copy(where: tuple[slice, slice]) -> None:
            with np.errstate(over="ignore"):
                cache[len(self.fixed) :][where[::-1]] = self.features.read(*where).T

        list(workers.map(copy, long_side_blocks(self.features, BLOCK_CELLS // 4)))
        return replace(self, cache=cache)

    def blocks(self) -> Iterator[tuple[slice, slice, Floats]]:
        """(columns, rows, their values with a column in each row), covering the design once."""
        if self.cache is not None:
            yield ALL, ALL, self.cache
            return
        first = len(self.fixed)
        yield slice(first), ALL, self.fixed
        for rows, columns in long_side_blocks(self.features):
            start, stop, _ = columns.indices(self.features.shape[1])
            yield slice(first + start, first + stop), rows, self.features.read(rows, columns).T

    def correlate(self, vectors: Floats, dtype: type = float) -> Floats:
        """(M, P): each of M vectors times every column."""
        if self.cache is not None:
            size = float(np.abs(vectors).max()) or 1.0  # single precision has a narrow range
            products: Floats = ((vectors / size).astype(self.cache.dtype) @ self.cache.T).astype(
                dtype, copy=False
            )
            return np.multiply(products, size, out=products)
        out: Floats = np.zeros((len(vectors), self.shape[0]), dtype)
        if self.raw is None:
            for columns, rows, block in self.blocks():
                out[:, columns] += vectors[:, rows] @ block.T
            return out
        first, center, scale = len(self.fixed), self.preparation.center, self.preparation.scale
        out[:, :first] = vectors @ self.fixed.T
        for rows, columns in long_side_blocks(self.raw):
            part = vectors[:, rows] @ self.raw.read(rows, columns)
            part -= np.outer(vectors[:, rows].sum(axis=1), center[columns])
            out[:, first:][:, columns] += part / scale[columns]
        return out

    def combine(self, coefficients: Floats) -> Floats:
        """(K, n): all columns times the coefficients."""
        eta = np.zeros((len(coefficients), self.shape[1]))
        for columns, rows, block in self.blocks():
            eta[:, rows] += coefficients[:, columns] @ block
        return eta

    def read(self, ids: Ints, rows: Index = ALL) -> Floats:
        """Some columns, in ascending order, one in each row."""
        if self.cache is not None:
            return np.asarray(self.cache[ids][:, rows], dtype=float)
        first = len(self.fixed)
        fixed, wanted = self.fixed[:, rows][ids[ids < first]], ids[ids >= first] - first
        out = np.empty((len(ids), fixed.shape[1]))
        out[: len(fixed)] = fixed
        for part in spans(len(wanted), max(64, BLOCK_CELLS // out.shape[1])):
            out[len(fixed) :][part] = self.features.read(rows, as_slice(wanted[part])).T
        return out

    def columns(self, ids: Ints, room: float) -> Columns | StreamedColumns:
        """A working set, within `room` bytes."""
        if self.cache is not None:
            return Columns(self.cache, ids)
        if 8 * len(ids) * self.shape[1] > room:
            return StreamedColumns(partial(self._row_blocks, ids))
        values = np.empty((len(ids), self.shape[1]))
        for rows, block in self._row_blocks(ids):
            values[:, rows] = block.values
        return Columns(values, np.arange(len(ids)))

    def _row_blocks(self, ids: Ints) -> Iterator[tuple[slice, Columns]]:
        n = self.shape[1]
        for rows in spans(n, n if n < self.shape[0] else BLOCK_CELLS // len(ids)):
            yield rows, Columns(self.read(ids, rows), np.arange(len(ids)))


def weighted_moments(source: Source, weights: Floats) -> Moments:
    """In one pass, about a row that counts, so that a column constant on those rows has no spread at all."""
    row = int(weights.argmax())
    shift = np.array(source.read(slice(row, row + 1))[0], dtype=float)
    first, second = np.zeros((2, len(shift)))
    for rows, columns in [(ALL, ALL)] if _is_cache(source) else long_side_blocks(source):
        block = np.ascontiguousarray(source.read(rows, columns).T)
        kernels.shifted_sums(block, weights[rows], shift[columns], first[columns], second[columns])
    return Moments(np.ones(len(shift), dtype=int), shift + first, np.maximum(second - first**2, 0.0))


def _is_cache(source: Source) -> bool:
    return isinstance(source, ArraySource) and source.values.flags.f_contiguous


def standardised(problem: Problem, rows: Ints, workers: Workers) -> Design:
    """The design with everything learned from these rows alone."""
    n, weights = len(problem.weights), problem.weights_on(rows)
    source, known = (
        (problem.source, problem.moments) if len(rows) == n else (Subset(problem.source, rows), None)
    )
    preparation = fit_preparation(
        source, replace(problem.recipe, center=True, scale=True, ddof=0), workers, known
    )
    if np.ptp(weights[rows]) > 0:
        filled = replace(preparation, center=0 * preparation.center, scale=np.ones(len(preparation.kept)))
        preparation = _rescaled(preparation, weighted_moments(filled.apply(problem.source), weights))
    none = np.empty(0)
    covariates = Preparation(
        kept=np.arange(problem.covariates.shape[1]), fill=None, center=none, scale=none, constant=none > 0
    )
    covariates = _rescaled(covariates, weighted_moments(ArraySource(problem.covariates), weights))
    return Design(
        fixed=np.vstack([np.ones(n), covariates.apply(ArraySource(problem.covariates)).read().T]),
        features=preparation.apply(problem.source),
        preparation=preparation,
        raw=problem.source if _commutes(preparation, problem.source) else None,
        center=np.concatenate([[0.0], covariates.center, preparation.center]),
        scale=np.concatenate([[1.0], covariates.scale, preparation.scale]),
        varies=np.concatenate([[True], ~covariates.constant, ~preparation.constant]),
    )


def _commutes(preparation: Preparation, source: Source) -> bool:
    """Centring a product cancels as many digits as the mean has above the spread."""
    is_whole = preparation.fill is None and len(preparation.kept) == source.shape[1]
    return is_whole and bool((np.abs(preparation.center) <= 100 * preparation.scale).all())


def _rescaled(preparation: Preparation, moments: Moments) -> Preparation:
    scale = np.where(moments.constant, 1.0, np.sqrt(moments.variance(0)))
    return replace(preparation, center=moments.mean, scale=scale, constant=moments.constant)


@dataclass(frozen=True, kw_only=True, eq=False)
class Path:
    """Solutions on a design's own scale."""

    ids: Ints  # (W,) the columns that any of them uses, ascending
    coefficients: Floats  # (L, K, W)
    violations: Floats  # (L,) of the optimality conditions, as a share of the penalty

    def take(self, steps: Index) -> "Path":
        return Path(ids=self.ids, coefficients=self.coefficients[steps], violations=self.violations[steps])

    def sizes(self, training: "Training") -> Ints:
        """How many penalised columns each solution uses."""
        return self.coefficients[:, :, training.factors[self.ids] > 0].any(axis=1).sum(axis=1)

    @staticmethod
    def joined(parts: "list[Path]") -> "Path":
        used = [part.coefficients.any(axis=(0, 1)) | (part.ids == 0) for part in parts]
        ids = np.unique(np.concatenate([part.ids[own] for part, own in zip(parts, used, strict=True)]))
        violations = np.concatenate([part.violations for part in parts])
        coefficients, start = np.zeros((len(violations), parts[0].coefficients.shape[1], len(ids))), 0
        for part, own in zip(parts, used, strict=True):
            stop = start + len(part.violations)
            coefficients[start:stop, :, np.searchsorted(ids, part.ids[own])] = part.coefficients[:, :, own]
            start = stop
        return Path(ids=ids, coefficients=coefficients, violations=violations)


@dataclass(frozen=True, kw_only=True, eq=False)
class Training:
    """One fit's view of a design that it may share with others.

    Rows that it leaves out have weight 0. Standardising on its own rows is the same as multiplying each
    column's penalty by the column's spread on those rows, so no column is copied.
    """

    design: Design
    family: Family
    y: Floats  # (K, n), less `offset`
    offset: float
    weights: Floats  # (n,) summing to 1
    n_rows: int  # that it was trained on
    ids: Ints  # the columns that it may use, ascending
    spread: Floats  # (P,) each column's standard deviation on the training rows
    norm: Floats  # (P,) the penalty applies to norm * coefficient
    factors: Floats  # (P,) 0 for unpenalised columns
    l1_ratio: float
    nonnegative: bool
    room: float  # bytes that the fit may allocate
    is_compressed: bool = False  # its rows are combinations of the samples

    @property
    def free(self) -> Ints:
        """The unpenalised columns."""
        return self.ids[self.factors[self.ids] == 0]

    @property
    def penalised(self) -> Ints:
        return self.ids[self.factors[self.ids] > 0]

    @property
    def null_curvature(self) -> float:
        """The loss's mean curvature at the fit of the intercept alone."""
        mean = (self.y @ self.weights)[:, None]
        curvature = self.family.curvature(mean, np.ones(1))
        return float(np.mean([curvature.within(output) for output in range(len(mean))]))

    def exact(self) -> "Training":
        design = self.design
        return replace(self, design=replace(design, cache=design.unrounded)) if design.is_rounded else self

    def models(self, path: Path) -> Models:
        design, first = self.design, len(self.design.fixed)
        slopes = path.coefficients / design.scale[path.ids]
        n_fixed = np.searchsorted(path.ids, first)
        fixed = np.zeros((*slopes.shape[:2], first))
        fixed[:, :, path.ids[:n_fixed]] = slopes[:, :, :n_fixed]
        fixed[:, :, 0] += self.offset - slopes @ design.center[path.ids]
        if fixed.shape[1] > 1:  # only differences between classes are determined
            fixed -= fixed.mean(axis=1, keepdims=True)
        features, fill = path.ids[n_fixed:] - first, design.preparation.fill
        return Models(
            features=design.preparation.kept[features],
            fill=None if fill is None else fill[features],
            fixed=fixed,
            slopes=slopes[:, :, n_fixed:],
        )
