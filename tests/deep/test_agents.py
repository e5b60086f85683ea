"""What both agents do."""

import inspect
import math
import os

import numpy as np
import pytest

import fastrl
from fastrl.deep import DQN, DivergenceError

gymnasium = pytest.importorskip("gymnasium")
spaces = gymnasium.spaces


@pytest.mark.slow
def test_cart_pole_is_learned(cart_pole):
    agent = DQN(cart_pole, discount=0.99, seed=0)
    agent.learn(60_000, callback=lambda agent: agent.evaluate().mean() == 500, every=2000)
    assert agent.evaluate(20, seed=1).mean() > 400


def test_values_converge_to_an_mdps_through_masks_and_truncation():
    rng = np.random.default_rng(0)
    rewards = rng.uniform(-1, 0, (5, 3))
    rewards[[0, 2, 3], [1, 0, 2]] = -np.inf
    mdp = fastrl.MDP(np.eye(5)[rng.integers(5, size=(5, 3))], rewards, terminal=[4], time_limit=3)
    options = {"epsilon": 1, "target_every": 50, "learning_starts": 100, "n_step": 1}
    agent = DQN(mdp, discount=0.8, seed=0, **options).learn(6000)
    values = np.array([agent.q_values(state) for state in range(4)])
    best = np.where(np.isfinite(rewards[:4]), values, -np.inf).max(1)
    np.testing.assert_allclose(best, fastrl.solve(mdp, discount=0.8).values[:4], atol=0.03)


def test_updates_come_at_their_period(make):
    agent = make(learning_starts=20, train_every=10, gradient_steps=3)
    assert (agent.learn(29).updates, np.isnan(agent.loss)) == (0, True)
    assert [agent.learn(steps).updates for steps in (1, 9, 21)] == [3, 3, 12]
    assert len(agent.buffer) == agent.steps == 60


def test_a_learning_rate_follows_its_schedule(make):
    unscaled = {"scale_observations": False, "scale_rewards": False}
    agent = make(learning_rate=fastrl.schedules.linear(0.01, 0, steps=50), **unscaled)
    values = [agent.learn(steps).q_values(np.ones(4)) for steps in (0, 50, 50)]
    assert (values[0] != values[1]).all()
    assert (values[1] == values[2]).all()


def test_the_history_has_a_row_of_means_every_1000_steps(cart_pole):
    options = {"learning_starts": 1500, "train_every": 100, "num_envs": 4, "seed": 0}
    agent, losses = DQN(cart_pole, discount=0.9, **options), []
    history = agent.learn(3500, callback=lambda a: losses.append(a.loss), every=100).history
    assert history["steps"].tolist() == [1000, 2000, 3000]
    assert history["epsilon"] == pytest.approx([1, 0.64, 0.46])
    means = [np.nan, np.mean(losses[15:20]), np.mean(losses[20:30])]
    np.testing.assert_allclose(history["loss"], means)


def test_the_history_has_values_in_the_units_of_the_rewards():
    bandit = fastrl.MDP.from_transitions([0, 0], [0, 1], [0, 0], [1, 1], [500, 500], [1, 1])
    history = DQN(bandit, discount=0.9, seed=0).learn(3000).history
    assert history["value"][-1] == pytest.approx(500, rel=0.01)


def test_acting_is_epsilon_greedy_within_the_mask(make):
    agent, obs = make(epsilon=0.4), np.ones(4)
    best = agent.q_values(obs).argmax()
    assert np.mean([agent.act(obs) != best for _ in range(1000)]) == pytest.approx(0.2, abs=0.05)
    assert {agent.act(obs, mask=np.arange(2) != best) for _ in range(20)} == {1 - best}
    assert agent.q_values(np.ones((3, 5, 4))).shape == (3, 5, 2)


def test_callbacks_greedy_acts_and_evaluation_change_nothing(make, assert_same, capsys):
    def look(agent):
        seen.append((agent.steps, agent.act(np.zeros(4), greedy=True), agent.evaluate(2)))

    seen = []
    watched = make(prioritized=True, n_step=2).learn(100, callback=look, every=40, progress=True)
    assert [steps for steps, *_ in seen] == [40, 80, 100]
    assert "return" in capsys.readouterr().err
    assert_same(watched, make(prioritized=True, n_step=2).learn(100))


