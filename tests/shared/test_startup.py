"""Heavy libraries load only where they are needed."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from hdcli import __version__
from tests.support import HD, SAMPLE_DATA, run_installed

HEAVY = {"scipy", "pandas", "numba", "matplotlib", "python_calamine", "xlsxwriter", "distributed"}


@pytest.mark.parametrize(
    ("arguments", "absent"),
    [
        (["--help"], HEAVY | {"numpy", "pyarrow"}),
        (["lasso", "-h"], HEAVY | {"numpy", "pyarrow"}),
        (["pca", SAMPLE_DATA / "khan.csv", "--out-dir", "out"], HEAVY),
        (["fdr", SAMPLE_DATA / "khan_pvalues.csv"], HEAVY),
        (["mmd-test", SAMPLE_DATA / "khan.csv", SAMPLE_DATA / "khan_test.csv"], HEAVY),
    ],
    ids=lambda value: value[0] if isinstance(value, list) else "",
)
def test_unneeded_libraries_stay_out(tmp_path, arguments, absent):
    command = [sys.executable, "-X", "importtime", "-m", "hdcli", *arguments]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    loaded = set(re.findall(r"^import time:.*\| +(\w+)", done.stderr, re.MULTILINE))
    assert "click" in loaded
    assert not loaded & absent


def test_both_names_give_the_version():
    for name in ("hd", "hdcli"):
        assert (
            subprocess.check_output([Path(HD).with_name(name), "--version"], text=True)
            == f"hd {__version__}\n"
        )


def test_completion_offers_commands_and_flags():
    def offered(words):
        environment = {
            "_HD_COMPLETE": "bash_complete",
            "COMP_WORDS": words,
            "COMP_CWORD": str(words.count(" ")),
        }
        return run_installed(env=environment).out.split()

    assert "_HD_COMPLETE" in run_installed("--completion", "bash").out
    assert offered("hd mm") == ["plain,mmd-test"]
    assert offered("hd pca --transf") == ["plain,--transform"]
