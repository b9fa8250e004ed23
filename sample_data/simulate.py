"""Makes the simulated files of this folder, which the manual's recipes use."""

from pathlib import Path

import numpy as np
import pandas as pd
from scipy.stats import norm

FOLDER = Path(__file__).parent
rng = np.random.default_rng(0)


def counts(n_genes=1000, n_changed=50):
    """As featureCounts writes them. The drug changes the first genes fourfold."""
    samples = [f"s{i}" for i in range(1, 13)]
    sheet = pd.DataFrame(
        {"sample": samples, "arm": ["control", "drug"] * 6, "batch": np.repeat(["A", "B"], 6)}
    )
    log2_mean = rng.normal(7, 2, (n_genes, 1)) + rng.normal(0, 0.3, 12)
    log2_mean += rng.normal(0, 0.3, (n_genes, 1)) * (sheet["batch"] == "B").to_numpy()
    log2_mean[:n_changed] += rng.choice([-2, 2], (n_changed, 1)) * (sheet["arm"] == "drug").to_numpy()
    start, length = 10_000 * np.arange(n_genes) + 1, rng.integers(500, 5000, n_genes)
    table = pd.DataFrame({"Geneid": [f"gene{i:04}" for i in range(1, n_genes + 1)], "Chr": "chr1"})
    table = table.assign(Start=start, End=start + length - 1, Strand="+", Length=length)
    table[[f"aln/{sample}.bam" for sample in samples]] = rng.poisson(
        2**log2_mean * rng.gamma(20, 1 / 20, log2_mean.shape)
    )
    table.to_csv(FOLDER / "counts.tsv", sep="\t", index=False)
    sheet.to_csv(FOLDER / "samples.csv", index=False)


def associations(n_variants=2000, n_causal=20):
    """As plink2 --glm writes them."""
    se = rng.uniform(0.02, 0.06, n_variants)
    beta = se * rng.normal(size=n_variants)
    beta[rng.choice(n_variants, n_causal, replace=False)] += rng.normal(0, 0.2, n_causal)
    rows = np.arange(n_variants)
    table = pd.DataFrame(
        {"#CHROM": 1 + 22 * rows // n_variants, "POS": 1000 * rows + 1, "ID": [f"v{i + 1}" for i in rows]}
    )
    table = table.assign(TEST="ADD", BETA=beta, SE=se, P=2 * norm.sf(np.abs(beta / se)))
    table.to_csv(FOLDER / "gwas.tsv", sep="\t", index=False, float_format="%.4g")


def prices(n_days=81, n_assets=100):
    """One market factor."""
    returns = rng.normal(0, 0.01, (n_days, 1)) * rng.uniform(0.5, 1.5, n_assets) + rng.normal(
        0, 0.015, (n_days, n_assets)
    )
    days = pd.bdate_range("2024-01-01", periods=n_days, name="date")
    table = pd.DataFrame(
        100 * np.exp(returns.cumsum(axis=0)), days, [f"A{j:03}" for j in range(1, n_assets + 1)]
    )
    table.to_csv(FOLDER / "prices.csv", float_format="%.2f")


counts()
associations()
prices()
