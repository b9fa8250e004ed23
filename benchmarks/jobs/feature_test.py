from collections.abc import Callable
from pathlib import Path

import numpy as np
import pyarrow.csv

from benchmarks.data import stored, write_matrix
from benchmarks.harness import Job

USUAL = 500, 20_000


def expression(n_groups: int, missing: float = 0.0, shape: tuple[int, int] = USUAL) -> Callable[[], Path]:
    """Features of unequal variance, of which a tenth differ between the groups."""

    def write(path: Path) -> None:
        rng = np.random.default_rng(0)
        groups, p = rng.integers(n_groups, size=shape[0]), shape[1]
        shifts = 0.3 * rng.normal(size=(n_groups, p)) * (rng.random(p) < 0.1)
        values = 8 + (rng.normal(size=shape) + shifts[groups]) * np.exp(rng.normal(0, 0.4, p))
        values[rng.random(values.shape) < missing] = np.nan
        write_matrix(path, values, group=np.array(list("abcd"))[groups])

    return stored(f"expression-{shape[0]}x{shape[1]}-{n_groups}-groups-{missing:g}-missing.csv", write)


def same_p_values(ours: Path, theirs: Path) -> None:
    found, expected = (
        pyarrow.csv.read_csv(each / "out.csv")["p_value"].to_numpy() for each in (ours, theirs)
    )
    np.testing.assert_allclose(found, expected, rtol=1e-6, atol=1e-300)  # fwrite misprints denormal numbers


def job(
    name: str,
    what: str,
    flags: str,
    peer: str,
    n_groups: int = 2,
    missing: float = 0.0,
    shape: tuple[int, int] = USUAL,
) -> Job:
    limma = {"fread + limma": "Rscript {peers}/feature_test_limma.R {data} {out}/out.csv"}
    scipy = {"polars + SciPy": f"{{python}} {{peers}}/feature_test_scipy.py {{data}} {{out}}/out.csv {peer}"}
    return Job(
        name=name,
        description=f"{what}, {shape[0]:,} x {shape[1]:,}",
        inputs={"data": expression(n_groups, missing, shape)},
        hd=f"{{hd}} feature-test {{data}} --group group {flags} -o {{out}}/out.csv",
        peers=limma if peer == "limma" else scipy,
        target=2,
        check=same_p_values,
    )


JOBS = [
    job("feature-test", "Moderated t", "", "limma"),
    job("feature-test-gaps", "Moderated t, 5% of cells missing", "", "limma", missing=0.05),
    job("feature-test-tall", "Moderated t", "", "limma", shape=(200_000, 50)),
    job("feature-test-very-wide", "Moderated t", "", "limma", shape=(20, 250_000)),
    job("feature-test-welch", "Welch", "--test welch", "welch"),
    job("feature-test-wilcoxon", "Wilcoxon", "--test wilcoxon", "wilcoxon"),
    job("feature-test-kruskal", "Kruskal-Wallis, 4 groups", "--test wilcoxon", "kruskal", n_groups=4),
    job("feature-test-ks", "Kolmogorov-Smirnov", "--test ks", "ks"),
    job("feature-test-maxt", "maxT, 999 permutations", "--test t --method maxt", "maxt"),
]
