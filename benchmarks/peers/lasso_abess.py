"""python lasso_abess.py FILE OUT LARGEST: the best subset of up to LARGEST features, by the file's folds."""

import os
import sys

import numpy as np
import polars as pl
from abess import LinearRegression

path, out, largest = sys.argv[1:]
table = pl.read_csv(path)
x = table.drop("id", "y", "fold").to_numpy(order="fortran")
model = LinearRegression(support_size=range(int(largest) + 1), cv=10, thread=len(os.sched_getaffinity(0)))
model.fit(x, table["y"].to_numpy(), cv_fold_id=table["fold"].to_numpy())
chosen = np.flatnonzero(model.coef_)
pl.DataFrame({"feature": chosen, "coefficient": model.coef_[chosen]}).write_csv(f"{out}/coefficients.csv")
