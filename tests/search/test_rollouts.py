import multiprocessing
import pickle
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import gymnasium
import numpy as np
import pytest
import scipy.optimize
from gymnasium.envs.classic_control import CartPoleEnv

import fastrl
from fastrl.reference import search as reference
from fastrl.search import Rollouts


def population(rollouts, count, size=1.0):
    return np.random.default_rng(0).normal(0, size, (count, rollouts.size))


def slide(states, actions):
    after = states.copy()
    after[:, 0] += 0.1 * states[:, 1]
    after[:, 1] += 0.1 * ((0.5 + 1.5 * actions[:, 0]).clip(-1, 2) - 0.5 * actions[:, 1])
    return after, 5 - after[:, 0] ** 2, abs(after[:, 0]) > 3


@pytest.mark.parametrize(("hidden", "bias"), [((), False), ((), True), ((7, 4), True), (5, False)])
def test_episodes_match_the_reference(slider, isa, threads, hidden, bias):
    rollouts = Rollouts(slider, hidden=hidden, bias=bias)
    policies, mean, scale = population(rollouts, 37), np.array([0.5, 0, 6]), np.array([2, 1, 0.3])

    def act(states):
        return reference.policy_outputs(policies, (states - mean) * scale, rollouts.widths, bias)

    returns, lengths = reference.roll_out(act, slide, np.tile([1.0, 0, 7], (37, 1)), 30)
    scores = rollouts.run(policies, mean=mean, scale=scale)
    assert len(set(lengths)) > 3
    np.testing.assert_array_equal(scores.lengths[:, 0], lengths)
    np.testing.assert_allclose(scores.returns[:, 0], returns, rtol=1e-9)


def test_tanh_is_accurate_at_every_size(isa):
    line = fastrl.envs.Box(-np.inf, np.inf)
    rollouts = Rollouts(fastrl.envs.Environment(line, line), hidden=[1], bias=False)
    xs = np.r_[0, np.geomspace(1e-300, 1e300, 61), np.linspace(-21, 21, 200)]
    np.testing.assert_allclose([rollouts.act([1, 1], x)[0] for x in xs], np.tanh(xs), rtol=2e-15)


def test_an_outcome_depends_on_its_policy_and_seed_alone(cart_pole, set_threads):
    rollouts = Rollouts(cart_pole, hidden=[3])
    policies = population(rollouts, 21)
    set_threads(3)
    together = rollouts.run(policies, episodes=5, seed=1).returns
    set_threads(1)
    apart = [rollouts.run(policy, episodes=5, seed=1).returns[0] for policy in policies]
    np.testing.assert_array_equal(together, apart)
    assert (together != rollouts.run(policies, episodes=5, seed=2).returns).any()
    np.testing.assert_array_equal(rollouts.score(policies, episodes=5, seed=1), together.mean(1))
    assert rollouts.score(np.zeros((0, rollouts.size))).shape == (0,)


def test_discrete_observations_are_one_hot_and_masks_hold(isa):
    # Action 0 stays for nothing. Action 1 moves on for 1, but is forbidden in the last state.
    moves = np.stack([np.eye(3), np.eye(3)[[1, 2, 2]]], axis=1)
    mdp = fastrl.MDP(moves, [[0, 1], [0, 1], [0.25, -np.inf]], start=[1, 0, 0], time_limit=4)
    rollouts = Rollouts(mdp)
    always, once = [0, 0, 0, 1, 1, 1], [0, 0, 0, 1, -1, 0]
    assert rollouts.score([always, once, [0] * 6] * 3).tolist() == [2.5, 1, 0] * 3
    assert [rollouts.act(once, state) for state in range(3)] == [1, 0, 0]
    assert rollouts.act(once, 1, mask=[False, True]) == 1

    grid = Rollouts(fastrl.envs.Environment((2, 3), 5), hidden=[4])
    policies = population(grid, 20)
    outputs = reference.policy_outputs(policies, np.tile([0, 1, 0, 0, 1], (20, 1)), [5, 4, 5], True)
    assert [grid.act(policy, (1, 2)) for policy in policies] == outputs.argmax(1).tolist()
    with pytest.raises(IndexError, match="obs: "):
        grid.act(policies[0], (2, 0))
    with pytest.raises(ValueError, match="mask: allows no action"):
        grid.act(policies[0], (0, 0), mask=[0] * 5)


@pytest.mark.parametrize("kind", ["compiled", "gymnasium", "factory"])
def test_an_executor_changes_no_result(kind, cart_pole):
    envs = {
        "compiled": cart_pole,
        "gymnasium": gymnasium.make("CartPole-v1"),
        "factory": lambda: gymnasium.make("CartPole-v1"),
    }
    here = Rollouts(envs[kind], time_limit=40)
    policies = population(here, 20)
    expected = here.run(policies, episodes=2, seed=0).returns
    processes = ProcessPoolExecutor(2, multiprocessing.get_context("fork"))
    for executor in processes, ThreadPoolExecutor(3):
        with executor:
            there = Rollouts(envs[kind], time_limit=40, executor=executor)
            np.testing.assert_array_equal(there.run(policies, episodes=2, seed=0).returns, expected)


