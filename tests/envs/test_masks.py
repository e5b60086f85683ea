"""Masks in every form, and through wrappers."""

import itertools
import pickle

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces, wrappers
from gymnasium.envs.toy_text import TaxiEnv

import fastrl
from fastrl import envs
from fastrl.search import ARS

PLACES = "info", "method", "observation"
ORDER = np.array([2, 0, 3, 1])


class Menu(gymnasium.Env):
    """Shows `mask` in one place, and keeps the actions."""

    def __init__(self, action_space, mask, place="info"):
        self.action_space, self.mask, self.place, self.played = action_space, mask, place, []
        self.observation_space = spaces.Discrete(1)
        if place == "method":
            self.action_masks = lambda: self.mask
        if place == "observation":
            self.observation_space = spaces.Dict(action_mask=spaces.MultiBinary(len(mask)))

    def reset(self, *, seed=None, options=None):
        obs = {"action_mask": self.mask.copy()} if self.place == "observation" else 0
        return obs, {"action_mask": self.mask} if self.place == "info" else {}

    def step(self, action):
        self.played.append(action)
        obs, info = self.reset()
        return obs, 0.0, False, False, info


class Changing(Menu):
    """Each step has a new mask over four actions, and a forbidden one is an error."""

    def __init__(self, place):
        super().__init__(spaces.Discrete(4), np.ones(4, np.int8), place)
        self.rng = np.random.default_rng(0)

    def reset(self, *, seed=None, options=None):
        self.mask = np.int8(self.rng.random(4) < 0.4)
        self.mask[self.rng.integers(4)] = 1
        return super().reset()

    def step(self, action):
        self.obeyed = self.mask[action]
        return super().step(action)


def played(env):
    """Every action that a learner takes at random, as flat tuples."""
    fastrl.QLearning(env, discount=0.5, epsilon=1, seed=0).learn(300)
    inner = envs.from_gymnasium(env.unwrapped)
    return {tuple(inner.encode_action(action).tolist()) for action in env.unwrapped.played}


def int8(*flags):
    return np.array(flags, np.int8)


PAIR = spaces.MultiDiscrete([2, 3], start=[4, -1])
NESTED = spaces.Dict(a=spaces.Discrete(2), b=spaces.Tuple([spaces.MultiBinary(1), PAIR]))


@pytest.mark.parametrize("place", ["info", "method"])
@pytest.mark.parametrize(
    ("space", "mask", "axes"),
    [
        (spaces.Discrete(3, start=7), int8(1, 0, 1), [[0, 2]]),
        (spaces.MultiDiscrete([2, 2]), (int8(1, 0), int8(0, 1)), [[0], [1]]),
        (spaces.MultiDiscrete([2, 2]), np.ones(4, bool), [[0, 1], [0, 1]]),
        (spaces.MultiDiscrete([3, 3]), np.array([[1, 0, 1], [0, 1, 0]]), [[0, 2], [1]]),
        (spaces.Discrete(4), np.eye(2, dtype=bool), [[0, 3]]),
        (PAIR, np.array([[0, 0, 0], [1, 0, 1]]), [[1], [0, 2]]),
        (PAIR, [[0, 1], [1, 0, 1]], [[1], [0, 2]]),
        (PAIR, [False, True, True, False, True], [[1], [0, 2]]),
        (PAIR, int8(0, 0, 0, 1, 0, 1), [[1], [0, 2]]),
        (PAIR, [[0, 0, 0], [1, 0, 1]], [[1], [0, 2]]),
        (spaces.MultiBinary(3), int8(0, 1, 2), [[0], [1], [0, 1]]),
        (spaces.MultiBinary(3), np.bool_([1, 0, 0, 1, 1, 1]), [[0], [1], [0, 1]]),
        (spaces.Tuple([spaces.Discrete(2)] * 2), (None, int8(0, 1)), [[0, 1], [1]]),
        (
            NESTED,
            {"b": (int8(2), (int8(1, 0), int8(0, 1, 1))), "a": int8(0, 1)},
            [[1], [0, 1], [0], [1, 2]],
        ),
    ],
)
def test_exactly_the_allowed_actions_are_taken(space, mask, axes, place):
    assert played(Menu(space, mask, place)) == set(itertools.product(*axes))


