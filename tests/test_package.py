"""Importing, settings, and the C header."""

import importlib
import os
import pathlib
import pickle
import shutil
import subprocess
import sys

import pytest

import fastrl


@pytest.fixture
def python(tmp_path):
    def run(code, **variables):
        command = [sys.executable, "-c", code]
        environment = os.environ | variables
        return subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True
        )

    return run


def test_import_loads_no_heavy_library_and_prints_nothing(python):
    result = python(
        "import sys, fastrl\n"
        "fastrl.MDP, fastrl.q_update, fastrl.ReplayBuffer, fastrl.solve_dare\n"
        "assert not {'scipy', 'numba', 'tqdm', 'gymnasium', 'torch'} & set(sys.modules)\n"
        "fastrl.QLearning('CliffWalking', discount=1).learn(10)\n"
        "assert 'numba' not in sys.modules"
    )
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")


def test_threads_may_make_the_first_call_together(python):
    result = python(
        "import faulthandler, sys, threading, numpy, fastrl\n"
        "faulthandler.dump_traceback_later(20, exit=True)\n"
        "sys.setswitchinterval(1e-6)\n"
        "solve, eye, waiting = fastrl.solve_dare, numpy.eye(2), [True]\n"
        "def run():\n"
        "    while waiting: pass\n"
        "    print(solve(eye, eye, eye, eye).size, end='')\n"
        "for _ in range(8): threading.Thread(target=run).start()\n"
        "waiting.clear()"
    )
    assert (result.returncode, result.stdout) == (0, "4" * 8)


def test_every_public_name_loads_and_is_documented():
    subpackages = [importlib.import_module(f"fastrl.{name}") for name in fastrl._SUBPACKAGES]
    for module in [fastrl, *subpackages]:
        for name in module.__all__:
            assert getattr(module, name).__doc__, f"{module.__name__}.{name}"
    assert not hasattr(fastrl, "no_such_name")


def test_the_environment_sets_the_level_and_the_threads(python):
    result = python(
        "import fastrl; fastrl.show_config()",
        FASTRL_ISA="baseline",
        FASTRL_NUM_THREADS="3",
        OMP_NUM_THREADS="1",
    )
    assert "instruction level: baseline" in result.stdout
    assert "threads: 3" in result.stdout
    result = python(
        "import fastrl; fastrl.show_config()", FASTRL_NUM_THREADS="", OMP_NUM_THREADS="1"
    )
    assert "threads: 1" in result.stdout


@pytest.mark.parametrize(
    ("variable", "value"),
    [("FASTRL_ISA", "sse9"), ("FASTRL_NUM_THREADS", "many"), ("FASTRL_NUM_THREADS", "0")],
)
def test_a_bad_setting_is_named(python, variable, value):
    assert f"ValueError: {variable}: " in python("import fastrl", **{variable: value}).stderr


@pytest.mark.parametrize("n", [0, -1, 10**6, 1.5, "2", None])
def test_a_bad_thread_count_changes_nothing(n):
    before = fastrl.get_num_threads()
    with pytest.raises((ValueError, TypeError), match="n: must be"):
        fastrl.set_num_threads(n)
    assert fastrl.get_num_threads() == before


def test_an_unbuilt_checkout_says_that_it_shadows_the_install(python, tmp_path, monkeypatch):
    monkeypatch.delenv("PYTHONSAFEPATH", raising=False)
    source = pathlib.Path(fastrl.__file__).parent
    shutil.copytree(source, tmp_path / "fastrl", ignore=shutil.ignore_patterns("*.so", "*.pyd"))
    assert "shadows any installed copy" in python("import fastrl").stderr


def test_the_header_and_the_stubs_ship():
    assert pathlib.Path(fastrl.get_include(), "fastrl.h").is_file()
    for name in ["py.typed", "c_api.pxd", "_core/__init__.pyi"]:
        assert (pathlib.Path(fastrl.__file__).parent / name).is_file()


def test_a_convergence_error_keeps_its_iterate_across_processes():
    error = pickle.loads(pickle.dumps(fastrl.ConvergenceError("too slow", [1.0])))
    assert (str(error), error.last) == ("too slow", [1.0])
