"""`hd mmd-test` with its 8 bandwidths, beside NumPy with one."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.data import stored, write_matrix
from benchmarks.harness import Job


def sample(n: int, p: int, shift: float, extension: str = "csv") -> Callable[[], Path]:
    def write(path: Path) -> None:
        values = np.random.default_rng(int(shift > 0)).normal(size=(n, p)) + shift
        np.save(path, values) if extension == "npy" else write_matrix(path, values)

    return stored(f"normal-{n}x{p}-shift-{shift}.{extension}", write)


def same_answer(ours: Path, theirs: Path) -> None:
    """Large samples take the median distance from different subsamples, so MMD^2 agrees only roughly."""
    found, expected = (pd.read_csv(folder / "test.csv").iloc[0] for folder in (ours, theirs))
    np.testing.assert_allclose(found["mmd2"], expected["mmd2"], rtol=0.03)
    assert (found["p_value"] <= 0.05) == (expected["p_value"] <= 0.05)


def against_numpy(
    name: str,
    n: int,
    p: int,
    shift: float,
    target: float | None,
    kernel: str = "gaussian",
    m: int | None = None,
) -> Job:
    return Job(
        name=name,
        description=f"{n:,} + {m or n:,} rows of {p:,}, {kernel} kernel, 999 permutations",
        inputs={"a": sample(n, p, 0), "b": sample(m or n, p, shift)},
        hd=f"{{hd}} mmd-test {{a}} {{b}} --kernel {kernel} -o {{out}}/test.csv",
        peers={"NumPy": f"{{python}} {{peers}}/mmd_numpy.py {{a}} {{b}} {{out}}/test.csv {kernel}"},
        target=target,
        check=same_answer,
    )


JOBS = [
    against_numpy("mmd", 5000, 384, 0.02, 4),
    *(
        against_numpy(f"mmd-{each}", 5000, 384, 0.02, 4, each)
        for each in ("laplace", "inverse-power", "energy")
    ),
    against_numpy("mmd-narrow", 8000, 16, 0.05, 4),
    against_numpy("mmd-unequal", 10_000, 100, 0.1, 4, m=200),
    against_numpy("mmd-wide", 100, 50_000, 0.03, 2),
    against_numpy("mmd-small", 500, 200, 0.05, None),
    Job(
        name="mmd-approx",
        description="`--approx`, 200,000 + 200,000 rows of 128 from .npy files",
        inputs={"a": sample(200_000, 128, 0, "npy"), "b": sample(200_000, 128, 0.005, "npy")},
        hd="{hd} mmd-test {a} {b} --approx -o {out}/test.csv",
    ),
]