@pytest.mark.parametrize(
    ("space", "mask", "message"),
    [
        (spaces.MultiBinary(2), np.bool_([1, 0, 0, 1]), "could be for whole actions or for each"),
        (spaces.MultiDiscrete([1, 2, 3]), int8(1, 1, 0, 0, 1, 1), "could be for whole actions"),
        (spaces.MultiBinary(3), np.bool_([1, 0, 1]), "must have a flag per action, or per value"),
        (PAIR, (int8(1, 0, 1), int8(1, 1)), r"not 3 \+ 2 flags"),
        (PAIR, np.ones((3, 2), bool), r"must be flat or have shape \(2, 3\), not \(3, 2\)"),
        (PAIR, [[1, 0], [0, 1], [1, 1]], r"have shape \(2, 3\)"),
        (spaces.MultiDiscrete([3, 3]), np.ones((3, 2), bool), r"not 2 \+ 2 \+ 2 flags"),
        (spaces.MultiDiscrete([2, 2]), np.eye(2, dtype=bool), "could be for whole actions"),
        (PAIR, (int8(0, 0), int8(1, 1, 1)), "allows no action"),
        (spaces.Tuple([spaces.Discrete(2), spaces.Box(0, 1)]), (int8(1, 0), None), "masks=False"),
    ],
)
def test_a_mask_that_cannot_be_followed_is_named(space, mask, message):
    with pytest.raises(ValueError, match=f"env: at a reset, .*{message}"):
        envs.Batch(envs.from_gymnasium(Menu(space, mask))).reset()
    envs.Batch(envs.from_gymnasium(Menu(space, mask), masks=False)).reset()


def test_act_takes_a_mask_for_each_axis_or_finds_one_in_the_observation():
    agent = fastrl.QLearning(Menu(PAIR, None), discount=0.5)
    assert agent.act(0, mask=(int8(0, 1), int8(0, 0, 1))).tolist() == [5, 1]
    env = Menu(spaces.Discrete(3), int8(0, 0, 1), "observation")
    assert ARS(env, time_limit=2).learn(1).act(env.reset()[0]) == 2
    assert set(env.played) == {2}


class Renumbering(gymnasium.ActionWrapper):
    def __init__(self, env):
        super().__init__(env)
        self.history = []

    def action(self, action):
        self.history.append(action)
        return ORDER[action]


class ByHand(gymnasium.Wrapper):
    def step(self, action):
        return self.env.step(ORDER[action])


class Shaping(gymnasium.Wrapper):
    def step(self, action):
        obs, reward, terminated, truncated, info = self.env.step(action)
        return obs, reward + 1, terminated, truncated, pickle.loads(pickle.dumps(info))


class Translating(gymnasium.Wrapper):
    """Renumbers the mask where the environment shows it."""

    def __init__(self, env):
        super().__init__(env)
        if env.unwrapped.place == "method":
            self.action_masks = lambda: env.unwrapped.mask[ORDER]

    def translated(self, result):
        for holder in result[0], result[-1]:
            if isinstance(holder, dict) and "action_mask" in holder:
                holder["action_mask"] = holder["action_mask"][ORDER]
        return result

    def reset(self, **options):
        return self.translated(self.env.reset(**options))

    def step(self, action):
        return self.translated(self.env.step(action))


class Forgetful(gymnasium.Wrapper):
    def step(self, action):
        return *self.env.step(action)[:4], {}


def blind(env):
    return wrappers.TransformObservation(env, lambda _: 0, spaces.Discrete(1))


def renumbered(env):
    return wrappers.TransformAction(env, ORDER.__getitem__, spaces.Discrete(4))


def ordinary(env):
    env = wrappers.RecordEpisodeStatistics(wrappers.TimeLimit(env, 7))
    return wrappers.TransformObservation(wrappers.TransformReward(env, abs), lambda x: x, None)


# Each stack of wrappers, and the action that arrives for each of its own.
STACKS = {
    "ordinary": (ordinary, range(4)),
    "shaping": (Shaping, range(4)),
    "sticky": (lambda env: wrappers.StickyAction(env, 0), range(4)),
    "new info": (Forgetful, range(4)),
    "flattened": (wrappers.FlattenObservation, range(4)),
    "delayed": (lambda env: wrappers.DelayObservation(env, 2), range(4)),
    "stacked": (lambda env: wrappers.FrameStackObservation(env, 2), range(4)),
    "hidden": (lambda env: Forgetful(blind(renumbered(blind(env)))), ORDER),
    "function": (renumbered, ORDER),
    "subclass": (lambda env: ordinary(Shaping(Renumbering(Shaping(env)))), ORDER),
    "twice": (lambda env: renumbered(Renumbering(env)), ORDER[ORDER]),
    "more": (
        lambda env: wrappers.TransformAction(env, lambda a: a % 4, spaces.Discrete(6, start=1)),
        [1, 2, 3, 0, 1, 2],
    ),
    "translated": (lambda env: Translating(renumbered(env)), ORDER),
    "translated by hand": (lambda env: Translating(ByHand(env)), ORDER),
    "translated, then not": (lambda env: renumbered(Translating(ByHand(env))), ORDER[ORDER]),
}


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("stack", STACKS)
def test_a_mask_follows_the_actions_through_wrappers(stack, place):
    (wrap, arrivals), inner, rng = STACKS[stack], Changing(place), np.random.default_rng(0)
    batch = envs.Batch(envs.from_gymnasium(wrap(inner), time_limit=9), seed=0)
    for _ in range(60):
        batch.reset(only_ended=True)
        np.testing.assert_array_equal(batch.mask[0], inner.mask[arrivals])
        batch.step(rng.choice(np.flatnonzero(batch.mask)))
        assert inner.obeyed
    assert not {"reset", "step"} & set(vars(inner))


