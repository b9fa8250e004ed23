"""python -m benchmarks.api [PATTERN ..]: each Python function beside its peer, on data already in memory.

Both run in this process, after a first call that loads the libraries. The time includes the main table.
"""

import sys
import time
from fnmatch import fnmatch

import numpy as np
import pandas as pd
from scipy import stats
from sklearn.covariance import LedoitWolf
from sklearn.decomposition import PCA
from sklearn.linear_model import LassoCV

import hdcli
from benchmarks.data import factor_values

SHAPES = [(60, 2000), (500, 20_000), (1500, 66_000)]


def frame(n, p):
    return pd.DataFrame(
        factor_values(n, p), index=[f"s{i}" for i in range(n)], columns=[f"f{j}" for j in range(p)]
    )


def pca(n, p):
    x = frame(n, p)
    return lambda: hdcli.pca(x).scores, lambda: PCA(10).fit_transform(x)


def feature_test(n, p):
    x, arm = frame(n, p), np.resize(["a", "b"], n)

    def peer():
        tests = stats.ttest_ind(x[arm == "a"], x[arm == "b"], equal_var=False)
        return stats.false_discovery_control(tests.pvalue)

    return lambda: hdcli.feature_test(x, group=arm, test="welch").tests, peer


def lasso(n, p):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(n, p))
    y = x[:, :10].sum(axis=1) + rng.normal(size=n)
    return lambda: hdcli.lasso(x, target=y).coefficients, lambda: LassoCV(cv=10, eps=0.01, n_jobs=2).fit(x, y)


def cov(n, p):
    x = frame(n, p)
    return lambda: hdcli.cov(x).covariance, lambda: LedoitWolf(store_precision=False).fit(x).covariance_


def fdr(n):
    p = np.random.default_rng(0).random(n) ** 2
    return lambda: hdcli.fdr(p).adjusted, lambda: stats.false_discovery_control(p)


def shrink(n):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"estimate": rng.normal(size=n) * 2, "se": rng.uniform(0.5, 1.5, n)})
    return lambda: hdcli.shrink(table, estimate="estimate", se="se").estimates, None


def mmd_test(n, p):
    a, b = np.random.default_rng(0).normal(size=(2, n // 2, p))
    return lambda: hdcli.mmd_test(a, b).test, None


CASES = [
    *((pca, "scikit-learn", shape) for shape in [*SHAPES, (200_000, 50)]),
    *((feature_test, "SciPy", shape) for shape in SHAPES),
    *((lasso, "scikit-learn", shape) for shape in [(60, 2000), (200, 5000), (20_000, 500)]),
    *((cov, "scikit-learn", shape) for shape in [(100, 200), (500, 2000), (1000, 6000)]),
    *((fdr, "SciPy", (n,)) for n in (2000, 1_000_000, 10_000_000)),
    *((shrink, None, (n,)) for n in (2000, 1_000_000, 10_000_000)),
    *((mmd_test, None, shape) for shape in [(200, 50), (4000, 384), (20_000, 384)]),
]


def best_seconds(call):
    """Of three calls after the first, or of one if it is slow."""
    taken = []
    while len(taken) < 4 and sum(taken[1:]) < 3:
        time.sleep(0.1)  # until the other library's threads have stopped spinning
        started = time.perf_counter()
        call()
        taken.append(time.perf_counter() - started)
    return min(taken[1:])


def main():
    print("| Function | Size | `hdcli` | Peer | Ratio |\n|---|---|---|---|---|")
    for case, peer_name, shape in CASES:
        if any(fnmatch(case.__name__, pattern) for pattern in sys.argv[1:] or ["*"]):
            ours, peer = (call and best_seconds(call) for call in case(*shape))
            rival = f"{peer_name} {peer:.3g} s | {peer / ours:.2g}x" if peer else "|"
            size = " x ".join(f"{each:,}" for each in shape)
            print(f"| `{case.__name__}` | {size} | {ours:.3g} s | {rival} |", flush=True)


if __name__ == "__main__":
    main()