def test_an_outside_optimiser_scores_a_population_with_one_call(cart_pole):
    rollouts = Rollouts(cart_pole)
    result = scipy.optimize.differential_evolution(
        lambda columns: -rollouts.score(columns.T, episodes=3, seed=0),
        [(-1, 1)] * rollouts.size,
        vectorized=True,
        updating="deferred",
        maxiter=3,
        polish=False,
        seed=0,
    )
    assert result.fun == -500


def test_workers_see_new_params():
    env = fastrl.envs.make("CartPole-v1")
    with ThreadPoolExecutor(1) as executor:
        rollouts = Rollouts(env, executor=executor)
        before = rollouts.score(np.zeros(8), seed=0)
        env.params["force"] = 1.0
        assert before < rollouts.score(np.zeros(8), seed=0) == Rollouts(env).score([0] * 8, seed=0)


class Forgetful(CartPoleEnv):
    def __reduce__(self):
        return CartPoleEnv, ()


def test_an_edit_that_pickling_would_lose_reaches_the_workers():
    env = Forgetful()
    unedited = Rollouts(env).score(np.zeros(8), seed=0)
    env.force_mag = 1.0
    here = Rollouts(env).score(np.zeros(8), seed=0)
    for executor in (
        ThreadPoolExecutor(1),
        ProcessPoolExecutor(1, multiprocessing.get_context("fork")),
    ):
        with executor:
            assert Rollouts(env, executor=executor).score(np.zeros(8), seed=0) == here != unedited


def test_failures_reach_the_caller_from_any_thread(slider, threads):
    rollouts = Rollouts(slider)
    slider.params["trap"] = 0.0
    for _ in range(20):
        with pytest.raises(ValueError, match="fell into the trap"):
            rollouts.score(np.zeros((64, 6)))
    slider.params |= {"trap": np.inf, "pay": np.nan}
    with pytest.raises(ValueError, match="env: in a roll-out, the reward is nan"):
        rollouts.score(np.zeros((64, 6)))
    slider.params["pay"] = 1e308
    with pytest.raises(ValueError, match="return is inf"):
        rollouts.score(np.zeros(6))
    with pytest.raises(ValueError, match="action has overflowed"):
        rollouts.score(np.full(6, 1e308))


def test_scores_that_overflow_choose_no_action(cart_pole, isa):
    rollouts, policy = Rollouts(cart_pole), [0] * 4 + [1e308] * 4
    with pytest.raises(ValueError, match="scores for the actions have overflowed"):
        rollouts.score([[0] * 8, policy], scale=1e9, seed=0)
    with pytest.raises(ValueError, match="obs: makes the policy's outputs overflow"):
        rollouts.act(policy, [9, -9, 0, 0])


def test_an_episode_without_end_is_an_error_or_can_be_interrupted(
    slider, interrupt, threads, monkeypatch
):
    monkeypatch.setitem(vars(slider), "time_limit", None)
    with pytest.raises(ValueError, match="give a time_limit"):
        Rollouts(slider, scale_actions=False).score(np.zeros(6))
    endless = Rollouts(slider, scale_actions=False, time_limit=10**15)
    interrupt(lambda: endless.score(np.zeros((9, 6))), after=0.05)
    with pytest.raises(ValueError, match="time_limit: is needed"):
        Rollouts(fastrl.MDP([[[1.0]]], [[0.0]]))


def test_it_pickles_and_works_after_fork(cart_pole, in_fork):
    rollouts = Rollouts(cart_pole)
    policies = population(rollouts, 30)
    expected = rollouts.score(policies, seed=0)
    np.testing.assert_array_equal(in_fork(lambda: rollouts.score(policies, seed=0)), expected)
    copy = pickle.loads(pickle.dumps(rollouts))
    np.testing.assert_array_equal(copy.score(np.asfortranarray(policies), seed=0), expected)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda env: Rollouts(env).score(np.zeros((2, 7))), r"must have shape \(policies, 8\)"),
        (lambda env: Rollouts(env).score(np.zeros((1, 1, 8))), "population: must have shape"),
        (lambda env: Rollouts(env).score([np.nan] * 8), "population: must be finite"),
        (lambda env: Rollouts(env).score([0] * 8, episodes=10**15), "episodes: "),
        (lambda env: Rollouts(env).score([0] * 8, mean=[1, 2]), "mean: must have shape"),
        (lambda env: Rollouts(env, hidden=[10**9, 10**9]), "hidden: "),
        (lambda env: Rollouts(env, hidden=[0]), "hidden: must be at least 1"),
        (lambda env: Rollouts(env, executor=4), "executor: must be"),
    ],
)
def test_bad_input_is_named(cart_pole, call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call(cart_pole)
