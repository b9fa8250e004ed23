"""From a file to a matrix. `hd inspect --json` also makes the checks that every analysis makes."""

import gzip
import re

import numpy as np
import pyarrow.csv
import pyarrow.parquet

from benchmarks.data import factor_matrix, factor_values, stored, write_matrix
from benchmarks.harness import Job

WIDE, VERY_WIDE, TALL = factor_matrix(500, 20_000), factor_matrix(100, 200_000), factor_matrix(20_000, 500)

READ = "{hd} inspect {file} --json --quiet"
POLARS, FREAD = "{python} {peers}/read_polars.py {file}", "Rscript {peers}/read_fread.R {file}"
TEXT_PEERS = {"fread": FREAD, "polars": POLARS, "loadtxt": "{python} {peers}/read_loadtxt.py {file}"}


def rewritten(name, change):
    return stored(name, lambda path: path.write_bytes(change(WIDE().read_bytes())))


def with_gaps(path):
    values = factor_values(500, 20_000)
    values[np.random.default_rng(1).random(values.shape) < 0.1] = np.nan
    write_matrix(path, values)


def with_text_in_the_middle(text):
    lines = (line.split(b",", 10_000) for line in text.splitlines(keepends=True))
    return b"".join(b",".join([*cells[:-1], b'"liver, left"', cells[-1]]) for cells in lines)


def parquet(name, source):
    options = pyarrow.csv.ReadOptions(block_size=2**28)
    return stored(
        name, lambda path: pyarrow.parquet.write_table(pyarrow.csv.read_csv(source(), options), path)
    )


def read(name, description, file, peers, target, flags=""):
    return Job(
        name=f"read-{name}",
        description=description,
        inputs={"file": file},
        hd=READ + flags,
        peers=peers,
        target=target,
    )


def messy(name, description, file):
    """At most 1.5 times the clean file's time."""
    return Job(
        name=f"read-{name}",
        description=f"500 x 20,000, {description}",
        inputs={"file": file, "clean": WIDE},
        hd=READ,
        peers={"hd on the clean file": READ.replace("{file}", "{clean}")},
        target=1 / 1.5,
    )


JOBS = [
    read("wide", "CSV, 500 x 20,000", WIDE, TEXT_PEERS, 2),
    read("very-wide", "CSV, 100 x 200,000", VERY_WIDE, TEXT_PEERS, 2),
    read("tall", "CSV, 20,000 x 500", TALL, TEXT_PEERS, 1),
    read("transposed", "CSV, 20,000 x 500, samples in columns", TALL, TEXT_PEERS, 1, " --transpose"),
    read(
        "gzip",
        "gzip, 500 x 20,000",
        rewritten("wide.csv.gz", lambda text: gzip.compress(text, 4)),
        {"fread": FREAD, "polars": POLARS},
        2,
    ),
    read("parquet-wide", "Parquet, 500 x 20,000", parquet("wide.parquet", WIDE), {"polars": POLARS}, 1),
    read("parquet-tall", "Parquet, 20,000 x 500", parquet("tall.parquet", TALL), {"polars": POLARS}, 1),
    messy(
        "quoted",
        "quoted ids",
        rewritten("quoted.csv", lambda text: re.sub(rb"(?m)^[^,\n]+", rb'"\g<0>"', text)),
    ),
    messy("text", "a text column in the middle", rewritten("text.csv", with_text_in_the_middle)),
    messy("gaps", "10% NA", stored("gaps.csv", with_gaps)),
    messy(
        "commas",
        "decimal commas",
        rewritten("commas.csv", lambda text: text.translate(bytes.maketrans(b",.", b";,"))),
    ),
    messy("crlf", "CRLF", rewritten("crlf.csv", lambda text: text.replace(b"\n", b"\r\n"))),
    Job(
        name="write-wide",
        description="CSV to CSV, 500 x 20,000",
        inputs={"file": WIDE},
        hd="{hd} inspect {file} -o {out}/matrix.csv",
        peers={"fread, fwrite": FREAD + " {out}/matrix.csv", "polars": POLARS + " {out}/matrix.csv"},
        target=2,
    ),
    Job(name="help", description="`hd --help`, which should take under 0.3 s", hd="{hd} --help"),
]
