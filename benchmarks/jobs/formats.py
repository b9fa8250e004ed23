"""The other formats and shapes, in and out, from a small input to one of 100 million cells."""

import bz2

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.feather
import pyarrow.parquet

from benchmarks.data import converted, factor_matrix, factor_values, stored, write_columns, write_matrix
from benchmarks.harness import Job
from benchmarks.jobs.reading import FREAD, POLARS, TALL, TEXT_PEERS, WIDE, parquet, read

SMALL, SHEET = factor_matrix(100, 1000), factor_matrix(1000, 1000)
PYTHON_PEERS = {"polars": POLARS}


def counts(path):
    rng = np.random.default_rng(2)
    write_matrix(path, rng.poisson(rng.lognormal(-1, 2, size=(30_000, 1)), size=(30_000, 400)))


def long_ids(path):
    values = factor_values(2_000_000, 5).round(6)
    ids = [f"cohort-a/site-{row % 97}/{row * 2654435761:032x}" for row in range(len(values))]
    write_columns(path, {"id": ids, **{f"f{j}": column for j, column in enumerate(values.T)}})


def embeddings(path):
    values = factor_values(50_000, 384).astype(np.float32)
    vectors = pa.FixedSizeListArray.from_arrays(values.ravel(), 384).cast(pa.list_(pa.float32()))
    ids = [f"text{row}" for row in range(len(values))]
    pyarrow.parquet.write_table(pa.table({"id": ids, "embedding": vectors}), path)


def feather(path):
    pyarrow.feather.write_feather(pyarrow.csv.read_csv(TALL()).combine_chunks(), path)


def write(name, description, file, extension, peers):
    return Job(
        name=f"write-{name}",
        description=description,
        inputs={"file": file},
        hd=f"{{hd}} inspect {{file}} -o {{out}}/matrix.{extension}",
        peers={peer: f"{command} {{out}}/matrix.{extension}" for peer, command in peers.items()},
        target=2,
    )


BOTH = {"fread, fwrite": FREAD, "polars": POLARS}

JOBS = [
    read("small", "CSV, 100 x 1,000", SMALL, TEXT_PEERS, None),
    read("square", "CSV, 3,000 x 3,000", factor_matrix(3000, 3000), TEXT_PEERS, 1),
    read("wide-10x", "CSV, 1,000 x 100,000", factor_matrix(1000, 100_000), TEXT_PEERS, 2),
    read("tall-10x", "CSV, 200,000 x 500", factor_matrix(200_000, 500), TEXT_PEERS, 1),
    read("counts", "CSV, 30,000 x 400 counts, mostly 0", stored("counts.csv", counts), TEXT_PEERS, 1),
    read("long-ids", "CSV, 2,000,000 x 5, ids of 50 letters", stored("ids.csv", long_ids), TEXT_PEERS, 1),
    read(
        "zstd",
        "zstd, 500 x 20,000",
        stored("wide.csv.zst", lambda path: path.write_bytes(pa.compress(WIDE().read_bytes(), "zstd"))),
        PYTHON_PEERS,
        2,
    ),
    read(
        "bz2",
        "bz2, 1,000 x 1,000",
        stored("sheet.csv.bz2", lambda path: path.write_bytes(bz2.compress(SHEET().read_bytes()))),
        {"fread": FREAD},
        1,
    ),
    read("feather", "Feather, 20,000 x 500", stored("tall.feather", feather), PYTHON_PEERS, 1),
    read(
        "parquet-lists", "Parquet, 50,000 lists of 384", stored("lists.parquet", embeddings), PYTHON_PEERS, 1
    ),
    read(
        "parquet-10x",
        "Parquet, 200,000 x 500",
        parquet("tall-10x.parquet", factor_matrix(200_000, 500)),
        PYTHON_PEERS,
        1,
    ),
    read("xlsx", "Excel, 1,000 x 1,000", converted("sheet.xlsx", SHEET), PYTHON_PEERS, 1),
    write("tall", "CSV to CSV, 20,000 x 500", TALL, "csv", BOTH),
    write("gzip", "CSV to gzip, 500 x 20,000", WIDE, "csv.gz", BOTH),
    write("zstd", "CSV to zstd, 500 x 20,000", WIDE, "csv.zst", PYTHON_PEERS),
    write("parquet-wide", "CSV to Parquet, 500 x 20,000", WIDE, "parquet", PYTHON_PEERS),
    write("parquet-tall", "CSV to Parquet, 20,000 x 500", TALL, "parquet", PYTHON_PEERS),
    write("xlsx", "CSV to Excel, 1,000 x 1,000", SHEET, "xlsx", PYTHON_PEERS),
]
