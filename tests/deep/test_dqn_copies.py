"""DQN on several copies of an environment."""

import itertools

import numpy as np
import pytest

import fastrl
from fastrl.deep import DQN

gymnasium = pytest.importorskip("gymnasium")
MODES = list(gymnasium.vector.AutoresetMode)


class Counter(gymnasium.Env):
    """Shows its length, the episode's number and the step's, and pays the step's number."""

    observation_space = gymnasium.spaces.Box(0, 999, (3,))
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, length):
        self.length, self.episode = length, 0

    def reset(self, *, seed=None, options=None):
        self.episode, self.t = self.episode + 1, 0
        return np.float32([self.length, self.episode, 0]), {}

    def step(self, action):
        self.t += 1
        ended, even = self.t == self.length, self.length % 2 == 0
        obs = np.float32([self.length, self.episode, self.t])
        return obs, float(self.t), ended and even, ended and not even, {}


def vector(mode, lengths=(2, 3, 5), wrap=lambda env: env):
    makers = [lambda length=length: wrap(Counter(length)) for length in lengths]
    return gymnasium.vector.SyncVectorEnv(makers, autoreset_mode=mode)


def assert_true_returns(agent, newest=lambda x: x):
    """Each transition in the buffer spans up to three steps of one episode, at a discount of 1."""
    stored = agent.buffer.get(agent.buffer.ids)
    obs, next_obs = newest(stored.obs["x"]), newest(stored.next_obs["x"])
    np.testing.assert_array_equal(obs[:, :2], next_obs[:, :2])
    length, first, last = obs[:, 0], obs[:, 2], next_obs[:, 2]
    reached = {tuple(episode): step for *episode, step in sorted(next_obs.tolist())}
    ends = [reached[tuple(episode)] for episode in obs[:, :2].tolist()]
    np.testing.assert_array_equal(last, np.minimum(first + 3, ends))
    np.testing.assert_array_equal(stored.reward, (last * (last + 1) - first * (first + 1)) / 2)
    np.testing.assert_array_equal(stored.discount == 0, (last == length) & (length % 2 == 0))
    assert len(obs) == agent.steps


@pytest.mark.parametrize("lengths", [(2, 3, 5), (4,), (2, 2)], ids=str)
@pytest.mark.parametrize("mode", MODES)
def test_a_vector_environment_gives_only_true_transitions(make, mode, lengths):
    agent = make(vector(mode, lengths), discount=1, n_step=3, prioritized=True).learn(60)
    assert agent.num_envs == len(lengths)
    assert set(agent.episode_returns) == {n * (n + 1) / 2 for n in lengths}
    assert (agent.updates, len(agent.buffer.priorities)) == (4, agent.steps)
    if len(set(lengths)) == len(lengths):
        assert_true_returns(agent)


@pytest.mark.parametrize("mode", MODES)
def test_episodes_that_are_given_up_end_their_returns(make, mode):
    env = vector(mode)
    agent = make(env, discount=1, n_step=3)
    for steps in range(5, 12):
        agent.learn(steps)
        env.reset() if steps % 2 else agent.evaluate(1)
    assert_true_returns(agent)


def test_a_function_makes_each_copy(make):
    lengths = itertools.count(2)
    agent = make(lambda: Counter(next(lengths)), num_envs=3, discount=1, n_step=3, time_limit=3)
    assert_true_returns(agent.learn(60))


@pytest.mark.parametrize("mode", MODES)
def test_frames_are_stacked_for_each_copy(torch, mode):
    env = vector(mode, wrap=lambda env: gymnasium.wrappers.FrameStackObservation(env, 4))
    network = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(12, 2))
    options = {"learning_starts": 50, "scale_observations": True, "n_step": 3}
    agent = fastrl.deep.TorchDQN(env, network, discount=1, **options).learn(60)
    assert agent.buffer._options.frame_stack == 4
    assert_true_returns(agent, newest=lambda x: x[:, -1])
    stacks = agent.buffer.get(agent.buffer.ids).obs["x"][..., 2]
    np.testing.assert_array_equal(stacks, np.maximum(stacks[:, -1:] - [3, 2, 1, 0], 0))


def test_steps_that_a_user_adds_do_not_make_a_reset_a_transition():
    agent = DQN(vector(MODES[0]), discount=1).learn(6)
    obs = {"x": np.zeros((3, 3), np.float32), "mask": np.ones((3, 2), bool)}
    agent.buffer.add(obs, [0] * 3, [1.0] * 3, obs, [False] * 3, [False] * 3)
    assert len(agent.learn(20).buffer) == agent.steps + 3


def test_a_first_step_that_looks_like_a_reset_is_kept():
    bandit = fastrl.MDP.from_transitions([0, 0], [0, 1], [0, 0], [1, 1], [0, 0], [0, 1])
    assert len(DQN(bandit, discount=0.9, num_envs=4).learn(100).buffer) == 100


def test_periods_are_in_steps_however_many_copies_there_are(cart_pole):
    options = {"discount": 0.9, "num_envs": 16, "learning_starts": 5, "train_every": 3, "seed": 0}
    agent = DQN(cart_pole, target_every=10, gradient_steps=2, **options).learn(10)
    assert (agent.steps, agent.updates) == (16, 8)
    stops_at_10 = fastrl.schedules.as_schedule("rate", [5e-4] * 10 + [0], 1)
    stopped = DQN(cart_pole, gradient_steps=2, learning_rate=stops_at_10, **options).learn(10)
    np.testing.assert_equal(agent._target.weights, stopped._network.weights)


def test_each_copy_explores_by_itself_after_one_pass_for_all(torch, cart_pole):
    network, sizes = torch.nn.Linear(4, 2), []
    network.weight.data[:], network.bias.data[:] = 0, torch.tensor([0, 1])
    options = {"learning_starts": 0, "gradient_steps": 0, "epsilon": 0.5, "seed": 0}
    agent = fastrl.deep.TorchDQN(cart_pole, network, discount=0.9, num_envs=50, **options)
    network.register_forward_hook(lambda _, x, y: sizes.append(len(y)))
    taken = agent.learn(1000).buffer.get(range(1000)).action.reshape(20, 50)
    assert sizes == [50] * 20
    assert taken.mean(1) == pytest.approx(0.75, abs=0.2)


def test_the_thread_count_changes_no_bit(cart_pole, set_threads, assert_same):
    def learned(threads):
        set_threads(threads)
        options = {"num_envs": 256, "hidden": (256, 256), "train_every": 256, "epsilon": 0.3}
        return DQN(cart_pole, discount=0.9, seed=0, **options).learn(4000)

    assert_same(learned(1), learned(3))
