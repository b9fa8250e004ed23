"""P-values by multiple sample splitting with the median rule (Meinshausen, Meier and Buehlmann, 2009)."""

from dataclasses import dataclass

import numpy as np

from hdcli.core.arrays import Floats, Ints
from hdcli.core.blocks import BLOCK_CELLS, ArraySource, Source, Subset, spans
from hdcli.core.lasso.families import Family
from hdcli.core.lasso.fitters import adapted
from hdcli.core.lasso.folds import grouped, shuffled
from hdcli.core.lasso.lapack import add_gram
from hdcli.core.lasso.memory import Allowance
from hdcli.core.lasso.outcome import Splits
from hdcli.core.lasso.path import Tracer
from hdcli.core.lasso.plan import Splitting
from hdcli.core.lasso.problem import Problem
from hdcli.core.lasso.trainer import Trainer
from hdcli.core.preparation import Recipe, fit_preparation
from hdcli.core.tails import student_p

_STEPS = 0.9 ** np.arange(1, 45)
_SPLIT_STREAM = 1
_MOST_INFLATION = 1e11  # of a variance by the other columns; past it they count as collinear


@dataclass(frozen=True, eq=False)
class _Split:
    counted: Ints  # the features that count as selected on the first half
    tested: Ints
    p_values: Floats | None  # on the second half, after Bonferroni's adjustment; None without a unique fit


