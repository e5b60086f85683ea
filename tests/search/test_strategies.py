import pickle
from concurrent.futures import ThreadPoolExecutor

import gymnasium
import numpy as np
import pytest

import fastrl
from fastrl.reference import search as reference
from fastrl.search import ARS, ES

both = pytest.mark.parametrize("learner", [ARS, ES])


def iterate(agent):
    """One iteration's perturbations, its returns (directions, 2), and the step that it took."""
    before = agent.parameters
    agent.learn(agent._ahead[0] + 1)
    tried = agent._arrays["population"].reshape(-1, 2, len(before)) - before
    np.testing.assert_allclose(tried[:, 0], -tried[:, 1], atol=1e-15)
    returns = agent.episode_returns[-2 * len(tried) :].reshape(-1, 2)
    return tried[:, 0], returns, agent.parameters - before


def assert_same(a, b):
    for name in "parameters", "mean", "scale", "episode_returns", "steps":
        np.testing.assert_array_equal(getattr(a, name), getattr(b, name))


@pytest.mark.parametrize("whiten", [False, True])
@pytest.mark.parametrize("top", [1, 3, 6])
def test_ars_takes_the_paper_s_step(slider, whiten, top):
    agent = ARS(slider, step_size=0.05, noise=0.2, directions=6, top=top, whiten=whiten, seed=0)
    for _ in range(4):
        whitening = {"mean": agent.mean, "scale": agent.scale}
        tried, returns, step = iterate(agent)
        expected = 0.05 * reference.ars_direction(tried / 0.2, returns, top)
        np.testing.assert_allclose(step, expected, atol=1e-12)
        again = agent.rollouts.score(agent._arrays["population"].reshape(12, -1), **whitening)
        np.testing.assert_array_equal(again, returns.ravel())
    assert agent.mean.any() == whiten


def test_es_climbs_ranks_by_adam(cart_pole):
    agent = ES(cart_pole, learning_rate=0.01, weight_decay=0.1, hidden=[3], directions=9, seed=0)
    momentum = power = 0
    for t in range(1, 5):
        before = agent.parameters
        tried, returns, step = iterate(agent)
        gradient = reference.es_gradient(tried / 0.1, returns)
        momentum, power = 0.9 * momentum + 0.1 * gradient, 0.999 * power + 0.001 * gradient**2
        adam = momentum / (1 - 0.9**t) / (np.sqrt(power / (1 - 0.999**t)) + 1e-8)
        np.testing.assert_allclose(step, 0.01 * (adam - 0.1 * before), atol=1e-10)


def test_directions_are_independent_standard_normals(slider):
    tried, _, _ = iterate(ARS(slider, noise=1, directions=5000, time_limit=1, seed=0))
    np.testing.assert_allclose(tried.T @ tried / 5000, np.eye(6), atol=0.06)
    assert abs(tried.mean()) < 0.02
    assert (tried**4).mean() == pytest.approx(3, abs=0.2)


def test_whitening_is_by_every_observation_acted_on():
    seen = []

    class Watched(gymnasium.Wrapper):
        def step(self, action):
            seen.append(np.float32(self.unwrapped.state))
            return super().step(action)

    agent = ARS(Watched(gymnasium.make("CartPole-v1")), directions=3, seed=0).learn(300)
    assert len(seen) == agent.steps
    np.testing.assert_allclose(agent.mean, np.mean(seen, axis=0, dtype=float), atol=1e-14)
    np.testing.assert_allclose(agent.scale, 1 / np.std(seen, axis=0, dtype=float), rtol=1e-12)
    before = pickle.loads(pickle.dumps(agent._snapshot()))
    agent.evaluate(2)
    np.testing.assert_equal(agent._snapshot(), before)


@pytest.mark.parametrize("pay", [0.0, 0.1, -1e300])
def test_equal_returns_move_nothing(slider, pay):
    slider.params |= {"pay": pay, "unit": 0.0, "edge": np.inf}
    for agent in ARS(slider, directions=7, top=3), ES(slider, hidden=()):
        assert not agent.learn(5000).parameters.any()
        assert agent.scale[2] == 0  # That entry never changes.


