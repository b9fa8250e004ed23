"""The manual's examples run, its links lead somewhere, and its reference is current."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from docs.reference import reference
from tests.support import HD, ROOT, SAMPLE_DATA

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def page_name(page):
    return str(page.relative_to(ROOT))


def test_the_reference_is_current():
    assert (ROOT / "docs/reference.md").read_text() == reference(), "run `make docs`"


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "(?:sh|python)")], ids=page_name)
def test_examples_run(page, tmp_path):
    """A page's examples run in order, in one folder. The `make` targets are left to CI itself."""
    (tmp_path / "sample_data").symlink_to(SAMPLE_DATA)
    environment = os.environ | {"PATH": f"{Path(HD).parent}{os.pathsep}{os.environ['PATH']}"}
    commands = [
        ["bash", "-euo", "pipefail", "-c", block]
        for block in blocks(page, "sh")
        if not block.startswith("make ")
    ]
    for command in commands + [[sys.executable, "-c", block] for block in blocks(page, "python")]:
        done = subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=600
        )
        assert done.returncode == 0, f"{command[-1]}\n{done.stderr[-2000:]}"


@pytest.mark.parametrize("page", PAGES, ids=page_name)
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
