"""Compiled environments as Gymnasium's vector environments."""

import gymnasium
import numpy as np
import pytest

from fastrl import envs


@pytest.mark.parametrize("side", ["fastrl", "Gymnasium"])
@pytest.mark.parametrize("num_envs", [8, 1024])
def test_vector_cart_pole(per_million, side, num_envs):
    """A million steps of a vectorised CartPole, under random actions."""
    if side == "fastrl":
        env = envs.make("CartPole-v1").to_gymnasium(num_envs=num_envs)
    else:
        env = gymnasium.make_vec("CartPole-v1", num_envs, vectorization_mode="vector_entry_point")
    actions = np.random.default_rng(0).integers(2, size=(500, num_envs))
    env.reset(seed=0)

    def run(steps):
        return [env.step(row) for row in actions[: steps // num_envs]]

    _, rewards, terminated, _, _ = zip(*per_million(run, actions.size), strict=True)
    assert np.sum(rewards) / np.sum(terminated) == pytest.approx(22.2, rel=0.15)  # Random play's.
