"""python plot_matplotlib.py KIND FILE OUT: a heatmap in Ward's order, or a curve for each sample."""

import sys

import numpy as np
import polars as pl
from matplotlib.figure import Figure

kind, path, out = sys.argv[1:]
values = pl.read_csv(path).drop("id").to_numpy()
figure = Figure(figsize=(9, 6 if kind == "heatmap" else 4), dpi=200)
axes = figure.subplots()
if kind == "heatmap":
    from scipy.cluster.hierarchy import leaves_list, linkage

    values = values - values.mean(axis=0)
    rows, columns = (leaves_list(linkage(np.ascontiguousarray(each), "ward")) for each in (values, values.T))
    figure.colorbar(axes.imshow(values[np.ix_(rows, columns)], cmap="RdBu_r", aspect="auto"))
else:
    axes.plot(values.T, color="C0", linewidth=0.5, alpha=0.1)
figure.savefig(out)
