"""Replay beside its NumPy reference, cpprb and Stable-Baselines3, on HalfCheetah's shapes."""

import functools

import numpy as np
import pytest

import fastrl
from fastrl.reference import replay as reference

FIELDS = "obs", "action", "reward", "next_obs", "terminated", "truncated"
SIDES = ["fastrl", "NumPy", "cpprb", "Stable-Baselines3"]


@functools.lru_cache(1)
def trajectory(steps):
    rng = np.random.default_rng(0)
    seen, action = rng.random((steps + 1, 17), np.float32), rng.random((steps, 6), np.float32)
    truncated = np.arange(steps) % 1000 == 999
    return seen[:-1], action, rng.random(steps), seen[1:], np.zeros(steps, bool), truncated


def cpprb_buffer(capacity, kind="ReplayBuffer"):
    layout = zip(FIELDS, trajectory(capacity), strict=True)
    fields = {name: {"shape": v.shape[1:] or 1, "dtype": v.dtype} for name, v in layout}
    return getattr(pytest.importorskip("cpprb"), kind)(capacity, fields)


def sb3_buffer(capacity, kind="ReplayBuffer", **options):
    buffers = pytest.importorskip("stable_baselines3.common.buffers")
    box = pytest.importorskip("gymnasium.spaces").Box
    return getattr(buffers, kind)(capacity, box(0, 1, (17,)), box(0, 1, (6,)), "cpu", **options)


def filled(side, capacity, kind="ReplayBuffer", **options):
    steps = trajectory(capacity)
    if side == "cpprb":
        buffer = cpprb_buffer(capacity, kind)
        buffer.add(**dict(zip(FIELDS, steps, strict=True)))
    elif side == "Stable-Baselines3":  # It has no call that adds many steps.
        buffer = sb3_buffer(capacity, kind, **options)
        arrays = buffer.observations, buffer.actions, buffer.rewards, buffer.next_observations
        for array, values in zip(arrays, steps, strict=False):
            array[:, 0] = values
        buffer.full = True
    else:
        buffer = getattr(fastrl if side == "fastrl" else reference, kind)(
            capacity, seed=0, **options
        )
        buffer.extend(*steps)
    return buffer


@pytest.mark.parametrize("side", SIDES)
def test_replay_add(benchmark, side):
    """One step of 17 floats, added from Python."""
    buffer, step = filled(side, 100_000), [values[0] for values in trajectory(100_000)]
    if side == "cpprb":
        benchmark(buffer.add, **dict(zip(FIELDS, step, strict=True)))
    elif side == "Stable-Baselines3":
        obs, action, reward, next_obs, terminated, _ = (np.array([value]) for value in step)
        benchmark(buffer.add, obs, next_obs, action, reward, terminated, [{}])
    else:
        benchmark(buffer.add, *step)


@pytest.mark.parametrize("side", SIDES[:3])
@pytest.mark.parametrize("steps", [100, 100_000])
def test_replay_extend(benchmark, side, steps):
    """Many steps of 17 floats, added in one call."""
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
    """A uniform batch of steps of 17 floats. Stable-Baselines3's includes making tensors."""
    benchmark(filled(side, capacity).sample, batch)


@pytest.mark.parametrize("side", ["fastrl", "NumPy", "Stable-Baselines3"])
def test_replay_three_step_sample(benchmark, side):
    """256 three-step returns from a million steps."""
    if side == "Stable-Baselines3":
        buffer = filled(side, 1_000_000, "NStepReplayBuffer", n_steps=3, gamma=0.99)
    else:
        buffer = filled(side, 1_000_000, n_step=3, discount=0.99)
    benchmark(buffer.sample, 256)


@pytest.mark.parametrize("side", SIDES[:3])
@pytest.mark.parametrize("capacity", [10_000, 1_000_000])
def test_replay_prioritized_sample_and_update(benchmark, side, capacity):
    """A prioritized batch of 256, and new priorities for it."""
    buffer = filled(side, capacity, "PrioritizedReplayBuffer")
    errors = np.random.default_rng(0).random(256) + 0.01

    def cycle():
        batch = buffer.sample(256, beta=0.4)
        buffer.update_priorities(batch["indexes"] if side == "cpprb" else batch.ids, errors)

    benchmark(cycle)


@pytest.mark.parametrize("side", SIDES)
@pytest.mark.parametrize("axis", [0, -1])
def test_replay_atari_sample(benchmark, side, axis):
    """32 stacks of 4x84x84. cpprb shares frames on the last axis only, and the others never do."""
    steps = 3000
    screens = np.random.default_rng(0).integers(0, 256, (steps + 4, 84, 84), np.uint8)
    stacks = np.stack([screens[k : k + steps + 1] for k in range(4)], axis or 1)
    shape, zeros = stacks.shape[1:], np.zeros(steps, np.float32)
    if side == "cpprb":
        sharing = {"next_of": "obs", "stack_compress": "obs" if axis else None}
        fields = {"obs": {"shape": shape, "dtype": np.uint8}, "action": {}, "reward": {}}
        buffer = pytest.importorskip("cpprb").ReplayBuffer(steps, fields, **sharing)
        buffer.add(obs=stacks[:-1], next_obs=stacks[1:], action=zeros, reward=zeros)
    elif side == "Stable-Baselines3":
        buffers = pytest.importorskip("stable_baselines3.common.buffers")
        box = pytest.importorskip("gymnasium.spaces").Box
        buffer = buffers.ReplayBuffer(steps, box(0, 255, shape, np.uint8), box(0, 1), "cpu")
        buffer.observations[:, 0], buffer.next_observations[:, 0] = stacks[:-1], stacks[1:]
        buffer.full = True
    else:
        ours = fastrl.ReplayBuffer(steps, frame_stack=4, stack_axis=axis)
        buffer = ours if side == "fastrl" else reference.ReplayBuffer(steps)
        buffer.extend(stacks[:-1], zeros, zeros, stacks[1:], zeros, zeros)
    benchmark(buffer.sample, 32)
