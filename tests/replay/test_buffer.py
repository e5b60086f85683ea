"""One environment, one step at a time: what goes in comes out, and bad input changes nothing."""

import copy
import pickle

import numpy as np
import pytest
import scipy.stats
from hypothesis import given, strategies as st
from hypothesis.extra import numpy as hnp

from fastrl import ReplayBuffer
from fastrl.reference import replay as reference

GOOD = {
    "obs": np.zeros((2, 3), np.uint8),
    "action": np.zeros(2, np.float32),
    "reward": 1.0,
    "next_obs": np.ones((2, 3), np.uint8),
    "terminated": False,
    "truncated": False,
}


def trajectory(steps, obs_shape=(3,), dtype=np.float32, seed=0):
    """Observations of random bits, NaNs included."""
    rng = np.random.default_rng(seed)
    size = (steps + 1) * int(np.prod(obs_shape)) * np.dtype(dtype).itemsize
    seen = np.frombuffer(rng.bytes(size), dtype).reshape(steps + 1, *obs_shape)
    flags = rng.random((2, steps)) < 0.2
    return seen[:-1], rng.integers(0, 9, steps), rng.normal(size=steps), seen[1:], *flags


def assert_same(batch, expected):
    assert vars(batch).keys() == vars(expected).keys()
    for name, values in vars(expected).items():
        found = getattr(batch, name)
        assert (found.shape, found.dtype) == (values.shape, values.dtype), name
        assert found.tobytes() == values.tobytes(), name


@given(
    capacity=st.integers(1, 9),
    shape=hnp.array_shapes(min_dims=0, max_dims=2, min_side=0, max_side=7),
    dtype=st.sampled_from(["u1", "i2", "f2", "f4", "i8", "f8", "c16"]),
    counts=st.lists(st.integers(1, 20), min_size=1, max_size=5),
)
def test_matches_the_reference(isa, capacity, shape, dtype, counts):
    ours = ReplayBuffer(capacity, discount=0.9, seed=0)
    theirs = reference.ReplayBuffer(capacity, discount=0.9)
    for seed, count in enumerate(counts):
        steps = trajectory(count, shape, dtype, seed)
        for buffer in ours, theirs:
            if count % 2:
                buffer.extend(*steps)
            else:
                for step in zip(*steps, strict=True):
                    buffer.add(*step)
        batch = ours.sample(37)
        assert len(ours) == len(theirs)
        assert np.isin(theirs.next_id - batch.ids, np.arange(1, len(ours) + 1)).all()
        assert_same(batch, theirs.get(batch.ids))


@pytest.mark.parametrize("kind", [np.bool_, np.uint8, np.int32, np.float16, np.float64])
def test_numpy_scalars(kind):
    buffer = ReplayBuffer(1)
    buffer.add(kind(1), kind(0), kind(1), kind(0), np.True_, 0)
    batch = buffer.sample(1)
    assert (batch.obs.dtype, batch.obs, batch.action, batch.reward) == (kind, 1, 0, 1)
    assert (batch.terminated, batch.truncated) == (True, False)


def test_rows_of_every_width(isa):
    for width in range(1, 140):
        buffer, steps = ReplayBuffer(9, seed=0), trajectory(9, (width,), np.uint8)
        buffer.extend(*steps)
        batch = buffer.sample(20)
        assert np.array_equal(batch.obs, steps[0][batch.ids])
        assert np.array_equal(batch.next_obs, steps[3][batch.ids])


def test_large_batches_do_not_depend_on_the_threads(isa, set_threads):
    steps, theirs = trajectory(500, (300,)), reference.ReplayBuffer(400)
    theirs.extend(*steps)
    batches = []
    for threads in 1, 3:
        set_threads(threads)
        buffer = ReplayBuffer(400, seed=1)
        buffer.extend(*steps)
        batches.append(buffer.sample(1000))
    assert_same(batches[0], theirs.get(batches[0].ids))
    assert_same(*batches)


@pytest.mark.parametrize("steps", [37, 137])
def test_draws_are_uniform(steps):
    buffer = ReplayBuffer(100, seed=0)
    buffer.extend(*trajectory(steps))
    ids, counts = np.unique(buffer.sample(50_000).ids, return_counts=True)
    assert ids.tolist() == list(range(steps))[-100:]
    assert scipy.stats.chisquare(counts).pvalue > 1e-3


def test_large_and_long_draws_do_not_repeat_themselves():
    buffer, ended = ReplayBuffer(10_000, discount=1, seed=0), np.ones(10_000, bool)
    buffer.extend(*[ended] * 6)
    ids = buffer.sample(300_000).ids
    assert (
        len(np.unique(ids[:-3] * 10**12 + ids[1:-2] * 10**8 + ids[2:-1] * 10**4 + ids[3:]))
        == 299_997
    )
    first, second = (buffer.sample(999, n_step=10_000).ids for _ in range(2))
    assert np.mean(first == second) < 0.01


def test_seeds():
    def draw(seed):
        buffer = ReplayBuffer(50, seed=seed)
        buffer.extend(*trajectory(50))
        return buffer.sample(30).ids.tolist()

    assert draw(3) == draw(3) != draw(4)
    assert draw(None) != draw(None)


def test_batches_and_inputs_are_not_shared_with_the_buffer():
    buffer, obs = ReplayBuffer(1), np.zeros(3)
    buffer.add(obs, 0, 0, obs, True, False)
    obs += 1
    first = buffer.sample(2)
    buffer.add(obs, 0, 0, obs, False, False)
    assert (buffer.sample(2).obs == 1).all()
    assert (first.obs == 0).all()


