import functools
import os
import pickle
import subprocess
import sys

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from fastrl import envs

CLASSICS = ["CartPole-v1", "MountainCar-v0", "Acrobot-v1", "Pendulum-v1"]


def pump(name, obs, space):
    """Mostly add energy, so that episodes reach the walls, the speed limits and the goals."""
    if name == "CartPole-v1" or space.np_random.random() < 0.1:
        return space.sample()
    if name == "Pendulum-v1":
        return 3 * np.sign(obs[2:], dtype=np.float64)
    return 2 * int(obs[-1] > 0)


@pytest.mark.parametrize("name", CLASSICS)
def test_matches_gymnasium_step_for_step(name):
    ours, theirs = envs.make(name).to_gymnasium(), gymnasium.make(name)
    assert (ours.observation_space, ours.action_space) == (
        theirs.observation_space,
        theirs.action_space,
    )
    theirs.action_space.seed(0)
    endings = []
    for seed in range(6):
        obs, _ = theirs.reset(seed=seed)
        ours.reset(seed=seed)
        ended = False
        while not ended:
            # Both start each step level, or chaos would magnify the rounding.
            ours.state = theirs.unwrapped.state = np.array(theirs.unwrapped.state, np.float64)
            action = pump(name, obs, theirs.action_space)
            if name == "Pendulum-v1":
                action = action.astype(np.float64)
            obs, reward, *ending, _ = theirs.step(action)
            our_obs, our_reward, *our_ending, _ = ours.step(action)
            np.testing.assert_allclose(ours.state, theirs.unwrapped.state, 1e-11, 1e-12)
            np.testing.assert_allclose(our_obs, obs, 1e-6, 1e-7)
            assert (our_reward, our_ending) == (pytest.approx(reward, rel=1e-12), ending)
            ended = any(ending)
        endings.append(ending[0])
    assert any(endings) == (name != "Pendulum-v1")


@pytest.mark.parametrize("name", CLASSICS)
def test_starts_where_gymnasium_does(name):
    batch, theirs = envs.Batch(envs.make(name), 1000, seed=0), gymnasium.make(name).unwrapped
    batch.reset()
    theirs.reset(seed=0)
    starts = np.array([(theirs.reset(), theirs.state)[1] for _ in range(1000)])
    for quantile in 0, 0.5, 1:
        gap = np.quantile(batch.state, quantile, axis=0) - np.quantile(starts, quantile, axis=0)
        assert (np.abs(gap) <= 0.08 * np.ptp(starts, axis=0)).all()


@pytest.mark.filterwarnings("ignore:.*(infinity|symmetric and normalized)")
@pytest.mark.filterwarnings("error:.*WARN(?!.*(infinity|symmetric and normalized))")
@pytest.mark.parametrize("name", [*CLASSICS, "TicTacToe"])
def test_passes_gymnasiums_checker(name):
    check_env(envs.make(name).to_gymnasium())


def test_parameters_and_the_time_limit_can_be_replaced():
    view = envs.make("MountainCar", gravity=0, force=0.01, time_limit=2).to_gymnasium()
    view.reset(seed=0)
    assert not view.step(2)[3]
    obs, _, _, truncated, _ = view.step(2)
    assert (obs[1], truncated) == (pytest.approx(0.02), True)
    with pytest.raises(gymnasium.error.ResetNeeded):
        view.step(2)


@pytest.mark.parametrize(
    ("name", "options", "error", "message"),
    [
        ("CartPole-v0", {}, ValueError, "name: must be one of CartPole-v1"),
        ("CartPole", {"mass": 1}, TypeError, "mass: is not a parameter of CartPole.*cart_mass"),
        ("CartPole", {"dt": np.nan}, ValueError, "dt: must be finite"),
        ("CartPole", {"time_limit": 0}, ValueError, "time_limit: must be at least 1"),
        ("TicTacToe", {"mistakes": 2}, ValueError, "mistakes: must be at most 1"),
    ],
)
def test_make_names_a_bad_argument(name, options, error, message):
    with pytest.raises(error, match=message):
        envs.make(name, **options)


