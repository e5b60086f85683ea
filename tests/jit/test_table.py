"""The calls that reach the C table from Numba code."""

import gc
import pickle
import subprocess
import sys

import numba
import numpy as np
import pytest
from numba.core.errors import TypingError

import fastrl
from fastrl import jit

PLANT = np.array([[1, 0.1], [0, 1]]), np.array([[0.005], [0.1]]), np.eye(2), np.eye(1)
OBS = np.arange(3, dtype=np.float32)


def plain_buffer():
    return fastrl.PrioritizedReplayBuffer(
        8, observation_space=OBS, action_space=np.int8(0), n_step=2, discount=0.5, seed=0
    )


def test_bellman_gives_the_bits_of_the_python_call():
    mdp = fastrl.envs.car_rental()
    values = np.random.default_rng(0).random(mdp.num_states)
    expected, model = fastrl.bellman(mdp, values, discount=0.9), jit.handle(mdp)
    del mdp
    gc.collect()
    np.testing.assert_array_equal(jit.bellman(model, values, 0.9), expected)

    with pytest.raises(ValueError, match="values: must have one item for each state"):
        jit.bellman(model, values[1:], 0.9)
    with pytest.raises(ValueError, match=r"discount: must be from 0 to 1, not 1\.5"):
        jit.bellman(model, values, 1.5)
    with pytest.raises(ValueError, match="values: must be finite"):
        jit.bellman(model, values * np.nan, 0.9)


def test_riccati_solves_take_arrays_as_they_come():
    A, B, Q, R = PLANT
    N = np.array([[0.1], [0.2]])
    expected = fastrl.lqr(*PLANT, N)
    gain, cost_to_go = jit.lqr(np.asfortranarray(A), B, Q.astype(int), R, N)
    np.testing.assert_array_equal(gain, expected.gain)
    np.testing.assert_array_equal(cost_to_go, expected.cost_to_go)
    np.testing.assert_array_equal(jit.solve_dare(*PLANT), fastrl.solve_dare(*PLANT))
    np.testing.assert_array_equal(jit.solve_care(*PLANT), fastrl.solve_care(*PLANT))
    expected = fastrl.lqr(*PLANT, continuous=True).gain
    np.testing.assert_array_equal(jit.lqr(*PLANT, continuous=True)[0], expected)


def test_a_riccati_failure_names_its_cause():
    A, B, Q, R = PLANT
    with pytest.raises(np.linalg.LinAlgError, match="stabilis"):
        jit.solve_dare(2 * A, 0 * B, Q, R)
    with pytest.raises(ValueError, match="A: must be finite"):
        jit.solve_dare(A * np.nan, B, Q, R)
    with pytest.raises(ValueError, match=r"R \(m, m\)"):
        jit.solve_dare(A, B, Q, Q)


@pytest.mark.slow
def test_a_buffer_ends_as_it_does_from_python():
    ours, theirs = plain_buffer(), plain_buffer()
    replay = jit.handle(ours)
    for t in range(11):
        step = OBS + t, t, 0.5 * t, OBS + t + 1, t == 6, False
        jit.replay_add(replay, *step)
        theirs.add(*step)
        batch, expected = jit.replay_sample(replay, 5), theirs.sample(5)
        for name, array in vars(expected).items():
            np.testing.assert_array_equal(getattr(batch, name), array, strict=True)
        jit.replay_update_priorities(replay, batch.ids, batch.reward)
        theirs.update_priorities(expected.ids, expected.reward)
    assert jit.replay_size(replay) == len(theirs)
    np.testing.assert_array_equal(ours.priorities, theirs.priorities)


@pytest.mark.slow
def test_dicts_extra_fields_and_vector_environments():
    spaces = {"joints": np.zeros(2, np.float32), "gear": np.uint8(0)}
    buffer = fastrl.ReplayBuffer(
        2,
        num_envs=2,
        autoreset_mode="all_real",
        observation_space=spaces,
        action_space=np.int64(0),
        extra_spaces={"log_prob": np.float64(0)},
    )
    replay, both, no = jit.handle(buffer), np.arange(2), np.zeros(2, bool)
    obs = np.array([[1.0, 3.0], [2.0, 4.0]]).T, both + 7
    jit.replay_add(replay, obs, both, both, obs, no, no, (both - 0.5,))
    assert buffer.get([0, 1]).obs["joints"].tolist() == [[1, 2], [3, 4]]

    batch = jit.replay_sample(replay, 9)
    np.testing.assert_array_equal(batch.next_obs[1], batch.ids + 7)
    np.testing.assert_array_equal(batch.extras[0], batch.ids - 0.5)
    assert batch.discount is None
    assert batch.weights is None
    with pytest.raises(ValueError, match="obs: has a value that would change as float32"):
        jit.replay_add(replay, (obs[0] * 1e300, obs[1]), both, both, obs, no, no, (both - 0.5,))


