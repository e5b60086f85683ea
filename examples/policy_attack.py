"""A trained policy's return against the size of an attack on its observations, and of noise."""

import argparse
import math

import matplotlib.pyplot as plt
import numpy as np

import fastrl
from fastrl.deep import DQN, robustness_curve

SIZES = [0, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2]
NORMS = {"max norm": math.inf, "2-norm": 2, "1-norm": 1}


def train(steps: int) -> DQN:
    """At the RL Zoo's settings for CartPole."""
    agent = DQN(
        "CartPole-v1",
        hidden=(256, 256),
        discount=0.99,
        learning_rate=2.3e-3,
        epsilon=fastrl.schedules.linear(1, 0.04, steps=0.16 * steps),
        batch_size=64,
        train_every=256,
        gradient_steps=128,
        target_every=10,
        loss="huber",
        scale_observations=False,
        scale_rewards=False,
        seed=0,
    )
    return agent.learn(steps)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--steps", type=int, default=50_000)
    parser.add_argument("--episodes", type=int, default=50)
    options = parser.parse_args()

    agent = train(options.steps)
    _, panels = plt.subplots(1, 3, figsize=(9, 3), sharey=True, layout="constrained")
    print(f"Mean return over {options.episodes} episodes, after {agent.steps} steps of learning:")
    print(f"{'size':20}", *(f"{size:6}" for size in SIZES))
    for axes, (name, norm) in zip(panels, NORMS.items(), strict=True):
        curve = robustness_curve(agent, SIZES, norm=norm, episodes=options.episodes)
        for label, returns in {"FGSM": curve.attacked, "noise": curve.noisy}.items():
            print(f"{name + ', ' + label:20}", *(f"{mean:6.0f}" for mean in returns.mean(1)))
            axes.plot(SIZES, returns.mean(1), "o-", label=label)
            axes.fill_between(SIZES, *np.quantile(returns, [0.1, 0.9], axis=1), alpha=0.2)
        axes.set_xscale("symlog", linthresh=SIZES[1], linscale=0.4)
        axes.set(title=name, xlabel="size", xticks=SIZES[::2], xticklabels=SIZES[::2])
    panels[0].set_ylabel("return: mean, and 10% to 90%")
    panels[0].legend()
    plt.savefig("policy_attack.png")
    print("Wrote policy_attack.png")


if __name__ == "__main__":
    main()