def test_a_copy_depends_on_its_seed_alone_and_its_state_can_be_saved():
    env = envs.make("Acrobot")
    few, many = envs.Batch(env, 2, seed=5), envs.Batch(env, 7, seed=5)
    few.reset(), many.reset()
    saved, twin = few.get_state(), pickle.loads(pickle.dumps(few))

    def carry_on(batch):
        batch.step([2] * batch.count)
        stepped = batch.observation.copy()
        batch.reset()
        return np.hstack([stepped, batch.observation])[:2]

    expected = carry_on(few)
    assert (expected[0] != expected[1]).all()
    few.set_state(saved)
    for batch in few, many, twin:
        np.testing.assert_array_equal(carry_on(batch), expected)


@functools.cache
def minimax(board, player):
    """The result for player 1 under perfect play."""
    grid = np.reshape(board, (3, 3))
    for line in *grid, *grid.T, grid.diagonal(), grid[::-1].diagonal():
        if line[0] == line[1] == line[2] != 0:
            return 1 if line[0] == 1 else -1
    after = [(*board[:i], player, *board[i + 1 :]) for i in range(9) if not board[i]]
    return (max if player == 1 else min)((minimax(b, 3 - player) for b in after), default=0)


@pytest.mark.parametrize("first", [0, 1])
def test_an_opponent_without_mistakes_plays_minimax(first):
    view = envs.make("TicTacToe", mistakes=0, first=first).to_gymnasium()
    rng = np.random.default_rng(0)
    for seed in range(60):
        (board, info), terminated = view.reset(seed=seed), False
        assert np.count_nonzero(board) == 1 - first
        while not terminated:
            np.testing.assert_array_equal(info["action_mask"], board == 0)
            action = rng.choice(np.flatnonzero(board == 0))
            board[action] = 1
            worth = minimax(tuple(board), 2)
            board, reward, terminated, _, info = view.step(action)
            assert minimax(tuple(board), 1) == worth
        assert reward == worth <= 0


def test_a_forbidden_action_is_refused_or_for_gymnasium_replaced():
    env = envs.make("TicTacToe", first=0)
    batch = envs.Batch(env, seed=0)
    batch.reset()
    with pytest.raises(ValueError, match="action: the mask of copy 0 forbids"):
        batch.step(batch.state.argmax())
    view = env.to_gymnasium()
    taken = view.reset(seed=0)[0].argmax()
    board, *_, info = view.step(taken)
    assert (board[taken], board[info["action"]]) == (2, 1)


SECOND_PROCESS = """
import numba, fastrl
{prelude}
with numba.core.event.install_recorder("numba:compile") as compiled:
    for name in {names}:
        batch = fastrl.envs.Batch(fastrl.envs.make(name), seed=0)
        batch.reset()
        batch.step(1)
        print(batch.observation.tolist())
print(len(compiled.buffer))
"""


def run_elsewhere(folder, names, prelude=""):
    command = [sys.executable, "-c", SECOND_PROCESS.format(names=names, prelude=prelude)]
    run = subprocess.run(command, cwd=folder, env=os.environ, capture_output=True, text=True)
    assert not run.stderr
    *observations, compilations = run.stdout.splitlines()
    for name, observation in zip(names, observations, strict=True):
        batch = envs.Batch(envs.make(name), seed=0)
        batch.reset()
        batch.step(1)
        assert observation == str(batch.observation.tolist())
    return int(compilations)


@pytest.mark.slow
def test_a_second_process_compiles_nothing(tmp_path):
    for name in CLASSICS:
        envs.Batch(envs.make(name))
    assert run_elsewhere(tmp_path, CLASSICS) == 0


@pytest.mark.slow
def test_works_with_nowhere_to_write_a_cache(tmp_path):
    nowhere = """
def refuse(self): raise PermissionError
numba.core.caching._CacheLocator.ensure_cache_path = refuse"""
    assert run_elsewhere(tmp_path, ["MountainCar"], nowhere) > 0
