import os

import pytest
from hypothesis import HealthCheck, settings

from hdcli.cli.main import main
from tests.support import Outcome

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=60,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture
def hd(capfd, tmp_path, monkeypatch):
    """Run `hd` in this process, in an empty folder, and check its exit code."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(os, "environ", os.environ.copy())

    def run(*arguments, code=0):
        returned = main([str(argument) for argument in arguments])
        outcome = Outcome(returned, *capfd.readouterr())
        assert code is None or returned == code, outcome.err
        return outcome

    return run
