"""Robotic priors against PCA, at finding a robot's position in pictures full of distractors.

    python examples/robotic_priors.py --updates 1500 --seeds 3

A red robot moves at random in a room, where three larger things drift about. It is rewarded in one
corner and punished at the walls. Neither method is told any position.
"""

import argparse

import matplotlib.pyplot as plt
import numpy as np
import scipy.sparse.linalg
from numpy.typing import NDArray

from fastrl.deep import fit_priors

SIDE = 16
MOVES = 0.08 * np.array([[x, y] for x in (-1, 0, 1) for y in (-1, 0, 1)])
COLOURS = np.array([[1, 0, 0], [0, 1, 0], [0, 0, 1], [0.3, 0.7, 0.7]])
RADII = np.array([0.1, 0.15, 0.15, 0.15])


def explore(steps: int, rng: np.random.Generator) -> tuple[NDArray, NDArray, NDArray, NDArray]:
    """The robot's positions and the pictures, steps + 1 of each, then the actions and rewards."""
    places, actions = np.empty((steps + 1, 4, 2)), rng.integers(len(MOVES), size=steps)
    places[0] = rng.random((4, 2))
    for t, action in enumerate(actions):
        moves = [MOVES[action] + rng.normal(0, 0.008, 2), *rng.normal(0, 0.06, (3, 2))]
        places[t + 1] = (places[t] + moves).clip(0, 1)
    robot = places[:, 0]
    rewards = np.where((robot > 0.7).all(1), 10, np.where((robot % 1 == 0).any(1), -1, 0))

    blur = np.exp(
        -0.5 * ((np.linspace(0, 1, SIDE) - places[..., None]) / RADII[:, None, None]) ** 2
    )
    pictures = np.einsum("tny,tnx,nc->tyxc", blur[:, :, 1], blur[:, :, 0], COLOURS, optimize=True)
    pictures += rng.normal(0, 0.02, pictures.shape)
    return robot, pictures.astype(np.float32), actions, rewards[1:]


def explained(states: NDArray, positions: NDArray) -> float:
    """The share of the positions' variance that a linear function of the states accounts for."""
    inputs = np.c_[states, np.ones(len(states))]
    errors = positions - inputs @ np.linalg.lstsq(inputs, positions)[0]
    return 1 - errors.var(0).sum() / positions.var(0).sum()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--steps", type=int, default=5000)
    parser.add_argument("--updates", type=int, default=400)
    parser.add_argument("--seeds", type=int, default=1)
    options = parser.parse_args()

    print(f"Variance of the position explained, after {options.updates} updates:")
    for seed in range(options.seeds):
        rng = np.random.default_rng(seed)
        _, pictures, actions, rewards = explore(options.steps, rng)
        positions, unseen, *_ = explore(2000, rng)

        transitions = pictures[:-1], actions, rewards, pictures[1:]
        encoder = fit_priors(*transitions, size=2, updates=options.updates, seed=seed)
        centred = (pictures - pictures.mean(0)).reshape(len(pictures), -1)
        components = scipy.sparse.linalg.svds(centred, 2, random_state=seed)[2]
        states = {
            "robotic priors": encoder(unseen).detach().numpy(),
            "PCA": unseen.reshape(len(unseen), -1) @ components.T,
        }
        shares = {name: explained(state, positions) for name, state in states.items()}
        print(f"seed {seed}:", ", ".join(f"{name} {share:.3f}" for name, share in shares.items()))

    _, (picture, *panels) = plt.subplots(1, 3, figsize=(9, 3), layout="constrained")
    picture.imshow(unseen[0].clip(0, 1), origin="lower")
    picture.set(title="An observation", xticks=[], yticks=[])
    colours = np.c_[positions[:, 0], np.full(len(positions), 0.3), positions[:, 1]]
    for axes, (name, state) in zip(panels, states.items(), strict=True):
        axes.scatter(*state.T, c=colours, s=4)
        axes.set(title=f"{name}: $R^2$ = {shares[name]:.2f}", xticks=[], yticks=[])
        axes.set_xlabel("states, coloured by true position")
    plt.savefig("robotic_priors.png")
    print("Wrote robotic_priors.png")


if __name__ == "__main__":
    main()
