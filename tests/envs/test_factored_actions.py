"""Actions as independent choices and amounts."""

import gymnasium
import numpy as np
import pytest
from gymnasium import wrappers
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from gymnasium.vector import SyncVectorEnv

from fastrl import envs
from fastrl.envs.internal import copies_of, factored

MIXED = Tuple([Box(-1, 2, (1,)), Discrete(3, start=5), Box(0, 999, (1,), int), MultiBinary(1)])


class Masked(gymnasium.Env):
    observation_space = Discrete(1)

    def __init__(self, actions, mask=None):
        self.action_space, self.info = actions, {"action_mask": mask}

    def reset(self, *, seed=None, options=None):
        return 0, self.info

    def step(self, action):
        self.action = action
        return 0, 0.0, False, False, self.info


class Passing(gymnasium.Wrapper):
    def step(self, action):
        return self.env.step(action)


def started(env):
    env, count = copies_of(env, None, 1)
    batch = envs.Batch(factored(env)[0], count)
    batch.reset()
    return batch


@pytest.mark.parametrize(
    ("space", "counts", "amounts", "action", "member"),
    [
        (Discrete(3, start=-1), (3,), None, 2, 1),
        (Box(1, 5, (1,), int), (5,), None, 2, [3]),
        (Box(1, 5, (2,), int), (5, 5), None, [0, 4], [1, 5]),
        (Box(0, 999, (1,), int), (), envs.Box(0, 999), [7.6], [8]),
        (Box(-1, 2, (2,)), (), envs.Box(-1, 2, 2), [0.5, 2], [0.5, 2]),
        (Box(-1, 2, (1, 2), np.float64), (), envs.Box(-1, 2, 2), [0.1, 2], [[0.1, 2]]),
        (MultiBinary(64), (2,) * 64, None, [0, 1] * 32, [0, 1] * 32),
        (MultiDiscrete([10] * 12, start=[1] * 12), (10,) * 12, None, [9] * 12, [10] * 12),
        (MIXED, (3, 2), envs.Box([-1, 0], [2, 999]), [2, 1, 0.5, 3.2], ([0.5], 7, [3], [1])),
        (Dict(a=Box(0, 1), b=Discrete(2)), (2,), envs.Box(0, 1), [1, 0], {"a": [0], "b": 1}),
    ],
)
def test_each_space(space, counts, amounts, action, member):
    task, *parts = factored(envs.Environment(1, space))
    assert parts == [counts, amounts]
    assert factored(task) == (task, counts, amounts)
    batch = started(env := Masked(space))
    assert batch.mask.tolist() == [[True] * sum(counts)]
    batch.step(action)
    for decoded in task.decode_action(action), env.action:
        assert decoded in space
        np.testing.assert_equal(decoded, member)


def test_spaces_of_our_own():
    task, *parts = factored(envs.Environment(1, (2, 3)))
    assert (parts, task.decode_action(5)) == ([(2, 3), None], (1, 2))
    assert task.encode_mask([0, 0, 0, 1, 0, 1]).tolist() == [0, 1, 1, 0, 1]
    assert factored(envs.as_environment(envs.cliff()))[1:] == ((4,), None)


def test_bounds_are_seen_through_clip_action():
    def make():
        return Masked(Box(-3, 4, (2,)))

    for env in [
        wrappers.ClipAction(make()),
        SyncVectorEnv([lambda: wrappers.ClipAction(make())]),
        wrappers.vector.ClipAction(SyncVectorEnv([make])),
    ]:
        assert factored(copies_of(env, None, 1)[0])[2] == envs.Box(-3, 4, 2)


@pytest.mark.parametrize(
    ("space", "mask", "flags"),
    [
        (MultiDiscrete([2, 3]), ([0, 1], [1, 0, 1]), [0, 1, 1, 0, 1]),
        (MultiDiscrete([2, 3]), np.int8([0, 1, 1, 0, 1]), [0, 1, 1, 0, 1]),
        (MultiDiscrete([2, 3]), np.int8([[0, 0, 0], [1, 0, 1]]), [0, 1, 1, 0, 1]),
        (MultiBinary(64), np.int8([0, 1, 2, 2] * 16), [1, 0, 0, 1, 1, 1, 1, 1] * 16),
        (Dict(a=Box(0, 1), b=Discrete(2)), {"a": None, "b": np.int8([0, 1])}, [0, 1]),
        (MIXED, (None, np.int8([0, 1, 1]), None, None), [0, 1, 1, 1, 1]),
    ],
)
def test_masks_are_by_axis(space, mask, flags):
    assert factored(envs.Environment(1, space))[0].encode_mask(mask).tolist() == flags
    vector = SyncVectorEnv([lambda: Masked(space, mask)])
    for env in Masked(space, mask), Passing(Masked(space, mask)), vector:
        batch = started(env)
        counts = batch.env._choices
        action = np.zeros(batch.env.actions.size)
        action[: len(counts)] = [
            axis.argmax() for axis in np.split(batch.mask[0], np.cumsum(counts)[:-1])
        ]
        batch.step(action)
        assert batch.mask.tolist() == [flags]
        action[0] = flags.index(0)
        with pytest.raises(ValueError, match="forbids"):
            batch.step(action)


def test_a_mask_is_translated_and_must_be_a_product():
    def split(mask):
        inner = Masked(Discrete(6), np.int8(mask))
        return wrappers.TransformAction(inner, lambda a: 3 * a[0] + a[1], MultiDiscrete([2, 3]))

    assert started(split([0, 0, 0, 1, 0, 1])).mask.tolist() == [[0, 1, 1, 0, 1]]
    for env in split([1, 0, 0, 0, 1, 0]), Masked(MultiDiscrete([2, 3]), [1, 0, 0, 0, 1, 0]):
        with pytest.raises(ValueError, match="mask: forbids a combination"):
            started(env)
    with pytest.raises(ValueError, match="allows no action"):
        started(Masked(MultiDiscrete([2, 3]), ([1, 1], [0, 0, 0])))


@pytest.mark.slow
def test_compiled_functions_get_the_users_action():
    def step(state, action, rng):
        state[:] = action
        return 0.0, False

    env = envs.from_functions(
        lambda state, rng: None, step, observations=envs.Box(-1, 999, 4), actions=MIXED
    )
    batch = started(env)
    batch.step([2, 1, 0.5, 3.2])
    assert batch.observation.tolist() == [[0.5, 7, 3, 1]]
