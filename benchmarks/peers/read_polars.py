import sys
from pathlib import Path

import polars as pl

path = Path(sys.argv[1])
readers = {".parquet": pl.read_parquet, ".feather": pl.read_ipc, ".xlsx": pl.read_excel}
frame = readers.get(path.suffix, pl.read_csv)(path)
if len(sys.argv) == 2:
    features = frame.drop("id")
    if features.width == 1:  # a list column
        features = features.to_series().list.to_array(len(features.item(0, 0)))
    values = features.to_numpy()
else:
    out = Path(sys.argv[2])
    if out.suffix == ".parquet":
        frame.write_parquet(out)
    elif out.suffix == ".xlsx":
        frame.write_excel(out)
    else:
        frame.write_csv(out, compression={".gz": "gzip", ".zst": "zstd"}.get(out.suffix, "uncompressed"))
