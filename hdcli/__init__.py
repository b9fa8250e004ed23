"""Statistics for data with more features than samples.

Each function takes a pandas frame, an array or a path, with the options of the command of its name.
"""

from hdcli.api import apply, cov, fdr, feature_test, lasso, mmd_test, pca, read, shrink, simulate
from hdcli.errors import HdError, InputError

__version__ = "0.1.0"

__all__ = [
    "HdError",
    "InputError",
    "apply",
    "cov",
    "fdr",
    "feature_test",
    "lasso",
    "mmd_test",
    "pca",
    "read",
    "shrink",
    "simulate",
]
