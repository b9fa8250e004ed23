import sys

import polars as pl

path = sys.argv[1]
frame = pl.read_parquet(path) if path.endswith(".parquet") else pl.read_csv(path)
values = frame.drop("id").to_numpy()
if len(sys.argv) > 2:
    frame.write_csv(sys.argv[2])
