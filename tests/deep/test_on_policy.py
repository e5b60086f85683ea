"""What PPO and TRPO share: environments, units, checkpoints and failures."""

import pickle
import threading

import numpy as np
import pytest

from fastrl import envs, schedules
from fastrl.deep import PPO, TRPO, DivergenceError

gymnasium = pytest.importorskip("gymnasium")
spaces, Mode = gymnasium.spaces, gymnasium.vector.AutoresetMode


@pytest.fixture(params=[PPO, TRPO])
def make(request):
    def build(env="CartPole-v1", **options):
        usual = {"discount": 0.9, "rollout_steps": 32, "epochs": 2, "hidden": (16,), "seed": 0}
        return request.param(env, **usual | options)

    return build


def assert_same(one, other):
    states = one._snapshot(), other._snapshot()
    for state in states:
        state.pop("history.steps_per_second", None)
    np.testing.assert_equal(*states)


class OneStep(gymnasium.Env):
    """Shows a sample of `observations`, pays pay(obs, action), and terminates."""

    def __init__(self, observations, actions, pay, info=None):
        self.observation_space, self.action_space = observations, actions
        self.pay, self.info, self.played = pay, info or {}, []

    def reset(self, *, seed=None, options=None):
        if seed is not None:
            self.observation_space.seed(seed)
        self.obs = self.observation_space.sample()
        return self.obs, self.info

    def step(self, action):
        self.played.append(action)
        return self.obs, float(self.pay(self.obs, action)), True, False, {}


class Ticking(gymnasium.Env):
    """Pays 1 a step, and ends after three, in the way that it is told to."""

    observation_space, action_space = spaces.Discrete(4), spaces.Discrete(2)

    def __init__(self, terminates):
        self.terminates = terminates

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return 0, {}

    def step(self, action):
        self.time += 1
        ended = self.time == 3
        obs = 3 if ended and self.terminates else self.time % 2
        return obs, 1.0, ended and self.terminates, ended and not self.terminates, {}


@pytest.mark.parametrize("kind", [PPO, TRPO])
def test_the_defaults_solve_cart_pole(kind):
    agent = kind("CartPole-v1", discount=0.99, seed=0).learn(40_000)
    assert agent.evaluate(20).mean() >= 475


@pytest.mark.slow
@pytest.mark.parametrize(
    "options", [{}, {"hidden": (300,), "activation": "fourier", "line_search": False}]
)
def test_trpo_and_the_natural_gradient_swing_the_pendulum_up(options):
    agent = TRPO("Pendulum-v1", discount=0.99, seed=0, **options).learn(200_000)
    assert agent.evaluate(50).mean() > -250


@pytest.mark.parametrize("mode", [None, *Mode])
def test_only_termination_stops_bootstrapping(mode):
    def copies():
        return Ticking(terminates=False)

    env = (
        copies
        if mode is None
        else gymnasium.vector.SyncVectorEnv([copies] * 8, autoreset_mode=mode)
    )
    agent = PPO(env, discount=0.8, rollout_steps=8, learning_rate=3e-3, seed=0).learn(2500)
    assert [agent.value(0), agent.value(1)] == pytest.approx([5, 5], abs=0.1)
    assert set(agent.episode_lengths) == set(agent.episode_returns) == {3}
    assert 0 <= agent.steps - 3 * agent.episodes <= 2 * 8


def test_nothing_follows_termination():
    agent = PPO(Ticking(terminates=True), discount=0.8, rollout_steps=60, seed=0).learn(2400)
    assert agent.value(1) == pytest.approx(1.8, abs=0.1)


def test_units_change_nothing_but_rounding(make):
    def thermostat(unit, origin, prize, low, high):
        def pay(obs, action):
            reading, setting = (obs[0] - origin) / unit, (2 * action[0] - low - high) / (high - low)
            return -prize * (setting - 0.6 * reading) ** 2

        readings = spaces.Box(origin - unit, origin + unit, (1,), np.float64)
        return OneStep(readings, spaces.Box(low, high, (1,), np.float64), pay)

    plain = make(thermostat(1, 0, 1, -1, 1), rollout_steps=100).learn(500)
    for unit, origin, prize, low, high in (50, 101325, 1e9, 290, 300), (1e-9, 0, 1e-12, 0, 1e-6):
        agent = make(thermostat(unit, origin, prize, low, high), rollout_steps=100).learn(500)
        np.testing.assert_allclose(agent.episode_returns / prize, plain.episode_returns, atol=2e-3)
        assert agent.value([origin]) / prize == pytest.approx(plain.value([0]), abs=1e-3)