def test_evaluation_scores_the_greedy_policy_once_an_episode(make, toy_env):
    agent = make(toy_env(spaces.Box(0, 1, (1,)), lambda t: np.zeros(1)))
    assert agent.evaluate(3).tolist() == [7, 7, 7]
    agent = make()
    returns = agent.evaluate(300, time_limit=9)
    assert (returns.max(), len(returns)) == (9, 300)
    with pytest.raises(ValueError, match="env: its spaces differ"):
        agent.evaluate(env=toy_env(spaces.Discrete(4), lambda t: 0))


def test_evaluating_in_its_own_gymnasium_env_does_not_repeat_its_starts(make):
    agent = make(gymnasium.make("CartPole-v1"))
    agent.learn(15, callback=lambda agent: agent.evaluate(1), every=3)
    starts = agent.buffer.get(range(0, 15, 3)).obs["x"]
    assert len(np.unique(starts, axis=0)) == 5
    assert np.abs(starts).max() <= 0.05


@pytest.mark.parametrize(
    ("space", "observe", "stored"),
    [
        (spaces.Discrete(3, start=5), lambda t: 5 + t % 3, [1]),
        (spaces.Tuple([spaces.Discrete(2), spaces.Discrete(9)]), lambda t: (0, t % 9), [0, 1]),
        (spaces.Box(-5, 10**9, (2,), np.int64), lambda t: np.array([-t % 5 - 5, t]), [-1, 1]),
        (spaces.Box(0, 255, (1,), np.uint8), lambda t: np.array([t], np.uint8), [1]),
        (
            spaces.Dict(a=spaces.Box(0, 99, (1,)), b=spaces.Discrete(2)),
            lambda t: {"a": [t], "b": 1},
            [1, 0, 1],
        ),
    ],
)
def test_observations_of_any_space(make, toy_env, space, observe, stored):
    agent = make(toy_env(space, observe)).learn(40)
    assert agent.buffer.get([0]).next_obs["x"].tolist() == [stored]
    assert agent.updates == 2
    assert agent.act(observe(1), greedy=True) == agent.q_values(observe(1)).argmax()


def test_acting_in_the_loop_is_acting_from_python(make, toy_env):
    def observe(t):
        return t % 5, t % 3

    space = spaces.MultiDiscrete([5, 3])
    agent = make(toy_env(space, observe), epsilon=0, learning_starts=0, gradient_steps=0, seed=3)
    taken = agent.learn(15).buffer.get(range(15)).action
    assert taken.tolist() == [agent.act(observe(t), greedy=True) for t in range(15)]


def test_rewards_are_clipped_for_learning_only(make, toy_env):
    env = toy_env(spaces.Discrete(1), lambda t: 0, lambda t: -5.0)
    agent = make(env, reward_clip=1).learn(7)
    assert (agent.episode_returns.tolist(), agent.buffer.get([3]).reward.tolist()) == ([-35], [-1])


@pytest.mark.parametrize("bad", [np.nan, 1e300])
@pytest.mark.parametrize("what", ["observation", "reward"])
def test_a_bad_step_is_named_and_not_stored(make, toy_env, what, bad):
    def value(name):
        return lambda t: np.array([bad if (t, name) == (3, what) else 0.0])

    env = toy_env(spaces.Box(-1, 1, (1,)), value("observation"), value("reward"))
    agent = make(env)
    with pytest.raises(ValueError, match=f"env: at step 3, .*{what}"):
        agent.learn(10)
    env.t += 1
    assert len(agent.learn(30).buffer) == agent.steps == 32


