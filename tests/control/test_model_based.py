import contextlib
import copy
import itertools
import pickle
import signal
import sys

import gymnasium
import numpy as np
import pytest

import fastrl
from fastrl.control import ModelBasedLQR
from fastrl.envs import Box

A, B = np.array([[1.02, 0.2], [0, 0.9]]), np.array([[0], [1.0]])


class Plant(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (2,), float)

    def __init__(self, A=A, drift=(0, 0), noise=0.1, limit=np.inf):
        self.A, self.drift, self.noise, self.x = A, drift, noise, np.zeros(2)
        self.action_space = gymnasium.spaces.Box(-limit, limit, (1,), float)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.age = self.np_random.normal(size=2), 0
        return self.x, {}

    def step(self, u):
        assert self.action_space.contains(u)
        self.x[:] = (
            self.A @ self.x + B @ u + self.drift + self.noise * self.np_random.normal(size=2)
        )
        self.age += 1
        return self.x, -1.0, False, self.age == 70, {}


def learner(env, **options):
    return ModelBasedLQR(env, np.eye(2), 1, **{"discount": 1, "seed": 0} | options)


@pytest.mark.parametrize("discount", [1, 0.8])
def test_the_gain_approaches_that_of_the_true_plant(discount):
    agent = learner(Plant(), discount=discount).learn(2000)
    best = fastrl.lqr(A, B, np.eye(2), 1, discount=discount).gain
    np.testing.assert_allclose(agent.gain, best, 0.03)
    np.testing.assert_allclose(agent.act([1, 0], greedy=True), -agent.gain[:, 0])
    assert agent.steps == agent.model.samples == 2000
    assert agent.episode_returns.tolist() == [-70] * 28


@pytest.mark.parametrize("seed", range(5))
def test_a_violently_unstable_plant_is_caught_before_it_blows_up(seed):
    agent = learner(Plant(3 * A), seed=seed).learn(300)
    np.testing.assert_allclose(agent.gain, fastrl.lqr(3 * A, B, np.eye(2), 1).gain, 0.02)


@pytest.mark.parametrize("discount", [1, 0.8])
def test_an_affine_model_gives_the_best_offset(discount):
    drift = [0.3, -0.5]
    agent = learner(Plant(drift=drift, noise=0), affine=True, discount=discount).learn(100)
    plan = fastrl.control.finite_horizon_lqr(
        A, B, np.eye(2), 1, horizon=300, drift=drift, discount=discount
    )
    np.testing.assert_allclose(agent.offset, plan.offset[0], 1e-8)


def test_a_given_gain_is_kept_until_the_first_update():
    agent = learner(Plant(), gain=[0.5, 0.5]).learn(99)
    assert agent.gain.tolist() == [[0.5, 0.5]] != agent.learn(1).gain.tolist()


def test_clipped_inputs_do_not_bias_the_model():
    agent = learner(Plant(0.8 * A, noise=0, limit=0.3)).learn(100)
    np.testing.assert_allclose(agent.model.B, B, 0, 1e-10)


def test_forgetting_follows_a_plant_that_changes():
    env = Plant(noise=0)
    agent = learner(env, forgetting=0.9).learn(200)
    env.A = 0.5 * A
    np.testing.assert_allclose(agent.learn(300).model.A, env.A, 0, 1e-8)


def test_without_exploration_it_says_so():
    agent = learner(Plant(), noise=0, gain=[0.5, 0.5])
    with pytest.raises(np.linalg.LinAlgError, match="add noise to the inputs"):
        agent.learn(1000)
    assert agent.gain.tolist() == [[0.5, 0.5]]


def test_it_learns_from_transitions_of_your_own():
    agent, x = learner(fastrl.envs.Environment(Box(-9, 9, 2), Box(-9, 9)), update_every=1), [1, 0]
    for _ in range(10):
        u = agent.act(x)
        agent.observe(x, u, x := A @ x + B @ u)
    np.testing.assert_allclose(agent.gain, fastrl.lqr(A, B, np.eye(2), 1).gain, 1e-8)


def test_pieces_equal_one_run():
    pieces = learner(Plant()).learn(33)
    pieces.act([1, 1], greedy=True)
    np.testing.assert_array_equal(pieces.learn(167).gain, learner(Plant()).learn(200).gain)


def test_it_counts_episodes_and_calls_back():
    seen = []
    agent = learner(Plant()).learn(episodes=3, callback=lambda it: seen.append(it.steps), every=100)
    assert seen == [100, 200, 210]
    assert agent.episode_lengths.tolist() == [70] * 3


def test_a_step_that_raises_ends_its_episode():
    env = Plant()
    agent = learner(env).learn(10)
    env.A = None
    with pytest.raises(ValueError, match="matmul"):
        agent.learn(1)
    env.A = A
    assert agent.learn(70).episode_lengths.tolist() == [70]
    assert env.age == 70