def most_selected(problem: Problem) -> int:
    """A third of the second half. Wald tests of a logistic fit need some five rows of each class a feature."""
    rows = problem.rows
    if problem.family.name == "binomial":
        positives = int(problem.y[0, rows].sum())
        return max(1, min(positives, len(rows) - positives) // 10)
    return max(1, len(rows) // 6)


def split_repeatedly(trainer: Trainer, splitting: Splitting, tolerance: float) -> Splits:
    p = trainer.problem.source.shape[1]
    results = list(
        trainer.workers.distribute(
            _split,
            range(splitting.count),
            trainer.portable(),
            splitting,
            tolerance,
            label="Splitting the sample",
        )
    )
    counts = np.bincount(np.concatenate([split.counted for split in results]), minlength=p)
    seen = np.unique(np.concatenate([split.tested for split in results]))
    table = np.ones((splitting.count, len(seen)))
    for row, split in zip(table, results, strict=True):
        row[np.searchsorted(seen, split.tested)] = 1.0 if split.p_values is None else split.p_values
    adjusted = np.ones(p)
    adjusted[seen] = np.minimum(1.0, 2 * np.sort(table, axis=0)[(splitting.count - 1) // 2])
    return Splits(
        frequencies=counts / splitting.count,
        p_values=adjusted if splitting.test else None,
        most=most_selected(trainer.problem),
        n_untestable=sum(split.p_values is None for split in results) if splitting.test else 0,
    )


def _split(number: int, trainer: Trainer, splitting: Splitting, tolerance: float) -> _Split:
    problem, draw = trainer.problem, (splitting.strata, 2, splitting.seed, _SPLIT_STREAM, number)
    half = shuffled(*draw) if splitting.groups is None else grouped(splitting.groups, *draw)
    first, second = problem.rows[half == 1], problem.rows[half == 0]
    means, none = problem.y @ problem.weights_on(first), np.empty(0, dtype=int)
    if not problem.is_gaussian and (
        means.min() <= 0 or (problem.family.has_classes and means.max() > 1 - 1e-12)
    ):
        return _Split(none, none, None)
    training = trainer.training(first)
    tracer = Tracer(adapted(training) if splitting.adaptive else training)
    if not tracer.lambda_max:
        return _Split(none, none, np.empty(0))
    path = tracer.follow(tracer.lambda_max * _STEPS, tolerance, most_selected(problem))
    models = training.models(path)
    del tracer
    # Where the limit would let in most features, being selected would say nothing.
    few = path.sizes(training) <= -(-len(training.penalised) // 3)
    counted = models.take(np.flatnonzero(np.logical_and.accumulate(few))[-1:]).features
    if not splitting.test:
        return _Split(counted, none, None)
    tested = models.take(slice(-1, None)).features
    p_values = _wald_p_values(problem, second, tested, training.allowance)
    return _Split(counted, tested, None if p_values is None else np.minimum(1.0, len(tested) * p_values))


def _wald_p_values(problem: Problem, rows: Ints, features: Ints, allowance: Allowance) -> Floats | None:
    """Two-sided t-tests in the unpenalised fit. Counts and classes may be overdispersed, never underdispersed."""
    if not len(features):
        return np.empty(0)
    weights, y = problem.weights_on(rows)[rows], problem.y[:, rows]
    fixed = np.column_stack(
        [np.ones(len(rows)), _standard(ArraySource(problem.covariates[rows]), allowance).read()]
    )
    basis, sizes, _ = np.linalg.svd(fixed, full_matrices=False)  # a rare level may be absent from this half
    basis = basis[:, sizes > 1e-8 * sizes[0]] * np.sqrt(len(rows))
    df = len(rows) - basis.shape[1] - len(features)
    if df <= 0:
        return None
    allowance.require(32 * len(features) ** 2, f"Testing {len(features):,} selected features")
    selected = _standard(Subset(problem.source, rows, features), allowance)
    y = y - y @ weights if problem.is_gaussian else y
    if (fit := _unpenalised(problem.family, basis, selected, y, weights)) is None:
        return None
    b, variances, pearson = fit
    dispersion = max(pearson / df, 1e-300 if problem.is_gaussian else 1 / len(rows))
    return student_p((b / np.sqrt(variances) / np.sqrt(dispersion))[-len(features) :], df).values


def _standard(source: Source, allowance: Allowance) -> Source:
    """Centred and scaled, and in memory if there is room."""
    if 8 * source.shape[0] * source.shape[1] <= allowance.room / 2:
        source = ArraySource(source.read())
    if not source.shape[1]:
        return source
    return fit_preparation(source, Recipe(center=True, scale=True), allowance.workers).apply(source)


def _unpenalised(
    family: Family, basis: Floats, features: Source, y: Floats, weights: Floats
) -> tuple[Floats, Floats, float] | None:
    """The coefficients, their variances at unit dispersion, and Pearson's statistic; None if there is no one fit."""
    is_gaussian, first = family.name == "gaussian", basis.shape[1]
    eta = family.link((y + 0.5) / 2 if family.has_classes else y if is_gaussian else y + 0.1)
    width = first + features.shape[1]
    pieces = spans(len(basis), max(256, BLOCK_CELLS // 2 // width))
    for _ in range(25):
        mean = family.mean(eta)
        variance = np.maximum(family.curvature(mean, np.ones(len(basis))).diagonal[0], 1e-30)
        root, working = np.sqrt(weights * variance), eta[0] + (y - mean)[0] / variance
        gram = np.zeros((width + 1, width + 1))
        for rows in pieces:
            add_gram(
                gram, np.column_stack([basis[rows], features.read(rows), working[rows]]) * root[rows, None]
            )
        try:
            inverse = np.linalg.inv(np.linalg.cholesky(gram[:-1, :-1]))
        except np.linalg.LinAlgError:
            return None
        variances = np.einsum("ij,ij->j", inverse, inverse)
        if not variances.max() * gram.diagonal()[:-1].max() < _MOST_INFLATION:
            return None
        b = inverse @ gram[-1, :-1] @ inverse
        before = eta
        eta = (basis @ b[:first] + np.concatenate([features.read(rows) @ b[first:] for rows in pieces]))[None]
        if is_gaussian or np.abs(eta - before).max() < 1e-7:
            return b, variances, float((y - family.mean(eta))[0] ** 2 @ (weights / variance))
    return None
