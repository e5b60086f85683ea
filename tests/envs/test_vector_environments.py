"""Many Python copies and vector environments, driven as a learner's collector drives them."""

import pickle
from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces, wrappers
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorWrapper

import fastrl
from fastrl import envs
from fastrl.envs.copying import Template
from fastrl.envs.hold import Hold
from fastrl.envs.internal import build, copies_of, factored

NEXT, SAME, DISABLED = AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP, AutoresetMode.DISABLED
modes = pytest.mark.parametrize("mode", list(AutoresetMode))


class Walk(gymnasium.Env):
    """A random walk that terminates or is truncated, and checks each action against its mask."""

    def __init__(self, masks=None, limit=5):
        self.metadata = {}  # Some Gymnasium versions write the autoreset mode here.
        parts = {"at": spaces.Box(-99, 99, (2,)), "parity": spaces.Discrete(2, start=1)}
        parts |= {"action_mask": spaces.MultiBinary(3)} if masks == "observation" else {}
        self.observation_space, self.action_space = spaces.Dict(parts), spaces.Discrete(3)
        self.masks, self.limit = masks, limit
        if masks == "method":
            self.action_masks = lambda: self.allowed

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.at, self.age = self.np_random.normal(size=2), 0
        return self.report()

    def step(self, action):
        assert self.allowed[action]
        self.at, self.age = self.at + self.np_random.normal(size=2) + action, self.age + 1
        obs, info = self.report()
        return obs, self.at.sum(), self.limit > 3 and self.at[0] > 3, self.age == self.limit, info

    def report(self):
        self.allowed = np.ones(3, np.int8)
        self.allowed[self.np_random.integers(3)] = not self.masks
        obs = {"at": self.at.astype(np.float32), "parity": 1 + self.age % 2}
        mask = {"action_mask": self.allowed}
        return obs | (mask if self.masks == "observation" else {}), (
            mask if self.masks == "info" else {}
        )


def batch_of(env, count=None, seed=0):
    return envs.Batch(*copies_of(env, count, 3), seed=seed)


def transitions(batch, steps=25, final_masks=True):
    """Each copy's first true transitions, under a policy that depends only on that copy's past."""
    seen = [[] for _ in range(batch.count)]
    while min(map(len, seen)) < steps:
        batch.reset(only_ended=True)
        idle = batch.terminated | batch.truncated
        before, masks, ages = batch.observation.tolist(), batch.mask.copy(), batch.age.tolist()
        actions = [
            -7 if idle[i] else np.flatnonzero(masks[i])[len(seen[i]) % 2]
            for i in range(batch.count)
        ]
        batch.step(actions)
        assert not np.any([batch.age[idle], batch.reward[idle]])
        for i in np.flatnonzero(~idle):
            ends = bool(batch.terminated[i]), bool(batch.truncated[i])
            mask = not ends[0] and (final_masks or not ends[1]) and batch.mask[i].tolist()
            after = batch.observation[i].tolist(), batch.reward[i], *ends, mask
            seen[i].append((ages[i], before[i], masks[i].tolist(), actions[i], *after))
    return [copy[:steps] for copy in seen]


@modes
@pytest.mark.parametrize("masks", [None, "info", "observation", "method"])
def test_every_mode_gives_the_transitions_of_separate_copies(mode, masks):
    final_masks = (mode, masks) != (SAME, "method")
    for limit in 1, 3, 5:
        make = partial(Walk, masks, limit)
        expected = transitions(batch_of(make), final_masks=final_masks)
        assert expected[0] != expected[1]
        vector = SyncVectorEnv([make] * 3, copy=limit == 3, autoreset_mode=mode)
        for env in (
            vector,
            wrappers.vector.DictInfoToList(vector),
            wrappers.vector.RecordEpisodeStatistics(vector),
        ):
            assert transitions(batch_of(env), final_masks=final_masks) == expected


@modes
def test_processes_give_them_too(mode):
    make = partial(Walk, "method" if mode is DISABLED else "info")
    # A fresh process could not import this file.
    vector = AsyncVectorEnv([make] * 2, copy=False, autoreset_mode=mode, context="fork")
    try:
        assert transitions(batch_of(vector)) == transitions(batch_of(make, 2))
        with pytest.raises(TypeError, match="cannot be pickled"):
            pickle.dumps(copies_of(vector, None, 1))
    finally:
        vector.close()


