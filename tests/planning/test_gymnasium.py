"""`MDP.from_gymnasium` gives the model of what it is handed, or names what stands in the way."""

import copy
import random

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces, wrappers
from gymnasium.envs.toy_text import FrozenLakeEnv
from numpy.testing import assert_array_equal

from fastrl import MDP


def lake(**options):
    return gymnasium.make("FrozenLake-v1", **options)


class Toll(gymnasium.Wrapper):
    def step(self, action):
        obs, reward, *rest = super().step(action)
        return obs, reward - 1, *rest


class PostedToll(Toll):
    def __init__(self, env):
        super().__init__(env)
        self.P = copy.deepcopy(env.get_wrapper_attr("P"))
        for row in self.P.values():
            for outcomes in row.values():
                outcomes[:] = [(p, after, reward - 1, end) for p, after, reward, end in outcomes]


class RaisedToll(PostedToll):
    def step(self, action):
        obs, reward, *rest = super().step(action)
        return obs, reward - 1, *rest


class HeadStart(FrozenLakeEnv):
    def reset(self, **options):
        super().reset(**options)
        self.s = 4
        return self.s, {}


class Ladder(gymnasium.Env):
    """Rungs 5 to 7. Action -1 waits, and action 0 climbs for a reward of the rung's number."""

    observation_space, action_space = spaces.Discrete(3, start=5), spaces.Discrete(2, start=-1)

    def __init__(self, starts=(6,)):
        self.starts = starts
        self.P = {
            rung: {0: [(1.0, min(rung + 1, 7), rung, rung == 7)], -1: [(1.0, rung, 0, False)]}
            for rung in (7, 5, 6)
        }

    def reset(self, *, seed=None, options=None):
        self.rung = random.choice(self.starts)
        return self.rung, {}

    def step(self, action):
        _, self.rung, reward, end = self.P[self.rung][action][0]
        return self.rung, reward, end, False, {}


class GreasedLadder(Ladder):
    def step(self, action):
        return super().step(-1)


def assigned(env, **attributes):
    vars(env).update(attributes)
    return env


def test_the_start_and_the_time_limit_are_kept():
    mdp = MDP.from_gymnasium(gymnasium.make("Taxi", max_episode_steps=50))
    assert (mdp.num_states, mdp.num_actions, mdp.time_limit) == (500, 6, 50)
    assert np.count_nonzero(mdp.start) == 300
    assert MDP.from_gymnasium(wrappers.TimeLimit(lake(), 7)).time_limit == 7


@pytest.mark.parametrize(
    "wrap",
    [
        gymnasium.Wrapper,
        wrappers.Autoreset,
        wrappers.RecordEpisodeStatistics,
        wrappers.RenderCollection,
        type("Painter", (gymnasium.Wrapper,), {"render": lambda self: "a lake"}),
    ],
)
def test_wrappers_that_only_watch_are_seen_through(wrap):
    wrapped, plain = MDP.from_gymnasium(wrap(lake(render_mode="ansi"))), MDP.from_gymnasium(lake())
    assert_array_equal(wrapped.rewards, plain.rewards)
    assert_array_equal(wrapped.start, plain.start)


@pytest.mark.parametrize(
    ("make", "named"),
    [
        (lambda: Toll(lake()), "Toll.step"),
        (lambda: wrappers.RecordEpisodeStatistics(Toll(lake())), "Toll.step"),
        (lambda: wrappers.TransformReward(lake(), abs), "TransformReward.step"),
        (lambda: wrappers.StickyAction(lake(), 0.5), "StickyAction.step"),
        (lambda: wrappers.FlattenObservation(lake()), "FlattenObservation.step"),
        (HeadStart, "HeadStart.reset"),
        (GreasedLadder, "GreasedLadder.step"),
        (lambda: assigned(lake(), step=print), "step that was assigned to this TimeLimit"),
        (lambda: assigned(Ladder(), reset=print), "reset that was assigned to this Ladder"),
        (lambda: assigned(Toll(env := lake()), P=env.unwrapped.P), "Toll.step"),
        (lambda: Toll(PostedToll(lake())), " Toll.step"),
        (lambda: PostedToll(Toll(lake())), " Toll.step"),
        (lambda: RaisedToll(lake()), "RaisedToll.step"),
        (lambda: assigned(lake(), _action_space=spaces.Discrete(2)), "outside its action space"),
        (lambda: assigned(gymnasium.make("Taxi").unwrapped, fickle_passenger=True), "fickle"),
    ],
)
def test_what_the_table_does_not_show_is_named(make, named):
    with pytest.raises(ValueError, match=named):
        MDP.from_gymnasium(make())


def test_a_patched_class_is_named(monkeypatch):
    monkeypatch.setattr(FrozenLakeEnv, "step", lambda self, action: None)
    with pytest.raises(ValueError, match="step that was assigned to FrozenLakeEnv"):
        MDP.from_gymnasium(lake())


def test_there_must_be_a_table():
    with pytest.raises(TypeError, match="CartPoleEnv has no transition table"):
        MDP.from_gymnasium(gymnasium.make("CartPole-v1"))
    with pytest.raises(TypeError, match=r"P\[state\]\[action\] must list"):
        MDP.from_gymnasium(assigned(Ladder(), P=np.ones((3, 2, 3))))


def test_the_outermost_table_is_the_model():
    plain = MDP.from_gymnasium(lake())
    twice = MDP.from_gymnasium(wrappers.TimeLimit(PostedToll(PostedToll(lake())), 500))
    np.testing.assert_allclose(twice.rewards, plain.rewards - 2)
    assert (twice.start[0], twice.time_limit) == (1, 100)


def test_a_table_can_be_given_as_it_is():
    mdp = MDP.from_gymnasium(HeadStart().P, start=4, time_limit=9)
    assert_array_equal(mdp.rewards, MDP.from_gymnasium(lake()).rewards)
    assert (mdp.start[4], mdp.time_limit) == (1, 9)


def test_states_and_actions_count_from_the_start_of_their_spaces():
    env = Ladder()
    mdp = MDP.from_gymnasium(env)
    assert mdp.rewards.tolist() == [[0, 5], [0, 6], [0, 7]]
    assert mdp.start.tolist() == [0, 1, 0]
    assert not hasattr(env, "rung")


def test_a_start_that_is_random_and_not_stated_is_not_guessed():
    mdp = MDP.from_gymnasium(Ladder(starts=(5, 6)))
    assert mdp.rewards.max() == 7
    with pytest.raises(ValueError, match="Ladder has no initial_state_distrib, and starts at rand"):
        _ = mdp.start
    assert MDP.from_gymnasium(Ladder(starts=(5, 6)), start=[0.5, 0.5, 0]).start[1] == 0.5
