"""Returns and targets beside their NumPy references, and GAE beside Stable-Baselines3."""

import functools
import inspect

import numpy as np
import pytest

from fastrl import updates
from fastrl.reference import returns as reference

SIDES = {"fastrl": updates, "NumPy": reference}
FLOAT32 = {"rtol": 1e-5, "atol": 1e-5}


def rollout(shape, actions=1):
    rng = np.random.default_rng(0)
    names = "rewards", "values", "next_values", "ratios"
    arguments = {name: rng.random(shape, np.float32) for name in names}
    for name in "next_q", "next_q_online":
        arguments[name] = rng.random((*shape, actions), np.float32)
    arguments["next_values"][:-1] = arguments["values"][1:]
    arguments["terminated"], arguments["truncated"] = rng.random((2, *shape)) < 0.005
    return arguments | {"discount": 0.99, "trace_decay": 0.95, "n_step": 5}


def bound(name, arguments):
    """The function `name` of each side, with those of the arguments that it takes."""

    def bind(function):
        wanted = inspect.signature(function).parameters.keys() & arguments.keys()
        return functools.partial(function, **{key: arguments[key] for key in wanted})

    return {side: bind(getattr(module, name)) for side, module in SIDES.items()}


def sb3_gae(steps, envs, arguments):
    buffers = pytest.importorskip("stable_baselines3.common.buffers")
    box, torch = pytest.importorskip("gymnasium.spaces").Box(0, 1), pytest.importorskip("torch")
    buffer = buffers.RolloutBuffer(steps, box, box, "cpu", 0.95, 0.99, envs)
    # It has one kind of ending, so its collector adds a truncated episode's value to the reward.
    ended = arguments["terminated"] | arguments["truncated"]
    cut_off = 0.99 * arguments["next_values"] * (ended & ~arguments["terminated"])
    buffer.rewards[:], buffer.values[:] = arguments["rewards"] + cut_off, arguments["values"]
    buffer.episode_starts[1:] = ended[:-1]
    last = torch.as_tensor(arguments["next_values"][-1]), ended[-1]

    def advantages():
        buffer.compute_returns_and_advantage(*last)
        return buffer.advantages

    return advantages


@pytest.mark.parametrize("side", [*SIDES, "Stable-Baselines3"])
@pytest.mark.parametrize(("steps", "envs"), [(5, 1), (2048, 1), (2048, 8), (32, 4096)])
def test_gae(contest, side, steps, envs):
    """Generalised advantage estimates of a rollout in float32."""
    arguments = rollout((steps, envs))
    calls = bound("gae", arguments)
    if side not in calls:
        calls[side] = sb3_gae(steps, envs, arguments)
    contest(calls, **FLOAT32)


@pytest.mark.parametrize("side", SIDES)
@pytest.mark.parametrize(
    "name", ["discounted_returns", "n_step_returns", "lambda_returns", "vtrace"]
)
def test_returns(contest, side, name):
    """Returns of 2,048 steps of 8 environments in float32."""
    contest(bound(name, rollout((2048, 8))), **FLOAT32)


@pytest.mark.parametrize("side", SIDES)
@pytest.mark.parametrize("name", ["dqn_targets", "double_dqn_targets"])
@pytest.mark.parametrize(("batch", "actions"), [(32, 4), (256, 18), (256, 1000), (4096, 1000)])
def test_targets(contest, side, name, batch, actions):
    """Q targets of a batch in float32."""
    contest(bound(name, rollout((batch,), actions)), **FLOAT32)