def test_a_saved_or_pickled_learner_carries_on_exactly(tmp_path):
    env, path = fastrl.envs.make("Pendulum-v1"), tmp_path / "agent.npz"
    agent = ModelBasedLQR(env, np.eye(3), 1, discount=0.9, affine=True, seed=0).learn(150)
    agent.save(path)
    copies = ModelBasedLQR.load(path, env), pickle.loads(pickle.dumps(agent))
    agent.learn(150)
    for twin in copies:
        np.testing.assert_array_equal(twin.learn(150).gain, agent.gain)
        np.testing.assert_array_equal(twin.episode_returns, agent.episode_returns)
    path.write_bytes(path.read_bytes()[:-99])
    with pytest.raises(ValueError, match="damaged"):
        ModelBasedLQR.load(path, env)


def test_bad_arguments_are_named():
    with pytest.raises(TypeError, match="must be real vectors"):
        learner(gymnasium.make("CartPole-v1"))
    for options in [{"noise": -1}, {"gain": [1, 2, 3]}, {"update_every": 0}, {"discount": 2}]:
        with pytest.raises(ValueError, match=f"{next(iter(options))}: "):
            learner(Plant(), **options)


def test_ctrl_c_stops_learning_and_it_can_go_on(interrupt, capsys):
    agent = learner(Plant())
    interrupt(lambda: agent.learn(10**9))
    steps = agent.steps
    assert agent.learn(10, progress=True).steps == steps + 10
    assert "step" in capsys.readouterr().err


def test_ctrl_c_inside_the_environment_loses_nothing():
    class Interrupted(Plant):
        def step(self, u):
            if self.age % 10 == 0:
                signal.raise_signal(signal.SIGINT)
            return super().step(u)

    agent, previous = (
        learner(Interrupted()),
        signal.signal(signal.SIGINT, signal.default_int_handler),
    )
    for steps in range(1, 150, 10):
        with pytest.raises(KeyboardInterrupt):
            agent.learn(1000)
        assert agent.steps == steps
    signal.signal(signal.SIGINT, previous)
    np.testing.assert_equal(agent._snapshot(), learner(Plant()).learn(agent.steps)._snapshot())


def fails_at(line, agent, steps):
    """Learns with a MemoryError at that line of the steps' own code. False if they have fewer."""
    count = itertools.count()

    def trace(frame, event, _):
        if not frame.f_code.co_filename.endswith(("/_model_based.py", "/_glitches.py")):
            return None
        if event == "line" and frame.f_code.co_name != "_advance" and next(count) == line:
            raise MemoryError
        return trace

    previous = sys.gettrace()
    sys.settrace(trace)
    try:
        agent.learn(steps)
    except MemoryError:
        return True
    finally:
        sys.settrace(previous)
    return False


@pytest.mark.slow
def test_a_failure_at_any_line_of_a_step_leaves_it_whole():
    env = fastrl.envs.make("Pendulum-v1")
    start = ModelBasedLQR(env, np.eye(3), 1, discount=0.9, update_every=50, seed=0).learn(199)
    for line in itertools.count():
        agent = copy.deepcopy(start)
        if not fails_at(line, agent, 2):  # An episode ends, and a design is due.
            break
        twin = pickle.loads(pickle.dumps(agent))
        np.testing.assert_equal(twin.learn(2)._snapshot(), agent.learn(2)._snapshot())
    assert line > 50


class Glitchy(Plant):
    """Counts its observations, and replaces the second entry of those in `when`."""

    def __init__(self, when, value, units=(1, 1), **options):
        super().__init__(**options)
        self.when, self.value, self.units, self.count = when, value, np.array(units), -1

    def sense(self, x):
        self.count += 1
        return self.units * ([x[0], self.value] if self.count in self.when else x)

    def reset(self, **options):
        return self.sense(super().reset(**options)[0]), {}

    def step(self, u):
        x, *rest = super().step(u)
        return self.sense(x), *rest


@pytest.mark.parametrize("value", [3e3, -1e7, 1e30, np.inf])
@pytest.mark.parametrize("when", [{0}, {2}, {7}, {70}, {71}, {120, 121}], ids=str)
def test_a_glitch_leaves_no_mark(when, value):
    units = np.array([1e6, 1e-6])
    env = Glitchy(when, value, units, A=0.9 * A, noise=0.01)
    agent = ModelBasedLQR(env, np.diag(units**-2), 1, discount=1, seed=0)
    for _ in range(3):
        with contextlib.suppress(ValueError):
            agent.learn(200 - agent.steps)
    best = fastrl.lqr(0.9 * A, B, np.eye(2), 1).gain
    assert agent.model.samples >= 190
    np.testing.assert_allclose(agent.gain * units, best, 0.02)


def test_an_impossible_observation_is_refused_and_changes_nothing():
    agent = learner(Plant()).learn(80)
    before = agent._snapshot()
    for value in 1e12, 1e200, np.nan:
        with pytest.raises(ValueError, match=r"^obs: "):
            agent.act([value, 0])
        with pytest.raises(ValueError, match=r"^next_obs: "):
            agent.observe([0, 0], 0, [0, value])
        with pytest.raises(ValueError, match=r"^obs: "):
            agent.observe([value, 0], 0, [0, 0])
    np.testing.assert_equal(agent._snapshot(), before)


