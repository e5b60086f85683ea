"""Double DQN on CartPole in plain PyTorch, with fastrl's prioritized n-step buffer."""

import argparse
import copy

import gymnasium as gym
import numpy as np
import torch
from torch import nn

import fastrl

ENVS, BATCH, LEARNING_STARTS, TARGET_EVERY = 8, 128, 1000, 100

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--steps", type=int, default=60_000, help="over all environments")
parser.add_argument("--seed", type=int, default=0)
args = parser.parse_args()

torch.manual_seed(args.seed)
rng = np.random.default_rng(args.seed)
envs = gym.wrappers.vector.RecordEpisodeStatistics(gym.make_vec("CartPole-v1", ENVS))
network = nn.Sequential(
    nn.Linear(4, 128), nn.ReLU(), nn.Linear(128, 128), nn.ReLU(), nn.Linear(128, 2)
)
target = copy.deepcopy(network)
optimizer = torch.optim.Adam(network.parameters(), lr=1e-3)

# From `env`, the buffer learns the spaces and which steps only reset an environment.
buffer = fastrl.PrioritizedReplayBuffer(100_000, env=envs, n_step=3, discount=0.99, seed=args.seed)


def act(obs: np.ndarray, epsilon: float) -> np.ndarray:
    with torch.no_grad():
        greedy = network(torch.from_numpy(obs)).argmax(1).numpy()
    return np.where(rng.random(ENVS) < epsilon, rng.integers(2, size=ENVS), greedy)


def learn(beta: float) -> None:
    batch = buffer.sample(BATCH, beta=beta).to_torch()
    with torch.no_grad():
        best = network(batch.next_obs).argmax(1, keepdim=True)
        # The discount is 0.99**k after k steps, and 0 after a termination but not a time-out.
        targets = batch.reward + batch.discount * target(batch.next_obs).gather(1, best)[:, 0]
    values = network(batch.obs).gather(1, batch.action[:, None])[:, 0]
    losses = nn.functional.smooth_l1_loss(values, targets, reduction="none")
    optimizer.zero_grad()
    (batch.weights * losses).mean().backward()
    optimizer.step()
    buffer.update_priorities(batch.ids, targets - values)


obs, _ = envs.reset(seed=args.seed)
turns = args.steps // ENVS
for turn in range(1, turns + 1):
    progress = turn / turns
    action = act(obs, epsilon=max(1 - 5 * progress, 0.02))
    next_obs, reward, terminated, truncated, _ = envs.step(action)
    buffer.add(obs, action, reward, next_obs, terminated, truncated)
    obs = next_obs

    if len(buffer) >= LEARNING_STARTS:
        learn(beta=0.4 + 0.6 * progress)
    if turn % TARGET_EVERY == 0:
        target.load_state_dict(network.state_dict())
    if turn % max(turns // 10, 1) == 0 and (recent := list(envs.return_queue)[-20:]):
        print(f"step {turn * ENVS:>6}: the last episodes returned {np.mean(recent):.0f}")