@pytest.mark.parametrize(
    ("observations", "actions", "pay", "best"),
    [
        (spaces.Discrete(2, start=5), spaces.Discrete(2, start=-1), lambda o, a: a == o - 6, 1),
        (spaces.Discrete(1), spaces.MultiDiscrete([5] * 30), lambda o, a: (a[:3] == 4).sum(), 3),
        (spaces.MultiBinary(2), spaces.MultiBinary(70), lambda o, a: (a[:2] == o).sum(), 2),
        (spaces.Box(900, 903, (1,), int), spaces.Discrete(2), lambda o, a: a == (o[0] > 901), 1),
        (
            spaces.Dict(far=spaces.Box(0, 1e6, (2,)), goal=spaces.Discrete(2)),
            spaces.Tuple((spaces.Discrete(2), spaces.Box(10, 20, (1,)))),
            lambda o, a: int(a[0] == o["goal"]) + int(a[1][0] > 16),
            2,
        ),
    ],
    ids=["Discrete", "MultiDiscrete", "MultiBinary", "integer Box", "Dict and Tuple"],
)
def test_every_kind_of_space_is_learned(make, observations, actions, pay, best):
    env = OneStep(observations, actions, pay)
    agent = make(env, rollout_steps=256, epochs=10, learning_rate=3e-3).learn(3072)
    assert all(map(actions.contains, [*env.played[::97], agent.act(env.obs)]))
    assert agent.evaluate(20).tolist() == [best] * 20
    np.testing.assert_allclose(
        *(spaces.flatten(actions, a) for a in (agent.export()(env.obs), agent.act(env.obs, True))),
        1e-6,
    )


@pytest.mark.parametrize("when", [5, 2900], ids=["first rollout", "later"])
def test_one_faulty_reading_spoils_no_other(make, when):
    def read(obs):
        return obs + 2.0**31 * (len(env.played) == when)

    env = OneStep(spaces.Box(-1, 1, (1,)), spaces.Discrete(2), lambda o, a: a == (o[0] > 0))
    agent = make(gymnasium.wrappers.TransformObservation(env, read, None), rollout_steps=400)
    assert 0.6 < agent.learn(3200)._learned.inputs.scale[0] < 1.8  # Without it, the root of 3.


def test_an_entry_that_first_varies_late_does_not_upset_the_policy(make):
    def read(obs):
        return np.float32([obs[0], 1 + 1e-3 * (len(env.played) == 300)])

    env = OneStep(spaces.Box(-1, 1, (1,)), spaces.Box(-1, 1), lambda o, a: o[0] * a[0])
    wrapped = gymnasium.wrappers.TransformObservation(env, read, spaces.Box(-2, 2, (2,)))
    agent = make(wrapped, learning_rate=schedules.linear(1e-2, 0, steps=300), hidden=()).learn(320)
    assert agent.value([0.5, 1.001]) == agent.value([0.5, 1]) != agent.value([0, 1])


def test_rounding_noise_is_not_taken_for_a_signal(make):
    readings = spaces.Box(np.array([0, 9.81]), np.array([1, 9.81 + 4e-15]), dtype=np.float64)
    agent = make(OneStep(readings, spaces.Box(-1, 1), lambda o, a: o[0] * a[0])).learn(96)
    assert agent.act([0.5, np.float32(9.81)], True) == agent.act([0.5, 9.81], True)


def test_an_unbounded_action_is_measured_in_its_initial_deviation(make):
    def trained(unit):
        doses = spaces.Box(np.array([0, -1]), np.array([np.inf, 1]), dtype=np.float64)
        env = OneStep(spaces.Discrete(1), doses, lambda _, a: -((a[0] / unit - 2) ** 2))
        return make(env, initial_deviation=[unit, 0.5]).learn(320).export()(0)

    assert trained(1e4) / [1e4, 1] == pytest.approx(trained(1), abs=1e-4)


