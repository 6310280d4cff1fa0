import inspect

import pytest

import hwloop
from hwloop import wording


def test_python_gets_arguments_and_the_command_line_gets_options(cli):
    cli("init sim-awgn --out a--force.toml")
    assert "give --force to replace it" in cli("init sim-awgn --out a--force.toml", status=2).stderr
    with pytest.raises(hwloop.InputError, match=r"^a--force\.toml exists\..* give `force=True` to replace it"):
        hwloop.init_bench("sim-awgn", "a--force.toml")


def test_a_whole_command_stays_as_it_is():
    message = "Finish it with `hwloop capture --resume`, not --resume.h5."
    assert str(hwloop.RunError(message)) == message


def test_each_argument_is_one_that_a_public_function_takes():
    public = [getattr(package, name) for package in (hwloop, hwloop.learn) for name in package.__all__]
    functions = [each for each in public if inspect.isfunction(each) or each is hwloop.Executor]
    taken = {name for function in functions for name in inspect.signature(function).parameters}
    assert set(wording._ARGUMENTS.values()) - taken == {"run.frames"}