def test_an_integer_first_reward_or_observation_does_not_fix_the_type():
    buffer = ReplayBuffer(1)
    buffer.add([0, 0], 1, 0, [0.5, 0.5], 0, 0)
    buffer.add([0.5, 0.5], 1, 0.25, [1.5, 2.5], 1, 0)
    batch = buffer.sample(1)
    assert (batch.reward.dtype, batch.reward[0]) == (np.float32, 0.25)
    assert batch.next_obs.tolist() == [[1.5, 2.5]]


@pytest.mark.parametrize(
    "disguise",
    [
        np.ndarray.tolist,
        np.asfortranarray,
        lambda a: a.astype(np.float64),
        lambda a: a.astype(">i4"),
        lambda a: np.repeat(a, 2, axis=1)[:, ::2],
        lambda a: np.broadcast_to(a, a.shape),
        lambda a: pytest.importorskip("torch").tensor(a.astype(np.float32), requires_grad=True),
    ],
)
def test_arrays_as_people_have_them(disguise):
    buffer, obs = ReplayBuffer(1), np.arange(6, dtype=np.uint8).reshape(2, 3)
    buffer.add(**GOOD)
    buffer.add(**GOOD | {"obs": disguise(obs)})
    np.testing.assert_array_equal(buffer.sample(1).obs[0], obs, strict=True)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"obs": np.zeros((3, 2), np.uint8)}, ValueError, r"obs: .* \(2, 3\), not \(3, 2\)"),
        ({"next_obs": 0}, ValueError, r"next_obs: must have shape \(2, 3\), not \(\)"),
        ({"obs": np.full((2, 3), 300.7)}, ValueError, "obs: must fit in uint8, not 300.7"),
        ({"obs": np.full((2, 3), -1, np.int8)}, ValueError, "obs: must fit in uint8, not -1"),
        ({"obs": np.full((2, 3), np.nan)}, ValueError, "obs: must fit in uint8, not nan"),
        ({"action": [0, 2**24 + 1]}, ValueError, "action: .* float32, not 16777217 at index 1"),
        ({"action": np.array([0, 1e300])}, ValueError, "action: must fit in float32"),
        ({"action": np.array([0, 1j])}, TypeError, "action: is stored as float32"),
        ({"action": None}, TypeError, "action: must hold real numbers"),
        ({"reward": np.nan}, ValueError, "reward: must be finite in float32, not nan"),
        ({"reward": 1e300}, ValueError, "reward: must be finite in float32"),
        ({"reward": [1.0, 2.0]}, ValueError, r"reward: must have shape \(\)"),
        ({"terminated": 0.5}, ValueError, "terminated: must be true or false"),
        ({"truncated": {}}, TypeError, "truncated: must hold real numbers"),
    ],
)
def test_a_bad_step_changes_nothing(change, error, message):
    buffer = ReplayBuffer(1, seed=0)
    buffer.add(**GOOD)
    before = copy.copy(buffer)
    with pytest.raises(error, match=message):
        buffer.add(**GOOD | change)
    assert_same(buffer.sample(3), before.sample(3))


def test_a_bad_step_at_the_end_of_many_changes_nothing():
    buffer, steps = ReplayBuffer(20), trajectory(10)
    buffer.extend(*steps)
    with pytest.raises(ValueError, match=r"action: must have shape \(10,\), not \(9,\)"):
        buffer.extend(steps[0], steps[1][:9], *steps[2:])
    steps[2][9] = np.inf
    with pytest.raises(ValueError, match="not inf at index 9"):
        buffer.extend(*steps)
    assert len(buffer) == 10


def test_a_bad_or_empty_first_step_fixes_no_layout():
    buffer = ReplayBuffer(4)
    with pytest.raises(ValueError, match="reward"):
        buffer.add(**GOOD | {"reward": np.nan})
    buffer.extend([], [], [], [], [], [])
    buffer.add(1, 2, 3, 4, False, True)
    assert buffer.sample(1).next_obs.tolist() == [4]


def test_bad_sizes():
    with pytest.raises(ValueError, match="capacity: must be at least 1"):
        ReplayBuffer(0)
    with pytest.raises(ValueError, match=r"capacity: .* needs"):
        ReplayBuffer(10**15)
    with pytest.raises(ValueError, match=r"capacity: .* needs"):
        ReplayBuffer(10**8).add(np.zeros(10**5), 0, 0, np.zeros(10**5), False, False)
    buffer = ReplayBuffer(1e3)
    with pytest.raises(ValueError, match="empty"):
        buffer.sample(1)
    buffer.add(**GOOD)
    for size in 0, -1, 10**15, 10**30:
        with pytest.raises(ValueError, match="batch_size"):
            buffer.sample(size)
    with pytest.raises(TypeError, match="batch_size"):
        buffer.sample(2.5)


def test_a_batch_has_a_discount_only_if_the_buffer_does():
    buffer = ReplayBuffer(1)
    buffer.add(**GOOD)
    with pytest.raises(AttributeError, match="discount="):
        _ = buffer.sample(1).discount


@pytest.mark.parametrize("steps", [0, 5, 23])
def test_a_pickled_buffer_carries_on_the_same(steps):
    buffer = ReplayBuffer(10, discount=0.5)
    buffer.extend(*trajectory(steps))
    twin = pickle.loads(pickle.dumps(buffer))
    for each in buffer, twin:
        each.extend(*trajectory(3, seed=1))
    assert_same(twin.sample(50), pickle.loads(pickle.dumps(buffer.sample(50))))
