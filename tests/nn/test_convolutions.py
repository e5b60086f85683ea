import pickle

import numpy as np
import pytest

import fastrl
from fastrl.nn import Convolutions, Perceptron
from fastrl.reference import nn as reference

# Runs and filters that end inside a vector or a panel, strides that skip pixels, no hidden layer.
NETWORKS = {
    "minatar": ((10, 10, 4), "last", [(16, 3, 1)], (128, 3)),
    "board": ((2, 6, 7), "first", [(32, 3, 1, 1), (64, 3, 1, 1)], (20, 8)),
    "odd": ((3, 11, 9), "first", [(5, 4, 2, 3), (70, 2, 3), (9, 1, 1)], (3,)),
    "wide": ((5, 4, 67), "last", [(130, 3, 1, 2)], (7, 2)),
    "grey": ((9, 13), None, [(8, 2, 1), (3, 5, 2)], (65, 4)),
}


def build(name, activation="relu"):
    shape, channels, layers, dense = NETWORKS[name]
    first = Convolutions(shape, layers, channels=channels)
    return Perceptron([first, *dense], activation=activation, seed=0)


def batch(network, rows, density):
    rng, shape = np.random.default_rng(1), (rows, *network.sizes[0].shape)
    x = rng.normal(size=shape) * (rng.random(shape) < density)
    return np.float32(x), np.float32(rng.normal(size=(rows, network.sizes[-1])))


def assert_close(ours, theirs):
    for a, b in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(a, b, rtol=0, atol=2e-5 * np.abs(b).max())


def results(network, x, slopes):
    return [network(x), network.input_gradient(x, slopes), *network.gradient(x, slopes)]


@pytest.mark.parametrize("density", [0.05, 1])
@pytest.mark.parametrize("name", NETWORKS)
def test_values_and_gradients_match_the_reference(isa, name, density):
    network = build(name, "tanh")
    first, (x, slopes) = network.sizes[0], batch(network, 7, density)
    weights, count = [np.float64(w) for w in network.weights], 2 * len(first.layers)
    axis = -1 if first.channels == "last" else 1
    images = np.moveaxis(x, axis, 1) if x.ndim == 4 else x[:, None]

    maps = reference.convolve(weights[:count], first.layers, images)
    values = reference.activations(weights[count:], maps[-1].reshape(len(x), -1), "tanh")
    flat = reference.layer_slopes(weights[count:], values, slopes, "tanh")[0] @ weights[count]
    filters, inputs = reference.convolve_back(weights[:count], first.layers, maps, flat)
    dense = reference.backpropagate(weights[count:], values, slopes, "tanh")
    inputs = np.moveaxis(inputs, 1, axis).reshape(x.shape)
    assert_close(results(network, x, slopes), [values[-1], inputs, *filters, *dense])


@pytest.mark.parametrize("name", [*NETWORKS, "atari"])
def test_values_and_gradients_are_pytorch_s(name):
    torch = pytest.importorskip("torch")
    atari = Convolutions((4, 84, 84), [(32, 8, 4), (64, 4, 2), (64, 3, 1)])
    network = Perceptron([atari, 512, 6], seed=0) if name == "atari" else build(name)
    x, slopes = batch(network, 5, 0.5)
    module, inputs = network.to_torch().double(), torch.tensor(x).double().requires_grad_()
    outputs = module(inputs)
    outputs.backward(torch.tensor(slopes).double())
    theirs = [outputs.detach(), inputs.grad, *(p.grad for p in module.parameters())]
    assert_close(results(network, x, slopes), [t.numpy() for t in theirs])


def test_neither_the_batch_nor_the_threads_change_a_bit(threads):
    network = build("board")
    x, slopes = batch(network, 40, 0.3)
    x[20:] *= np.arange(7) == 3  # Blocks of these are sparse, and blocks of the others are not.
    together = results(network, x, slopes)
    np.testing.assert_array_equal([network(image) for image in x], together[0])
    np.testing.assert_array_equal([*map(network.input_gradient, x, slopes)], together[1])
    fastrl.set_num_threads(1)
    np.testing.assert_equal(results(network, x, slopes), together)


def test_it_pickles_and_follows_another():
    network, x = build("odd"), np.ones((2, 0, 3, 11, 9))
    target = Perceptron(network.sizes, seed=1)
    target.move_towards(pickle.loads(pickle.dumps(network)), 1)
    np.testing.assert_equal(target.weights, network.weights)
    assert network(x).shape == (2, 0, 3)


@pytest.mark.parametrize(
    ("shape", "place"),
    [
        ((4, 84, 84), "first"),
        ((210, 160, 3), "last"),
        ((2, 6, 7), "first"),
        ((8, 8, 111), "last"),
        ((3, 3, 2), "last"),
    ],
)
def test_the_channels_are_found(shape, place):
    assert Convolutions(shape, [(1, 1, 1)]).channels == place


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Convolutions((10, 10, 10), [(4, 3, 1)]), "channels: could be at either end"),
        (lambda: Convolutions((5, 6, 7), [(4, 3, 1)]), "channels: could be at either end"),
        (lambda: Convolutions((4, 4, 6), [(4, 3, 1)]), "channels: could be at either end"),
        (lambda: Convolutions((9,), [(4, 3, 1)]), "shape: "),
        (lambda: Convolutions((9, 9), (4, 3, 1)), "convolutions: must list"),
        (lambda: Convolutions((9, 9), [(4, 3, 0)]), "convolutions: "),
        (lambda: Convolutions((9, 9), [(4, 3, 1, 3)]), "convolutions: a padding"),
        (lambda: Convolutions((9, 9), [(4, 5, 2), (4, 4, 1)]), "3 x 3 image that layer 1 gets"),
        (lambda: Convolutions((10**6, 10**6), [(4, 3, 1)]), "convolutions: their values"),
        (lambda: build("grey", "fourier"), "activation: "),
        (lambda: build("grey")(np.ones((13, 9))), r"x: must have shape \(..., 9, 13\)"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
