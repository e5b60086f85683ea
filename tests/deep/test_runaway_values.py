"""Values far beyond what the rewards allow stop learning, and no others do."""

import numpy as np
import pytest

from fastrl.deep import DQN, DivergenceError

UNSCALED = {"scale_observations": False, "scale_rewards": False}


def add(agent, x, next_x, reward=0.0, terminated=False):
    """One transition under action 0, between observations whose first entries are given."""
    obs, next_obs = ({"x": np.float32([v, 0, 0, 0]), "mask": [True, False]} for v in (x, next_x))
    agent.buffer.add(obs, 0, reward, next_obs, terminated, not terminated)


def train(agent, updates):
    for _ in range(updates):
        agent.update()
    return agent.q_values([1, 0, 0, 0])[0]


@pytest.mark.slow
def test_values_that_chase_their_own_targets_are_stopped(make, kind, cart_pole, tmp_path):
    """Each value is pulled towards that of an observation twice as large, which is never fitted."""
    agent = make(target_every=1, learning_rate=0.01, batch_size=2, **UNSCALED)
    add(agent, 1, 2, reward=1)
    with pytest.raises(DivergenceError, match=r"values have passed 500, .* what the rewards allow"):
        train(agent, 1000)
    agent.save(tmp_path / "agent.npz")
    loaded = kind.load(tmp_path / "agent.npz", cart_pole)
    assert loaded.q_values(np.ones(4)).tolist() == agent.q_values(np.ones(4)).tolist()
    for diverged in agent, loaded:
        with pytest.raises(DivergenceError, match="values have passed 500"):
            train(diverged, 2)


@pytest.mark.parametrize("options", [{}, UNSCALED], ids=["scaled", "unscaled"])
@pytest.mark.parametrize("discount", [0.9, 0.99, 1])
def test_cart_pole_without_a_steady_target_is_stopped(cart_pole, discount, options):
    options = options | {"target_every": 1, "train_every": 1, "n_step": 1, "loss": "huber"}
    agent = DQN(cart_pole, discount=discount, learning_rate=3e-3, seed=0, **options)
    with pytest.raises(DivergenceError, match="what the rewards allow"):
        agent.learn(30_000)


@pytest.mark.parametrize(
    ("options", "reward", "terminated", "value"),
    [
        ({"discount": 0.99}, 1, False, 100),
        ({"discount": 0.99, "n_step": 100}, -1, False, -100),
        ({"discount": 0}, 1000, True, 1000),
    ],
)
def test_large_true_values_are_reached(cart_pole, options, reward, terminated, value):
    agent = DQN(cart_pole, target_every=3, learning_rate=0.003, batch_size=4, seed=0, **options)
    add(agent, 1, 1, reward, terminated)
    assert train(agent, 3000) == pytest.approx(value, rel=0.05)


def test_values_may_grow_for_ever_at_discount_1(cart_pole):
    agent = DQN(cart_pole, discount=1, target_every=3, batch_size=4, seed=0)
    add(agent, 1, 1, reward=1)
    assert train(agent, 2000) > 400


@pytest.mark.parametrize("reward", [0, 1e-9])
@pytest.mark.parametrize(("weight", "x"), [(1e4, 1), (1, 1e7), (0, 1e-3)])
def test_first_weights_or_later_inputs_may_dwarf_the_rewards(cart_pole, reward, weight, x):
    agent = DQN(cart_pole, hidden=(), discount=0.9, seed=0, **UNSCALED)
    agent.network.weights = [np.full((2, 4), weight), np.zeros(2)]
    add(agent, min(x, 1), 0, reward)
    train(agent, 10)
    add(agent, x, x, reward)
    assert train(agent, 200) == pytest.approx(weight, abs=1)


def test_a_brief_overshoot_does_not_raise_it(cart_pole):
    options = UNSCALED | {"learning_rate": 0.2, "batch_size": 2, "loss": "huber"}
    agent = DQN(cart_pole, hidden=(256, 256), discount=0, seed=0, **options)
    add(agent, 1, 1, reward=1, terminated=True)
    values = [train(agent, 1) for _ in range(200)]
    assert np.abs(values).max() > 100
    assert values[-1] == pytest.approx(1, abs=0.2)
