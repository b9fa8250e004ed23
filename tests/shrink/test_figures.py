from pathlib import Path

import pytest

from tests.support import FORMS, SAMPLE_DATA


@pytest.mark.parametrize(
    ("command", "texts"),
    [
        (("shrink", SAMPLE_DATA / "batting.csv", "--truth", "rest_of_season"), ("Clemente", "truth")),
        (("shrink", FORMS / "ab_two_metrics.csv", "--color", "metric"), ("revenue",)),
        (("shrink", SAMPLE_DATA / "batting.csv", "--color", "hits"), ("hits",)),
        (("shrink", FORMS / "ab_bad_se.csv"), ("e3", "log10 standard error")),
        (("shrink", SAMPLE_DATA / "khan.csv", "--by", "tumor"), ("EWS", "Count")),
        (("cov", SAMPLE_DATA / "khan.csv", "--top-variable", 100), ("sample (and 38 at 0)",)),
        (("simulate", "geometry", "--runs", 10), ("theory", "crust")),
        (("simulate", "spike", "-n", 20, "-p", 30, "--runs", 2), ("n = 20, p = 30",)),
        (("simulate", "stein", "--runs", 10), ("james-stein+",)),
    ],
)
def test_figures_show_their_parts(hd, command, texts):
    hd(*command, "--plot", "figure.svg")
    drawn = Path("figure.svg").read_text()
    assert [text for text in texts if text not in drawn] == []
    assert "mathdefault" not in drawn


@pytest.mark.parametrize("command", ["shrink", "cov"])
def test_a_colour_that_cannot_apply_is_refused(hd, command):
    arguments = (SAMPLE_DATA / "khan.csv", "--top-variable", 9, "--plot", "figure.png", "--color", "tumor")
    assert "--color" in hd(command, *arguments, code=2).said


def test_equal_estimates_can_be_drawn(hd):
    Path("equal.csv").write_text("estimate,se\n" + "1e18,1\n" * 40)
    hd("shrink", "equal.csv", "--plot", "figure.svg")
    assert "Count" in Path("figure.svg").read_text()


@pytest.mark.parametrize(
    ("command", "axis"),
    [("spike -n 10,20 -p 30 --theta 2", "Samples n"), ("stein -p 5,9 --signal 3", "Dimension p")],
)
def test_simulations_are_drawn_along_the_setting_that_varies(hd, command, axis):
    hd("simulate", *command.split(), "--runs", 3, "--plot", "figure.svg")
    assert axis in Path("figure.svg").read_text()
