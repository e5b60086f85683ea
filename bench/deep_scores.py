"""A deep learner's scores with only the discount, 0.99, given.

    python bench/deep_scores.py PPO CartPole-v1 200000 --seeds 20 --target 475
    python bench/deep_scores.py PPO Hopper-v5 1000000 --seeds 5
    python bench/deep_scores.py SAC HalfCheetah-v5 1000000 --seeds 1 --every 50000 --curve

A seed has two scores: the mean return of its last 100 episodes of training, which is what CleanRL
publishes, and that of its final greedy policy over 20 episodes. With a target, the greedy policy is
also evaluated every so many steps, until it first gets there. A curve gives the mean return of the
last ten episodes of training as often.
"""

import argparse
import json
import time
from typing import Any

import numpy as np

import fastrl


def run(agent: Any, given: argparse.Namespace) -> tuple[float, float, float]:
    """The two scores, and the steps to the target, which are infinite if it was not reached."""
    reached, began = np.inf, time.process_time()

    def greedy_score() -> float:
        return agent.evaluate(20, env=given.task).mean()

    def check(agent: Any) -> bool:
        nonlocal reached
        if given.curve:
            recent, seconds = agent.episode_returns[-10:].mean(), time.process_time() - began
            print(f"  {agent.steps} steps: {recent:.0f}, {seconds:.0f} CPU-s", flush=True)
        if given.target is not None and reached == np.inf and greedy_score() >= given.target:
            reached = agent.steps
        return given.stop and reached < np.inf

    agent.learn(given.steps, callback=check, every=given.every)
    return agent.episode_returns[-100:].mean(), greedy_score(), reached


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("learner", choices=["PPO", "TRPO", "SAC", "TD3", "DQN"])
    parser.add_argument("task")
    parser.add_argument("steps", type=int)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--target", type=float)
    parser.add_argument("--stop", action="store_true", help="end a run at the target")
    parser.add_argument("--curve", action="store_true")
    parser.add_argument("--every", type=int, default=10_000)
    parser.add_argument("--options", type=json.loads, default={}, help="others, as JSON")
    given = parser.parse_args()

    learner, results = getattr(fastrl.deep, given.learner), []
    for seed in range(given.first_seed, given.first_seed + given.seeds):
        agent = learner(given.task, **{"discount": 0.99, "seed": seed} | given.options)
        began = time.process_time()
        results.append(run(agent, given))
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
            f" of {np.median(reached):.0f} steps and at most {reached.max():.0f},"
            f" and {(greedy >= given.target).sum()} ended there"
        )


if __name__ == "__main__":
    main()
