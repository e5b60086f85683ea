"""What DQN learns does not depend on the units of observations and rewards."""

import pickle

import numpy as np
import pytest

import fastrl
from fastrl.deep import DQN, Perceptron

gymnasium = pytest.importorskip("gymnasium")
Box = gymnasium.spaces.Box

LENGTH = 5
VALUES = 0.9 ** np.arange(LENGTH)[::-1]
UNITS = [(1, 0, 1), (25, 101_325, 1e6), (0.05, 300, 1e-6), (1e-6, 0, 1e6), (1e6, 0, 1e-6)]
UNITS += [(0.01, 1e7, 1)]  # In float32, all the places would look alike.


class Corridor(gymnasium.Env):
    """Only its far end pays, and only after `unpaid` steps."""

    observation_space = Box(-np.inf, np.inf, (2,), np.float64)
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, scale, offset, prize, unpaid=0):
        self.scale, self.offset, self.prize, self.unpaid = scale, offset, prize, unpaid

    def seen(self, place):
        return np.array([place * self.scale + self.offset, self.offset])

    def reset(self, *, seed=None, options=None):
        self.place = 0
        return self.seen(0), {}

    def step(self, action):
        self.place, self.unpaid = max(self.place + 2 * action - 1, 0), self.unpaid - 1
        ended = self.place == LENGTH
        return self.seen(self.place), self.prize * (ended and self.unpaid < 0), ended, False, {}


def assert_learned(agent, env):
    values = agent.q_values([env.seen(place) for place in range(LENGTH)]) / env.prize
    assert values[:, 1] == pytest.approx(VALUES, abs=0.05)
    assert (values[:, 1] > values[:, 0]).all()


@pytest.mark.parametrize("units", UNITS, ids=str)
def test_a_sparse_reward_that_comes_late_is_learned(units):
    env = Corridor(*units, unpaid=1500)
    options = {"capacity": 1000, "target_every": 100, "prioritized": True, "loss": "huber"}
    agent = DQN(env, discount=0.9, hidden=(32, 32), seed=0, **options).learn(5000)
    assert_learned(agent, env)
    assert agent.episode_returns[-1] == env.prize
    assert agent.buffer.sample(100).obs["x"].min() == env.offset


@pytest.mark.parametrize("units", UNITS, ids=str)
def test_a_buffer_that_the_user_fills_is_learned(units):
    env = Corridor(*units)
    agent = DQN(env, discount=0.9, hidden=(32, 32), target_every=50, seed=0)
    for place, action in np.ndindex(LENGTH, 2):
        env.place = place
        reached, reward, *flags, _ = env.step(action)
        obs, next_obs = ({"x": x, "mask": [True, True]} for x in (env.seen(place), reached))
        agent.buffer.add(obs, action, reward, next_obs, *flags)
    for _ in range(1000):
        agent.update()
    assert_learned(agent, env)


def test_units_that_are_powers_of_two_change_no_bit(make):
    plain, other = Corridor(1, 0, 1), Corridor(2.0**-20, 0, 2.0**20)
    options = {"prioritized": True, "loss": "huber", "max_gradient_norm": 0.1}
    one, two = (make(env, learning_starts=100, **options).learn(200) for env in (plain, other))
    assert one.loss == two.loss
    np.testing.assert_array_equal(one.buffer.priorities, two.buffer.priorities)
    np.testing.assert_array_equal(one.q_values(plain.seen(2)) * 2**20, two.q_values(other.seen(2)))


@pytest.mark.parametrize("units", [*UNITS[1:3], UNITS[-1]], ids=str)
def test_the_pytorch_copy_takes_and_gives_the_users_units(torch, make, units):
    env = Corridor(*units)
    agent, obs = make(env).learn(200), np.array([env.seen(place) for place in (0, 3, 1000)])
    found = agent.to_torch()(torch.tensor(obs)).detach()
    np.testing.assert_allclose(found, agent.q_values(obs), atol=1e-5 * env.prize)


def test_a_users_module_sees_raw_observations_unless_asked(torch):
    def inputs_seen(**options):
        network, seen = torch.nn.Linear(2, 2), []
        agent = fastrl.deep.TorchDQN(Corridor(1, 300, 50), network, discount=0.9, **options)
        agent.learn(200).update()
        network.register_forward_hook(lambda _, x, y: seen.extend([x[0][0, 1].item(), y[0, 0]]))
        unit = agent.q_values([302, 300])[0] / seen[1].item()
        return seen[0], round(unit)

    assert inputs_seen(seed=0) == (300, 1)
    assert inputs_seen(seed=0, scale_observations=True, scale_rewards=True) == (0, 50)


@pytest.mark.parametrize(("dtype", "brightest"), [(np.uint8, 255), (bool, 1)])
def test_pixels_are_scaled_alike(toy_env, dtype, brightest):
    space = Box(0, brightest, (2, 3), dtype)
    env = toy_env(space, lambda t: np.full((2, 3), t % 2, dtype), lambda t: 0.0)
    agent = DQN(env, discount=0.9, learning_starts=10, seed=0).learn(20)
    np.testing.assert_allclose(agent.q_values(space.high), agent._network(np.ones(6)), atol=1e-6)


def test_a_row_that_is_not_finite_is_named_and_leaves_no_trace(cart_pole):
    agent = DQN(cart_pole, discount=0.9, capacity=50, learning_starts=50, seed=0)
    obs = {"x": np.full(4, np.nan, np.float32), "mask": [True, True]}
    agent.buffer.add(obs, 0, 0.0, obs, False, False)
    with pytest.raises(ValueError, match=r"buffer: .* id 0 has an observation that is not finite"):
        agent.update()
    assert np.isfinite(agent.learn(60).q_values(np.zeros(4))).all()


