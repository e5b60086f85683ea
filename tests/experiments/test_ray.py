"""Runs on_ray.py in a process of its own, since Ray takes over signals and cannot be forked."""

import importlib.util
import os
import pathlib
import subprocess
import sys

import pytest


@pytest.mark.skipif(not importlib.util.find_spec("ray"), reason="needs Ray")
def test_a_local_ray_instance_changes_no_result_even_if_a_worker_is_killed(tmp_path):
    # Without this file Ray asks the clouds' metadata addresses where it is, reporting or not.
    (tmp_path / "ray_bootstrap_config.yaml").write_text("{}")
    private = {
        "HOME": str(tmp_path),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_worker_niceness": "0",  # By default its workers would starve on a busy machine.
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # On Linux too: loopback, and no address probe.
    }
    script = pathlib.Path(__file__).with_name("on_ray.py")
    command, environment = [sys.executable, script], os.environ | private
    subprocess.run(command, env=environment, cwd=tmp_path, check=True, timeout=400)
    assert (tmp_path / "passed").exists()
