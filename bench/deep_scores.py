"""A deep learner's scores with only the discount, 0.99, given.

    python bench/deep_scores.py PPO CartPole-v1 200000 --seeds 20 --target 475
    python bench/deep_scores.py PPO Hopper-v5 1000000 --seeds 5

A seed has two scores: the mean return of its last 100 episodes of training, which is what CleanRL
publishes, and that of its final greedy policy over 20 episodes. With a target, the greedy policy is
also evaluated every 10,000 steps, until it first gets there.
"""

import argparse
import json
import time
from typing import Any

import numpy as np

import fastrl


def run(agent: Any, task: str, steps: int, target: float | None) -> tuple[float, float, float]:
    """The two scores, and the steps to the target, which are infinite if it was not reached."""
    reached = np.inf

    def check(agent: Any) -> None:
        nonlocal reached
        if reached == np.inf and agent.evaluate(20, env=task).mean() >= target:
            reached = agent.steps

    agent.learn(steps, callback=None if target is None else check)
    return agent.episode_returns[-100:].mean(), agent.evaluate(20, env=task).mean(), reached


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("learner", choices=["PPO", "TRPO", "DQN"])
    parser.add_argument("task")
    parser.add_argument("steps", type=int)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--target", type=float)
    parser.add_argument("--options", type=json.loads, default={}, help="others, as JSON")
    given = parser.parse_args()

    learner, results = getattr(fastrl.deep, given.learner), []
    for seed in range(given.first_seed, given.first_seed + given.seeds):
        agent = learner(given.task, **{"discount": 0.99, "seed": seed} | given.options)
        began = time.process_time()
        results.append(run(agent, given.task, given.steps, given.target))
        training, greedy, _ = results[-1]
        seconds = time.process_time() - began
        print(
            f"seed {seed}: training {training:.0f}, greedy {greedy:.0f}, {seconds:.1f} CPU-s",
            flush=True,
        )

    training, greedy, reached = np.transpose(results)
    for name, scores in ("training", training), ("greedy", greedy):
        print(f"{name}: mean {scores.mean():.0f}, from {scores.min():.0f} to {scores.max():.0f}")
    if given.target is not None:
        print(
            f"{np.isfinite(reached).sum()} of {given.seeds} reached {given.target:g}, in a median"
            f" of {np.median(reached):.0f} steps, and {(greedy >= given.target).sum()} ended there"
        )


if __name__ == "__main__":
    main()
