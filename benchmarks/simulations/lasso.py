"""python -m benchmarks.simulations.lasso [RUNS]: the family-wise error and power of `hd lasso --p-values`."""

import sys
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

import hdcli

# Family, rows, features, design, and how many features have a coefficient of +1 or -1.
SETTINGS = [
    ("gaussian", 100, 200, "independent", 0),
    ("gaussian", 100, 200, "independent", 5),
    ("gaussian", 100, 200, "all correlations 0.5", 5),
    ("gaussian", 100, 200, "AR(1) 0.9", 5),
    ("gaussian", 100, 200, "AR(1) 0.9", 20),
    ("binomial", 300, 200, "AR(1) 0.5", 3),
    ("poisson", 100, 200, "AR(1) 0.5", 3),
]


def _features(design: str, n: int, p: int, rng: np.random.Generator) -> np.ndarray:
    x = rng.normal(size=(n, p))
    if design == "independent":
        return x
    rho, lags = float(design.split()[-1]), np.abs(np.subtract.outer(np.arange(p), np.arange(p)))
    return x @ np.linalg.cholesky(rho ** (lags if design.startswith("AR") else lags > 0)).T


def one_run(setting: tuple[str, int, int, str, int], seed: int) -> list[float]:
    """For the p-values and then for a frequency of 0.9: whether any find is false, and the share found."""
    family, n, p, design, size = setting
    rng = np.random.default_rng(seed)
    x, b = _features(design, n, p, rng), np.zeros(p)
    b[rng.choice(p, size, replace=False)] = rng.choice([-1, 1], size)
    if family == "poisson":
        y = rng.poisson(np.exp(1 + 0.4 * x @ b))
    else:
        y = x @ b + rng.normal(size=n) if family == "gaussian" else x @ b + rng.logistic(size=n) > 0
    data = pd.DataFrame(x).add_prefix("f").assign(y=y.astype(float))
    table = hdcli.lasso(
        data, target="y", family=family, lambda_=1, p_values=True, seed=seed, threads=1
    ).selection
    finds = (table["p_adjusted"].to_numpy() <= 0.05, table["frequency"].to_numpy() >= 0.9)
    return [value for found in finds for value in (found[b == 0].any(), found[b != 0].sum() / max(size, 1))]


def main() -> None:
    runs = int(sys.argv[1]) if len(sys.argv) > 1 else 100
    print(
        "| Family | Rows x features | Design | True features | Error | Power | Stable: error | Stable: power |"
    )
    print("|---" * 8 + "|")
    with ProcessPoolExecutor(initializer=threadpool_limits, initargs=(1,)) as pool:
        for setting in SETTINGS:
            family, n, p, design, size = setting
            rates = np.mean(list(pool.map(one_run, [setting] * runs, range(runs))), axis=0)
            cells = [f"{rate:.2f}" if size or column % 2 == 0 else "" for column, rate in enumerate(rates)]
            print(f"| {family} | {n} x {p} | {design} | {size} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
