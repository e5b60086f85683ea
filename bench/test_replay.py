"""Replay beside its NumPy reference, cpprb and Stable-Baselines3, on HalfCheetah's shapes."""

import functools

import numpy as np
import pytest

import fastrl
from fastrl.reference import replay as reference

FIELDS = "obs", "action", "reward", "next_obs", "terminated", "truncated"
SIDES = ["fastrl", "numpy", "cpprb", "sb3"]


@functools.lru_cache(1)
def trajectory(steps):
    rng = np.random.default_rng(0)
    seen, action = rng.random((steps + 1, 17), np.float32), rng.random((steps, 6), np.float32)
    truncated = np.arange(steps) % 1000 == 999
    return seen[:-1], action, rng.random(steps), seen[1:], np.zeros(steps, bool), truncated


def cpprb_buffer(capacity):
    layout = zip(FIELDS, trajectory(capacity), strict=True)
    fields = {name: {"shape": v.shape[1:] or 1, "dtype": v.dtype} for name, v in layout}
    return pytest.importorskip("cpprb").ReplayBuffer(capacity, fields)


def sb3_buffer(capacity):
    buffers = pytest.importorskip("stable_baselines3.common.buffers")
    box = pytest.importorskip("gymnasium.spaces").Box
    return buffers.ReplayBuffer(capacity, box(0, 1, (17,)), box(0, 1, (6,)), device="cpu")


def filled(side, capacity):
    steps = trajectory(capacity)
    if side == "cpprb":
        buffer = cpprb_buffer(capacity)
        buffer.add(**dict(zip(FIELDS, steps, strict=True)))
    elif side == "sb3":  # It has no call that adds many steps.
        buffer = sb3_buffer(capacity)
        arrays = buffer.observations, buffer.actions, buffer.rewards, buffer.next_observations
        for array, values in zip(arrays, steps, strict=False):
            array[:, 0] = values
        buffer.full = True
    else:
        buffer = (fastrl if side == "fastrl" else reference).ReplayBuffer(capacity, seed=0)
        buffer.extend(*steps)
    return buffer


@pytest.mark.parametrize("side", SIDES)
def test_replay_add(benchmark, side):
    buffer, step = filled(side, 100_000), [values[0] for values in trajectory(100_000)]
    if side == "cpprb":
        benchmark(buffer.add, **dict(zip(FIELDS, step, strict=True)))
    elif side == "sb3":
        obs, action, reward, next_obs, terminated, _ = (np.array([value]) for value in step)
        benchmark(buffer.add, obs, next_obs, action, reward, terminated, [{}])
    else:
        benchmark(buffer.add, *step)


@pytest.mark.parametrize("side", SIDES[:3])
@pytest.mark.parametrize("steps", [100, 100_000])
def test_replay_extend(benchmark, side, steps):
    buffer, columns = filled(side, 100_000), [values[:steps] for values in trajectory(100_000)]
    if side == "cpprb":
        benchmark(buffer.add, **dict(zip(FIELDS, columns, strict=True)))
    else:
        benchmark(buffer.extend, *columns)


@pytest.mark.parametrize("side", SIDES)
@pytest.mark.parametrize(
    ("capacity", "batch"), [(10_000, 32), (10_000, 256), (1_000_000, 256), (1_000_000, 4096)]
)
def test_replay_sample(benchmark, side, capacity, batch):
    benchmark(filled(side, capacity).sample, batch)
