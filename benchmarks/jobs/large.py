"""Inputs of over four times the memory budget, each beside the same command with all the memory it wants."""

import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pyarrow.csv

from benchmarks.data import factor_values, stored
from benchmarks.harness import Job
from benchmarks.jobs.fdr import association_table

SHAPES = {"wide": (1000, 160_000), "tall": (320_000, 500), "few": (4000, 40_000)}  # 1,220 MiB as float64


def matrix(shape: str, extension: str) -> Callable[[], Path]:
    """Features 1 and 2 serve as a target and a group."""

    def write(path: Path) -> None:
        if extension == "npy":
            values = factor_values(*SHAPES[shape], rank=5)
            values[:, 0] = values[:, 2:12].sum(axis=1) + values[:, 0]
            values[:, 1] = np.arange(len(values)) % 2
            np.save(path, values.round(5, out=values))
        else:
            subprocess.run(
                [sys.executable, "-m", "hdcli", "inspect", matrix(shape, "npy")(), "-qo", path], check=True
            )

    return stored(f"large-{shape}.{extension}", write)


def same_table(ours: Path, theirs: Path) -> None:
    readers = (
        pyarrow.csv.open_csv(folder / "out.csv", pyarrow.csv.ReadOptions(block_size=2**26))
        for folder in (ours, theirs)
    )
    streamed, in_memory = (
        reader.read_next_batch()[:10_000].to_pandas().select_dtypes("number") for reader in readers
    )
    np.testing.assert_allclose(streamed, in_memory, rtol=1e-5, atol=1e-7)


def job(name: str, command: str, what: str, file: Callable[[], Path], memory: str = "300M") -> Job:
    line = f"{{hd}} {command} {{file}} -o {{out}}/out.csv"
    return Job(
        name=f"large-{name}",
        description=f"`{command}`, {what}, `--memory {memory}`",
        inputs={"file": file},
        hd=f"{line} --memory {memory}",
        peers={"hd in memory": line},
        target=None if "lasso" in command else 0.5,
        check=same_table,
    )


def matrix_job(command: str, shape: str, extension: str) -> Job:
    n, p = SHAPES[shape]
    name = f"{command.split()[0]}-{shape}-{extension}"
    return job(name, command, f"{n:,} x {p:,} {extension}", matrix(shape, extension))


JOBS = [
    *(matrix_job("pca", shape, extension) for shape in ("wide", "tall") for extension in ("csv", "npy")),
    matrix_job("pca", "tall", "parquet"),
    matrix_job("pca", "few", "parquet"),
    matrix_job("lasso --target 1", "wide", "csv"),
    matrix_job("lasso --target 1", "tall", "npy"),
    matrix_job("feature-test --group 2", "wide", "csv"),
    matrix_job("shrink", "wide", "csv"),
    matrix_job("mmd-test --group 2", "few", "npy"),
    job("fdr", "fdr", "50 million p-values, 2.5 GB", association_table(50_000_000), "1200M"),
]
