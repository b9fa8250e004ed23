import numpy as np
import pandas as pd
import pytest

from tests.support import REFERENCE, SAMPLE_DATA, read_table

STORED = REFERENCE / "lasso"
COEFFICIENTS = read_table(STORED / "coefficients.csv")
CURVES = read_table(STORED / "curves.csv")
VARIANTS = {
    "": [],
    "weights": ["--weights", "w"],
    "tall": [],
    "unscaled": ["--no-scale"],
    "net": ["--l1-ratio", 0.4],
    "nonnegative": ["--nonnegative", "--exclude", "f2"],
}


def arguments(case):
    if case == "khan":
        khan = pd.read_csv(SAMPLE_DATA / "khan.csv", usecols=["sample"])
        khan.assign(fold=np.arange(63) % 10).to_csv("folds.csv", index=False)
        return ["lasso", SAMPLE_DATA / "khan.csv", "--target", "g0001", "--samples", "folds.csv"]
    family, _, variant = case.partition("-")
    columns = ["--columns", "f[1-6]" if variant == "tall" else "f[0-9]*"]
    return [
        "lasso",
        STORED / "data.csv",
        "--target",
        family,
        "--family",
        family,
        *columns,
        *VARIANTS[variant],
    ]


@pytest.mark.parametrize("case", COEFFICIENTS["case"].unique())
def test_coefficients(hd, case):
    stored = COEFFICIENTS[COEFFICIENTS["case"] == case]
    ours = hd(*arguments(case), "--lambda", stored["lambda"].iloc[0]).table()
    keys = ["class", "feature"] if "class" in ours else "feature"
    ours, theirs = (table.set_index(keys)["coefficient"].sort_index() for table in (ours, stored))
    assert list(ours.index) == list(theirs.index)
    # glmnet's own error at its tightest threshold.
    np.testing.assert_allclose(ours, theirs, atol=2e-5)


@pytest.mark.parametrize("case", CURVES["case"].unique())
def test_cross_validation_curve(hd, case):
    stored = CURVES[CURVES["case"] == case]
    hd(*arguments(case), "--fold-column", "fold", "--out-dir", "out")
    ours = read_table("out/cv.csv").iloc[stored["step"]]
    np.testing.assert_allclose(ours["lambda"], stored["lambda"], rtol=1e-9)
    np.testing.assert_allclose(ours["error"], stored["error"], rtol=1e-4)
    np.testing.assert_allclose(ours["se"], stored["se"], rtol=1e-3, atol=1e-5)
