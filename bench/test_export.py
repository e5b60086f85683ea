"""An exported policy, from Python. policy_latency.py times it from C."""

import gymnasium
import numpy as np
import pytest

from fastrl import deep, envs


def trained_policy():
    """PPO's default network, for float32 spaces of HalfCheetah's sizes, after one update."""

    def reset(state, rng):
        state[:] = rng.standard_normal(17)

    def step(state, action, rng):
        reward = state[:6] @ action
        reset(state, rng)
        return reward, False

    observations, actions = (gymnasium.spaces.Box(-x, x, (n,)) for x, n in [(9, 17), (1, 6)])
    env = envs.from_functions(reset, step, observations=observations, actions=actions)
    return deep.PPO(env, discount=0.9, seed=0).learn(2048).export()


@pytest.mark.parametrize("side", ["fastrl", "ONNX Runtime"])
@pytest.mark.parametrize("rows", [1, 256])
def test_act(contest, side, rows, tmp_path):
    """A 64x64 policy's actions, called from Python."""
    runtime, policy = pytest.importorskip("onnxruntime"), trained_policy()
    policy.to_onnx(tmp_path / "policy.onnx")
    options = runtime.SessionOptions()
    options.intra_op_num_threads = 1  # Its faster setting, at this size.
    session = runtime.InferenceSession(tmp_path / "policy.onnx", options)
    calls = {"fastrl": policy, "ONNX Runtime": lambda obs: session.run(None, {"obs": obs})[0]}
    contest(calls, np.random.default_rng(0).standard_normal((rows, 17), np.float32), atol=1e-5)
