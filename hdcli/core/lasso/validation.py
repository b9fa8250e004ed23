"""Cross-validation: the held-out error of every candidate, and the choice among them."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from hdcli.core.arrays import Floats, Ints
from hdcli.core.blocks import ALL, BLOCK_CELLS, spans
from hdcli.core.lasso.design import Path
from hdcli.core.lasso.fitters import Fits, Fitter, Method, RidgeFitter, fitter
from hdcli.core.lasso.folds import Folds
from hdcli.core.lasso.problem import Problem
from hdcli.core.lasso.trainer import Trainer
from hdcli.core.workers import Workers


@dataclass(frozen=True, eq=False)
class Curve:
    """The candidates run from the simplest model to the most complex."""

    errors: Floats
    standard_errors: Floats

    @staticmethod
    def of(errors: Floats, weights: Floats) -> "Curve":
        """From each fold's mean errors, (folds, candidates), and its weight."""
        weights = weights / weights.sum()
        mean = weights @ errors
        size = np.where(mean > 0, mean, 1.0)  # squares of large errors would overflow
        return Curve(mean, size * np.sqrt(weights @ ((errors - mean) / size) ** 2 / (len(weights) - 1)))

    @property
    def best(self) -> int:
        return int(np.argmin(self.errors))

    @property
    def within_one_se(self) -> int:
        return int(np.argmax(self.errors <= self.errors[self.best] + self.standard_errors[self.best]))


@dataclass(frozen=True, kw_only=True, eq=False)
class Validation:
    settings: Floats
    stages: list[Fits]  # on all rows: the first settings, then each extension
    curve: Curve
    predict: Callable[[int], Floats]  # a candidate's out-of-fold eta (K, n), NaN in rows never held out
    violation: float  # the largest in any fold


@dataclass(frozen=True, eq=False)
class _HeldOut:
    errors: Floats
    predict: Callable[[int], Floats]
    end: Path
    violation: float


def cross_validate(
    trainer: Trainer, whole: Fitter, first: Floats, folds: Folds, tolerance: float, workers: Workers
) -> Validation:
    problem = trainer.problem
    tests = [folds.test_rows(fold) for fold in folds.held_out]
    weights = np.array([problem.weights[rows].sum() for rows in tests])
    settings, more = np.empty(0), first
    stages: list[Fits] = []
    held: list[list[_HeldOut]] = []

    def run(position: int) -> Fits | _HeldOut:
        if position < 0:
            return whole.fit(more, tolerance, stages[-1].path if stages else None)
        rows, start = folds.training_rows(folds.held_out[position]), held[-1][position].end if held else None
        return _held_out(trainer, whole.method, rows, tests[position], more, tolerance, start)

    while len(more):
        on_all, *on_folds = workers.map(run, range(-1, len(tests)), label="Cross-validating")
        stages.append(on_all)  # type: ignore[arg-type]
        held.append(on_folds)  # type: ignore[arg-type]
        settings = np.concatenate([settings, more])
        curve = Curve.of(np.hstack([[each.errors for each in stage] for stage in held]), weights)
        more = whole.further(settings, curve.best * len(settings) // len(curve.errors), stages[-1])

    def predict(candidate: int) -> Floats:
        stage, step = locate([len(stage[0].errors) for stage in held], candidate)
        eta = np.full(problem.y.shape, np.nan)
        for rows, each in zip(tests, held[stage], strict=True):
            eta[:, rows] = each.predict(step)
        return eta

    violation = max(each.violation for stage in held for each in stage)
    return Validation(settings=settings, stages=stages, curve=curve, predict=predict, violation=violation)


def locate(lengths: list[int], position: int) -> tuple[int, int]:
    """Which of several consecutive runs holds a position, and where in it."""
    run = int(np.searchsorted(np.cumsum(lengths), position, side="right"))
    return run, position - sum(lengths[:run])


def _held_out(
    trainer: Trainer,
    method: Method,
    rows: Ints,
    test: Ints,
    settings: Floats,
    tolerance: float,
    start: Path | None,
) -> _HeldOut:
    problem = trainer.problem
    fits = fitter(problem, trainer.training(rows), method).fit(settings, tolerance, start)
    weights, errors = problem.weights_on(test), np.zeros(len(fits.sizes))
    for piece in spans(len(test), max(1024, BLOCK_CELLS // (len(errors) * len(problem.y)))):
        part = test[piece]
        errors += problem.family.deviance(problem.y[:, part], fits.predict(part, ALL)) @ weights[part]
    end = Path.joined([fits.path.take(slice(-1, None))])
    return _HeldOut(errors, _predictor(fits, test), end, float(fits.violations.max()))


def _predictor(fits: Fits, test: Ints) -> Callable[[int], Floats]:
    """It keeps the models or their predictions, whichever is smaller."""
    if fits.holds_design or len(test) <= len(fits.path.ids):
        return fits.predict(test, ALL).__getitem__
    predict = fits.predict
    return lambda step: predict(test, slice(step, step + 1))[0]


def leave_one_out(trainer: Trainer, whole: RidgeFitter, lambdas: Floats) -> Validation:
    """For least-squares ridge, with the scale and the total penalty of all rows."""
    problem: Problem = trainer.problem
    rows, weights = problem.rows, problem.weights_on(problem.rows)
    y = problem.y[0] - whole.training.offset
    pieces = [
        rows[piece]
        for piece in spans(len(rows), max(256, BLOCK_CELLS // max(100, len(whole.components.values))))
    ]

    def residuals(part: Ints, wanted: Floats) -> Floats:
        return whole.components.left_out_residuals(trainer.design, part, y, weights, wanted)

    def predict(candidate: int) -> Floats:
        eta = np.full(problem.y.shape, np.nan)
        for part in pieces:
            eta[0, part] = problem.y[0, part] - residuals(part, lambdas[[candidate]])[0]
        return eta

    size, (first, second) = float(y**2 @ weights), np.zeros((2, len(lambdas)))
    for part in pieces:
        errors = residuals(part, lambdas) ** 2 / size
        first, second = first + errors @ weights[part], second + errors**2 @ weights[part]
    curve = Curve(size * first, np.sqrt(np.maximum(second - first**2, 0.0) / (len(rows) - 1)))
    curve = replace(curve, standard_errors=size * curve.standard_errors)
    return Validation(
        settings=lambdas, stages=[whole.fit(lambdas, 0.0)], curve=curve, predict=predict, violation=0.0
    )
