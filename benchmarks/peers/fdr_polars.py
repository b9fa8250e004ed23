"""fdr_polars.py IN OUT METHOD [z|by|genes]: polars for the table; SciPy, statsmodels or NumPy for the method."""

import sys

import numpy as np
import polars as pl

source, target, method, *variant = sys.argv[1:]


def adjusted(p: np.ndarray) -> np.ndarray:
    if method == "bonferroni":
        return np.minimum(1, len(p) * p)
    if method == "quadratic":
        order, ranks, q = np.argsort(-p), np.arange(len(p), 0, -1.0), np.empty(len(p))
        q[order] = np.minimum.accumulate(2.0 * len(p) ** 2 * p[order] / (ranks * (ranks + 1)))
        return np.minimum(1, q)
    if method in ("bh", "by", "storey"):
        from scipy.stats import false_discovery_control

        share = min(1, (1 + (p > 0.5).sum()) / (0.5 * len(p))) if method == "storey" else 1
        return share * false_discovery_control(p, method="by" if method == "by" else "bh")
    from statsmodels.stats.multitest import multipletests

    return multipletests(p, method={"bky": "fdr_tsbky", "hochberg": "simes-hochberg"}.get(method, method))[1]


table = pl.read_csv(source, separator="\t")
if variant == ["z"]:
    from scipy.special import ndtr

    table = table.with_columns(p_value=2 * ndtr(-(table["beta"] / table["se"]).abs().to_numpy()))
    table = table.with_columns(p_adjusted=adjusted(table["p_value"].to_numpy()))
elif variant == ["by"]:
    within = pl.col("p").map_batches(lambda p: pl.Series(adjusted(p.to_numpy())), return_dtype=pl.Float64)
    table = table.with_columns(p_adjusted=within.over("chrom"))
elif variant == ["genes"]:  # too many groups for a call each, so BH is written in polars itself
    rank = pl.int_range(pl.len(), 0, -1)
    within = (pl.col("p") * pl.len() / rank).cum_min().clip(upper_bound=1)
    table = table.with_columns(p_adjusted=within.over("gene", order_by="p", descending=True))
else:
    table = table.with_columns(p_adjusted=adjusted(table["p"].to_numpy()))
table.with_columns(reject=pl.col("p_adjusted") <= 0.05).write_csv(target, separator="\t")
