import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.envs.toy_text import TaxiEnv

from fastrl import envs


class Scripted(gymnasium.Env):
    """Returns `outcome` from every step, and remembers the action."""

    def __init__(self, observation_space, action_space, first, outcome=None):
        self.observation_space, self.action_space = observation_space, action_space
        self.first, self.outcome = first, outcome or (first, 0, False, False, {})

    def reset(self, *, seed=None, options=None):
        return self.first, {}

    def step(self, action):
        self.action = action
        if isinstance(self.outcome, Exception):
            raise self.outcome
        return self.outcome


def started(env, **options):
    batch = envs.Batch(envs.from_gymnasium(env, **options), seed=0)
    batch.reset()
    return batch


@pytest.mark.parametrize(
    ("space", "obs", "counts", "entries"),
    [
        (spaces.Discrete(5), np.int32(3), (5,), [3]),
        (spaces.Discrete(5), np.array(3.0), (5,), [3]),
        (spaces.Discrete(5, start=-2), -1, (5,), [1]),
        (spaces.Tuple([spaces.Discrete(4), spaces.Discrete(2)]), (3, np.True_), (4, 2), [3, 1]),
        (spaces.MultiDiscrete([3, 4], start=[1, 0]), np.array([3, 3]), (3, 4), [2, 3]),
        (spaces.MultiBinary(2), np.array([0, 1], np.int8), (2, 2), [0, 1]),
        (
            spaces.Dict(agent=spaces.Box(0, 4, (2,), int), key=spaces.Discrete(2)),
            {"key": 1, "agent": np.array([4, 2])},
            (5, 5, 2),
            [4, 2, 1],
        ),
        (spaces.Box(-9, 9, (2, 2)), np.float32([[1, 3], [2, 4]]).T, None, [1, 2, 3, 4]),
        (spaces.Box(-9, 9, (2,)), [0.5, 2], None, [0.5, 2]),
        (spaces.Tuple([spaces.Discrete(2), spaces.Box(0, 1)]), (1, [0.5]), None, [0, 1, 0.5]),
    ],
)
def test_observations_of_any_fixed_space_are_read(space, obs, counts, entries):
    batch = started(Scripted(space, spaces.Discrete(2), obs))
    assert getattr(batch.env.observations, "counts", None) == counts
    assert batch.observation.tolist() == [entries]


@pytest.mark.parametrize(
    ("space", "action", "expected"),
    [
        (spaces.Discrete(3), 2, 2),
        (spaces.Discrete(3, start=-1), 0, -1),
        (spaces.MultiDiscrete([2, 3]), 5, [1, 2]),
        (spaces.Tuple([spaces.Discrete(2), spaces.Discrete(3)]), 3, (1, 0)),
        (spaces.Box(-1, 1, (2, 1)), [0.5, -1], [[0.5], [-1]]),
        (spaces.Box(0, np.inf, (3,), np.int32), [2.9, -0.7, 7.2], [3, 0, 7]),
    ],
)
def test_actions_arrive_as_members_of_their_space(space, action, expected):
    env = Scripted(spaces.Discrete(1), space, 0)
    started(env).step(action)
    assert space.contains(env.action)
    np.testing.assert_array_equal(env.action, expected)


def test_a_choice_beside_an_amount_is_the_highest_score():
    parts = spaces.Tuple([spaces.MultiDiscrete([2, 3], start=[1, -1]), spaces.MultiBinary(2)])
    space = spaces.Dict(a=spaces.Discrete(3, start=5), b=spaces.Box(16, 26, (2, 1)), c=parts)
    env, rng = Scripted(spaces.Discrete(1), space, 0), np.random.default_rng(0)
    batch = started(env)
    for _ in range(20):
        a, dials, c, d = rng.normal(size=3), rng.uniform(16, 26, 2), *rng.normal(size=(2, 3))
        switches = rng.random(2)
        batch.step(np.r_[a, dials, c[:2], d, switches])
        assert space.contains(env.action)
        choices = [1 + c[:2].argmax(), d.argmax() - 1], switches > 0.5
        expected = {"a": 5 + a.argmax(), "b": np.float32(dials)[:, None], "c": choices}
        np.testing.assert_equal(env.action, expected)
        again = batch.env.decode_action(batch.env.encode_action(env.action))
        np.testing.assert_equal(again, expected)


def test_the_seed_and_the_time_limit_reach_the_environment():
    def episode():
        batch, visited = started(gymnasium.make("Pendulum-v1", max_episode_steps=5)), []
        while not batch.truncated[0]:
            batch.step([1.0])
            visited.append(batch.observation.tolist())
        return visited

    assert episode() == episode()
    assert len(episode()) == 5


def test_masks_come_from_the_info_or_a_method_unless_turned_off():
    taxi = TaxiEnv()
    assert started(taxi).mask[0].tolist() == taxi.unwrapped.action_mask(taxi.unwrapped.s).tolist()
    assert started(taxi, masks=False).mask.all()
    env = Scripted(spaces.Discrete(1), spaces.Discrete(3), 0)
    env.action_masks = lambda: [0, 1, 0]
    assert started(gymnasium.Wrapper(env)).mask.tolist() == [[False, True, False]]


def test_an_exception_reaches_the_caller_intact():
    error = LookupError("the arm is stuck")
    with pytest.raises(LookupError) as caught:
        started(Scripted(spaces.Discrete(1), spaces.Discrete(1), 0, error)).step(0)
    assert caught.value is error
    assert caught.traceback[-1].name == "step"


@pytest.mark.parametrize(
    ("outcome", "message"),
    [
        ((3, 0, False, False, {}), "state 3 is out of range for 3 states"),
        ((2**70, 0, False, False, {}), "obs: must be a whole number"),
        ((0.5, 0, False, False, {}), "obs: must be a whole number"),
        ((None, 0, False, False, {}), "obs: must hold real numbers"),
        ((0, np.inf, False, False, {}), "the reward is inf"),
        ((0, None, False, False, {}), "reward: must hold real numbers"),
        ((0, 0, False, {}), r"step must return \(observation, reward, terminated, truncated"),
        ((0, 0, False, False, {"action_mask": [1]}), "mask: must have a flag per action"),
        ((0, 0, False, False, {"action_mask": [0, 0]}), "the mask allows no action"),
    ],
)
def test_a_bad_outcome_is_named(outcome, message):
    with pytest.raises(ValueError, match=f"env: at step 1 of the episode, {message}"):
        started(Scripted(spaces.Discrete(3), spaces.Discrete(2), 0, outcome)).step(0)


def test_what_cannot_be_wrapped_is_refused():
    with pytest.raises(TypeError, match=r"must be a single gymnasium\.Env"):
        envs.as_environment(gymnasium.make_vec("CartPole-v1", 2))
    with pytest.raises(TypeError, match="observation space must have a fixed size"):
        envs.from_gymnasium(Scripted(spaces.Sequence(spaces.Discrete(2)), spaces.Discrete(2), ()))
    with pytest.raises(ValueError, match="count: this Python environment runs as at most 1 copy"):
        envs.Batch(envs.from_gymnasium(gymnasium.make("CartPole-v1")), 2)
