import importlib.util
import os
import pathlib
import subprocess
import sys

import pytest


@pytest.mark.parametrize("peer", ["scipy", "control", "quantecon"])
def test_the_peers_own_tests_pass(peer, tmp_path):
    if not importlib.util.find_spec(peer):
        pytest.skip(f"needs {peer}")
    # Compiling QuantEcon's simplex method takes far longer than running it in Python.
    environment = os.environ | {"NUMBA_DISABLE_JIT": "1"}
    command = [sys.executable, pathlib.Path(__file__).with_name("peer_suite.py"), peer]
    result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
