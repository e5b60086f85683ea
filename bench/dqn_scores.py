"""DQN's scores at the RL Zoo's settings, for fastrl or Stable-Baselines3.

    python bench/dqn_scores.py CartPole-v1 --seeds 10
    python bench/dqn_scores.py Acrobot-v1 --seeds 2 --library stable_baselines3

A seed's score is the mean return of its final greedy policy over 20 episodes of Gymnasium's task.
"""

import argparse
import time
from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np
import scipy.stats

Policy = Callable[[Any], Any]

# Epsilon falls from 1 to `final_epsilon` over the first `exploring` share of the steps.
ZOO: dict[str, dict[str, Any]] = {
    "CartPole-v1": {
        "steps": 50_000, "exploring": 0.16, "final_epsilon": 0.04, "learning_rate": 2.3e-3,
        "batch_size": 64, "capacity": 100_000, "learning_starts": 1000, "target_every": 10,
        "train_every": 256, "gradient_steps": 128,
    },
    "Acrobot-v1": {
        "steps": 100_000, "exploring": 0.12, "final_epsilon": 0.1, "learning_rate": 6.3e-4,
        "batch_size": 128, "capacity": 50_000, "learning_starts": 0, "target_every": 250,
        "train_every": 4, "gradient_steps": 4,
    },
}  # fmt: skip


def train_fastrl(
    task: str, seed: int, *, steps: int, exploring: float, final_epsilon: float, **options: Any
) -> Policy:
    import fastrl

    epsilon = fastrl.schedules.linear(1, final_epsilon, steps=exploring * steps)
    options |= {"loss": "huber", "scale_observations": False, "scale_rewards": False}
    agent = fastrl.deep.DQN(
        task, hidden=(256, 256), discount=0.99, epsilon=epsilon, seed=seed, **options
    )
    agent.learn(steps)
    return lambda obs: agent.act(obs, greedy=True)


def train_stable_baselines3(task: str, seed: int, *, steps: int, **zoo: Any) -> Policy:
    import stable_baselines3

    names = {
        "exploring": "exploration_fraction",
        "final_epsilon": "exploration_final_eps",
        "capacity": "buffer_size",
        "target_every": "target_update_interval",
        "train_every": "train_freq",
    }
    options = {names.get(name, name): value for name, value in zoo.items()}
    agent = stable_baselines3.DQN(
        "MlpPolicy", task, policy_kwargs={"net_arch": [256, 256]}, seed=seed, **options
    )
    agent.learn(steps)
    return lambda obs: int(agent.predict(obs, deterministic=True)[0])


def score(task: str, policy: Policy, episodes: int = 20) -> float:
    env, total = gymnasium.make(task), 0.0
    for episode in range(episodes):
        (obs, _), ended = env.reset(seed=1000 + episode), False
        while not ended:
            obs, reward, terminated, truncated, _ = env.step(policy(obs))
            total, ended = total + float(reward), terminated or truncated
    return total / episodes


def main() -> None:
    trainers = {"fastrl": train_fastrl, "stable_baselines3": train_stable_baselines3}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("task", choices=ZOO)
    parser.add_argument("--library", choices=trainers, default="fastrl")
    parser.add_argument("--seeds", type=int, default=10)
    options = parser.parse_args()

    scores = []
    for seed in range(options.seeds):
        began = time.process_time()
        policy = trainers[options.library](options.task, seed, **ZOO[options.task])
        seconds = time.process_time() - began
        scores.append(score(options.task, policy))
        print(f"seed {seed}: {scores[-1]:.1f} after {seconds:.1f} CPU-seconds", flush=True)
    print(f"mean {np.mean(scores):.1f}, median {np.median(scores):.1f}")
    if len(scores) >= 5:
        bootstrap = scipy.stats.bootstrap([scores], np.mean, method="percentile", random_state=0)
        print("95% interval of the mean: {:.1f} to {:.1f}".format(*bootstrap.confidence_interval))


if __name__ == "__main__":
    main()
