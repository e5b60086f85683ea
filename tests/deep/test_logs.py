"""Learning from logged transitions, with spaces in place of an environment."""

import pickle

import numpy as np
import pytest

from fastrl import envs, lqr
from fastrl.deep import DQN, SAC, TD3, DivergenceError

gymnasium = pytest.importorskip("gymnasium")
spaces = gymnasium.spaces
DIAL = envs.Environment(envs.Box(0, 1, 2), envs.Box(0, 100))
SMALL = {"hidden": (32, 32), "batch_size": 32, "learning_rate": 3e-3, "seed": 0}


def updated(agent, count):
    for _ in range(count):
        agent.update()
    return agent


def dial_log(count=300):
    """Settings from 20 to 40, of which the higher pay more."""
    rng = np.random.default_rng(0)
    obs, action = rng.random((count, 2)), rng.uniform(20, 40, count)
    return {
        "obs": obs,
        "action": action,
        "reward": 50 + action,
        "next_obs": obs,
        "terminated": True,
    }


def test_q_learning_finds_the_values_of_a_logged_chain(kind):
    chain = envs.Environment(spaces.Discrete(2, start=3), spaces.Discrete(2, start=-1))
    agent = kind(chain, discount=0.5, batch_size=16, learning_rate=3e-3, target_every=20, seed=0)
    agent.add_log([3, 4, 3, 4], [-1, -1, 0, 0], [0, 0, 0, 8], [3, 4, 4, 3], [0, 0, 0, 1])
    updated(agent, 200)
    np.testing.assert_allclose([agent.q_values(3), agent.q_values(4)], [[2, 4], [4, 8]], atol=0.2)


def test_a_logged_mask_is_honoured_and_does_not_cut_returns_short():
    agent = DQN(envs.Environment(3, 2), discount=0.5, n_step=2)
    agent.add_log([0, 1], [0, 1], [1, 4], [1, 2], next_mask=[[False, True], [True, False]])
    first = agent.buffer.get([0])
    assert (first.reward.tolist(), first.next_obs["mask"].tolist()) == ([3], [[True, False]])
    with pytest.raises(ValueError, match="next_mask: allows no action in row 1"):
        agent.add_log([0, 1], [0, 1], [1, 4], [1, 2], [1, 0], next_mask=np.zeros((2, 2), bool))


def test_returns_stop_where_a_log_jumps():
    agent = SAC(DIAL, discount=0.5, n_step=3)
    agent.add_log([[0, 0], [0, 1], [1, 0]], [5, 5, 5], [1, 2, 4], [[0, 1], [1, 1], [0, 0]])
    batch = agent.buffer.get([0, 1, 2])
    assert (batch.reward.tolist(), batch.discount.tolist()) == ([2, 2, 4], [0.25, 0.5, 0.5])


def test_a_cloning_weight_says_how_near_the_log_td3_stays():
    def setting(weight):
        agent = TD3(DIAL, discount=0.9, cloning_weight=weight, **SMALL).add_log(**dial_log())
        return updated(agent, 600).act([0.5, 0.5], greedy=True).item()

    assert 30 < setting(None) < 35 < 40 < setting(0.4) < 75 < 95 < setting(0)


def test_without_a_log_there_is_no_cloning_by_default():
    one, other = (
        TD3("Pendulum-v1", discount=0.9, cloning_weight=weight, **SMALL).learn(50)
        for weight in (None, 0)
    )
    assert updated(one, 5).loss == updated(other, 5).loss


def test_the_default_cloning_outlasts_the_first_steps():
    class Dial(gymnasium.Env):
        observation_space, action_space = spaces.Box(0, 1, (2,)), spaces.Box(0, 100, (1,))

        def reset(self, *, seed=None, options=None):
            return np.float32([0.5, 0.5]), {}

        def step(self, action):
            return self.reset()[0], 50 + action.item(), True, False, {}

    agent = TD3(Dial(), discount=0.9, **SMALL).add_log(**dial_log()).learn(1)
    assert 30 < updated(agent, 600).act([0.5, 0.5], greedy=True).item() < 40
    assert agent.learn(8000).act([0.5, 0.5], greedy=True).item() > 90


@pytest.mark.slow
def test_td3_keeps_a_regulator_as_good_as_the_narrow_log_of_one():
    A, B = np.array([[1, 0.1], [0, 1]]), np.array([[0.005], [0.1]])
    gain, rng = lqr(A, B, np.eye(2), 0.5).gain, np.random.default_rng(0)

    def run(controller):
        x, steps = np.random.default_rng(1).uniform(-1, 1, (100, 2)), []
        for _ in range(100):
            u = controller(x)
            steps.append((x, u, -(x**2).sum(1) - u[:, 0] ** 2 / 2, x := x @ A.T + u @ B.T))
        return list(map(np.concatenate, zip(*steps, strict=True)))

    log = run(lambda x: rng.normal(-x @ gain.T, 0.1))
    plant = envs.Environment(envs.Box(-np.inf, np.inf, 2), envs.Box(-10, 10))
    agent = TD3(plant, discount=0.99, hidden=(64, 64), batch_size=100, seed=0).add_log(*log)
    assert run(updated(agent, 10_000).export())[2].mean() > 1.05 * log[2].mean()


