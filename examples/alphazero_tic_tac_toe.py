"""AlphaZero on tic-tac-toe: a small network learns from its own searches alone.

Search by itself nearly solves this game, so the network is also judged without it, against minimax
in every position that can be reached.
"""

import argparse
import functools

import numpy as np

from fastrl.schedules import linear
from fastrl.search import PUCT, AlphaZero, tic_tac_toe

game = tic_tac_toe()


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
parser.add_argument("--games", type=int, default=2000)
parser.add_argument("--seed", type=int, default=0)
options = parser.parse_args()

# Long and hot openings lead self-play to the positions that good play never reaches.
settings = {"simulations": 32, "opening": 2, "temperature": 4, "convolutions": ()}
rate = linear(0.01, 0, episodes=options.games)
agent = AlphaZero(game, **settings, learning_rate=rate, seed=options.seed)
network = agent.learn(options.games).network
boards, worth = minimax()
optimal = worth[np.arange(len(boards)), alone(network, boards)] == worth.max(axis=1)
lost, played = losses(functools.partial(with_search, network))
print(f"Alone, the network's move is optimal in {optimal.mean():.1%} of {len(boards)} positions.")
print(f"With search it loses {lost} of the {played} games that any opponent can play against it.")
if optimal.mean() < 0.95 or lost:
    raise SystemExit("It has not learned the game.")
