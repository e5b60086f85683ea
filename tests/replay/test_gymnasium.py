"""Real environments, whose steps go into the buffer as they come."""

import copy
import pickle

import gymnasium as gym
import numpy as np
import pytest
import scipy.stats
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from numpy.testing import assert_array_equal

import fastrl
from fastrl import PrioritizedReplayBuffer, ReplayBuffer


class Recorder(gym.Wrapper):
    """Lists the true transitions, whatever a vector environment makes of them."""

    def __init__(self, env):
        super().__init__(env)
        self.steps = []

    def reset(self, **options):
        self.obs, info = super().reset(**options)
        return self.obs, info

    def step(self, action):
        result = super().step(action)
        self.steps.append((self.obs, action, result[1], result[0], *result[2:4]))
        self.obs = result[0]
        return result


def cart_pole():
    return gym.make("CartPole-v1", max_episode_steps=14)


def stacked_dict():
    space = spaces.Dict(
        {"screen": spaces.Box(-np.inf, np.inf, (160,)), "left": spaces.Box(0, 1, (), bool)}
    )
    env = gym.wrappers.TransformObservation(
        cart_pole(), lambda obs: {"screen": np.tile(obs, 40), "left": obs[0] < 0}, space
    )
    return gym.wrappers.FrameStackObservation(env, 3)


def assert_row(batch, row, step):
    names = "obs", "action", "reward", "next_obs", "terminated", "truncated"
    found = batch.map(lambda array: array[row])
    np.testing.assert_equal([getattr(found, name) for name in names], list(step))


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize(
    ("make", "frame_stack"),
    [(cart_pole, None), (stacked_dict, 3), (lambda: gym.make("Blackjack-v1"), None)],
)
def test_every_autoreset_mode_gives_the_true_transitions(mode, make, frame_stack):
    envs = SyncVectorEnv([lambda: Recorder(make())] * 3, autoreset_mode=mode)
    buffer = ReplayBuffer(1000, env=envs, frame_stack=frame_stack, seed=0)
    obs, _ = envs.reset(seed=0)
    for action in np.random.default_rng(0).integers(0, 2, (50, 3)):
        next_obs, reward, terminated, truncated, info = envs.step(action)
        buffer.add(obs, action, reward, next_obs, terminated, truncated, info=info)
        obs = next_obs
        if mode is AutoresetMode.DISABLED and any(terminated | truncated):
            obs, _ = envs.reset(options={"reset_mask": terminated | truncated})

    for i, env in enumerate(envs.envs):
        batch = buffer.get(buffer.ids[buffer.ids % 3 == i])
        assert len(batch.ids) == len(env.steps)
        for row, step in enumerate(env.steps):
            assert_row(batch, row, step)
    ids, counts = np.unique(buffer.sample(8000).ids, return_counts=True)
    assert_array_equal(ids, buffer.ids)
    assert scipy.stats.chisquare(counts).pvalue > 1e-3


@pytest.mark.parametrize("make", [cart_pole, stacked_dict])
@pytest.mark.parametrize("at_once", [False, True])
def test_final_observations_in_a_list_of_infos(make, at_once):
    inner = SyncVectorEnv([lambda: Recorder(make())] * 2, autoreset_mode=AutoresetMode.SAME_STEP)
    envs = gym.wrappers.vector.DictInfoToList(inner)
    (obs, _), steps = envs.reset(seed=0), []
    for action in np.random.default_rng(0).integers(0, 2, (30, 2)):
        next_obs, reward, terminated, truncated, info = envs.step(action)
        steps.append((obs, action, reward, next_obs, terminated, truncated, info))
        obs = next_obs

    def fill(buffer):
        for *step, info in [zip(*steps, strict=True)] if at_once else steps:
            (buffer.extend if at_once else buffer.add)(*step, info=info)
        return buffer

    batch = fill(ReplayBuffer(60, env=envs)).get(np.arange(1, 60, 2))
    for row, step in enumerate(inner.envs[1].steps):
        assert_row(batch, row, step)
    with pytest.raises(ValueError, match="autoreset_mode is 'same_step', not 'next_step'"):
        fill(ReplayBuffer(60, num_envs=2, autoreset_mode="next_step"))


def unrewarded():
    return Recorder(gym.wrappers.TransformReward(cart_pole(), lambda reward: 0.0))


@pytest.mark.parametrize("whole", [True, False], ids=["all", "by mask"])
def test_a_reset_by_hand_after_an_end_loses_no_step(whole):
    envs, rng = SyncVectorEnv([unrewarded] * 3), np.random.default_rng(0)
    buffer, (obs, _), resets = ReplayBuffer(1000, env=envs), envs.reset(seed=0), 0
    for action in rng.integers(0, 2, (150, 3)):
        next_obs, reward, terminated, truncated, _ = envs.step(action)
        buffer.add(obs, action, reward, next_obs, terminated, truncated)
        obs, ended = next_obs, terminated | truncated
        if ended.any() and rng.random() < 0.5:
            obs, _ = envs.reset(options=None if whole else {"reset_mask": ended})
            buffer, resets = pickle.loads(pickle.dumps(buffer)), resets + 1
    assert resets > 5
    for i, env in enumerate(envs.envs):
        stored = buffer.get(buffer.ids[buffer.ids % 3 == i]).obs
        assert_array_equal(stored, [step[0] for step in env.steps])


