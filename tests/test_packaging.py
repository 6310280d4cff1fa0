"""The installed environment holds far more than a user's, so an import that works here proves nothing."""

import ast
import subprocess
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
REQUIRED = [Requirement(line) for line in sum(PROJECT["optional-dependencies"].values(), PROJECT["dependencies"])]


def imported_packages():
    for path in [*ROOT.glob("hwloop/**/*.py"), *ROOT.glob("drivers/**/*.py")]:
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                for name in [node.module] if isinstance(node, ast.ImportFrom) else [a.name for a in node.names]:
                    yield name.partition(".")[0]


def test_the_declared_dependencies_are_those_that_the_source_imports():
    outside = set(imported_packages()) - sys.stdlib_module_names - {"hwloop", "hwloop_drivers"}
    homes = packages_distributions() | {"pydantic_core": ["pydantic"], "distributed": ["dask"]}
    imported = {canonicalize_name(homes.get(name, [name])[0]) for name in outside}
    # PyVISA loads its back end by name, and that loads pySerial.
    assert imported | {"pyvisa-py", "pyserial"} == {requirement.name for requirement in REQUIRED}


def test_each_dependency_is_pinned_for_the_checks_within_its_range():
    lines = (ROOT / "requirements-dev.txt").read_text("utf-8").splitlines()
    pins = dict(line.split("==") for line in lines if "==" in line)
    for requirement in REQUIRED:
        assert pins[requirement.name] in requirement.specifier, requirement


def test_every_public_name_is_reached_from_a_plain_import_which_loads_no_numpy():
    script = """
import sys, hwloop
assert "numpy" not in sys.modules
assert hwloop.phy.ldpc.NrLdpc(100, 200) and "torch" not in sys.modules
for package in hwloop, hwloop.learn:
    for name in package.__all__:
        assert getattr(package, name).__name__.endswith(name), name
"""
    subprocess.run([sys.executable, "-c", script], check=True)
