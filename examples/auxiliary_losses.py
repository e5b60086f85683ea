"""UNREAL's auxiliary losses (Jaderberg and others, 2017) on DQN, against none.

The agent sees a small orchard from above, and should eat apples but not lemons. The ten runs
take a few minutes.
"""

import argparse
from typing import Any

import gymnasium
import matplotlib.pyplot as plt
import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

import fastrl
from fastrl.deep import TorchDQN
from fastrl.replay import Batch

SIDE, CELL, FEATURES = 6, 2, 128
MOVES = np.array([[0, 1], [1, 0], [0, -1], [-1, 0]])


class Orchard(gymnasium.Env):
    """A channel each for the agent, an apple (+1) and a lemon (-1). Eaten fruit grows elsewhere."""

    observation_space = gymnasium.spaces.Box(0, 1, (3, SIDE, SIDE), np.uint8)
    action_space = gymnasium.spaces.Discrete(len(MOVES))

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        self.places = self.np_random.choice(SIDE**2, 3, replace=False)
        return self.picture(), {}

    def step(self, action: int) -> Any:
        row, column = (divmod(self.places[0], SIDE) + MOVES[action]).clip(0, SIDE - 1)
        self.places[0], reward = row * SIDE + column, 0.0
        for fruit, worth in (1, 1.0), (2, -1.0):
            if self.places[fruit] == self.places[0]:
                self.places[fruit] = self.np_random.choice(
                    np.setdiff1d(range(SIDE**2), self.places)
                )
                reward = worth
        return self.picture(), reward, False, False, {}

    def picture(self) -> NDArray[np.uint8]:
        return np.eye(SIDE**2, dtype=np.uint8)[self.places].reshape(3, SIDE, SIDE)


class Unreal(nn.Module):
    """Two more heads on the trunk, which is `agent.network[0]`, and the sum of their losses."""

    def __init__(self) -> None:
        super().__init__()
        self.cell_values = nn.Linear(FEATURES, len(MOVES) * (SIDE // CELL) ** 2)
        self.reward_signs = nn.Linear(FEATURES, 3)
        self.ids, self.rewarded = np.zeros(0, np.int64), np.zeros(0, bool)

    def forward(self, agent: TorchDQN, batch: Batch) -> torch.Tensor:
        trunk = agent.network[0]
        balanced = agent.tensors(agent.buffer.get(self.balanced_ids(agent.buffer, len(batch.obs))))
        return self.pixel_control(trunk, batch) + self.reward_prediction(trunk, balanced)

    def pixel_control(self, trunk: nn.Module, batch: Batch) -> torch.Tensor:
        """Q-learning, at a discount of 0.9, to change the pixels of each cell of the picture."""

        def values(obs: torch.Tensor) -> torch.Tensor:  # (B, actions, cells)
            return self.cell_values(trunk(obs)).unflatten(1, (len(MOVES), -1))

        with torch.no_grad():
            ahead = values(batch.next_obs).amax(1) * ~batch.terminated[:, None]
            targets = pixel_change(batch.obs, batch.next_obs) + 0.9 * ahead
        taken = values(batch.obs)[torch.arange(len(targets)), batch.action]
        return (taken - targets).square().sum(1).mean()

    def reward_prediction(self, trunk: nn.Module, batch: Batch) -> torch.Tensor:
        """Whether the coming reward is negative, zero or positive."""
        logits = self.reward_signs(trunk(batch.obs))
        return nn.functional.cross_entropy(logits, batch.reward.sign().long() + 1)

    def balanced_ids(self, buffer: fastrl.ReplayBuffer, count: int) -> NDArray[np.int64]:
        """Draws from the buffer, half of them with a reward and half without, if it has both."""
        oldest = buffer.next_id - len(buffer)
        new = np.arange(max(oldest, self.ids[-1] + 1 if len(self.ids) else 0), buffer.next_id)
        self.ids = np.append(self.ids, new)[-len(buffer) :]
        self.rewarded = np.append(self.rewarded, buffer.get(new).reward != 0)[-len(buffer) :]
        groups = [ids for ids in (self.ids[self.rewarded], self.ids[~self.rewarded]) if len(ids)]
        # Inside an update, PyTorch's random numbers are the agent's own.
        draws = [ids[torch.randint(len(ids), [count // len(groups)]).numpy()] for ids in groups]
        return np.concatenate(draws)


def pixel_change(obs: torch.Tensor, next_obs: torch.Tensor) -> torch.Tensor:
    """The mean absolute change in each cell, (B, cells)."""
    return nn.functional.avg_pool2d((next_obs - obs).abs(), CELL).mean(1).flatten(1)


def make_agent(with_unreal: bool, steps: int, seed: int) -> TorchDQN:
    torch.manual_seed(seed)
    trunk = nn.Sequential(
        *(nn.Conv2d(3, 16, 3, padding=1), nn.ReLU(), nn.Flatten()),
        *(nn.Linear(16 * SIDE**2, FEATURES), nn.ReLU()),
    )
    return TorchDQN(
        Orchard(),
        nn.Sequential(trunk, nn.Linear(FEATURES, len(MOVES))),
        auxiliary=Unreal() if with_unreal else None,
        discount=0.9,
        learning_rate=1e-3,
        epsilon=fastrl.schedules.linear(1, 0.1, steps=steps / 2),
        batch_size=32,
        learning_starts=200,
        train_every=4,
        target_every=200,
        loss="huber",
        time_limit=50,
        seed=seed,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--steps", type=int, default=12_000)
    parser.add_argument("--seeds", type=int, default=5)
    options = parser.parse_args()

    _, axes = plt.subplots(figsize=(6, 3.5), layout="constrained")
    for name, with_unreal in {"DQN": False, "DQN with UNREAL's losses": True}.items():
        agents = (make_agent(with_unreal, options.steps, seed) for seed in range(options.seeds))
        returns = np.array([agent.learn(options.steps).episode_returns for agent in agents])
        parts = np.array_split(returns, min(10, returns.shape[1]), axis=1)
        curves = np.stack([part.mean(1) for part in parts], 1)
        steps = np.linspace(0, options.steps, len(parts) + 1)[1:]
        (line,) = axes.plot(steps, curves.mean(0), label=name, linewidth=2.5)
        axes.plot(steps, curves.T, color=line.get_color(), alpha=0.25, linewidth=0.8)
        last = curves[:, -1]
        print(f"{name}, {options.steps} steps: ends at {last.mean():.2f}; by seed, {last.round(2)}")
    axes.set(xlabel="steps", ylabel="return while learning", title="Each seed, and their mean")
    axes.legend()
    plt.savefig("auxiliary_losses.png")
    print("Wrote auxiliary_losses.png")


if __name__ == "__main__":
    main()