def test_a_constant_stays_one_if_only_the_first_observations_are_float32():
    log = dial_log()
    log["obs"][:, 1] = 0.1
    agent = SAC(DIAL, discount=0.9, **SMALL)
    updated(agent.add_log(**log | {"obs": np.float32(log["obs"]), "terminated": False}), 1)
    assert agent.value([0.5, 0.1], 30) == agent.value([0.5, 0.101], 30)


def test_values_come_in_batches_too():
    log = dial_log()
    agent = updated(SAC(DIAL, discount=0.9, **SMALL).add_log(**log), 5)
    each = list(map(agent.value, log["obs"], log["action"]))
    assert agent.value(log["obs"], log["action"]).tolist() == each
    assert agent.value(log["obs"]).tolist() == list(map(agent.value, log["obs"]))


@pytest.mark.parametrize("prizes", [1, 2])
def test_a_prize_that_dwarfs_the_other_rewards_counts_in_full_once_it_recurs(prizes):
    obs = np.arange(50) < prizes
    agent = TD3(envs.Environment(2, envs.Box(0, 1)), discount=0, **SMALL)
    updated(agent.add_log(obs * 1, np.ones(50), np.where(obs, 100, -1e-6), obs * 1), 1500)
    if prizes == 2:
        assert agent.value(1, 1) == pytest.approx(100, rel=0.02)
    else:
        assert agent.value(1, 1) == pytest.approx(100 * agent._scaling.kernel.value, rel=0.02)
        assert agent.value(0, 1) == pytest.approx(-1e-6, abs=1e-5)


def test_the_buffer_takes_plain_arrays_too():
    log = dial_log()
    one, other = (SAC(DIAL, discount=0.9, **SMALL) for _ in range(2))
    flags = np.ones(300, bool), np.zeros(300, bool)
    other.buffer.extend(log["obs"], log["action"][:, None], log["reward"], log["next_obs"], *flags)
    assert updated(one.add_log(**log), 5).loss == updated(other, 5).loss


def test_a_log_has_the_forms_of_its_spaces():
    observations = spaces.Dict(gear=spaces.Discrete(2), speed=spaces.Box(0, 9, (1,)))
    actions = spaces.Tuple([spaces.Box(0, 1, (1,)), spaces.Box(0, 5, (2,))])
    obs = {"speed": np.array([[3.0], [4]]), "gear": np.array([1, 0])}
    agent = TD3(envs.Environment(observations, actions), discount=0.9)
    batch = agent.add_log(obs, ([[1], [0]], [[2, 3], [4, 5]]), [0, 0], obs).buffer.get([0, 1])
    assert batch.obs.tolist() == [[0, 1, 3], [1, 0, 4]]
    assert batch.action.tolist() == [[1, 2, 3], [0, 4, 5]]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"action": np.full(300, 101.0)}, "action: must be within the bounds"),
        ({"obs": np.zeros((2, 300))}, "obs: must have 300 rows of 2"),
        ({"next_obs": np.full((300, 2), np.nan)}, "next_obs: must be finite"),
        ({"terminated": [True] * 299}, "terminated: must be one flag or 300"),
        (dial_log(501), "capacity: is 500, too small"),
    ],
)
def test_a_faulty_log_is_refused_whole(change, message):
    agent = TD3(DIAL, discount=0.9, capacity=500, hidden=())
    with pytest.raises(ValueError, match=message):
        agent.add_log(**dial_log() | change)
    assert len(agent.buffer) == 0


def test_a_faulty_action_in_the_buffer_is_named():
    agent = SAC(DIAL, discount=0.9, **SMALL)
    agent.buffer.add([0, 0], [np.nan], 1, [0, 0], False, False)
    with pytest.raises(ValueError, match="id 0 has an action that is not finite"):
        agent.update()


def test_values_that_run_away_from_a_log_are_reported():
    log = dial_log(20) | {"terminated": False}
    agent = TD3(DIAL, discount=0.99, cloning_weight=0, target_rate=1, **SMALL)
    with pytest.raises(DivergenceError, match="what the rewards allow"):
        updated(agent.add_log(**log | {"next_obs": 3 * log["obs"]}), 5000)


@pytest.mark.parametrize(
    ("kind", "name"), [(DQN, "CartPole"), (SAC, "Pendulum"), (TD3, "Pendulum")]
)
def test_what_a_log_taught_goes_on_in_the_environment(kind, name, tmp_path, assert_same):
    env = envs.make(name)
    played = kind(env, discount=0.9).learn(50).buffer.get(np.arange(50))
    obs, next_obs = (x["x"] if kind is DQN else x for x in (played.obs, played.next_obs))
    agent = kind(envs.Environment(env.observations, env.actions), discount=0.9, **SMALL)
    updated(agent.add_log(obs, played.action, played.reward, next_obs, played.terminated), 3)
    for call in lambda: agent.learn(1), agent.evaluate:
        with pytest.raises(TypeError, match="no dynamics"):
            call()

    assert_same(updated(pickle.loads(pickle.dumps(agent)), 3), updated(agent, 3))
    agent.save(tmp_path / "agent.npz")
    online = kind.load(tmp_path / "agent.npz", name, learning_starts=0, train_every=1)
    assert online.evaluate(2).tolist() == agent.evaluate(2, env=name).tolist()
    assert (online.learn(10).updates, len(online.buffer)) == (16, 60)
