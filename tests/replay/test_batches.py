"""Named fields on the way in, and the forms that a batch can take on the way out."""

import copy

import numpy as np
import pytest
from numpy.testing import assert_array_equal, assert_equal

from fastrl import PrioritizedReplayBuffer, ReplayBuffer


def step(t):
    return {
        "obs": {"pose": np.full(3, t, np.float32), "t": t},
        "action": t % 3,
        "reward": t,
        "next_obs": {"t": t + 1, "pose": np.full(3, t + 1, np.float32)},
        "terminated": t % 10 == 9,
        "truncated": False,
        "state": np.full((2, 2), t, np.float16),
    }


@pytest.fixture(params=[ReplayBuffer, PrioritizedReplayBuffer])
def buffer(request):
    buffer = request.param(30, discount=0.5, seed=0)
    steps = [step(t) for t in range(25)]
    buffer.extend(**{name: [each[name] for each in steps] for name in steps[0]})
    return buffer


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"log_prob": 0.0}, ValueError, "'log_prob' is unknown to this buffer"),
        ({"obs": {"t": 0}}, ValueError, "obs: 'pose' is missing"),
        ({"obs": step(0)["obs"] | {"x": 0}}, ValueError, "obs: 'x' is unknown"),
        ({"obs": step(0)["obs"] | {"t": 0.5}}, ValueError, r"obs\['t'\]: must fit in int64"),
        ({"next_obs": np.zeros(3)}, TypeError, "next_obs: must be a dict"),
        ({"state": np.zeros(4)}, ValueError, r"state: must have shape \(2, 2\)"),
    ],
)
def test_a_bad_field_changes_nothing(buffer, change, error, message):
    with pytest.raises(error, match=message):
        buffer.add(**step(25) | change)
    assert buffer.next_id == 25


def test_an_extra_field_cannot_hide_one_of_the_batch():
    with pytest.raises(ValueError, match="discount: is taken"):
        ReplayBuffer(9).add(0, 0, 0, 0, False, False, discount=1)
    buffer = ReplayBuffer(9)
    buffer.add(0, 0, 0, 0, False, False, mask=[True, False])
    assert buffer.sample(1).mask.tolist() == [[True, False]]
    with pytest.raises(ValueError, match="sequences have their own mask"):
        buffer.sample(1, length=2)


def test_windows_stop_at_an_end_and_at_the_write_head(buffer):
    batch = buffer.get([2, 8, 23], n_step=3)
    assert batch.reward.tolist() == [2 + 3 / 2 + 4 / 4, 8 + 9 / 2, 23 + 24 / 2]
    assert batch.discount.tolist() == [1 / 8, 0, 1 / 4]
    assert batch.next_obs["t"].tolist() == [5, 10, 25]
    batch = buffer.get([2, 8, 24], length=3)
    assert batch.obs["t"].tolist() == [[2, 3, 4], [8, 9, 0], [24, 0, 0]]
    assert_array_equal(batch.mask, batch.obs["t"] > 0)


def test_get_refuses_what_is_not_stored(buffer):
    for t in range(25, 35):
        buffer.add(**step(t))
    for bad, message in (4, "overwritten"), (35, "never added"), (-1, "never added"):
        with pytest.raises(IndexError, match=message):
            buffer.get([5, bad])


def test_many_batches_of_sequences(buffer):
    batch = buffer.sample(5, batches=7, length=4)
    assert (batch.ids.shape, batch.state.shape) == ((7, 5), (7, 5, 4, 2, 2))
    assert_array_equal(batch.obs["t"], (batch.ids[..., None] + np.arange(4)) * batch.mask)


def test_out_is_filled_where_it_lies(buffer):
    out = buffer.sample(8)
    pose, expected = out.obs["pose"], copy.copy(buffer).sample(8)
    assert buffer.sample(8, out=out) is out
    assert out.obs["pose"] is pose
    assert_equal(vars(out), vars(expected))

    reward = np.zeros(8, np.float32)
    assert_array_equal(buffer.sample(8, out={"reward": reward}).ids, reward)


def test_tensors_share_memory_both_ways(buffer):
    torch = pytest.importorskip("torch")
    batch = buffer.sample(8)
    tensors = batch.to_torch()
    assert tensors.obs["pose"].data_ptr() == batch.obs["pose"].ctypes.data
    expected = copy.copy(buffer).sample(8)
    assert isinstance(buffer.sample(8, out=tensors).reward, torch.Tensor)
    assert_equal(vars(batch), vars(expected))


SHARED = np.zeros(8, np.float32)


@pytest.mark.parametrize(
    ("out", "error", "message"),
    [
        ({"reward": np.zeros(8)}, TypeError, "out: reward must be float32"),
        ({"reward": np.zeros(9, np.float32)}, ValueError, r"must have shape \(8,\)"),
        ({"reward": np.zeros(16, np.float32)[::2]}, ValueError, "C-contiguous"),
        ({"reward": np.broadcast_to(SHARED, 8)}, ValueError, "writable"),
        ({"reward": [0.0] * 8}, TypeError, "is written in place"),
        ({"reward": SHARED, "discount": SHARED}, ValueError, "shares memory"),
        ({"rewards": SHARED}, ValueError, "out: has 'rewards'"),
        ([SHARED], TypeError, "out: must be a Batch or a dict"),
    ],
)
def test_out_is_refused_and_never_copied(buffer, out, error, message):
    before = copy.copy(buffer)
    with pytest.raises(error, match=message):
        buffer.sample(8, out=out)
    assert not SHARED.any()
    assert_array_equal(buffer.sample(8).ids, before.sample(8).ids)


def test_ctrl_c_stops_a_long_sample_and_leaves_the_buffer_usable(interrupt):
    buffer, zeros = ReplayBuffer(10**6, discount=1, n_step=10**6), np.zeros(10**6, bool)
    buffer.extend(*[zeros] * 6)
    interrupt(lambda: buffer.sample(10**6))
    buffer.add(*[False] * 6)
    assert buffer.next_id == 10**6 + 1