def test_a_copy_does_not_depend_on_the_others():
    env, _ = copies_of(Walk(), 3, 8)
    assert transitions(envs.Batch(env, 1, seed=0)) == transitions(batch_of(Walk))[:1]
    with pytest.raises(ValueError, match="at most 3 copies, not 4"):
        envs.Batch(env, 4)


def test_gymnasiums_own_cart_pole_follows_the_physics():
    vector = gymnasium.make_vec("CartPole-v1", 3)
    for copy in transitions(batch_of(vector), 100):
        assert any(step[6] for step in copy)
        for age, before, _, _, after, reward, *_ in copy:
            assert (reward, after[0]) == (1, pytest.approx(before[0] + 0.02 * before[1], abs=1e-6))
            assert age or np.abs(before).max() <= 0.05
    normalized = batch_of(wrappers.vector.NormalizeObservation(vector))
    assert np.std([step[1] for step in transitions(normalized, 100)[0]], axis=0).min() > 0.3


@modes
@pytest.mark.parametrize("steps", [2, 3])
@pytest.mark.parametrize("whole", [False, True])
def test_a_takeover_restarts_every_copy(mode, steps, whole):
    vector = SyncVectorEnv([partial(Walk, limit=3)] * 3, autoreset_mode=mode)
    batch = batch_of(vector)
    hold = Hold(batch.env._layers)
    transitions(batch, steps)  # After 3, the flags cannot show that the learner has set them.
    hold.place()
    assert hold.lift()
    hold.place()
    (vector if whole else vector.envs[1]).reset()
    assert not hold.lift()
    batch.truncated[...] = True
    batch.reset(only_ended=True)
    assert not np.any([batch.age, batch.truncated])
    assert batch.observation[:, :2].tolist() == [np.float32(e.at).tolist() for e in vector.envs]


@modes
def test_it_recovers_from_bad_output_and_exceptions(mode):
    vector = SyncVectorEnv([partial(Walk, limit=1)] * 3, autoreset_mode=mode)
    batch = batch_of(vector)
    batch.reset()
    vector.envs[2].at[0] = np.nan
    with pytest.raises(ValueError, match=r"env: at a step, .*nan"):
        batch.step([0, 0, 0])
    batch.reset(only_ended=True)
    vector.envs[1].allowed[:] = 0
    with pytest.raises(AssertionError):
        batch.step([0, 0, 0])
    with pytest.raises(ValueError, match="needs a reset"):
        batch.step([0, 0, 0])
    assert all(step[0] == 0 and step[7] for copy in transitions(batch, 4) for step in copy)


@pytest.mark.parametrize("kind", ["function", "instance", "vector", "grid"])
def test_the_environment_pickles_and_can_be_given_again(kind):
    source = {
        "function": lambda: Walk("info"),
        "instance": Walk("info"),
        "vector": SyncVectorEnv([lambda: Walk("info")] * 3),
        "grid": envs.discretize(Walk("info"), 50),
    }[kind]
    env, count = copies_of(source, 3, 8)
    twin = pickle.loads(data := pickle.dumps(env))
    assert b"fastrl.envs._" not in data
    assert copies_of(env, None, 8) == copies_of(env, 3, 8) == (env, count)
    assert transitions(batch_of(twin)) == transitions(batch_of(env))


class Forgetful(Walk, gymnasium.utils.EzPickle):
    def __init__(self):
        Walk.__init__(self)
        gymnasium.utils.EzPickle.__init__(self)


def test_a_sweep_copies_a_vector_environment_whole():
    vector = SyncVectorEnv([Forgetful] * 2)
    vector.set_attr("limit", 2)
    for source, limit in (vector, 2), (lambda: SyncVectorEnv([Forgetful] * 2), 5):
        twin = Template(source, build(source)).new_copy().env
        assert twin is not vector
        assert twin.get_attr("limit") == (limit, limit)


def test_counts():
    assert copies_of("CliffWalking", None, 8)[1] == copies_of(envs.cliff, None, 8)[1] == 8
    assert copies_of("FrozenLake-v1", None, 4)[0]._copies == 4
    first = Walk()
    assert copies_of(first, None, 8)[1] == 1
    env, _ = copies_of(first, 2, 8)
    assert env.env is first
    assert len({id(layer) for layer in copies_of(env, 5, 8)[0]._layers}) == 5


class Subset(VectorWrapper):
    def reset(self, *, seed=None, options=None):
        return self.env.reset(seed=seed)


