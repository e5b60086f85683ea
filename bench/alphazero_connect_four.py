"""AlphaZero on Connect Four, and then a match against UCT with far more simulations.

python bench/alphazero_connect_four.py --checkpoint four.npz

A run with a checkpoint carries on from it, so it can be stopped and started again.
"""

import argparse
import pathlib

import numpy as np

from fastrl.search import PUCT, UCT, AlphaZero, connect_four

GAME = connect_four()


def match(agent: AlphaZero, games: int, simulations: int, theirs: int) -> np.ndarray:
    """The agent's reward in each game. Each side moves first once after two random moves."""
    network, rewards = agent.network, np.zeros(games)
    for game in range(games):
        sides = [(PUCT(GAME, network), simulations), (UCT(GAME, seed=game), theirs)]
        opening = np.random.default_rng(game // 2).integers(GAME.moves, size=2).tolist()
        turn, over = game % 2, False
        while not over:
            search, count = sides[turn]
            move = opening.pop() if opening else search.run(count).move
            for search, _ in sides:
                reward, over = search.play(move)
            rewards[game] += -reward if turn else reward
            turn = 1 - turn
    return rewards


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--games", type=int, default=24_000, help="of self-play")
    parser.add_argument("--every", type=int, default=8000, help="games between matches")
    parser.add_argument("--match", type=int, default=200, help="games in a match")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--checkpoint", type=pathlib.Path)
    options = parser.parse_args()

    if options.checkpoint and options.checkpoint.exists():
        agent = AlphaZero.load(options.checkpoint, GAME)
    else:
        agent = AlphaZero(GAME, seed=options.seed)

    def report(agent: AlphaZero) -> None:
        if options.checkpoint:
            agent.save(options.checkpoint)
        history, rewards = agent.history, match(agent, options.match, 200, 5000)
        minutes = np.sum(np.diff(history["steps"], prepend=0) / history["steps_per_second"]) / 60
        losses, draws, wins = np.bincount(rewards.astype(int) + 1, minlength=3)
        print(
            f"{agent.games} games, {minutes:.1f} minutes: {wins} wins, {draws} draws and {losses}",
            f"losses score {(1 + rewards.mean()) / 2:.1%}",
            flush=True,
        )

    agent.learn(max(options.games - agent.games, 0), callback=report, every=options.every)


if __name__ == "__main__":
    main()
