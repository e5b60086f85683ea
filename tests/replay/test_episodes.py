"""Where episodes break, in loops that add noise, shape rewards, reset by hand or reuse an array."""

import itertools
import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from fastrl import ReplayBuffer

HOW_TO_CHOOSE = r"resets='announced'.*resets='inferred'"


def walk(buffer, lengths, alter=lambda obs, t: obs, width=1):
    """Adds episodes whose ends have no flag. Returns the steps that each row has left."""
    for episode, length in enumerate(lengths):
        for t in range(length):
            obs = np.full(width, 1000.0 * episode + t)
            buffer.add(alter(obs, t), 0, 1.0, obs + 1, False, False)
    return np.concatenate([np.arange(length, 0, -1) for length in lengths])


ALTERED = {
    "by the last bit": lambda obs, t: np.nextafter(obs, 1e9),
    "by more than a step": lambda obs, t: obs + 5 * np.cos(t),
    "by renormalising": lambda obs, t: (obs - 1) / (1 + 1 / (t + 1)),
    "in most steps": lambda obs, t: obs + (t % 4 > 0) * 1e-3,
}


@pytest.mark.parametrize("alter", ALTERED.values(), ids=ALTERED)
@pytest.mark.parametrize("width", [1, 100])
def test_altered_observations_never_shorten_returns(alter, width):
    buffer = ReplayBuffer(99, discount=1)
    left = walk(buffer, [30], alter, width)
    for each in buffer, pickle.loads(pickle.dumps(buffer)):
        assert_array_equal(each.get([1]).obs[0], alter(np.ones(width), 1))
        for window in {"n_step": 3}, {"length": 2}:
            with pytest.raises(ValueError, match=HOW_TO_CHOOSE):
                each.sample(1, **window)

    buffer = ReplayBuffer(99, n_step=3, discount=1, resets="announced")
    for _ in range(2):
        walk(buffer, [30], alter, width)
        buffer.mark_reset()
    batch = buffer.get(buffer.ids)
    assert_array_equal(batch.reward, np.tile(left.clip(max=3), 2))
    assert_array_equal(batch.next_obs[:30, -1], np.minimum(np.arange(30) + 3, 30))


def test_noise_is_found_in_a_buffer_of_few_steps():
    buffer = ReplayBuffer(3, n_step=2, discount=1)
    walk(buffer, [9], ALTERED["by the last bit"])
    with pytest.raises(ValueError, match=HOW_TO_CHOOSE):
        buffer.sample(1)


def test_noise_that_starts_late_in_one_environment_is_found_until_it_is_overwritten():
    buffer = ReplayBuffer(200, n_step=2, discount=1, num_envs=2, autoreset_mode="disabled")

    def act(start, stop, noise):
        time = np.arange(start, stop, dtype=float)[:, None].repeat(2, 1)
        buffer.extend(time + np.array([0, noise]), time, time, time + 1, 0 * time, 0 * time)

    act(0, 500, 0)
    act(500, 510, 0.1)
    with pytest.raises(ValueError, match="most steps of environment 1"):
        buffer.sample(1)
    act(510, 900, 0.1)
    act(900, 1000, 0)
    assert buffer.get([1801]).reward == 900 + 901


@pytest.mark.parametrize(("resets", "longest"), [(None, 9), ("inferred", 1), ("inferred", 2)])
def test_no_return_crosses_a_reset_without_a_flag(resets, longest):
    buffer = ReplayBuffer(9999, n_step=4, discount=1, resets=resets)
    left = walk(buffer, np.random.default_rng(0).integers(1, longest + 1, 300))
    assert_array_equal(buffer.get(buffer.ids).reward, left.clip(max=4))


def next_step_rows(by_hand, *, end, pay=-1.0, bonus=0.0, noise=0.0, zeroed=False):
    """Episodes of 3 steps from 1 to `end`, after which `by_hand` says who resets.

    Yields each row, and whether it is a transition.
    """
    for is_by_hand in by_hand:
        for obs, next_obs in itertools.pairwise([1.0, 2.0, 3.0, end]):
            last = obs == 3
            next_obs = 0.0 if zeroed and last else next_obs
            yield (obs + noise, 0, pay + bonus, next_obs, False, last), True
        if not is_by_hand:
            yield (end + noise, 0, bonus, 1.0, False, False), False


def filled(rows, at_once, **options):
    buffer = ReplayBuffer(99, autoreset_mode="next_step", **options)
    if at_once:
        buffer.extend(*zip(*rows, strict=True))
    for row in () if at_once else rows:
        buffer.add(*row)
        buffer = pickle.loads(pickle.dumps(buffer))
    return buffer


@pytest.mark.parametrize("at_once", [False, True])
@pytest.mark.parametrize(
    ("by_hand", "loop"),
    [
        ([0, 1, 0, 1, 1], {"end": 1}),
        ([1, 1, 0], {"end": 4, "pay": 0}),
        ([0, 0, 0], {"end": 4, "bonus": 0.5}),
        ([1, 1, 1], {"end": 4, "bonus": 0.5}),
        ([0, 1, 0], {"end": 4, "noise": 0.1}),
        ([0, 1, 0], {"end": 4, "bonus": 0.5}),
    ],
)
def test_a_row_after_an_end_with_one_reading(by_hand, loop, at_once):
    rows, real = zip(*next_step_rows(by_hand, **loop), strict=True)
    assert_array_equal(filled(rows, at_once).ids, np.flatnonzero(real))


