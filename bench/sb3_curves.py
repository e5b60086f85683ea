"""Compare the learning curves of fastrl.compat.sb3 with Stable-Baselines3's, over the same seeds.

python bench/sb3_curves.py [--seeds 10] [PPO DQN ...]

A curve is the mean return of the training episodes that end in each quarter of a run. With one seed
both sides start alike, and part as rounding grows. `p` is from Wilcoxon's test on the paired means
of whole runs.
"""

import argparse

import numpy as np
import stable_baselines3
import torch
from scipy import stats

import fastrl
from fastrl.compat import sb3

SMALL = {"learning_rate": 1e-3, "policy_kwargs": {"net_arch": [64, 64]}}
DQN = {"learning_rate": 2.3e-3, "batch_size": 64, "learning_starts": 1000, "train_freq": 256}
DQN |= {"gradient_steps": 128, "target_update_interval": 10, "exploration_fraction": 0.16}
NOISE = stable_baselines3.common.noise.NormalActionNoise(np.zeros(1), np.full(1, 0.1))
RUNS = [
    ("PPO", "CartPole-v1", 24_576, {}),
    ("PPO", "Pendulum-v1", 40_960, {"gamma": 0.9, "learning_rate": 1e-3, "n_steps": 1024}),
    ("A2C", "CartPole-v1", 20_000, {}),
    ("DQN", "CartPole-v1", 30_000, DQN),
    ("SAC", "Pendulum-v1", 6_400, SMALL),
    ("TD3", "Pendulum-v1", 9_600, SMALL | {"action_noise": NOISE}),
]


def curve(library, name, task, steps, options, seed):
    options = {
        key: value.copy() if type(value) is dict else value for key, value in options.items()
    }
    model = getattr(library, name)("MlpPolicy", task, seed=seed, device="cpu", **options)
    assert getattr(model, "compiled", True)
    monitor = model.learn(steps).env.envs[0]
    returns, ends = np.array(monitor.episode_returns), np.cumsum(monitor.episode_lengths)
    quarter = np.minimum(4 * (ends - 1) // steps, 3)
    return [returns[quarter == each].mean() for each in range(4)]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*")
    parser.add_argument("--seeds", type=int, default=10)
    given = parser.parse_args()
    torch.set_num_threads(1)
    fastrl.set_num_threads(1)
    for run in RUNS:
        if given.names and run[0] not in given.names:
            continue
        print(*run[:3])
        areas = []
        for library in sb3, stable_baselines3:
            curves = np.array([curve(library, *run, seed) for seed in range(given.seeds)])
            quarters = zip(curves.mean(0), stats.sem(curves), strict=True)
            print(
                f"  {library.__name__:18}", *(f"{m:7.0f} ± {error:<3.0f}" for m, error in quarters)
            )
            areas.append(curves.mean(1))
        print(f"  p = {stats.wilcoxon(*areas, zero_method='zsplit').pvalue:.2f}", flush=True)


if __name__ == "__main__":
    main()
