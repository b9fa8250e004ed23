"""cov_sklearn.py IN OUT METHOD [precision]: polars for the tables, scikit-learn for the estimate."""

import sys

import polars as pl
from sklearn import covariance

source, target, method, *precision = sys.argv[1:]
table = pl.read_csv(source).drop("id")
estimator = covariance.OAS if method == "oas" else covariance.LedoitWolf
fit = estimator(store_precision=bool(precision)).fit(table.to_numpy())
# The matrix is symmetric, and its transpose is laid out as polars wants it.
matrix = pl.from_numpy((fit.precision_ if precision else fit.covariance_).T, schema=table.columns)
matrix.insert_column(0, pl.Series("feature", table.columns)).write_csv(target)
