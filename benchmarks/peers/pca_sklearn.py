"""python pca_sklearn.py FILE K OUT [autoencoder]: scores by polars and scikit-learn, at their defaults."""

import sys

import numpy as np
import polars as pl

path, k, out = sys.argv[1], int(sys.argv[2]), sys.argv[3]
frame = pl.read_csv(path)
values = frame.select(pl.selectors.numeric()).to_numpy()
if sys.argv[4:]:
    from sklearn.neural_network import MLPRegressor

    values = values - values.mean(axis=0)
    network = MLPRegressor(hidden_layer_sizes=(k, 32), activation="tanh", early_stopping=True, random_state=0)
    network.fit(values, values)
    scores = np.tanh(values @ network.coefs_[0] + network.intercepts_[0])
else:
    from sklearn.decomposition import PCA

    scores = PCA(k, random_state=0, copy=False).fit_transform(values)
names = [f"PC{index + 1}" for index in range(k)]
pl.DataFrame(scores, schema=names).insert_column(0, frame.to_series(0)).write_csv(out)
