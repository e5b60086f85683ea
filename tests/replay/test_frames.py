"""Stacks come back as they were added, and take the memory of one frame a step."""

import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from fastrl import ReplayBuffer

FRAME = 40, 40
FRAME_BYTES = 1600


def episode(rng, steps, padding="repeat", join=np.stack):
    frames = list(rng.integers(0, 256, (steps + 1, *FRAME), np.uint8))
    frames = [frames[0] * (padding == "repeat")] * 3 + frames
    stacks = np.array([join(frames[t : t + 4]) for t in range(steps + 1)])
    zeros = np.zeros(steps)
    return stacks[:-1], zeros, zeros, stacks[1:], zeros, np.arange(steps) == steps - 1


@pytest.mark.parametrize("padding", ["repeat", "zero"])
@pytest.mark.parametrize(
    ("axis", "join"),
    [(None, np.stack), (-1, np.dstack), (0, np.vstack), (1, np.hstack)],
    ids=["first axis", "last axis", "joined rows", "joined columns"],
)
def test_each_frame_is_stored_once(isa, padding, axis, join):
    buffer, rng = ReplayBuffer(100, frame_stack=4, stack_axis=axis), np.random.default_rng(0)
    episodes = [episode(rng, steps, padding, join) for steps in (30, 1, 2, 40)]
    for steps in episodes:
        buffer.extend(*steps)
    batch = buffer.get(buffer.ids)
    assert_array_equal(batch.obs, np.concatenate([steps[0] for steps in episodes]), strict=True)
    assert_array_equal(batch.next_obs, np.concatenate([steps[3] for steps in episodes]))
    assert buffer.nbytes // FRAME_BYTES == 73 + 4 + 73 * 80 // FRAME_BYTES  # 80 bytes a row


def test_what_cannot_be_shared_is_kept_and_freed_on_overwrite():
    buffer, rng = ReplayBuffer(200, frame_stack=4), np.random.default_rng(0)
    obs, next_obs = rng.integers(0, 256, (2, 200, 4, *FRAME), np.uint8)
    zeros = np.zeros(200)
    buffer.extend(obs, zeros, zeros, next_obs, zeros, zeros)
    batch = buffer.get(buffer.ids)
    assert_array_equal([batch.obs, batch.next_obs], [obs, next_obs])
    assert buffer.nbytes > 8 * 200 * FRAME_BYTES
    buffer.extend(*episode(rng, 200))
    assert buffer.nbytes < 1.2 * 200 * FRAME_BYTES


def test_a_large_observation_is_stored_once_without_being_asked():
    buffer, seen = ReplayBuffer(100), np.random.default_rng(0).random((101, 500))
    zeros = np.zeros(100)
    buffer.extend(seen[:-1], zeros, zeros, seen[1:], zeros, zeros)
    assert buffer.nbytes < 1.02 * seen.nbytes


@pytest.mark.parametrize(("shape", "frame_stack"), [((9,), None), ((600,), None), ((4, 99), 4)])
@pytest.mark.parametrize("byte", [0, -1])
def test_one_byte_tells_two_observations_apart(shape, frame_stack, byte):
    buffer = ReplayBuffer(9, n_step=2, discount=1, frame_stack=frame_stack)
    seen = np.ones((4, *shape), np.uint8)
    seen.reshape(4, -1)[:, byte] = [2, 3, 4, 5]
    buffer.extend(seen[::2], [0, 0], [1, 1], seen[1::2], [0, 0], [0, 0])
    batch = buffer.get([0, 1])
    assert_array_equal([batch.obs, batch.next_obs], [seen[::2], seen[1::2]])


def test_a_stack_on_another_axis_is_not_guessed():
    obs = np.zeros((84, 84, 4), np.uint8)
    with pytest.raises(ValueError, match="has no 4 frames on axis 0; stack_axis="):
        ReplayBuffer(9, frame_stack=4).add(obs, 0, 0, obs, False, False)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_memory_is_committed_as_it_fills(tmp_path):
    script = """
import numpy as np, fastrl
def resident(): return int(open("/proc/self/statm").read().split()[1])
obs, kind, before = np.ones(32), fastrl.PrioritizedReplayBuffer, resident()
buffer = kind(3_000_000)
buffer.add(obs, 0, 0, obs, False, False)
buffer.sample(9)
print(resident() - before)
"""
    pages = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path)
    assert int(pages) < 20_000  # of 400,000