def test_a_bad_step_stores_nothing():
    buffer = plain_buffer()
    replay = jit.handle(buffer)
    with pytest.raises(ValueError, match="next_obs: does not have the shape"):
        jit.replay_add(replay, OBS, 0, 0.0, OBS[:2], False, False)
    with pytest.raises(ValueError, match="action: has a value that would change as int8"):
        jit.replay_add(replay, OBS, 300, 0.0, OBS, False, False)
    with pytest.raises(ValueError, match="reward: must be finite"):
        jit.replay_add(replay, OBS, 0, np.nan, OBS, False, False)
    with pytest.raises(TypingError, match="obs: must be an array of 1 axes"):
        jit.replay_add(replay, 0.0, 0, 0.0, OBS, False, False)
    with pytest.raises(ValueError, match="the buffer is empty"):
        jit.replay_sample(replay, 4)
    with pytest.raises(ValueError, match="batch_size: must be"):
        jit.replay_sample(replay, 0)
    with pytest.raises(IndexError, match="never added"):
        jit.replay_update_priorities(replay, np.arange(2), OBS[:2])
    with pytest.raises(ValueError, match="errors: does not have the shape"):
        jit.replay_update_priorities(replay, np.arange(2), OBS)


def test_a_handle_cannot_outlive_its_source():
    replay = jit.handle(plain_buffer())
    with pytest.raises(ValueError, match="as an argument, not as a global"):
        numba.njit(lambda: jit.replay_size(replay))()
    with pytest.raises(TypeError, match="cannot be pickled"):
        pickle.dumps(replay)
    with pytest.raises(ValueError, match="no layout yet"):
        jit.handle(fastrl.ReplayBuffer(1))
    with pytest.raises(TypeError, match="must be an MDP or a replay buffer"):
        jit.handle(OBS)


USER_MODULE = """
import numba, numpy as np
import fastrl

@numba.njit(cache=True, nogil=True)
def regulate(a):
    one = np.ones((1, 1))
    return fastrl.jit.solve_dare(a * one, 0 * one, one, one)[0, 0]

@numba.njit(cache=True)
def train(model, replay, obs, q):
    fastrl.jit.replay_add(replay, obs, 1, 2.0, obs, False, False)
    batch = fastrl.jit.replay_sample(replay, 2)
    fastrl.jit.replay_update_priorities(replay, batch.ids, batch.reward)
    fastrl.jit.q_update(q, 0, 0, batch.reward[0], 0, True, 0.5, 0.5)
    return fastrl.jit.bellman(model, q[0].copy(), 0.5)[0]
"""

USER_SCRIPT = """
import numpy as np, fastrl, user
print(round(user.regulate(0.5), 6))
try:
    user.regulate(2.0)
except np.linalg.LinAlgError as error:
    print("stabilis" in str(error))
obs = np.zeros(3, np.float32)
buffer = fastrl.PrioritizedReplayBuffer(
    8, observation_space=obs, action_space=np.int8(0), discount=0.5)
handles = map(fastrl.jit.handle, [fastrl.MDP([[[1]]], [[3]]), buffer])
print(user.train(*handles, obs, np.zeros((1, 1))), len(buffer))
print(sum(len(f.stats.cache_hits) for f in (user.regulate, user.train)))
"""


@pytest.mark.slow
def test_a_cached_function_works_in_a_second_process(tmp_path):
    (tmp_path / "user.py").write_text(USER_MODULE)
    for hits in "02":
        command = [sys.executable, "-c", USER_SCRIPT]
        result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert result.stdout.split() == ["1.333333", "True", "3.5", "1", hits], result.stderr