@pytest.mark.parametrize("options", [{"epsilon": 0}, {"epsilon": 1, "prioritized": True}])
def test_divergence_stops_learning_and_spares_the_checkpoint(
    make, kind, cart_pole, tmp_path, options
):
    path, agent = tmp_path / "agent.npz", make(learning_rate=[1e-3] * 55 + [1e30], **options)
    agent.learn(50).save(path)
    good = path.read_bytes()
    with pytest.raises(DivergenceError, match=r"diverged: .* after \d+ steps and 4 updates"):
        agent.learn(100)
    with pytest.raises(DivergenceError, match="is left as it was"):
        agent.save(path)
    assert path.read_bytes() == good
    assert kind.load(path, cart_pole, learning_rate=1e-3).learn(100).steps == 150


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"discount": 1.1}, "discount: must be at most 1"),
        ({"epsilon": 2}, "epsilon: must be at most 1"),
        ({"learning_rate": np.nan}, "learning_rate: must be finite"),
        ({"train_every": 0}, "train_every: must be at least 1"),
        ({"batch_size": 10**15}, "batch_size: a batch of this size needs"),
        ({"capacity": 10**15}, "capacity: a buffer of this size needs"),
        ({"loss": "mse"}, "loss: must be one of huber, squared"),
        ({"loss": np.ones(2)}, "loss: must be"),
        ({"epsilon": fastrl.schedules.power(visits=3)}, "epsilon: must go by steps or episodes"),
        ({"max_gradient_norm": 0}, "max_gradient_norm: must be above 0"),
        ({"double": "no"}, "double: must be True or False"),
        ({"scale_rewards": 1}, "scale_rewards: must be True or False"),
        ({"num_envs": 0}, "num_envs: must be at least 1"),
        ({"gamma": 0.9}, "unexpected keyword argument 'gamma'"),
        ({"env": fastrl.envs.Environment(2, fastrl.envs.Box(0, 1))}, "needs discrete actions"),
    ],
)
def test_a_bad_option_is_named(make, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        make(**options)


def test_both_agents_have_the_same_defaults(torch):
    ours, theirs = (inspect.signature(kind).parameters for kind in (DQN, fastrl.deep.TorchDQN))
    different = [name for name in ours if ours[name] != theirs.get(name)]
    assert different == [
        "convolutions",
        "channels",
        "hidden",
        "scale_observations",
        "scale_rewards",
    ]


@pytest.mark.posix
def test_a_network_that_fits_only_once_is_refused(cart_pole):
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    with pytest.raises(ValueError, match="hidden: a network of this size needs"):
        DQN(cart_pole, hidden=[math.isqrt(memory // 16)] * 2, discount=0.9)


def test_observations_as_people_have_them(make):
    agent, obs = make(), np.arange(12).reshape(3, 4)
    expected, frozen = agent.q_values(obs.astype(np.float32)), obs[::-1].astype("f4")[::-1]
    frozen.flags.writeable = False
    for same in obs, obs.tolist(), tuple(obs), np.asfortranarray(obs, ">f8"), frozen:
        np.testing.assert_array_equal(agent.q_values(same), expected)


def test_a_value_beyond_float32_is_an_error(cart_pole):
    agent = DQN(cart_pole, hidden=(1,), discount=0.9)
    agent.network.weights = [[[1e30, -1e30, 0, 0]], [1], [[1], [2]], [0, 0]]
    for obs in [1e30, 0, 0, 0], [1e30, 1e30, 0, 0]:
        for call in agent.q_values, lambda obs: agent.act(obs, greedy=True):
            with pytest.raises(DivergenceError, match="an action's value is"):
                call(obs)


def test_a_bad_call_is_named(make, toy_env):
    agent, discrete = make(), make(toy_env(spaces.Discrete(3), lambda t: 0))
    for call, message in [
        (lambda: agent.act(np.ones(5)), r"obs: must have shape \(4,\)"),
        (lambda: agent.act(np.ones((2, 4))), "obs: must be one observation"),
        (lambda: agent.act([0, np.inf, 0, 0]), "obs: must be finite"),
        (lambda: agent.act(np.ones(4), mask=[0, 0]), "mask: allows no action"),
        (lambda: discrete.act(3), "obs: must belong to"),
        (lambda: agent.evaluate(10**15), "episodes: a result of this size needs"),
        (agent.update, "the buffer is empty"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


@pytest.mark.parametrize(("state", "action"), [(0, 2), (0, -1), (3, 0), (np.nan, 0)])
def test_rubbish_in_the_buffer_is_refused(make, toy_env, state, action):
    agent = make(toy_env(spaces.Discrete(3), lambda t: 0))
    obs = {"x": np.float32([state]), "mask": [True, True]}
    agent.buffer.add(obs, action, 0, obs, False, False)
    with pytest.raises(
        (IndexError, ValueError), match=r"buffer: holds the|obs: (the state|must belong)"
    ):
        agent.update()


def test_a_mask_in_the_observation_limits_the_action(make):
    class Doors(gymnasium.Env):
        action_space = gymnasium.spaces.Discrete(3)
        observation_space = gymnasium.spaces.Dict(action_mask=gymnasium.spaces.MultiBinary(3))

    agent = make(Doors())
    assert [agent.act({"action_mask": row}, greedy=True) for row in np.eye(3, dtype=int)] == [
        0,
        1,
        2,
    ]


def test_unrelated_steps_may_be_added_for_n_step_updates(make):
    agent, rng = make(n_step=3), np.random.default_rng(0)
    for obs, next_obs in rng.normal(size=(30, 2, 4)):
        sides = ({"x": x, "mask": [True, True]} for x in (obs, next_obs))
        agent.buffer.add(next(sides), 0, 1.0, next(sides), False, False)
    assert set(agent.buffer.sample(20).reward) == {1}