def test_noise_on_obs_makes_no_transition_of_a_reset():
    envs, rng = SyncVectorEnv([unrewarded] * 3), np.random.default_rng(0)
    buffer, (obs, _) = ReplayBuffer(1000, env=envs), envs.reset(seed=0)
    for t, action in enumerate(rng.integers(0, 2, (100, 3))):
        next_obs, *outcome, _ = envs.step(action)
        noise = (t > 2) * rng.normal(0, 0.01, obs.shape)
        buffer.add(obs + noise, action, outcome[0], next_obs, *outcome[1:])
        obs = next_obs
    assert len(buffer) == sum(len(env.steps) for env in envs.envs) < 300


def test_the_autoreset_wrapper_of_one_environment():
    recorder = Recorder(cart_pole())
    env = gym.wrappers.Autoreset(recorder)
    buffer, (obs, _) = ReplayBuffer(100, env=env), env.reset(seed=0)
    for _ in range(40):
        next_obs, reward, terminated, truncated, _ = env.step(1)
        buffer.add(obs, 1, reward, next_obs, terminated, truncated)
        obs = next_obs
    assert len(buffer) == len(recorder.steps) < 40


def test_the_mode_is_never_guessed():
    with pytest.raises(ValueError, match="autoreset_mode: vector environments differ"):
        ReplayBuffer(9, num_envs=2)
    with pytest.raises(ValueError, match="autoreset_mode: must be"):
        ReplayBuffer(9, num_envs=2, autoreset_mode="next")
    envs = SyncVectorEnv([cart_pole] * 2)
    with pytest.raises(ValueError, match="autoreset_mode: is 'same_step', but the environment's"):
        ReplayBuffer(9, env=envs, autoreset_mode="same_step")
    with pytest.raises(ValueError, match="num_envs: is 3, but the environment's is 2"):
        ReplayBuffer(9, env=envs, num_envs=3)


@pytest.mark.parametrize(
    ("mode", "info", "message"),
    [
        ("same_step", None, "pass the step's info="),
        ("same_step", {}, "pass the step's info="),
        ("same_step", {"final_obs": [[1, 2], None]}, r"info\['final_obs'\]: must have shape \(\)"),
        ("next_step", {"final_obs": [1, None]}, "autoreset_mode is 'same_step', not 'next_step'"),
    ],
)
def test_a_step_that_contradicts_the_mode_is_refused(mode, info, message):
    buffer = ReplayBuffer(9, num_envs=2, autoreset_mode=mode)
    with pytest.raises(ValueError, match=message):
        buffer.add([0, 0], [0, 0], [1, 1], [5, 5], [True, False], [False, False], info=info)
    assert buffer.next_id == 0


def test_any_byte_but_zero_ends_an_episode():
    buffer, ended = ReplayBuffer(9, num_envs=1, autoreset_mode="same_step"), np.uint8([254])
    buffer.add([0], [0], [1], [5], ended.view(bool), [False], info={"final_obs": [7]})
    assert buffer.get([0]).next_obs == 7


def test_a_tuple_space_is_not_taken_for_the_environments():
    obs, _ = gym.make_vec("Blackjack-v1", 3).reset(seed=0)
    step = obs, [0] * 3, [0] * 3, obs, [False] * 3, [False] * 3
    buffer = ReplayBuffer(9, num_envs=3, autoreset_mode="next_step")
    with pytest.raises(ValueError, match="obs: is a tuple of arrays"):
        buffer.add(*step)
    with pytest.raises(ValueError, match="obs: is a tuple of arrays"):
        buffer.extend(*([value] for value in step))


def test_spaces_fix_the_types():
    buffer = ReplayBuffer(
        9,
        observation_space=spaces.Box(0, 255, (2,), np.uint8),
        action_space=spaces.MultiBinary(2),
        extra_spaces={"log_prob": np.float32(0)},
    )
    buffer.add([1, 2], [0, 1], 0, [3.0, 4.0], False, False, log_prob=-0.1)
    batch = buffer.sample(1)
    assert (batch.obs.dtype, batch.action.dtype) == (np.uint8, np.int8)
    assert batch.log_prob[0] == np.float32(-0.1)
    with pytest.raises(ValueError, match="log_prob: must fit in float32"):
        buffer.add([1, 2], [0, 1], 0, [3, 4], False, False, log_prob=1e300)
    with pytest.raises(TypeError, match=r"observation_space: must be .* of fixed shape"):
        ReplayBuffer(9, observation_space=spaces.Text(5), action_space=spaces.Discrete(2))


@pytest.mark.parametrize("prioritized", [False, True])
@pytest.mark.parametrize("given", ["observation_space", "action_space", "extra_spaces"])
def test_the_first_step_fixes_what_the_spaces_leave_open(tmp_path, given, prioritized):
    kind, single = PrioritizedReplayBuffer if prioritized else ReplayBuffer, np.zeros(2, np.float32)
    buffer = kind(9, **{given: {"extra": single} if given == "extra_spaces" else single})
    buffer.save(tmp_path / "empty.npz")
    for each in buffer, kind.load(tmp_path / "empty.npz"), copy.deepcopy(buffer):
        each.add(np.zeros(2), np.ones(2), 0, np.ones(2), False, False, extra=np.ones(2))
        batch = each.sample(1)
        found = {"observation_space": batch.obs, "action_space": batch.action}
        for name, array in (found | {"extra_spaces": batch.extra}).items():
            assert array.dtype == (np.float32 if name == given else np.float64)


def test_a_buffer_that_was_not_told_of_its_environments_says_how():
    zeros = np.zeros(4)
    with pytest.raises(ValueError, match=r"reward: must have shape \(\), not \(4,\).* num_envs="):
        ReplayBuffer(8).add(zeros, zeros, zeros, zeros, zeros, zeros)
    with pytest.raises(TypeError, match=r"env: must be a Gymnasium .* env.to_gymnasium\(\)"):
        ReplayBuffer(8, env=fastrl.envs.make("CliffWalking"))