def test_large_states_that_follow_the_dynamics_are_fitted():
    agent, x = learner(Plant()).learn(50), np.array([1e6, -1e6])
    agent.observe(x, 0, A @ x)
    assert agent.model.samples == 51
    assert learner(Plant(8 * A, noise=1e-3)).learn(100).model.samples == 100


def test_a_run_of_outliers_is_a_change_in_the_plant():
    env = Plant(0.5 * A)
    agent = learner(env, affine=True, forgetting=0.9).learn(100)
    env.drift = 100, 0
    assert agent.learn(200).model.drift[0] == pytest.approx(100, rel=0.01)
    assert agent.model.samples >= 295


SPRING = fastrl.control.zero_order_hold([[0, 1], [-2, -1]], [[0], [1]], 0.1)


def drive(plant=SPRING, *, readings=None, push=None, start=0, units=1, steps=160, seed=0, **more):
    """Runs the act and observe loop, with false `readings` of entry 0. Also gives the true path."""
    (A, B), rng, units = plant, np.random.default_rng(seed), units * np.ones(2)
    spaces = fastrl.envs.Environment(Box(-np.inf, np.inf, 2), Box(-20, 20, B.shape[1]))
    options = {"discount": 1, "update_every": 80, "seed": seed} | more
    agent = ModelBasedLQR(spaces, np.diag(units**-2), np.eye(B.shape[1]), **options)
    path = [np.array([start, 0.0])]
    seen = units * path[0]
    for t in range(steps):
        u = agent.act(seen)
        x = A @ path[-1] + B @ u + 1e-3 * rng.normal(size=2) + (push(t, path[-1]) if push else 0)
        agent.observe(seen, u, seen := units * [(readings or {}).get(t, x[0]), x[1]])
        path.append(x)
    return agent, np.array(path)


def assert_learned(agent, plant=SPRING, tolerance=0.03):
    best = fastrl.lqr(*plant, np.eye(2), 1).gain
    np.testing.assert_allclose(agent.gain, best, 0, tolerance * np.abs(best).max())


@pytest.mark.parametrize("seed", range(3))
def test_a_runaway_is_caught_at_the_same_step_in_any_units(seed):
    plant = np.diag([0.9, 1.3]), np.eye(2)
    plain, mixed = (drive(plant, units=u, steps=60, seed=seed)[1] for u in (1, [1e5, 1e-3]))
    np.testing.assert_allclose(mixed, plain, atol=1e-6)
    assert np.abs(plain).max() < 50


@pytest.mark.parametrize(
    "trouble",
    [
        {"readings": dict.fromkeys([100, 102, 104, 106], -999)},
        {"readings": dict.fromkeys([2, 3], -999)},
        {"readings": dict.fromkeys([1, 9, 20, 21, 22, 60], 50)},
        {"readings": dict.fromkeys(range(100, 109), -999)},
        {"readings": {7: 0, 100: 40}, "start": 10},
        {"push": lambda t, x: [{90: 5, 120: -5}.get(t, 0), 0]},
    ],
)
def test_glitches_and_jumps_stay_out_of_the_model(trouble):
    agent, _ = drive(**trouble)
    assert_learned(agent)
    assert agent.model.samples >= 145


@pytest.mark.parametrize("when", [[100], [100, 102, 104], range(100, 105)], ids=str)
def test_a_glitch_is_not_fed_back(when):
    _, path = drive(readings=dict.fromkeys(when, -999))
    np.testing.assert_allclose(path, drive()[1], atol=0.01)


@pytest.mark.parametrize("steps", [5, 31, 102])
def test_doubts_are_saved(steps):
    agent = learner(Glitchy({3, 30, 31, 32, 100, 101, 102}, 999)).learn(steps)
    twin, x = pickle.loads(pickle.dumps(agent)), agent._fit.state.reading
    for _ in range(10):
        u = agent.act(x)
        assert twin.act(x) == u
        for each in agent, twin:
            each.observe(x, u, 0.5 * np.array(x))
        x = 0.5 * np.array(x)
    np.testing.assert_array_equal(twin.model.A, agent.model.A)


def test_heavy_tails_and_curves_are_learned_through():
    tails = 0.01 * np.random.default_rng(0).standard_t(2, (400, 2))
    for push in (lambda t, x: tails[t]), (lambda t, x: [0, -0.05 * x[0] ** 3]):
        agent, _ = drive(push=push, steps=400)
        assert_learned(agent, tolerance=0.25)
        assert agent.model.samples >= 370


def test_an_assigned_controller_acts_and_is_kept():
    agent = learner(Plant())
    agent.gain, agent.offset = [[1, 2]], 10
    assert pickle.loads(pickle.dumps(agent)).act([1, 1], greedy=True) == 7
    with pytest.raises(ValueError, match="gain: "):
        agent.gain = [[1, 2, 3]]
