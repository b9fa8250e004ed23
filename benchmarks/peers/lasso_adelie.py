"""python lasso_adelie.py FILE OUT FAMILY L1_RATIO: 10-fold cross-validation and the fit at its best lambda."""

import os
import sys

import adelie as ad
import numpy as np
import polars as pl

path, out, family, l1_ratio = sys.argv[1:]
table = pl.read_csv(path)
y = table["y"].to_numpy()
x = table.drop("id", "y", "fold").to_numpy(order="fortran")
x = (x - x.mean(axis=0)) / x.std(axis=0)
y = (y[:, None] == np.unique(y) if family == "multinomial" else y).astype(float)
settings = {"alpha": float(l1_ratio), "n_threads": len(os.sched_getaffinity(0)), "progress_bar": False}
glm = getattr(ad.glm, family)(y)
ratio = 1e-4 if len(x) > x.shape[1] else 1e-2
curve = ad.cv_grpnet(x, glm, n_folds=10, seed=0, min_ratio=ratio, **settings)
b = curve.fit(x, glm, **settings).betas[-1]
pl.DataFrame({"feature": b.indices, "coefficient": b.data}).write_csv(f"{out}/coefficients.csv")
