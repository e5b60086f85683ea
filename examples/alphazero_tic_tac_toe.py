"""AlphaZero on tic-tac-toe: a small NumPy network learns from its own searches alone.

Search by itself nearly solves this game, so the network is also judged without it, against minimax
in every position that can be reached.
"""

import argparse
import functools
import itertools

import numpy as np

from fastrl.search import PUCT, tic_tac_toe

game = tic_tac_toe()
GRID = np.arange(9).reshape(3, 3)
SYMMETRIES = np.array([np.rot90(grid, k).ravel() for grid in (GRID, GRID.T) for k in range(4)])


class Network:
    """ReLU layers from two planes to nine logits and a value, trained by Adam."""

    def __init__(self, rng, widths=(18, 128, 64, 10)):
        self.arrays = []
        for inputs, outputs in itertools.pairwise(widths):
            weights = rng.normal(0, inputs**-0.5, (inputs, outputs))
            self.arrays += [np.float32(weights), np.zeros(outputs, np.float32)]
        self.moments = [np.zeros((2, *array.shape), np.float32) for array in self.arrays]
        self.updates = 0

    def layers(self, planes):
        layers = [planes.reshape(-1, 18)]
        for weights, bias in zip(self.arrays[:-2:2], self.arrays[1:-2:2], strict=True):
            layers.append(np.maximum(layers[-1] @ weights + bias, 0))
        return layers, layers[-1] @ self.arrays[-2] + self.arrays[-1]

    def __call__(self, planes):
        _, outputs = self.layers(planes)
        return outputs[:, :9], np.tanh(outputs[:, 9])

    def update(self, planes, policies, values, rate):
        """One step on the policy's cross-entropy plus the value's squared error."""
        layers, outputs = self.layers(planes)
        priors = np.exp(outputs[:, :9] - outputs[:, :9].max(axis=1, keepdims=True))
        priors /= priors.sum(axis=1, keepdims=True)
        guesses = np.tanh(outputs[:, 9])
        errors = np.c_[priors - policies, (guesses - values) * (1 - guesses**2)] / len(values)
        gradients = []
        for layer, weights in zip(layers[::-1], self.arrays[-2::-2], strict=True):
            gradients = [layer.T @ errors, errors.sum(axis=0), *gradients]
            errors = errors @ weights.T * (layer > 0)

        self.updates += 1
        rate *= (1 - 0.99**self.updates) ** 0.5 / (1 - 0.9**self.updates)
        for array, gradient, (mean, power) in zip(
            self.arrays, gradients, self.moments, strict=True
        ):
            mean += 0.1 * (gradient + 1e-12 - mean)  # The small terms keep these from underflow.
            power += 0.01 * (gradient**2 + 1e-12 - power)
            array -= rate * mean / np.sqrt(power)


def draw(rng, weights):
    """An index from each row, in proportion to its weights."""
    return (weights / rng.exponential(size=weights.shape)).argmax(axis=1)


def self_play(network, rng, games, simulations):
    """Every position of some games, with the search's policy and the outcome for its mover."""
    search = PUCT(game, network, games=games, noise=0.25, seed=rng.integers(2**63))
    opening = rng.integers(0, 7, games)  # Random moves, which lead where good play never would.
    turns = []
    while not search.terminated.all():
        boards, live, analysis = search.state, ~search.terminated, search.run(simulations)
        early = len(turns) < opening
        rewards, _ = search.play(np.where(early, draw(rng, game.mask(boards)), analysis.move))
        turns.append((boards, live, early, analysis, rewards))

    examples, outcomes = [], np.zeros(games)
    for boards, live, early, analysis, rewards in reversed(turns):
        # What follows a random move says nothing of the position, so the search's value stands in.
        best = analysis.values[np.arange(games), analysis.move]
        outcomes = np.where(early & live, best, rewards - outcomes)
        examples.append((boards[live], analysis.policy[live], outcomes[live]))
    return [np.concatenate(column) for column in zip(*examples, strict=True)]


def learn(generations, seed):
    rng = np.random.default_rng(seed)
    network, recent = Network(rng), []
    for generation in range(generations):
        recent = [*recent[-2:], self_play(network, rng, games=256, simulations=32)]
        boards, policies, values = (np.concatenate(column) for column in zip(*recent, strict=True))
        planes = game.observe(boards[:, SYMMETRIES].reshape(-1, 9))
        policies, values = np.float32(policies[:, SYMMETRIES].reshape(-1, 9)), np.float32(values)
        rate = 0.01 * (1 - generation / generations)
        for rows in rng.integers(len(planes), size=(100, 128)):
            network.update(planes[rows], policies[rows], values[rows // 8], rate)
    return network


def minimax():
    """Every unfinished position, and the worth of each move in it, which is -inf if illegal."""
    levels, boards = [], game.start[None]
    while len(boards):
        rows, moves = np.nonzero(game.mask(boards))
        after, rewards, over = game.play(boards[rows], moves)
        following, index = np.unique(after[~over], axis=0, return_inverse=True)
        levels.append((boards, rows, moves, rewards, over, index.ravel()))
        boards = following

    tables = [np.zeros((0, 9))]
    for boards, rows, moves, rewards, over, index in reversed(levels):
        rewards[~over] -= tables[0].max(axis=1)[index]
        tables.insert(0, np.full((len(boards), 9), -np.inf))
        tables[0][rows, moves] = rewards
    return np.concatenate([level[0] for level in levels]), np.concatenate(tables)


def losses(choose):
    """The games that a player loses, and all that it plays, on both sides against every reply."""
    lost = played = 0
    for our_turns in (0, 2, 4, 6, 8), (1, 3, 5, 7):
        boards, turn = game.start[None], 0
        while len(boards):
            if turn in our_turns:
                after, _, over = game.play(boards, choose(boards))
            else:
                rows, moves = np.nonzero(game.mask(boards))
                after, rewards, over = game.play(boards[rows], moves)
                lost += np.count_nonzero(rewards)
            played += np.count_nonzero(over)
            boards, turn = after[~over], turn + 1
    return lost, played


def alone(network, boards):
    return np.where(game.mask(boards), network(game.observe(boards))[0], -np.inf).argmax(axis=1)


def with_search(network, boards):
    search = PUCT(game, network, games=len(boards))
    search.reset(boards)
    return search.run(100).move


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--generations", type=int, default=10)
parser.add_argument("--seed", type=int, default=0)
options = parser.parse_args()

network = learn(options.generations, options.seed)
boards, worth = minimax()
optimal = worth[np.arange(len(boards)), alone(network, boards)] == worth.max(axis=1)
lost, played = losses(functools.partial(with_search, network))
print(f"Alone, the network's move is optimal in {optimal.mean():.1%} of {len(boards)} positions.")
print(f"With search it loses {lost} of the {played} games that any opponent can play against it.")
if optimal.mean() < 0.95 or lost:
    raise SystemExit("It has not learned the game.")
