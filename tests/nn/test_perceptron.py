import pickle

import numpy as np
import pytest
from hypothesis import given, strategies as st

from fastrl.nn import Perceptron
from fastrl.reference import nn as reference

AROUND_A_PANEL = st.sampled_from([1, 2, 7, 63, 64, 65, 130])


def assert_close(ours, theirs):
    for one, other in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(one, other, rtol=0, atol=1e-5 * np.abs(other).max() + 1e-7)


@given(
    st.lists(AROUND_A_PANEL, min_size=2, max_size=5),
    AROUND_A_PANEL | st.sampled_from([8, 14, 300]),
    st.sampled_from(["relu", "tanh", "fourier"]),
)
def test_values_and_gradients_equal_the_reference(isa, sizes, rows, activation):
    rng, network = np.random.default_rng(0), Perceptron(sizes, activation=activation, seed=1)
    x = rng.normal(size=(rows, sizes[0])) * (rng.random((rows, sizes[0])) < 0.8)
    slopes = rng.normal(size=(rows, sizes[-1]))
    values = reference.activations(network.weights, x, activation)
    assert_close([network(x)], values[-1:])
    assert_close(
        network.gradient(x, slopes),
        reference.backpropagate(network.weights, values, slopes, activation),
    )
    np.testing.assert_array_equal(network(x[-1]), network(x)[-1])  # Tiles round alike.


@pytest.mark.parametrize("activation", ["relu", "tanh"])
@pytest.mark.parametrize("sizes", [[5, 100, 64, 3], [70, 66], [130, 7, 2]])
def test_values_and_gradients_equal_pytorchs(isa, torch, sizes, activation):
    network, before = Perceptron(sizes, activation=activation, seed=0), torch.get_rng_state()
    module = network.to_torch()
    assert torch.equal(before, torch.get_rng_state())
    x, slopes = (np.random.default_rng(0).normal(size=(140, sizes[i])) for i in (0, -1))
    inputs = torch.tensor(x, dtype=torch.float32, requires_grad=True)
    y = module(inputs)
    y.backward(torch.tensor(slopes))
    assert_close([network(x)], [y.detach().numpy()])
    assert_close(network.gradient(x, slopes), [p.grad.numpy() for p in module.parameters()])
    assert_close([network.input_gradient(x, slopes)], [inputs.grad.numpy()])


@pytest.mark.parametrize(("activation", "function"), [("tanh", np.tanh), ("fourier", np.sin)])
def test_activations_are_right_to_rounding(isa, activation, function):
    network = Perceptron([1, 1, 1], activation=activation)
    network.weights = [[[1]], [0], [[1]], [0]]
    x = np.r_[np.linspace(-100, 100, 50_001), np.geomspace(1e-30, 1, 1000)].astype(np.float32)
    np.testing.assert_allclose(
        network(x[:, None])[:, 0], function(x.astype(float)), 6e-7, 3e-7 * (activation == "fourier")
    )


def test_a_target_network_moves_towards_another(isa):
    target, network = Perceptron([3, 70, 2], seed=0), Perceptron([3, 70, 2], seed=1)
    expected = [0.75 * a + 0.25 * b for a, b in zip(target.weights, network.weights, strict=True)]
    target.move_towards(network, 0.25)
    assert_close(target.weights, expected)
    with pytest.raises(ValueError, match="other: must be a Perceptron of sizes"):
        target.move_towards(Perceptron([3, 2]), 0.5)


def test_threads_change_no_bit(set_threads):
    network, x = (
        Perceptron([300, 300, 300, 300], seed=0),
        np.random.default_rng(0).random((200, 300)),
    )
    results = []
    for count in 1, 3:
        set_threads(count)
        results.append([network(x), *network.gradient(x, x)])
    np.testing.assert_equal(*results)


def test_any_leading_axes_and_any_array():
    network, x = Perceptron([3, 8, 2], seed=0), np.arange(24).reshape(2, 4, 3)
    expected = network(x.astype(np.float32).reshape(8, 3)).reshape(2, 4, 2)
    for same in x, x.tolist(), np.asfortranarray(x), x.astype(">f8"):
        np.testing.assert_array_equal(network(same), expected)
    np.testing.assert_array_equal(network(x[1, 2]), expected[1, 2])
    assert network(np.zeros((0, 3))).shape == (0, 2)
    assert not any(g.any() for g in network.gradient(np.zeros((0, 3)), np.zeros((0, 2))))


def test_weights_start_as_pytorchs_do_and_can_be_set_and_pickled():
    network, other = Perceptron([100, 400, 2], seed=0), Perceptron([100, 400, 2], seed=1)
    assert [np.abs(w).max() for w in network.weights[::2]] == pytest.approx([0.1, 0.05], rel=0.01)
    other.weights = network.weights
    np.testing.assert_equal(pickle.loads(pickle.dumps(other)).weights, network.weights)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda _: Perceptron([3]), "sizes: must have an input and an output"),
        (lambda _: Perceptron([3, 0, 2]), "sizes: must be at least 1"),
        (lambda _: Perceptron([10**9, 10**9]), "sizes: a network of this size needs"),
        (lambda n: n(np.zeros(4)), r"x: must have shape \(..., 3\)"),
        (lambda n: n([0, 1e39, 0]), "x: must be finite in float32, not 1e.39 at index 1"),
        (lambda n: n.gradient(np.zeros((5, 3)), np.zeros((4, 2))), "slopes: must have shape"),
        (
            lambda n: setattr(n, "weights", [w.T for w in n.weights]),
            "weights: must have the shapes",
        ),
        (lambda n: setattr(n, "weights", [w * np.nan for w in n.weights]), "must be finite"),
    ],
)
def test_bad_input_is_named_and_changes_nothing(call, message):
    network = Perceptron([3, 8, 2], seed=0)
    with pytest.raises(ValueError, match=message):
        call(network)
    np.testing.assert_equal(network.weights, Perceptron([3, 8, 2], seed=0).weights)


def test_a_result_beyond_float32_is_an_error():
    network = Perceptron([1, 1, 1])
    network.weights = [[[1e30]], [0], [[1]], [0]]
    for call in lambda: network([1e30]), lambda: network.gradient([1], [1e30]):
        with pytest.raises(ValueError, match="the result is beyond float32"):
            call()


def test_ctrl_c_stops_a_long_call(interrupt):
    network, x = Perceptron([1, 1024, 1024, 1], seed=0), np.ones((5_000_000, 1), np.float32)
    interrupt(lambda: network(x))
