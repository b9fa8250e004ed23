"""What is learned from training rows before a fit: fill values, kept columns, centre and scale."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from hdcli.core.arrays import Bools, Floats, Ints
from hdcli.core.blocks import ALL, Index, Source, Subset, View, column_blocks
from hdcli.core.moments import Moments, column_moments
from hdcli.core.store import by_columns
from hdcli.core.workers import Workers


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """The steps, in their order."""

    fill: Literal["mean", "median"] | None = None  # None leaves the gaps
    top_variable: int | None = None
    center: bool = False
    scale: bool = False
    ddof: int = 1  # the scale is the standard deviation with divisor n - ddof


@dataclass(frozen=True, kw_only=True, eq=False)
class Preparation:
    """A fitted recipe. Every array has one entry per kept column."""

    kept: Ints  # positions in the source, ascending
    fill: Floats | None
    center: Floats  # 0 without centring
    scale: Floats  # 1 without scaling, and for constant columns
    constant: Bools  # with centring, these columns become exactly 0

    def apply(self, source: Source) -> Source:
        """A lazy view of any rows with the training columns. Its blocks are fresh arrays."""
        all_kept = len(self.kept) == source.shape[1]
        return Prepared(source if all_kept else Subset(source, columns=self.kept), self)


@dataclass(frozen=True, eq=False)
class Prepared(View):
    preparation: Preparation

    def read(self, rows: Index = ALL, columns: Index = ALL) -> Floats:
        fitted = self.preparation
        center, scale = fitted.center[columns], fitted.scale[columns]
        block = self.base.read(rows, columns) - center
        if fitted.fill is not None:
            np.copyto(block, fitted.fill[columns] - center, where=np.isnan(block))
        if (scale != 1).any():
            block /= scale
        silent = np.flatnonzero(fitted.constant[columns] & (center != 0))
        block[:, silent] *= 0.0
        return block


def fit_preparation(
    source: Source, recipe: Recipe, workers: Workers, moments: Moments | None = None
) -> Preparation:
    """Learn the recipe from all rows of the source, whose moments the caller may already have."""
    moments = moments or column_moments(source, workers)
    n, p = source.shape
    fill = None
    if recipe.fill:
        fill = moments.mean if recipe.fill == "mean" else _medians(source, workers)
        moments = moments.merged(Moments(n - moments.count, fill, np.zeros(p)))
    kept = most_variable(moments, recipe.top_variable)
    moments = moments.take(kept)
    constant = moments.constant
    return Preparation(
        kept=kept,
        fill=None if fill is None else fill[kept],
        center=moments.mean if recipe.center else np.zeros(len(kept)),
        scale=np.where(recipe.scale & ~constant, np.sqrt(moments.variance(recipe.ddof)), 1.0),
        constant=constant,
    )


def most_variable(moments: Moments, count: int | None) -> Ints:
    """Positions, ascending, of the columns with the largest variance. Ties go to the earlier column."""
    if count is None or count >= len(moments.count):
        return np.arange(len(moments.count))
    return np.sort(np.argsort(-moments.variance(), kind="stable")[:count])


def _medians(source: Source, workers: Workers) -> Floats:
    source = by_columns(source, "the input", workers)

    def block_medians(columns: slice) -> Floats:
        ordered = np.sort(source.read(columns=columns), axis=0)  # gaps sort last
        observed = np.count_nonzero(~np.isnan(ordered), axis=0)
        middle = np.take_along_axis(ordered, np.stack([(observed - 1) // 2, observed // 2]), axis=0)
        return np.nan_to_num(middle.mean(axis=0))

    return np.concatenate(list(workers.map(block_medians, column_blocks(source))))
