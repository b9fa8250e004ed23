"""python mmd_numpy.py A B OUT KERNEL: a permutation test at the median bandwidth, as a careful user writes it.

The kernel matrix is made once, and all 999 relabellings are one matrix product.
"""

import sys

import numpy as np
import polars as pl

first, second, out, kernel = sys.argv[1:]
x, y = (pl.read_csv(path).drop("sample", "id", "tumor", strict=False).to_numpy() for path in (first, second))
n, m = len(x), len(y)
pooled = np.vstack([x, y])
pooled -= pooled.mean(axis=0)
matrix = pooled @ pooled.T
norms = matrix.diagonal().copy()
matrix *= -2
matrix += norms[:, None]
matrix += norms
np.maximum(matrix, 0, out=matrix)

rng = np.random.default_rng(0)
some = rng.permutation(n + m)[:2000]
bandwidth = np.median(np.sqrt(matrix[np.ix_(some, some)][np.triu_indices(len(some), 1)]))
if kernel in ("laplace", "energy"):
    np.sqrt(matrix, out=matrix)
if kernel == "energy":
    matrix *= -1
elif kernel == "inverse-power":
    matrix += bandwidth**2
    np.divide(bandwidth, np.sqrt(matrix, out=matrix), out=matrix)
else:
    matrix *= -1 / bandwidth if kernel == "laplace" else -0.5 / bandwidth**2
    np.exp(matrix, out=matrix)
np.fill_diagonal(matrix, 0)

observed = (np.arange(n + m) < n).astype(float)
labels = np.vstack([observed, rng.permuted(np.tile(observed, (999, 1)), axis=1)])
row_sums = matrix.sum(axis=1)
within_x = np.einsum("bi,bi->b", labels @ matrix, labels)
across = labels @ row_sums - within_x
within_y = row_sums.sum() - within_x - 2 * across
values = within_x / (n * (n - 1)) + within_y / (m * (m - 1)) - 2 * across / (n * m)
pl.DataFrame({"mmd2": values[0], "bandwidth": bandwidth, "p_value": np.mean(values >= values[0])}).write_csv(
    out
)