def test_the_critic_resolves_returns_far_smaller_than_the_first(make):
    def pay(obs, _):
        return -obs * (1e6 if len(env.played) < 64 else 1)

    env = OneStep(spaces.Discrete(2), spaces.Discrete(2), pay)
    agent = make(env, learning_rate=0.01).learn(4000)
    assert [agent.value(0), agent.value(1)] == pytest.approx([0, -1], abs=0.05)


def test_a_final_mask_that_allows_nothing_does_not_stop_an_evaluation(make):
    class Masked(Ticking):
        def step(self, action):
            obs, reward, *_ = super().step(action)
            ended = self.np_random.random() < 0.5
            return obs, reward, ended, False, {"action_mask": np.int8([not ended, 0])}

    env = gymnasium.vector.SyncVectorEnv([lambda: Masked(terminates=True)] * 20)
    returns = make(env).evaluate(20)
    assert returns.min() == 1 < returns.max()


def test_evaluating_gives_up_only_the_episode_of_the_first_copy(make):
    agent = make(lambda: Ticking(terminates=True), num_envs=4)
    assert agent.learn(24, callback=lambda agent: agent.evaluate(1), every=8).episodes == 6


def test_every_copy_can_be_closed(make):
    class Licensed(Ticking):
        def close(self):
            closed.append(self)

    closed = []
    make(lambda: Licensed(terminates=True)).env.close()
    assert len(set(closed)) == 8


def test_a_forbidden_action_is_never_taken(make):
    mask = np.int8([1, 0, 1]), np.int8([0, 1])
    env = OneStep(
        spaces.Discrete(1),
        spaces.MultiDiscrete([3, 2]),
        lambda _, a: a[0] == 1,
        {"action_mask": mask},
    )
    agent = make(env).learn(200)
    assert {tuple(action) for action in env.played} == {(0, 1), (2, 1)}
    assert agent.act(0, mask=([0, 1, 0], [1, 0])).tolist() == [1, 0]
    with pytest.raises(ValueError, match="mask: allows no action"):
        agent.act(0, mask=([1, 1, 1], [0, 0]))
    assert len(make("TicTacToe-v0").learn(1000).evaluate(50)) == 50  # It refuses a taken square.


@pytest.mark.parametrize("env", ["CartPole-v1", "Pendulum-v1"])
def test_threads_change_no_bit(make, set_threads, env):
    def trained(threads):
        set_threads(threads)
        return make(env, num_envs=301, rollout_steps=8, batch_size=700).learn(10_000)

    assert_same(trained(1), trained(3))


@pytest.mark.parametrize("env", ["Pendulum-v1", "TicTacToe-v0"])
def test_a_checkpoint_or_a_pickle_resumes_exactly(make, tmp_path, env):
    rate = schedules.linear(1e-3, 0, steps=2000)
    whole, part = (make(env, learning_rate=rate, time_limit=20) for _ in range(2))
    part.learn(301).learn(episodes=3).save(tmp_path / "agent.npz")
    part.evaluate(2)
    whole.learn(1000)
    for resumed in (
        type(part).load(tmp_path / "agent.npz", env),
        pickle.loads(pickle.dumps(part)),
        part,
    ):
        assert_same(resumed.learn(1000 - resumed.steps + resumed._ahead[0]), whole)


@pytest.mark.parametrize("mode", Mode)
def test_short_calls_on_a_vector_environment_equal_a_long_one(make, mode):
    def agent():
        return make(
            gymnasium.make_vec(
                "CartPole-v1", 3, "sync", {"autoreset_mode": mode}, max_episode_steps=5
            )
        )

    short = agent()
    for _ in range(100):
        short.learn(3)
    assert_same(short, agent().learn(300))


def test_evaluating_an_environment_given_by_name_changes_no_learning(make):
    watched = make("FrozenLake-v1").learn(600, callback=lambda agent: agent.evaluate(2), every=50)
    assert_same(watched, make("FrozenLake-v1").learn(600))


