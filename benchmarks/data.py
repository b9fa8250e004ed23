"""Seeded inputs, made on first use and kept under .bench/data."""

import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

from benchmarks.harness import WORK


def stored(name: str, write: Callable[[Path], object]) -> Callable[[], Path]:
    """A job's input: the file of this name, which `write` makes if it is not there yet."""

    def path() -> Path:
        target = WORK / "data" / name
        if not target.exists():
            target.parent.mkdir(parents=True, exist_ok=True)
            unfinished = target.with_name(f"unfinished-{name}")
            write(unfinished)
            unfinished.rename(target)
        return target

    return path


def converted(name: str, source: Callable[[], Path]) -> Callable[[], Path]:
    """Another input, in the format that this name asks for."""
    command = [sys.executable, "-m", "hdcli", "inspect"]
    return stored(name, lambda path: subprocess.run([*command, source(), "-qo", path], check=True))


def write_matrix(path: Path, values: np.ndarray, **labels: np.ndarray) -> None:
    """A CSV file of ids, label columns and features of 7 significant digits. NaN is written as NA."""
    row_format = ",".join(["%.7g"] * values.shape[1])
    with path.open("w") as file:
        print("id", *labels, *(f"f{j + 1}" for j in range(values.shape[1])), sep=",", file=file)
        for i, row in enumerate(values):
            numbers = (row_format % tuple(row.tolist())).replace("nan", "NA")
            print(f"s{i + 1}", *(cells[i] for cells in labels.values()), numbers, sep=",", file=file)


def write_columns(path: Path, columns: dict[str, object]) -> None:
    """A long CSV or TSV table."""
    separator = "\t" if path.suffix == ".tsv" else ","
    with path.open("wb") as file:
        file.write(separator.join(columns).encode() + b"\n")
        options = pyarrow.csv.WriteOptions(include_header=False, delimiter=separator, quoting_style="none")
        pyarrow.csv.write_csv(pa.table(columns), file, options)


def factor_values(n: int, p: int, rank: int = 15, seed: int = 0) -> np.ndarray:
    """Unit noise plus factors of falling strength."""
    rng = np.random.default_rng(seed)
    strengths = 0.8 ** np.arange(rank)
    return (rng.normal(size=(n, rank)) * strengths) @ rng.normal(size=(rank, p)) + rng.normal(size=(n, p))


def factor_matrix(n: int, p: int) -> Callable[[], Path]:
    return stored(f"factors-{n}x{p}.csv", lambda path: write_matrix(path, factor_values(n, p)))
