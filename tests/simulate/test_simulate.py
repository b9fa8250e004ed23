import numpy as np
import pytest


def simulated(hd, command):
    return hd("simulate", *command.split()).table()


def assert_within_chance(table):
    measured = table.dropna(subset=["theory", "se"]).query("se > 0")
    assert len(measured) > 5
    assert (np.abs(measured["simulated"] - measured["theory"]) < 4 * measured["se"]).all()


def test_geometry(hd):
    table = simulated(hd, "geometry -p 1,2,20,30,50,100,200")
    theory = table.set_index(["quantity", "p"])["theory"]
    assert theory["crust_share", 100] == pytest.approx(0.633968)
    assert theory["mode_radius", 20] == pytest.approx(3.034854)
    mode = table.query("quantity == 'mode_mass' and p == 20").iloc[0]
    assert (mode["theory"], mode["bound"]) == pytest.approx((0.019660, 0.097656), abs=1e-6)
    assert theory["ball_volume", 2] == pytest.approx(np.pi)
    assert theory["covering_number"][[1, 20, 30]].tolist() == [1, 39, 45631]
    assert theory["covering_number"][[50, 100, 200]].tolist() == pytest.approx(
        [5.780e12, 4.223e39, 1.799e108], rel=1e-3
    )
    assert_within_chance(table)


def test_geometry_beyond_the_range_of_a_double(hd):
    theory = simulated(hd, "geometry -p 1000 --runs 10").set_index("quantity")["theory"]
    assert np.isnan(theory["covering_number"])
    assert theory["log10_covering_number"] == pytest.approx(885.5115, abs=1e-3)


def test_spike(hd):
    table = simulated(hd, "spike -n 150 -p 600 --theta 1,4 --runs 12")
    assert table["theory"].tolist() == pytest.approx([9, 0, 10, 0.375])
    np.testing.assert_allclose(table["simulated"], table["theory"], rtol=0.04, atol=0.06)


def test_stein(hd):
    table = simulated(hd, "stein -p 10 --signal 0,10,60 --sparsity 3")
    row = table.query("signal == 10 and estimator == 'james-stein' and quantity == 'risk'").iloc[0]
    assert (row["theory"], row["bound"]) == pytest.approx((6.2091, 6.4444), abs=1e-4)
    assert not (table["theory"] > table["bound"] + 1e-9).any()
    assert_within_chance(table)


def test_lasso(hd):
    table = simulated(hd, "lasso -n 30,300 -p 300 --runs 30").set_index(["quantity", "n"])
    error, recovery = table.loc["squared_error"], table.loc["exact_recovery"]
    np.testing.assert_allclose(error["simulated"], error["theory"], rtol=0.15)
    for column in ("theory", "simulated"):
        assert recovery[column][30] < 0.1 and recovery[column][300] > 0.9


def test_only_the_seed_changes_the_draws(hd):
    command = ("simulate", "stein", "-p", 5, "--signal", 3, "--runs", 300)
    assert (
        hd(*command, "--threads", 1).out == hd(*command, "--threads", 2).out != hd(*command, "--seed", 1).out
    )


@pytest.mark.parametrize(
    ("command", "named"),
    [
        ("geometry -n 10", "--n is for"),
        ("stein -p 2", "from 3"),
        ("spike --theta x", "'x'"),
        ("lasso -p 4 --sparsity 5", "--sparsity"),
        ("spike -n 1e6 -p 1e6", "memory"),
    ],
)
def test_refusals(hd, command, named):
    assert named in hd("simulate", *command.split(), code=2).said
