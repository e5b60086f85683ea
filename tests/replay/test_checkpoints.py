"""Files. The list model checks that a pickle, which is the same bytes, resumes from any state."""

import pathlib
import pickle
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_equal

from fastrl import PrioritizedReplayBuffer, ReplayBuffer


def play(buffer, start, stop):
    """Two environments, whose episodes end at steps 4 and 6 of every 9. Returns what it drew."""
    drawn = []
    for t in range(start, stop):
        frames = np.full((2, 3, 200), np.arange(t, t + 3)[:, None], np.uint8)
        ended = t % 9 == np.array([4, 6])
        buffer.add({"x": frames[:, :2]}, [t, t], [0, 0], {"x": frames[:, 1:]}, ended, [0, 0])
        drawn.append(vars(buffer.sample(5)))
        buffer.update_priorities(drawn[-1]["ids"], drawn[-1]["ids"] % 7)
    return drawn


def played(steps):
    buffer = PrioritizedReplayBuffer(
        21, n_step=3, discount=0.9, frame_stack=2, num_envs=2, autoreset_mode="next_step"
    )
    play(buffer, 0, steps)
    return buffer


@pytest.fixture
def path(tmp_path):
    played(23).save(tmp_path / "buffer.npz")
    return tmp_path / "buffer.npz"


@pytest.mark.parametrize("steps", [0, 3, 23])  # After 23, a reset is pending.
def test_a_loaded_buffer_carries_on_the_same(path, steps):
    buffer = played(steps)
    buffer.save(path)
    loaded = PrioritizedReplayBuffer.load(path)
    assert_equal(play(loaded, steps, steps + 15), play(buffer, steps, steps + 15))


def test_a_file_of_format_1_remembers_which_environment_is_noisy():
    """Both environments have just ended an episode of 3 steps, and the second has noise."""
    buffer = ReplayBuffer.load(pathlib.Path(__file__).with_name("format_1.npz"))
    assert buffer.get([0, 1]).reward.tolist() == [3, 1]
    buffer.add([0.5, 3.5], [0, 0], [0, 0], [1, 0], [0, 0], [0, 0])
    assert buffer.ids.tolist() == list(range(7))


def test_the_file_holds_plain_arrays_oldest_first(path):
    with np.load(path, allow_pickle=False) as saved:
        real = saved["real"]
        assert_equal(saved["columns/action"][real], np.arange(25, 46)[real] // 2)


def test_saving_and_loading_make_no_second_copy(path):
    buffer, zeros = ReplayBuffer(50_000), np.zeros(50_000)
    buffer.extend(zeros, np.ones((50_000, 100)), zeros, zeros, zeros, zeros)
    tracemalloc.start()
    try:
        buffer.save(path)
        assert len(ReplayBuffer.load(path)) == 50_000
        assert tracemalloc.get_traced_memory()[1] < buffer.nbytes / 8
    finally:
        tracemalloc.stop()


def test_a_cut_or_foreign_file_is_refused(path):
    with pytest.raises(ValueError, match="holds a PrioritizedReplayBuffer, not a ReplayBuffer"):
        ReplayBuffer.load(path)
    whole = path.read_bytes()
    for length in range(0, len(whole), 499):
        path.write_bytes(whole[:length])
        with pytest.raises(ValueError, match="is damaged"):
            PrioritizedReplayBuffer.load(path)
    np.savez(path, obs=np.zeros(3))
    with pytest.raises(ValueError, match="is not a fastrl checkpoint"):
        PrioritizedReplayBuffer.load(path)


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("linked", True, "is linked to no transition"),
        ("frame_numbers/obs['x']", 10**6, "lacks frame"),
        ("priorities", np.nan, "has the priority"),
    ],
)
def test_a_file_that_contradicts_itself_is_refused(path, name, value, message):
    with np.load(path) as saved:
        arrays = dict(saved)
    arrays[name][-1] = value
    np.savez(path, **arrays)
    with pytest.raises(ValueError, match=message):
        PrioritizedReplayBuffer.load(path)


def test_a_buffer_that_awaits_its_first_step_pickles_by_public_names():
    data = pickle.dumps(ReplayBuffer(4, observation_space=np.zeros(2, np.float32)))
    assert b"replay._" not in data
    buffer = pickle.loads(data)
    buffer.add([0.5, 1], 0, 0, [1, 2], False, False)
    assert buffer.sample(1).obs.dtype == np.float32
