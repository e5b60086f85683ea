"""Run after building: pytest test_extensions.py"""

import functools
import pickle

import corridor_c
import numpy as np
import pendulum_pybind
import pytest
import queue_cython
import walk_cython

import fastrl


def test_c_learns_the_corridor():
    assert corridor_c.start_value(0.5) == pytest.approx(0.5**3)


def test_c_gets_the_reason_for_a_failure():
    with pytest.raises(ValueError, match="discount: must be from 0 to 1, not 2"):
        corridor_c.start_value(2.0)


def test_cython_fills_a_buffer():
    buffer = fastrl.ReplayBuffer(100, observation_space=np.int64(0), action_space=np.int64(0))
    walk_cython.fill(buffer, 250)
    assert buffer.get(buffer.ids).next_obs.tolist() == list(range(151, 251))


def test_cython_sweeps_and_raises():
    mdp = fastrl.envs.car_rental()
    solution = fastrl.solve(mdp, discount=0.5)
    np.testing.assert_allclose(walk_cython.sweep(mdp, 0.5, 50), solution.values, 1e-7)
    with pytest.raises(ValueError, match="discount: must be from 0 to 1"):
        walk_cython.sweep(mdp, 1.5, 1)


def test_a_cython_simulator_trains_and_its_policy_runs_without_the_gil():
    cheap, dear = (fastrl.envs.from_c(functools.partial(queue_cython.capsule, x)) for x in (1, 99))
    envs = pickle.loads(pickle.dumps(cheap)), dear
    fast, slow = (fastrl.deep.PPO(x, discount=0.9, seed=0).learn(20_000).export() for x in envs)
    assert 0 < queue_cython.threshold(fast) == fast(np.arange(10)).argmax() < 6
    assert queue_cython.threshold(slow) is None


def test_pybind11_schedules_gains():
    A, B = [[1, 0.02], [9.8 * np.cos(0.5) * 0.02, 1]], [[0], [0.04]]
    expected = fastrl.lqr(A, B, np.eye(2), 0.1).gain[0]
    np.testing.assert_allclose(pendulum_pybind.gain_at(0.5, 2), expected, 1e-12)
    with pytest.raises(ValueError, match="stabilis"):
        pendulum_pybind.gain_at(0, 0)
