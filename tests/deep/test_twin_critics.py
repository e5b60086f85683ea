"""What SAC and TD3 share: environments, units, checkpoints and failures."""

import pickle

import numpy as np
import pytest

from fastrl import envs, schedules
from fastrl.deep import DQN, PPO, SAC, TD3, DivergenceError, Policy

gymnasium = pytest.importorskip("gymnasium")
spaces, Mode = gymnasium.spaces, gymnasium.vector.AutoresetMode


@pytest.fixture(params=[SAC, TD3])
def make(request):
    def build(env="Pendulum-v1", **options):
        usual = {"discount": 0.9, "hidden": (16, 16), "batch_size": 16, "learning_starts": 50}
        return request.param(env, **usual | {"seed": 0} | options)

    return build


class Episodes(gymnasium.Env):
    """Shows samples of `observations`, pays pay(obs, action), and ends after `length` steps."""

    def __init__(self, observations, actions, pay, length=1, terminates=True):
        self.observation_space, self.action_space, self.pay = observations, actions, pay
        self.length, self.terminates = length, terminates

    def reset(self, *, seed=None, options=None):
        if seed is not None:
            self.observation_space.seed(seed)
        self.obs, self.time = self.observation_space.sample(), 0
        return self.obs, {}

    def step(self, action):
        assert self.action_space.contains(action)
        reward, self.time = float(self.pay(self.obs, action)), self.time + 1
        self.obs, ended = self.observation_space.sample(), self.time == self.length
        return self.obs, reward, ended and self.terminates, ended and not self.terminates, {}


def box(low, high, size=1, dtype=np.float64):
    return spaces.Box(np.full(size, low, dtype), np.full(size, high, dtype), dtype=dtype)


@pytest.mark.slow
@pytest.mark.parametrize("kind", [SAC, TD3])
def test_it_swings_the_pendulum_up(kind):
    agent = kind("Pendulum-v1", discount=0.99, hidden=(64, 64), batch_size=100, seed=0)
    assert agent.learn(20_000).evaluate(20).mean() > -220


@pytest.mark.parametrize(
    ("observations", "actions", "pay", "best"),
    [
        (box(1e7, 1e7 + 1), box(0, 4000), lambda x, a: -abs(a[0] - 4000 * (x[0] - 1e7)), -250),
        (spaces.Discrete(3, start=5), box(4, 8), lambda x, a: -1e-6 * abs(a[0] - x), -3e-7),
        (spaces.Discrete(1), box(0, 900, 1, int), lambda x, a: -abs(a[0] - 700), -60),
        (spaces.Discrete(1), box([3, -1], [3, 1], 2), lambda x, a: -abs(a[1] - 0.5), -0.15),
        (
            spaces.Dict(gear=spaces.Discrete(2), noise=box(0, 1)),
            spaces.Dict(left=box(-2, 2, (1, 1), np.float32), right=box(0, 1)),
            lambda x, a: -abs(a["left"].item() - x["gear"]),
            -0.3,
        ),
    ],
)
def test_every_kind_of_space_is_learned_and_exported(make, observations, actions, pay, best):
    env = Episodes(observations, actions, pay)
    agent = make(env, learning_rate=3e-3, learning_starts=200, gradient_steps=3).learn(600)
    assert agent.evaluate(20).mean() > best
    obs = observations.sample()
    action = agent.act(obs, greedy=True)
    assert actions.contains(action)
    assert actions.contains(agent.act(obs))
    assert agent.value(obs) == pytest.approx(pay(obs, action), abs=-best)
    exported = pickle.loads(pickle.dumps(agent.export()))(obs)
    flat = (spaces.flatten(actions, x) for x in (exported, action))
    np.testing.assert_allclose(*flat, rtol=1e-5, atol=1e-6)


