"""DQN's scores from pixels. Needs `minatar`, or the extra `atari`.

python bench/dqn_pixels.py pong --checkpoint pong.npz --attack
python bench/dqn_pixels.py breakout --seed 0
python bench/dqn_pixels.py space_invaders --seed 0

A run with a checkpoint carries on from it, so it can be stopped and started again.
"""

import argparse
import pathlib
import resource
from typing import Any

import numpy as np

import fastrl
from fastrl.deep import DQN, make_atari
from fastrl.schedules import linear

STEPS = {"pong": 600_000, "breakout": 1_000_000, "space_invaders": 1_000_000}
ATTACK_SIZES = 0.1, 0.25, 0.5, 1, 2  # In grey levels, of 255.


def make(game: str, copies: int, sticky: bool = False) -> Any:
    if game == "pong":
        return make_atari("Pong", num_envs=copies, repeat_action_probability=0.25 * sticky)
    from minatar.gym import BaseEnv

    return BaseEnv(game)  # As published: six actions, each repeated with a probability of 0.1.


def settings(game: str, steps: int) -> dict[str, Any]:
    """The networks are those of Mnih and others (2013), and of Young and Tian (2019)."""
    shared = {"discount": 0.99, "batch_size": 32, "n_step": 3, "loss": "huber"}
    shared |= {"learning_starts": 5000, "epsilon": linear(1, 0.01, steps=steps / 10)}
    if game == "pong":
        return shared | {
            "convolutions": [(16, 8, 4), (32, 4, 2)],
            "hidden": (256,),
            "learning_rate": linear(3e-4, 2e-5, steps=steps),
            "target_every": 2000,
        }
    return shared | {
        "convolutions": [(16, 3, 1)],
        "hidden": (128,),
        "learning_rate": linear(5e-4, 2e-5, steps=steps),
        "target_every": 1000,
        "time_limit": 10_000,
    }


def summary(returns: np.ndarray) -> str:
    error = returns.std(ddof=1) / np.sqrt(len(returns))
    return f"{returns.mean():.1f} +- {error:.1f} over {len(returns)} episodes"


def report(agent: DQN, episodes: int) -> None:
    history = agent.history
    minutes = np.sum(np.diff(history["steps"], prepend=0) / history["steps_per_second"]) / 60
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    print(
        f"{agent.steps} steps, {minutes:.1f} minutes, peak memory {peak / 1e9:.2f} GB:",
        f"training returns {summary(agent.episode_returns[-episodes:])}",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("game", choices=STEPS)
    parser.add_argument("--steps", type=int)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--checkpoint", type=pathlib.Path)
    parser.add_argument("--attack", action="store_true", help="also run the FGSM curve")
    options = parser.parse_args()
    game, checkpoint, steps = options.game, options.checkpoint, options.steps or STEPS[options.game]
    episodes = 30 if game == "pong" else 100

    if checkpoint and checkpoint.exists():
        agent = DQN.load(checkpoint, make(game, 8))
    else:
        agent = DQN(make(game, 8), **settings(game, steps), seed=options.seed)

    def note_progress(agent: DQN) -> None:
        report(agent, episodes)
        if checkpoint:
            agent.save(checkpoint)

    agent.learn(max(steps - agent.steps, 0), callback=note_progress, every=50_000)
    print("greedy:", summary(agent.evaluate(episodes, env=make(game, episodes))))
    if game == "pong":
        sticky = agent.evaluate(episodes, env=make(game, episodes, sticky=True))
        print("greedy, with sticky actions:", summary(sticky), flush=True)
    if options.attack:
        curve = fastrl.deep.robustness_curve(agent, ATTACK_SIZES, episodes=5, env=make(game, 5))
        for size, attacked, noisy in zip(curve.sizes, curve.attacked, curve.noisy, strict=True):
            print(f"size {size}: FGSM {summary(attacked)}, noise {summary(noisy)}")


if __name__ == "__main__":
    main()