@pytest.mark.parametrize("unit", [2.0**-600, 1e-12, 1e12, 2.0**600])
def test_units_do_not_matter(slider, unit):
    expected = ARS(slider, top=3, seed=0).learn(2000).parameters
    slider.params |= {"pay": 5 * unit, "unit": unit}
    np.testing.assert_allclose(ARS(slider, top=3, seed=0).learn(2000).parameters, expected, 1e-8)


@both
def test_cart_pole_is_solved(cart_pole, learner):
    agent = learner(cart_pole, directions=16, seed=0).learn(600_000)
    assert agent.evaluate(20).mean() > 475
    env = gymnasium.make("CartPole-v1")
    obs, _ = env.reset(seed=0)
    for _ in range(200):
        obs, _, terminated, _, _ = env.step(agent.act(obs))
        assert not terminated


def test_pairs_share_their_luck_unless_told_not_to(slider):
    slider.params["spread"] = 1.0
    for paired in True, False:
        _, returns, _ = iterate(ARS(slider, noise=1e-30, paired=paired, seed=0))
        assert (returns[:, 0] == returns[:, 1]).tolist() == [paired] * 8


@both
def test_pieces_threads_executors_and_copies_give_one_run(
    cart_pole, learner, set_threads, tmp_path, in_fork
):
    def new(**more):
        return learner(
            cart_pole, noise=fastrl.schedules.linear(0.2, 0.1, steps=9000), seed=3, **more
        )

    set_threads(1)
    whole = new().learn(30_000)
    set_threads(3)
    assert_same(new().learn(1).learn(9_999).learn(20_000), whole)
    assert_same(in_fork(lambda: new().learn(30_000)), whole)

    half = new().learn(15_000)
    half.save(tmp_path / "half.npz")
    assert_same(pickle.loads(pickle.dumps(half)).learn(15_000), whole)
    with ThreadPoolExecutor(2) as executor:
        resumed = learner.load(tmp_path / "half.npz", cart_pole, executor=executor)
        assert_same(resumed.learn(15_000), whole)


def test_a_gymnasium_run_is_the_same_on_an_executor():
    here = ARS(gymnasium.make("Pendulum-v1"), directions=2, time_limit=20, seed=0).learn(300)
    with ThreadPoolExecutor(2) as executor:
        env = gymnasium.make("Pendulum-v1")
        assert_same(
            ARS(env, directions=2, time_limit=20, executor=executor, seed=0).learn(300), here
        )


def test_an_interrupted_or_failed_iteration_leaves_no_trace(slider, interrupt):
    agent = ARS(slider, time_limit=5000, seed=0)
    interrupt(lambda: agent.learn(10**15), after=0.03)
    slider.params["trap"] = 0.0
    with pytest.raises(ValueError, match="trap"):
        agent.learn(1)
    slider.params["trap"] = np.inf
    agent.learn(1)
    assert_same(agent, ARS(slider, time_limit=5000, seed=0).learn(agent.steps))


def test_a_checkpoint_is_refused_on_another_environment(cart_pole, slider, tmp_path):
    ARS(cart_pole).save(tmp_path / "agent.npz")
    with pytest.raises(ValueError, match="is not for this env"):
        ARS.load(tmp_path / "agent.npz", slider)


def test_parameters_are_assigned_whole(slider):
    agent = ARS(slider, initial=[[1, 0, 0], [0, 0, 2]], whiten=False)
    assert agent.act([5, 0, 1]).tolist() == [2, 2]
    agent.parameters = np.zeros(6)
    assert agent.act([5, 0, 1]).tolist() == [0.5, 0]
    with pytest.raises(ValueError, match="read-only"):
        agent.parameters[0] = 1


@pytest.mark.parametrize(
    "option",
    [
        {"top": 9},
        {"top": 0},
        {"directions": 0},
        {"directions": 10**14},
        {"noise": 0},
        {"step_size": -1},
        {"step_size": np.nan},
        {"initial": [1, 2]},
        {"seed": -1},
    ],
    ids=str,
)
def test_bad_settings_are_named(cart_pole, option):
    with pytest.raises(ValueError, match=f"{next(iter(option))}: "):
        ARS(cart_pole, **option)
