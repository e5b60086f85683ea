"""A compiled environment as a Gymnasium vector environment."""

import copy
import pickle

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv

from fastrl import envs


def assert_same(ours, theirs):
    if isinstance(theirs, dict):
        assert ours.keys() == theirs.keys()
        for key, value in theirs.items():
            present = theirs.get(f"_{key}", ...) if isinstance(value, np.ndarray) else None
            assert_same(*(x if present is None else x[present] for x in (ours[key], value)))
    elif isinstance(theirs, tuple) or getattr(theirs, "dtype", None) == np.dtype(object):
        for pair in zip(ours, theirs, strict=True):
            assert_same(*pair)
    else:
        np.testing.assert_array_equal(ours, theirs, strict=True)


def compare(env, mode):
    ours = env.to_gymnasium(num_envs=3, autoreset_mode=mode)
    theirs = SyncVectorEnv([env.to_gymnasium] * 3, autoreset_mode=mode)
    assert (ours.observation_space, ours.action_space, ours.metadata["autoreset_mode"]) == (
        theirs.observation_space, theirs.action_space, mode
    )  # fmt: skip
    theirs.action_space.seed(0)
    assert_same(ours.reset(seed=5), theirs.reset(seed=5))
    for step in range(40):
        actions = theirs.action_space.sample()
        assert_same(ours.step(actions), result := theirs.step(actions))
        chosen = result[2] | result[3] if mode is AutoresetMode.DISABLED else np.zeros(3, bool)
        chosen[step % 3] |= step % 7 == 0
        if chosen.any():
            seed = [9, None, 1] if step % 2 else None
            assert_same(
                *(x.reset(seed=seed, options={"reset_mask": chosen}) for x in (ours, theirs))
            )
        if step == 20:
            data = pickle.dumps(ours)
            assert b"fastrl.envs._" not in data
            ours = copy.deepcopy(pickle.loads(data))


@pytest.mark.parametrize("mode", list(AutoresetMode))
@pytest.mark.parametrize("name", ["CartPole", "Pendulum", "FourByThree", "TicTacToe"])
def test_it_gives_what_sync_vector_env_gives(name, mode):
    compare(envs.make(name, time_limit=11), mode)


@pytest.mark.slow
@pytest.mark.parametrize(
    "actions", [spaces.MultiDiscrete([2, 3], start=[1, -1]), spaces.Box(-1, 2, (2,), int)]
)
def test_gymnasium_spaces(actions):
    def step(state, action, rng):
        state[:] = action
        return rng.random(), action[1] == 0

    observations = spaces.Tuple([spaces.Discrete(4, start=-1)] * 2)
    env = envs.from_functions(lambda s, rng: None, step, observations=observations, actions=actions)
    for mode in AutoresetMode:
        compare(env, mode)


def test_masks_follow_the_state():
    game = envs.make("TicTacToe", first=1).to_gymnasium(num_envs=2)
    game.reset(seed=0)
    game.state[1, 4] = 2
    assert game.action_masks().sum(axis=1).tolist() == [9, 8]


def test_misuse():
    cliff = envs.make("CliffWalking", time_limit=1)
    view = cliff.to_gymnasium(num_envs=2, autoreset_mode="disabled")
    with pytest.raises(gymnasium.error.ResetNeeded):
        view.step([0, 0])
    view.reset()
    with pytest.raises(IndexError, match="4 is out of range"):
        view.step([0, 4])
    view.step([0, 0])
    view.reset(options={"reset_mask": np.array([True, False])})
    with pytest.raises(ValueError, match="copy 1 needs a reset"):
        view.step([0, 0])
    with pytest.raises(ValueError, match="needs num_envs"):
        cliff.to_gymnasium(autoreset_mode="disabled")
    with pytest.raises(TypeError, match="make_vec"):
        envs.as_environment("FrozenLake-v1").to_gymnasium(num_envs=2)
