import numpy as np

from benchmarks.simulations import pca as simulations
from tests.support import SAMPLE_DATA

KHAN = SAMPLE_DATA / "khan.csv"


def fitted(values, **options):
    return simulations.fitted(np.asarray(values, dtype=float), **options)


def block(result, table):
    """The numbers after a table's ids and labels."""
    return result.table(table).parts[-1].source.read()


def mirrored(*rows):
    """Each row and its negative, so that the mean is zero."""
    return np.array([*rows, *(-np.array(rows))], dtype=float)


def with_singular_values(n, p, values):
    """A centred matrix, and its left and right singular vectors."""
    rng = np.random.default_rng(0)
    draws = rng.normal(size=(n, len(values)))
    left, right = (
        np.linalg.qr(draws - draws.mean(axis=0))[0],
        np.linalg.qr(rng.normal(size=(p, len(values))))[0],
    )
    return (left * values) @ right.T, left, right
