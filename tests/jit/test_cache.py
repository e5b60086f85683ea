import os
import pathlib
import shutil
import subprocess
import sys

import pytest

import fastrl

COUNT_COMPILATIONS = """
import fastrl, numba.core.event, numpy as np
with numba.core.event.install_recorder("numba:compile") as compiled:
    fastrl.envs.Batch(fastrl.envs.make("MountainCar"), 1).reset()
    fastrl.jit.solve_dare(*[np.ones((1, 1))] * 4)
print(len(compiled.buffer))
"""


@pytest.mark.slow
def test_built_in_code_compiles_once_under_a_read_only_install(tmp_path):
    install = tmp_path / "fastrl"
    source = pathlib.Path(fastrl.__file__).parent
    shutil.copytree(source, install, ignore=shutil.ignore_patterns("__pycache__"))
    for package in list(install.rglob("__init__.py")):
        package.with_name("__pycache__").touch()  # A file in the way stops even the superuser.

    home = {"HOME": str(tmp_path), "XDG_CACHE_HOME": str(tmp_path / "cache"), "NUMBA_CACHE_DIR": ""}
    command = [sys.executable, "-c", COUNT_COMPILATIONS]
    first, second = (
        int(subprocess.check_output(command, cwd=tmp_path, env=os.environ | home)) for _ in range(2)
    )
    assert first > second == 0
