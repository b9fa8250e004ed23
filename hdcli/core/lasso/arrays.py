"""A Gaussian path on plain arrays, for simulations."""

import numpy as np

from hdcli.core.arrays import Floats
from hdcli.core.blocks import ArraySource
from hdcli.core.lasso.families import FAMILIES
from hdcli.core.lasso.outcome import REPORTED_TOLERANCE
from hdcli.core.lasso.path import Tracer, default_lambdas
from hdcli.core.lasso.problem import Problem
from hdcli.core.lasso.trainer import Trainer
from hdcli.core.workers import Workers


def plain_problem(x: Floats, y: Floats, *, scale: bool = True) -> Problem:
    n, p = x.shape
    return Problem(
        source=ArraySource(x),
        y=y[None],
        family=FAMILIES["gaussian"],
        weights=np.ones(n),
        covariates=np.empty((n, 0)),
        factors=np.ones(p),
        scale=scale,
    )


def gaussian_path(
    x: Floats, y: Floats, lambdas: Floats | None = None, *, scale: bool = True
) -> tuple[Floats, Floats, Floats]:
    """The lambdas (L,), largest first, and the lasso's intercepts (L,) and coefficients (L, p) at them."""
    problem = plain_problem(x, y, scale=scale)
    tracer = Tracer(Trainer(problem, Workers()).training(problem.rows))
    lambdas = default_lambdas(tracer.lambda_max, *x.shape) if lambdas is None else lambdas
    models = tracer.training.models(tracer.follow(lambdas, REPORTED_TOLERANCE))
    coefficients = np.zeros((len(lambdas), x.shape[1]))
    coefficients[:, models.features] = models.slopes[:, 0]
    return lambdas, models.fixed[:, 0, 0], coefficients
