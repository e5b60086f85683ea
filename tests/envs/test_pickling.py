"""Environments pickle as public calls, and lose nothing by it."""

import pickle

import gymnasium
import pytest
from gymnasium import spaces

from fastrl import envs

OFFSET = spaces.MultiDiscrete([2, 3], start=[4, -1])
MAKERS = {
    "spaces": lambda: envs.Environment(envs.Box(0, 1), OFFSET, time_limit=7),
    "grid": lambda: envs.discretize(envs.Environment(envs.Box(0, 1, 2), OFFSET), [1, 3]),
    "model": lambda: envs.from_mdp(envs.cliff(), time_limit=7),
    "gymnasium": lambda: envs.from_gymnasium(gymnasium.make("Blackjack-v1"), time_limit=7),
}


@pytest.mark.parametrize("make", MAKERS.values(), ids=MAKERS)
def test_a_pickle_keeps_the_spaces_and_the_time_limit(make):
    env = make()
    data = pickle.dumps(env)
    assert b"fastrl.envs._" not in data
    twin = pickle.loads(data)
    assert repr((twin, twin.decode_action(1))) == repr((env, env.decode_action(1)))


def test_a_pickled_view_goes_on_with_its_episode_and_its_random_stream():
    view = envs.make("FourByThree").to_gymnasium()
    view.reset(seed=0)
    view.step(0)
    twin = pickle.loads(pickle.dumps(view))
    ours, theirs = ([env.step(3)[:4] for _ in range(30)] for env in (view, twin))
    assert ours == theirs
    assert len(set(ours)) > 1