@pytest.mark.parametrize("place", PLACES)
def test_a_wrapper_that_renumbers_actions_in_its_step_is_named(place):
    with pytest.raises(ValueError, match="from beneath ByHand, which turned action"):
        played(Shaping(ByHand(Changing(place))))


class Rotating(gymnasium.ActionWrapper):
    """An action counts from the last one that arrived, and from the number now allowed."""

    def __init__(self, env):
        super().__init__(env)
        self.last = np.zeros(1, int)

    def action(self, action):
        self.last[0] = (action + self.last[0] + self.unwrapped.mask.sum()) % 4
        return self.last[0]


@pytest.mark.parametrize("place", PLACES)
def test_a_mask_is_translated_state_by_state(place):
    inner, rng = Changing(place), np.random.default_rng(0)
    env = Rotating(inner)
    batch = envs.Batch(envs.from_gymnasium(env), seed=0)
    batch.reset()
    for _ in range(60):
        arrivals = (np.arange(4) + env.last + inner.mask.sum()) % 4
        np.testing.assert_array_equal(batch.mask[0], inner.mask[arrivals])
        batch.step(rng.choice(np.flatnonzero(batch.mask)))
        assert inner.obeyed


class Halving(gymnasium.Wrapper):
    def step(self, action):
        return self.env.step(action // 2)


def erratic(env):
    rng = np.random.default_rng(0)
    return wrappers.TransformAction(env, lambda action: action * rng.integers(2), None)


@pytest.mark.parametrize(
    ("wrap", "message"),
    [
        (Halving, "Halving, which turned action [12] into [01]"),
        (erratic, "in a way that cannot be foreseen"),
        (lambda env: wrappers.TransformAction(env, lambda a: a - 1, None), "cannot say what"),
        (lambda env: wrappers.TransformAction(env, lambda a: 3, None), "turns every action into"),
    ],
)
def test_a_wrapper_that_cannot_be_followed_is_named_though_it_breaks_no_rule(wrap, message):
    with pytest.raises(ValueError, match=f"{message}.*action_masks"):
        played(wrap(Menu(spaces.Discrete(4), int8(1, 1, 1, 0))))


@pytest.mark.parametrize("place", PLACES)
def test_a_stricter_mask_in_a_wrappers_observation_applies_too(place):
    own, space = int8(0, 1, 1, 0), spaces.Dict(action_mask=spaces.MultiBinary(4))
    inner = Menu(spaces.Discrete(4), int8(1, 1, 0 + (place == "observation"), 1), place)
    env = wrappers.TransformObservation(inner, lambda _: {"action_mask": own}, space)
    assert played(env) == ({(1,), (2,)} if place == "observation" else {(1,)})


def test_a_mask_may_be_a_property_that_needs_a_reset():
    class Late(Menu):
        action_masks = property(lambda self: self.ready)

        def reset(self, **options):
            self.ready = self.mask
            return 0, {}

    assert played(renumbered(Late(spaces.Discrete(4), int8(0, 1, 0, 1), None))) == {(1,), (3,)}


def test_a_mask_that_first_comes_with_a_step_is_translated():
    class Late(Menu):
        def step(self, action):
            return 0, 0.0, False, False, {"action_mask": self.mask}

    batch = envs.Batch(
        envs.from_gymnasium(renumbered(Late(spaces.Discrete(4), int8(1, 0, 0, 0), None)))
    )
    batch.reset()
    batch.step(0)
    assert batch.mask[0].tolist() == (ORDER == 0).tolist()


def test_a_wrapper_sees_only_the_actions_that_are_played():
    env = Renumbering(Changing("info"))
    played(env)
    assert len(env.history) == 300


def test_taxi_is_learned_alike_under_other_numbers():
    def returns(env):
        env = wrappers.TimeLimit(env, 50)
        return fastrl.QLearning(env, discount=0.9, seed=0).learn(1000).episode_returns

    # Illegal pick-ups and drop-offs cost 10, and every other step 1.
    shifted = wrappers.TransformAction(TaxiEnv(), lambda a: (a + 1) % 6, spaces.Discrete(6))
    assert returns(shifted).min() == returns(TaxiEnv()).min() == -50


@pytest.mark.parametrize(("name", "action"), [("Pendulum", [0.0]), ("CartPole", 0)])
def test_a_view_that_forbids_nothing_goes_under_any_wrapper(name, action):
    view = envs.make(name).to_gymnasium()
    assert hasattr(view, "action_masks") == (name == "CartPole")
    env = wrappers.TransformAction(view, lambda _: action, spaces.Discrete(5))
    batch = envs.Batch(envs.from_gymnasium(env))
    batch.reset()
    batch.step(4)
    assert batch.mask.all()
