"""The checks of test_ray.py, which sets the variables and the file that keep Ray local."""

import os
import pathlib
import signal
import tempfile
import time

import gymnasium
import numpy as np
import pytest
import ray
from ray._common.usage import usage_lib
from ray._private import ray_constants

import fastrl
from fastrl import experiments

HERE = pathlib.Path.cwd()


def learn(seed, doomed):
    agent = fastrl.search.ARS("CliffWalking", time_limit=30, seed=seed).learn(2000)
    if seed == doomed and not (HERE / "killed").exists():
        (HERE / "killed").touch()
        os.kill(os.getpid(), signal.SIGKILL)
    return {"parameters": agent.learn(2000).parameters, "process": os.getpid()}


def check(executor):
    here = experiments.sweep(learn, seeds=6, settings=[{"doomed": None}])
    there = experiments.sweep(learn, seeds=6, settings=[{"doomed": 3}], executor=executor)
    assert (HERE / "killed").exists()
    assert os.getpid() not in there.stack("process")
    np.testing.assert_array_equal(there.stack("parameters"), here.stack("parameters"))

    options = {"seeds": 3, "steps": 500, "discount": 0.9, "measure": lambda agent: agent.q}
    here, there = (
        experiments.train(fastrl.QLearning, "CliffWalking", executor=where, **options)
        for where in (None, executor)
    )
    np.testing.assert_array_equal(there.stack(), here.stack())

    kept = experiments.train(fastrl.QLearning, "CliffWalking", folder=HERE / "runs", **options)
    resumed = experiments.train(
        fastrl.QLearning, "CliffWalking", folder=HERE / "runs", executor=executor, **options
    )
    assert [run.seconds for run in resumed] == [run.seconds for run in kept]

    options = {"directions": 2, "time_limit": 20, "seed": 0}
    here, there = (
        fastrl.search.ARS(gymnasium.make("Pendulum-v1"), executor=where, **options).learn(200)
        for where in (None, executor)
    )
    np.testing.assert_array_equal(there.parameters, here.parameters)

    with pytest.raises(experiments.SweepError) as caught:
        experiments.sweep(lambda seed: 1 / seed, seeds=3, executor=executor)
    assert caught.value.runs.stack().tolist() == [1, 0.5]
    assert isinstance(caught.value.failures[0][2], ZeroDivisionError)

    assert executor.submit(time.sleep, 3600).cancel()
    assert list(executor.map(abs, [-1, -2], timeout=200)) == [1, 2]


assert not ray_constants.ENABLE_RAY_CLUSTER
assert not usage_lib.usage_stats_enabled()
assert (pathlib.Path.home() / "ray_bootstrap_config.yaml").exists()
with pytest.raises(RuntimeError, match=r"call ray\.init first"):
    experiments.RayExecutor()

with (
    tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as logs,
    ray.init(
        address="local",
        num_cpus=2,
        num_gpus=0,
        resources={"TPU": 0},  # Finding one would also lead to a metadata address.
        include_dashboard=False,
        object_store_memory=10**8,
        _temp_dir=logs,
    ),
    experiments.RayExecutor() as executor,
):
    assert [node["NodeManagerAddress"] for node in ray.nodes()] == ["127.0.0.1"]
    check(executor)
(HERE / "passed").touch()