def test_an_exported_policy_squashes_in_every_form(make, torch, tmp_path):
    runtime = pytest.importorskip("onnxruntime")
    agent = make(learning_rate=0.01).learn(300)
    obs = agent.buffer.sample(9).obs
    agent.export().save(tmp_path / "policy.npz")
    policy = Policy.load(tmp_path / "policy.npz")
    policy.to_onnx(tmp_path / "policy.onnx")
    session = runtime.InferenceSession(str(tmp_path / "policy.onnx"))
    forms = (
        policy(obs),
        policy.to_torch()(torch.tensor(obs)),
        *session.run(None, {"obs": obs}),
    )
    for actions in forms:
        np.testing.assert_allclose(actions, [agent.act(x, greedy=True) for x in obs], atol=1e-5)


def test_units_change_nothing_but_rounding(make):
    def actions(x_unit, x_zero, a_unit, r_unit):
        def pay(x, a):
            return -r_unit * (a[0] / a_unit - (x[0] - x_zero) / x_unit) ** 2

        env = Episodes(box(x_zero, x_zero + x_unit), box(0, a_unit), pay, length=5)
        return make(env).learn(200).buffer.get(np.arange(200)).action / a_unit

    np.testing.assert_allclose(actions(1, 0, 1, 1), actions(1e-3, 300, 5e4, 1e-7), atol=1e-4)


@pytest.mark.parametrize("mode", list(Mode))
@pytest.mark.parametrize(("terminates", "value"), [(True, 4 / 3), (False, 2)])
def test_only_termination_stops_bootstrapping(mode, terminates, value):
    def one():
        return Episodes(spaces.Discrete(1), box(0, 1), lambda x, a: 1, 2, terminates)

    env = gymnasium.vector.SyncVectorEnv([one] * 2, autoreset_mode=mode)
    rate = schedules.linear(0.01, 0, steps=300)
    options = {"hidden": (8,), "learning_starts": 20, "target_rate": 0.1, "learning_rate": rate}
    agent = TD3(env, discount=0.5, seed=0, **options).learn(300)
    assert len(agent.buffer) == agent.steps
    assert agent.value(0) == pytest.approx(value, abs=0.05)


@pytest.mark.slow
def test_sacs_values_hold_the_entropy_in_the_units_of_the_rewards():
    env = Episodes(spaces.Discrete(1), box(0, 9), lambda x, a: 100, 10, terminates=False)
    options = {"hidden": (16,), "learning_starts": 20, "target_rate": 0.1, "learning_rate": 3e-3}
    agent = SAC(env, discount=0.5, temperature=50, seed=0, **options).learn(1000)
    # The best squashed Gaussian is nearly uniform, whose entropy is log 2.
    assert agent.history["entropy"][-1] == pytest.approx(np.log(2), abs=0.05)
    assert agent.value(0, [4]) == pytest.approx(200 + 50 * np.log(2), rel=0.02)
    assert agent.temperature == agent.history["temperature"][-1] == pytest.approx(50)


@pytest.mark.slow
def test_the_temperature_brings_the_entropy_to_its_target():
    env = Episodes(spaces.Discrete(1), box(-1, 1), lambda x, a: -(a[0] ** 2))
    options = {"hidden": (32,), "batch_size": 64, "learning_starts": 200, "learning_rate": 3e-3}
    agent = SAC(env, discount=0, target_entropy=0, seed=0, **options).learn(4000)
    assert agent.history["entropy"][-1] == pytest.approx(0, abs=0.1)
    # At the optimum, a Gaussian's variance is half the temperature.
    assert agent.temperature == pytest.approx(1 / (np.pi * np.e), rel=0.25)


def test_td3_explores_uniformly_and_then_by_its_noise():
    env = Episodes(spaces.Discrete(1), box(100, 300), lambda x, a: 0)
    agent = TD3(env, discount=0, hidden=(), learning_rate=0, learning_starts=500, seed=0)
    agent._learner.actor.network.parameters = np.zeros(2, np.float32)
    actions = agent.learn(1001).buffer.get(np.arange(1001)).action
    assert actions[:501].std() == pytest.approx(200 / 12**0.5, rel=0.1)
    assert actions[501:].std() == pytest.approx(10, rel=0.1)


@pytest.mark.parametrize(("every", "each", "updates"), [(1, 1, 150), (1, 5, 750), (10, 1, 15)])
def test_updates_keep_their_ratio_to_the_steps_of_all_copies(make, every, each, updates):
    assert make(num_envs=4, train_every=every, gradient_steps=each).learn(200).updates == updates


