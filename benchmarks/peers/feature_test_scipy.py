"""feature_test_scipy.py IN OUT TEST: the file has an id, a group and then the features."""

import sys

import numpy as np
import polars as pl
from scipy import stats

source, target, test = sys.argv[1:]
table = pl.read_csv(source, null_values="NA")
labels, values = table["group"].to_numpy(), table.drop("id", "group").to_numpy()
groups = [values[labels == name] for name in np.unique(labels)]


def max_t(permutations: int = 999) -> np.ndarray:
    """Step-down maxT. With complete data |t| rises with |r|, so one matrix product gives every permutation."""
    rng, contrast = np.random.default_rng(0), stats.zscore((labels == labels[0]).astype(float))
    contrasts = np.array([contrast, *(rng.permutation(contrast) for _ in range(permutations))])
    scores = np.abs(contrasts @ stats.zscore(values))
    order = scores[0].argsort()
    reached = np.maximum.accumulate(scores[:, order], axis=1) >= scores[0, order]
    adjusted = np.empty(len(order))
    adjusted[order[::-1]] = np.maximum.accumulate(reached.mean(axis=0)[::-1])
    return adjusted


statistic, p = {
    "maxt": lambda: stats.ttest_ind(*groups),
    "welch": lambda: stats.ttest_ind(*groups, equal_var=False),
    "wilcoxon": lambda: stats.mannwhitneyu(*groups),
    "kruskal": lambda: stats.kruskal(*groups),
    "ks": lambda: stats.ks_2samp(*groups),
}[test]()
adjusted = max_t() if test == "maxt" else stats.false_discovery_control(p)
columns = {"feature": table.columns[2:], "statistic": statistic, "p_value": p, "p_adjusted": adjusted}
pl.DataFrame(columns).write_csv(target)
