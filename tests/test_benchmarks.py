"""The benchmarks are run by hand, so this only keeps them in step with the package."""

import importlib
import pkgutil

import benchmarks
from benchmarks.timing import Run, race


def test_every_benchmark_finds_the_names_that_it_imports():
    names = [module.name for module in pkgutil.walk_packages(benchmarks.__path__, "benchmarks.")]
    assert "benchmarks.speed.__main__" in names
    for name in names:
        importlib.import_module(name)


def test_contenders_take_turns_and_the_warm_up_does_not_count():
    turns, times = [], {"ours": [0, 3, 1], "peer": [0, 4, 9]}

    def contender(name):
        return lambda: turns.append(name) or Run(name, times[name].pop(0), 0)

    assert [run.cpu_s for run in race(contender("ours"), contender("peer"), rounds=2)] == [1, 4]
    assert turns == ["ours", "peer"] * 3