@pytest.mark.parametrize("at_once", [False, True])
def test_a_rewarded_row_is_a_transition_only_from_where_an_episode_has_started(at_once):
    rows = [(1, 0, -1, 5, True, False), (5, 0, 0, 2, False, False)]
    rows += [(2, 0, -1, 1, False, True), (1, 0, -1, 7, False, False)]  # A reset by hand to 1.
    rows += [(7, 0, -1, 7, False, True), (7, 0, -1, 2, False, False)]  # A reset with a reward.
    assert filled(rows, at_once).ids.tolist() == [0, 2, 3, 4]


@pytest.mark.parametrize(
    ("by_hand", "loop", "resets"),
    [
        ([1, 1], {"end": 1}, "inferred"),
        ([0, 0], {"end": 1, "bonus": 0.5}, "announced"),
        ([0, 0], {"end": 4, "bonus": 0.5, "noise": 0.1}, "announced"),
        ([0, 0], {"end": 4, "zeroed": True}, "announced"),
    ],
)
def test_a_row_after_an_end_with_two_readings(by_hand, loop, resets):
    rows, real = zip(*next_step_rows(by_hand, **loop), strict=True)
    buffer = filled(rows[:2], False)
    with pytest.raises(ValueError, match="at index 1.*" + HOW_TO_CHOOSE):
        buffer.extend(*zip(*rows[2:], strict=True))
    buffer.add(*rows[2])
    with pytest.raises(ValueError, match=HOW_TO_CHOOSE):
        buffer.add(*rows[3])
    assert buffer.ids.tolist() == [0, 1, 2]
    assert_array_equal(filled(rows, True, resets=resets).ids, np.flatnonzero(real))


@pytest.mark.parametrize("resets", [None, "announced", "inferred"])
def test_a_marked_reset_keeps_a_step_that_looks_like_none(resets):
    buffer = ReplayBuffer(9, num_envs=2, autoreset_mode="next_step", resets=resets)
    zeros = np.zeros(2)
    buffer.mark_reset()
    buffer.add(zeros, zeros, zeros, zeros, [1, 1], zeros)
    buffer.mark_reset([False, True])
    buffer = pickle.loads(pickle.dumps(buffer))
    buffer.add(zeros, zeros, zeros, zeros, zeros, zeros)
    assert buffer.ids.tolist() == [0, 1, 3]
    with pytest.raises(ValueError, match=r"mask: must have shape \(2,\)"):
        buffer.mark_reset([True])
    with pytest.raises(ValueError, match="resets: must be one of"):
        ReplayBuffer(9, resets="flags")


def same_dict(state, kept={}):  # noqa: B006
    kept["x"] = state[:, 0].copy()
    return kept


SHOWN = {
    "itself": lambda state: state,
    "a view": lambda state: state[:],
    "a strided view": lambda state: state[:, ::2],
    "a tensor": lambda state: pytest.importorskip("torch").from_numpy(state),
    "a list of rows": list,
    "in a dict": lambda state: {"new": state.copy(), "inner": {"old": state}},
    "one dict": same_dict,
}


@pytest.mark.parametrize("show", SHOWN.values(), ids=SHOWN)
@pytest.mark.parametrize("mode", ["next_step", "same_step"])
def test_an_observation_that_is_overwritten_in_place(show, mode):
    buffer, state = ReplayBuffer(99, num_envs=2, autoreset_mode=mode), np.zeros((2, 4))
    zeros = np.zeros(2)

    def step(move):
        obs = show(state)
        state[1] += move
        buffer.add(obs, zeros, zeros, show(state), zeros, zeros)

    for _ in range(3):
        step(0)
    with pytest.raises(ValueError, match=r"obs.*: shares its memory .* copy each observation"):
        step(1)
    assert len(buffer) == 6


def test_reuse_is_seen_in_the_second_step_and_through_a_conversion():
    buffer = ReplayBuffer(9, observation_space=np.zeros(2, np.float32), action_space=np.int64(0))
    for each in buffer, ReplayBuffer(9):
        state = np.ones(2)
        each.add(state, 0, 0, state, False, False)
        state += 1
        with pytest.raises(ValueError, match="shares its memory"):
            each.add(state, 0, 0, state, False, False)


def test_a_goal_that_changes_only_at_resets_and_new_arrays_that_stay_are_true_steps():
    buffer, goal = ReplayBuffer(99), np.zeros(2)
    for t in range(12):
        stays = np.full(2, t)  # The allocator hands out the same address again.
        obs, next_obs = ({"goal": goal, "x": stays} for _ in range(2))
        buffer.add(obs, 0, 0, next_obs, t % 6 == 2, False)
        del stays, obs, next_obs
        if t % 6 == 5:
            buffer.mark_reset()
        goal += t % 3 == 2
    assert_array_equal(buffer.get(buffer.ids).obs["goal"][:, 0], np.arange(12) // 3)