def test_a_checkpoint_goes_on_with_other_options(make, tmp_path):
    agent, path = make().learn(400), tmp_path / "agent.npz"
    agent.save(path)
    for options in {"num_envs": 3}, {"rollout_steps": 5}, {"rollout_steps": 99}:
        loaded = agent.load(path, "CartPole-v1", **options)
        assert loaded.value([0, 1, 0, 1]) == agent.value([0, 1, 0, 1])
        assert loaded.learn(800).updates > agent.updates
    assert agent.load(path, gymnasium.make("CartPole-v1")).learn(100).num_envs == 1
    for options in {"hidden": (17,)}, {"activation": "relu"}, {"scale_rewards": False}:
        with pytest.raises(ValueError, match="layers, activation or scaling differ"):
            agent.load(path, "CartPole-v1", **options)


def test_ctrl_c_loses_nothing(make, interrupt):
    options = {"hidden": (256, 256), "rollout_steps": 128}
    agent = make(**options)
    interrupt(lambda: agent.learn(10**9), after=0.1)
    agent.learn(8)
    assert_same(agent, make(**options).learn(agent.steps))


def test_an_update_that_diverges_is_undone(make, tmp_path):
    agent = make(learning_rate=[1e-3] * 300 + [1e30]).learn(300)
    before = agent.value([0, 1, 0, 1])
    with pytest.raises(DivergenceError, match="after 512 steps"):
        agent.learn(1000)
    assert agent.value([0, 1, 0, 1]) == before
    agent.save(tmp_path / "agent.npz")
    mended = agent.load(tmp_path / "agent.npz", "CartPole-v1", learning_rate=1e-3).learn(256)
    assert mended.updates == make(learning_rate=1e-3).learn(768).updates


def test_an_environment_that_fails_loses_one_episode(make):
    env = OneStep(
        spaces.Discrete(2), spaces.Discrete(2), lambda *_: np.nan if len(env.played) == 40 else 1
    )
    agent = make(env)
    with pytest.raises(ValueError, match="env: at step 40, the reward is nan"):
        agent.learn(100)
    assert agent.learn(25).episode_returns.tolist() == [1] * 64
    assert agent.value(0) == 1


def test_a_compiled_function_may_raise_on_any_thread(make, set_threads):
    def reset(state, rng):
        state[0] = 0

    def step(state, action, rng):
        state[0] += 1
        if state[0] > 20 and rng.random() < 1e-3:
            raise ZeroDivisionError("the plant broke")
        return 1.0, False

    set_threads(3)
    env = envs.from_functions(
        reset, step, state=np.zeros(1), observations=envs.Box(0, 99), actions=2, time_limit=50
    )
    agent = make(env, num_envs=500)
    for _ in range(3):
        with pytest.raises(ZeroDivisionError, match="the plant broke"):
            agent.learn(10**6)
    assert agent.steps > 20 * 500
    np.testing.assert_array_equal(agent.episode_returns, agent.episode_lengths)


def test_agents_that_learn_in_two_threads_can_consult_each_other(make):
    def against(rival):
        return OneStep(
            spaces.Discrete(2), spaces.Discrete(2), lambda o, a: a != agents[rival].act(o)
        )

    agents = [make(against(1)), make(against(0))]
    threads = [threading.Thread(target=a.learn, args=[1000], daemon=True) for a in agents]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(20)
    assert [agent.steps for agent in agents] == [1000, 1000]


def test_the_history_has_a_row_for_each_update_and_goes_to_the_logger(make):
    class Logger(list):
        def add_scalar(self, *entry):
            self.append(entry)

    agent, logger = make(), Logger()
    history = agent.learn(700, logger=logger).learn(68, logger=logger).history
    assert history["steps"].tolist() == [256, 512, 768]
    assert history["return"][-1] == agent.episode_returns.mean()
    assert history["entropy"] == pytest.approx(np.log(2), abs=0.1)
    for name in "policy_loss", "value_loss", "kl", "steps_per_second":
        logged = [(step, value) for key, value, step in logger if key == name]
        assert logged == list(zip(history["steps"], history[name], strict=True))