def test_threads_change_no_bit(make, set_threads, assert_same):
    def run(threads):
        set_threads(threads)
        return make(hidden=(70, 130), batch_size=150, layer_norm=True, num_envs=3).learn(60)

    assert_same(run(1), run(3))


@pytest.mark.parametrize("options", [{}, {"num_envs": 3, "n_step": 3, "prioritized": True}])
def test_a_checkpoint_or_a_pickle_resumes_exactly(make, tmp_path, assert_same, options):
    agent = make(time_limit=30, **options).learn(101)
    agent.save(tmp_path / "agent.npz")
    twins = (
        type(agent).load(tmp_path / "agent.npz", "Pendulum-v1"),
        pickle.loads(pickle.dumps(agent)),
    )
    whole = make(time_limit=30, **options).learn(200)
    for twin in agent, *twins:
        assert_same(twin.learn(99), whole)


def test_acting_and_evaluating_change_no_learning(make):
    def look(agent):
        agent.act([1, 0, 0]), agent.value([1, 0, 0]), agent.evaluate(1)

    assert make().learn(150, callback=look, every=40).loss == make().learn(150).loss


def test_a_checkpoint_refuses_what_would_change_its_meaning(make, tmp_path):
    agent, path = make().learn(60), tmp_path / "agent.npz"
    agent.save(path)
    assert (
        type(agent).load(path, gymnasium.make("Pendulum-v1"), batch_size=5).learn(5).updates == 15
    )
    wider = envs.Environment(agent.env.observations, envs.Box(-3, 3))
    for env, options in ("Pendulum-v1", {"layer_norm": True}), (wider, {}):
        with pytest.raises(ValueError, match="spaces, layers or layer_norm differ"):
            type(agent).load(path, env, **options)


@pytest.mark.parametrize("kind", [DQN, PPO, SAC])
def test_a_dict_with_its_keys_in_another_order_is_refused(kind, tmp_path):
    def task(*keys):
        observations = spaces.Dict([(key, box(0, 1)) for key in keys])
        return Episodes(
            observations, box(0, 1) if kind is SAC else spaces.Discrete(2), lambda *_: 0
        )

    agent, path = kind(task("x", "v"), discount=0.9, hidden=()), tmp_path / "agent.npz"
    agent.save(path)
    assert kind.load(path, task("x", "v")).evaluate(1, env=task("x", "v")) == [0]
    for call in lambda env: kind.load(path, env), lambda env: agent.evaluate(env=env):
        with pytest.raises(ValueError, match=r"keys \['v', 'x'\], but .* on \['x', 'v'\]"):
            call(task("v", "x"))


def test_ctrl_c_loses_nothing(make, interrupt, assert_same):
    agent = make()
    interrupt(lambda: agent.learn(10**9), after=0.05)
    assert_same(agent.learn(10), make().learn(agent.steps))


def test_divergence_is_reported_and_spares_the_last_checkpoint(make, tmp_path):
    agent = make(learning_rate=1e30)
    with pytest.raises(DivergenceError, match="lower learning_rate"):
        agent.learn(100)
    with pytest.raises(DivergenceError):
        agent.save(tmp_path / "agent.npz")


@pytest.mark.parametrize(
    ("actions", "error", "message"),
    [
        (spaces.Discrete(3), TypeError, "need real actions"),
        (spaces.Tuple([spaces.Discrete(2), box(0, 1)]), TypeError, "need real actions"),
        (box(0, np.inf), ValueError, "both bounds"),
        (box(-3e38, 3e38, 1, np.float32), ValueError, "both bounds"),
    ],
)
def test_other_actions_are_refused(make, actions, error, message):
    with pytest.raises(error, match=message):
        make(envs.Environment(1, actions))


def test_an_entropy_that_no_policy_has_is_refused():
    with pytest.raises(ValueError, match=r"target_entropy: must be below 0\.693"):
        SAC("Pendulum-v1", discount=0.9, target_entropy=1)
