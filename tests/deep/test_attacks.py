import math

import numpy as np
import pytest

import fastrl
from fastrl.deep import DQN, Perceptron

pytestmark = pytest.mark.usefixtures("torch")
NORMS = [math.inf, 2, 1]


def linear(*rows):
    network = Perceptron([len(rows[0]), len(rows)])
    network.weights = [rows, np.zeros(len(rows))]
    return network.to_torch()


@pytest.mark.parametrize("norm", NORMS)
def test_the_change_follows_the_cross_entropys_gradient_to_its_budget(torch, norm):
    network = Perceptron([9, 32, 4], seed=0).to_torch()
    obs = np.random.default_rng(0).normal(size=(20, 9)).astype(np.float32)
    x = torch.tensor(obs, requires_grad=True)
    loss = torch.nn.functional.cross_entropy(network(x), network(x).argmax(1))
    g = torch.autograd.grad(loss, x)[0].numpy()
    expected = {
        math.inf: np.sign(g),
        2: 3 * g / np.linalg.norm(g, axis=1, keepdims=True),
        1: 9 * np.sign(g) * (np.abs(g) == np.abs(g).max(1, keepdims=True)),
    }
    change = fastrl.deep.fgsm(network, obs, 0.1, norm=norm) - obs
    np.testing.assert_allclose(change, 0.1 * expected[norm], atol=1e-5)
    assert all(parameter.grad is None for parameter in network.parameters())


def test_a_network_in_training_is_attacked_as_it_would_act_and_left_alone(torch):
    nn, obs = torch.nn, np.random.default_rng(0).normal(size=(20, 2))
    network = nn.Sequential(nn.BatchNorm1d(2), nn.Dropout(), linear([1, 0], [0, 1]))
    moved = fastrl.deep.fgsm(network, obs, 0.1)
    assert network.training
    assert not network[0].running_mean.any()
    np.testing.assert_array_equal(moved, fastrl.deep.fgsm(network.eval(), obs, 0.1))


def test_a_saturated_softmax_still_gives_a_direction():
    assert fastrl.deep.fgsm(linear([1e4, 0], [0, 1]), [[1, 0]], 0.25).tolist() == [[0.75, 0.25]]


def test_the_one_norm_spends_what_a_bound_leaves_on_the_next_entries():
    network, obs = linear([4, 3, 2, 1], [0, 0, 0, 0]), [[0.5, 0.25, 1, 1]]
    assert fastrl.deep.fgsm(network, obs, 0.25, norm=1, low=0).tolist() == [[0, 0, 0.75, 1]]


@pytest.mark.parametrize("norm", NORMS)
def test_forbidden_actions_are_no_rivals(norm):
    network, obs = linear([1, 0], [0, 9], [-1, 0]), [[1, 1], [1, 1]]
    moved = fastrl.deep.fgsm(network, obs, 0.1, norm=norm, mask=[[1, 0, 1], [0, 1, 0]])
    assert (np.sign(moved - obs) == [[-1, 0], [0, 0]]).all()


@pytest.mark.parametrize("norm", NORMS)
def test_an_attack_hurts_more_than_noise_of_its_size(cart_pole, norm):
    agent = DQN(cart_pole, hidden=(), discount=0.9, time_limit=60)
    agent.network.weights = [[[0, 0, 0, 0], [0.1, 0.5, 3, 1]], [0, 0]]  # It balances the pole.
    curve = fastrl.deep.robustness_curve(agent, [0, 0.3], norm=norm, episodes=8)
    assert curve.attacked[0].tolist() == curve.noisy[0].tolist() == agent.evaluate(8).tolist()
    assert curve.attacked[1].mean() < curve.noisy[1].mean() - 5


def test_bad_input_is_named():
    network, mdp = linear([1, 0], [0, 1]), fastrl.MDP(np.ones((1, 2, 1)), np.ones((1, 2)))
    for options, message in [
        ({"size": -1}, "size: must be at least 0"),
        ({"norm": 3}, "norm: must be 1, 2 or math.inf"),
        ({"obs": [1, 2]}, "obs: must be a batch"),
        ({"low": [0, 0, 0]}, "low: must be one number or of shape"),
        ({"low": 1, "high": 0}, "low: must not be above high"),
        ({"obs": [[1, 2, 3]]}, r"network: fails on a float32 batch of shape \(1, 3\)"),
        ({"size": 1e308, "norm": 1}, "size: must be at most"),
        ({"mask": [0, 0]}, "mask: must have shape"),
    ]:
        with pytest.raises(ValueError, match=message):
            fastrl.deep.fgsm(network, **{"obs": [[1, 2]], "size": 0.1} | options)
    with pytest.raises(TypeError, match="its observations are discrete"):
        fastrl.deep.robustness_curve(DQN(mdp, discount=0.9), [0.1])