def misstated(mode, stated):
    vector = SyncVectorEnv([Walk] * 3, autoreset_mode=mode)
    outer = gymnasium.vector.VectorEnv()
    vars(outer).update(vars(vector), reset=Subset(vector).reset, step=vector.step)
    del outer.autoreset_mode
    outer.metadata = {"autoreset_mode": stated}
    return outer


def test_refusals():
    one, sizes = Walk(), iter(["info", "observation", "info"])
    vector = SyncVectorEnv([Walk] * 3)
    hidden = SyncVectorEnv([lambda: wrappers.FlattenObservation(Walk("observation"))] * 3)
    turned = [lambda: wrappers.TransformAction(Walk("info"), lambda a: 2 - a, None)] * 3
    doubled = wrappers.vector.TransformObservation(SyncVectorEnv([Walk] * 3), lambda obs: obs)
    doubled.unwrapped.autoreset_mode = SAME  # Where metadata is shared, its own check misses this.
    for source, count, message in [
        (lambda: wrappers.TimeLimit(one, 5), 2, "one and the same"),
        (lambda: Walk(next(sizes)), 2, "differ in their observation_space"),
        (vector, 2, "num_envs: is 2, but the environment's is 3"),
        (misstated(NEXT, None), 3, "must state"),
        (misstated(SAME, NEXT), 3, "has 'final_obs'"),
        (misstated(NEXT, SAME), 3, "lacks 'final_obs'"),
        (misstated(DISABLED, DISABLED), 3, "ignored options"),
        (doubled, 3, "TransformObservation leaves info"),
        (hidden, 3, "hides obs"),
        (SyncVectorEnv(turned), 3, "beneath TransformAction"),
    ]:
        with pytest.raises(ValueError, match=message):
            transitions(batch_of(source, count))
    with pytest.raises(ValueError, match="time_limit: cannot apply"):
        envs.Batch(envs.from_gymnasium(vector), 3, time_limit=5)
    with pytest.raises(TypeError, match="not a vector environment"):
        fastrl.QLearning(vector, discount=1)
    with pytest.raises(TypeError, match="Stable-Baselines3"):
        copies_of(type("DummyVecEnv", (), {"observation_space": 0, "step_async": 0})(), None, 1)
    unmasked = envs.from_gymnasium(hidden, masks=False)
    assert copies_of(unmasked, None, 1) == (unmasked, 3)


def test_gymnasium_makes_the_names_that_are_not_built_in():
    assert envs.as_environment("CartPole-v1").compiled
    with pytest.warns(DeprecationWarning, match="out of date"):
        assert envs.as_environment("CartPole-v0").env.spec.max_episode_steps == 200
    runs = [
        fastrl.QLearning(env, discount=0.9, seed=0).learn(200).episode_lengths.tolist()
        for env in (
            "FrozenLake-v1",
            "gymnasium:FrozenLake-v1",
            partial(gymnasium.make, "FrozenLake-v1"),
        )
    ]
    assert runs[0] == runs[1] == runs[2] != []
    with pytest.raises(ValueError, match=r"not one of CartPole-v1.*Did you mean: `FrozenLake"):
        envs.as_environment("FrozenLak-v1")


@modes
def test_nested_actions_arrive_as_they_do_at_one_copy(mode):
    class Echo(gymnasium.Env):
        action_space = spaces.Dict(
            a=spaces.Box(1, 2, (1, 2)),
            b=spaces.Tuple([spaces.Discrete(3, start=-1), spaces.MultiBinary(2)]),
        )
        observation_space = spaces.Tuple([spaces.Box(-9, 9, (1, 2)), spaces.Box(-9, 9, (3,))])

        def reset(self, *, seed=None, options=None):
            return (np.zeros((1, 2), np.float32), np.zeros(3, np.float32)), {}

        def step(self, action):
            assert action in self.action_space
            return (action["a"], np.r_[action["b"]].astype(np.float32)), 0, True, False, {}

    class Strict(VectorWrapper):
        def step(self, actions):
            assert actions in self.action_space
            return self.env.step(actions)

    for source in Echo, Strict(SyncVectorEnv([Echo] * 2, autoreset_mode=mode)):
        env, count = copies_of(source, 2, 1)
        batch = envs.Batch(factored(env)[0], count)
        batch.reset()
        batch.step([[0, 1, 0, 1.5, 2], [2, 0, 1, 1, 1.25]])
        assert batch.observation.tolist() == [[1.5, 2, -1, 1, 0], [1, 1.25, 1, 0, 1]]
        batch.reset(only_ended=True)
        if batch.terminated.all():
            batch.step(np.zeros((2, 5)))
        assert not batch.observation.any()