def test_a_late_change_in_a_constant_entry_moves_no_value(make, toy_env):
    env = toy_env(Box(0, 9, (2,)), lambda t: np.float32([t % 7, 1 + 0.001 * (t > 200)]))
    agent = make(env, learning_rate=fastrl.schedules.linear(1e-3, 0, steps=200)).learn(250)
    assert agent._scaling.kernel.inputs.scale[1] > 1000
    np.testing.assert_array_equal(agent.q_values([3, 1.001]), agent.q_values([3, 1]))


def test_one_faulty_reading_squashes_no_others_and_rare_ones_are_told_apart(toy_env):
    def observe(t):
        return np.float32([1e9 if t == 500 else t % 7, (t % 500 == 1) + (t % 250 == 1)])

    agent = DQN(toy_env(Box(0, 1e9, (2,)), observe), discount=0.9, seed=0).learn(1010)
    assert agent._scaling.kernel.inputs.scale[0] == pytest.approx(1 / 2, rel=0.05)
    assert (agent.q_values([3, 1]) != agent.q_values([3, 2])).all()


@pytest.mark.parametrize(
    ("reward", "typical"),
    [
        (lambda t: -1e6 if t == 1 else 1, np.sqrt(1 + 100**2 / 5000)),
        (lambda t: -1e6 if t == 3000 else 1, np.sqrt(1 + 100**2 / 5000)),
        (lambda t: -0.01 if t % 100 else 100, 10),
    ],
    ids=["first", "once", "recurring"],
)
def test_a_vast_reward_counts_towards_the_unit_only_if_it_recurs(toy_env, reward, typical):
    env = toy_env(Box(0, 1, (1,)), lambda t: np.zeros(1, np.float32), reward)
    agent = DQN(env, discount=0, train_every=500, seed=0).learn(5000)
    assert agent._scaling.kernel.value == pytest.approx(typical, rel=0.05)


def test_the_networks_are_in_the_users_units(cart_pole):
    agent = DQN(cart_pole, discount=0.9, learning_starts=50, seed=0).learn(300)
    obs = agent.buffer.sample(9).obs["x"]
    np.testing.assert_array_equal(agent.network(obs), agent.q_values(obs))
    for live in agent.network, agent.target_network:
        plain = pickle.loads(pickle.dumps(live))
        assert type(plain) is Perceptron
        np.testing.assert_allclose(plain(obs), live(obs), atol=1e-4)
        slopes = np.ones((9, 2))
        np.testing.assert_equal(live.gradient(obs, slopes), plain.gradient(obs, slopes))


@pytest.mark.parametrize("steps", [0, 100])
def test_weights_that_are_set_keep_their_meaning(cart_pole, assert_same, tmp_path, steps):
    options = {"discount": 0.9, "learning_starts": 50}
    trained = DQN(cart_pole, seed=0, **options).learn(300)
    agent = DQN(cart_pole, learning_rate=0, seed=1, **options).learn(steps)
    obs = trained.buffer.sample(9).obs["x"]
    targets = agent.target_network(obs)
    with pytest.raises(ValueError, match="weights: must have the shapes"):
        agent.network.weights = []
    assert agent._settings["scale_rewards"]

    agent.network.weights = trained.network.weights
    np.testing.assert_allclose(agent.target_network(obs), targets, atol=1e-4)
    agent.save(tmp_path / "agent.npz")
    assert_same(DQN.load(tmp_path / "agent.npz", cart_pole).learn(60), agent.learn(60))
    np.testing.assert_equal(agent.network.weights, trained.network.weights)
    np.testing.assert_allclose(agent.q_values(obs), trained.q_values(obs), atol=1e-4)
    agent.target_network.move_towards(trained.network, 1)
    np.testing.assert_equal(agent.target_network.weights, trained.network.weights)


def test_the_pytorch_copy_takes_observations_with_several_axes(torch, toy_env):
    space = Box(0, 1, (3, 4), seed=0)
    agent = DQN(
        toy_env(space, lambda _: space.sample()), discount=0.9, learning_starts=10, seed=0
    ).learn(20)
    obs = np.array([space.sample() for _ in range(5)])
    for given in obs, obs.reshape(5, 12):
        found = agent.to_torch()(torch.tensor(given)).detach()
        np.testing.assert_allclose(found, agent.q_values(obs), atol=1e-5)


SPACES = [Box(299, 301, (3,)), Box(900, 909, (2,), int)]
SPACES += [gymnasium.spaces.MultiDiscrete([4, 5], start=[-1, 2])]
WIDE = [Box(10**9, 10**9 + 9, (2,), int), Box(1e7, 1e7 + 0.1, (2,), np.float64)]


@pytest.mark.parametrize(
    ("space", "scaled"), [(s, False) for s in SPACES] + [(s, True) for s in SPACES + WIDE], ids=str
)
def test_an_exported_policy_acts_as_its_agent(make, toy_env, space, scaled):
    space.seed(0)
    agent = make(toy_env(space, lambda _: space.sample()), scale_observations=scaled).learn(100)
    policy, observations = agent.export(), [space.sample() for _ in range(50)]
    assert policy(np.array(observations)).tolist() == [agent.act(obs, True) for obs in observations]


def test_only_a_perceptron_is_exported(torch):
    network = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.GELU(), torch.nn.Linear(8, 2))
    with pytest.raises(TypeError, match="export: needs a Sequential of Linear layers"):
        fastrl.deep.TorchDQN("CartPole-v1", network, discount=0.9).export()
