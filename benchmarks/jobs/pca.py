from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.data import factor_matrix, factor_values, stored, write_matrix
from benchmarks.harness import Job
from benchmarks.simulations.pca import arc


def scores(folder: Path) -> np.ndarray:
    return pd.read_csv(folder / "out.csv").filter(regex=r"^PC\d").to_numpy()


def no_less_variance(ours: Path, theirs: Path, shortfall: float = 1e-3) -> None:
    """Exact components hold the most variance that any can. scikit-learn stops well short of it in noise."""
    exact, approximate = (np.cumsum(scores(folder).var(axis=0)) for folder in (ours, theirs))
    assert (exact >= approximate * (1 - 1e-10)).all()
    np.testing.assert_allclose(approximate, exact, rtol=shortfall)


def same_subspace(ours: Path, theirs: Path) -> None:
    first, second = (np.linalg.qr(scores(folder))[0] for folder in (ours, theirs))
    assert np.linalg.svd(first.T @ second, compute_uv=False).min() > 0.99


def write_with_gaps(path: Path) -> None:
    values = factor_values(200, 5000)
    values[np.random.default_rng(1).random(values.shape) < 0.1] = np.nan
    write_matrix(path, values)


def noise_matrix(n: int, p: int) -> Callable[[], Path]:
    """A flat spectrum, which is the hardest for an iteration."""
    return stored(f"noise-{n}x{p}.csv", lambda path: write_matrix(path, factor_values(n, p, rank=0)))


def plain(name: str, n: int, p: int, k: int, target: float, *, flat: bool = False) -> Job:
    return Job(
        name=name,
        description=f"{k} components of a {n:,} x {p:,} CSV" + " of pure noise" * flat,
        inputs={"data": (noise_matrix if flat else factor_matrix)(n, p)},
        hd=f"{{hd}} pca {{data}} -k {k} -o {{out}}/out.csv",
        peers={
            "fread + irlba": f"Rscript {{peers}}/pca.R irlba {{data}} {k} {{out}}/out.csv",
            "polars + scikit-learn": f"{{python}} {{peers}}/pca_sklearn.py {{data}} {k} {{out}}/out.csv",
        },
        target=target,
        check=partial(no_less_variance, shortfall=0.1 if flat or k > 20 else 1e-3),
    )


JOBS = [
    Job(
        name="pca-khan",
        description="10 components of the 63 x 2,308 Khan CSV",
        hd="{hd} pca {sample_data}/khan.csv -o {out}/out.csv",
        peers={
            "fread + prcomp": "Rscript {peers}/pca.R prcomp {sample_data}/khan.csv 10 {out}/out.csv",
            "polars + scikit-learn": "{python} {peers}/pca_sklearn.py {sample_data}/khan.csv 10 {out}/out.csv",
        },
        target=0.7,
        check=no_less_variance,
    ),
    plain("pca-wide", 500, 20_000, 10, 3),
    plain("pca-tall", 20_000, 500, 10, 2),
    plain("pca-very-wide", 100, 200_000, 10, 3),
    plain("pca-thousand", 1000, 10_000, 10, 2),
    plain("pca-between", 2000, 5000, 10, 2),
    plain("pca-flat", 2000, 5000, 10, 2, flat=True),
    plain("pca-many", 2000, 5000, 100, 2),
    plain("pca-narrow", 1_000_000, 20, 5, 2),
    plain("pca-square", 8000, 8000, 20, 2),
    Job(
        name="pca-auto",
        description="`-k auto` on the wide CSV, beside the plain fit (at most 10 times its time)",
        inputs={"data": factor_matrix(500, 20_000)},
        hd="{hd} pca {data} -k auto --scale -o {out}/out.csv",
        peers={"hd pca": "{hd} pca {data} --scale -o {out}/out.csv"},
        target=0.1,
    ),
    Job(
        name="pca-gaps",
        description="probabilistic PCA, 10 components of a 200 x 5,000 CSV with 10% missing",
        inputs={"data": stored("factors-200x5000-gaps.csv", write_with_gaps)},
        hd="{hd} pca {data} --method ppca -o {out}/out.csv",
        peers={"fread + pcaMethods": "Rscript {peers}/pca.R ppca {data} 10 {out}/out.csv"},
        target=2,
        check=same_subspace,
    ),
    Job(
        name="pca-autoencoder",
        description="an autoencoder with 1 code unit on a curve in a 5,000 x 200 CSV",
        inputs={"data": stored("arc-5000x200.csv", lambda path: write_matrix(path, arc(5000, 200, 0)))},
        hd="{hd} pca {data} --method autoencoder -k 1 -o {out}/out.csv",
        peers={"polars + MLPRegressor": "{python} {peers}/pca_sklearn.py {data} 1 {out}/out.csv autoencoder"},
        target=2,
    ),
]
