import pytest

pytest.register_assert_rewrite("tests.drivers.contract", "tests.drivers.emulators")

from tests.drivers.emulators.lab import Lab, NoGuardian  # noqa: E402


@pytest.fixture
def lab():
    lab = Lab()
    yield lab
    lab.close()


@pytest.fixture(autouse=True)
def spare_the_guardian(request, monkeypatch):
    """Starting one takes most of a second, so a bench opened in the tests' own process has none unless it asks."""
    if "guardian" not in request.keywords and not request.config.getoption("--bench"):
        monkeypatch.setattr("hwloop.bench.connections.Guardian", NoGuardian)
