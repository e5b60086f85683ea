"""TorchDQN from pixels. Needs `minatar`, or `ale-py` and OpenCV.

python bench/dqn_pixels.py minatar --steps 120000
python bench/dqn_pixels.py pong --steps 12000
"""

import argparse
import resource
import time

import numpy as np
import torch
from torch import nn

import fastrl
from fastrl.deep import TorchDQN, make_atari


def minatar_breakout(steps: int, seed: int) -> TorchDQN:
    """With the network of Young and Tian (2019)."""
    from minatar.gym import BaseEnv

    class ChannelsFirst(nn.Module):
        def forward(self, images: torch.Tensor) -> torch.Tensor:
            return images.movedim(-1, -3)

    env = BaseEnv("breakout", use_minimal_action_set=True)
    torch.manual_seed(seed)
    network = nn.Sequential(
        *(ChannelsFirst(), nn.Conv2d(4, 16, 3), nn.ReLU(), nn.Flatten()),
        *(nn.Linear(16 * 8 * 8, 128), nn.ReLU(), nn.Linear(128, env.action_space.n)),
    )
    return TorchDQN(
        env,
        network,
        discount=0.99,
        learning_rate=5e-4,
        epsilon=fastrl.schedules.linear(1, 0.05, steps=steps / 4),
        batch_size=32,
        learning_starts=5000,
        train_every=4,
        target_every=1000,
        loss="huber",
        n_step=3,
        double=True,
        time_limit=10_000,
        seed=seed,
    )


def pong(steps: int, seed: int) -> TorchDQN:
    """The buffer fills in a third of the run, and memory should then stay level."""
    return TorchDQN(
        make_atari("Pong"),
        discount=0.99,
        learning_rate=1e-4,
        epsilon=fastrl.schedules.linear(1, 0.1, steps=steps),
        batch_size=32,
        capacity=steps // 3,
        train_every=32,
        target_every=1000,
        loss="huber",
        scale_rewards=False,
        reward_clip=1,
        seed=seed,
    )


def report(agent: TorchDQN) -> None:
    recent = agent.episode_returns[-100:]
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    print(
        f"{agent.steps} steps, {agent.updates} updates, {time.process_time():.0f} CPU-seconds:",
        f"return {recent.mean() if len(recent) else np.nan:.2f}, loss {agent.loss:.4f},",
        f"buffer {agent.buffer.nbytes / 1e6:.0f} MB, peak memory {peak / 1e6:.0f} MB",
        flush=True,
    )


def main() -> None:
    games = {"minatar": minatar_breakout, "pong": pong}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("game", choices=games)
    parser.add_argument("--steps", type=int, required=True)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()

    agent = games[options.game](options.steps, options.seed)
    agent.learn(options.steps, callback=report, every=max(options.steps // 12, 1))
    if options.game == "minatar":
        random_play = agent.episode_returns[agent.episode_lengths.cumsum() <= 5000]
        for name, returns in {"random": random_play, "greedy": agent.evaluate(100)}.items():
            error = returns.std(ddof=1) / np.sqrt(len(returns))
            print(f"{name} play: {returns.mean():.2f} +- {error:.2f} over {len(returns)} episodes")


if __name__ == "__main__":
    main()
