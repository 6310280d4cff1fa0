import json
import os
import shlex
from pathlib import Path

# Tests run side by side, one process to a core.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("OMP_NUM_THREADS", "1")

import numpy as np
import pytest
from hypothesis import settings
from typer.testing import CliRunner

from hwloop.cli import app

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

SHARED_DATA = Path(__file__).parents[2] / "shared" / "data"


def pytest_addoption(parser):
    parser.addoption("--bench", help="Run the device contract suite on this bench file, which may drive real hardware.")
    parser.addoption("--slow", action="store_true", help="Also run the tests that are marked slow.")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--slow"):
        for item in items:
            if "slow" in item.keywords:
                item.add_marker(pytest.mark.skip(reason="slow: give --slow, as .ci/run does"))


@pytest.fixture
def rng():
    return np.random.default_rng(1)


@pytest.fixture(scope="session")
def shared_data():
    """Public recordings that other people made. They lie beside the checkout, and are not part of it."""
    if not SHARED_DATA.is_dir():
        stop = pytest.fail if os.environ.get("HWLOOP_REQUIRE_DATA") == "1" else pytest.skip
        stop("the public test data is not in ../shared/data")
    return SHARED_DATA


@pytest.fixture
def cli(tmp_path, monkeypatch):
    """Runs a command line in this process, in an empty folder, and checks its exit status.

    With `--json` it returns the parsed output, and otherwise a result with `stdout` and `stderr`.
    """
    monkeypatch.chdir(tmp_path)

    def run(line, status=0):
        result = CliRunner().invoke(app, shlex.split(line.replace(os.sep, "/")))
        assert result.exit_code == status, result.output
        assert "fault in hwloop" not in result.stderr, result.stderr
        return json.loads(result.stdout) if "--json" in line else result

    return run
