"""What prioritised sweeping and adaptive dynamic programming make of the model that they count."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastrl
from fastrl import envs
from fastrl.tabular import Optimism


def residual(agent, scores):
    """How far each tried pair is from the counted model's backup of `scores`."""
    model, tried = agent.model, agent.visits > 0
    future = (model.transitions @ scores.max(1)).reshape(tried.shape)
    return (model.rewards + agent.discount * future - agent.q)[tried]


@pytest.mark.parametrize("discount", [0.9, 0.99, 0.9999])
@pytest.mark.parametrize("successors", [1, 5])
def test_a_run_of_round_length_ends_solved(discount, successors):
    mdp = envs.random_mdp(200, 4, successors=successors, seed=0)
    agent = fastrl.ActiveADP(mdp, discount=discount, epsilon=0.5, seed=0).learn(2300)
    assert abs(residual(agent, agent.q)).max() < 2e-6


def test_a_maze_is_solved_at_discount_1():
    maze = envs.GridWorld(["." * 12] * 11 + ["." * 11 + "G"], slip=0.2)
    agent = fastrl.ActiveADP(maze, discount=1, seed=0).learn(5000)
    assert abs(residual(agent, agent.q)).max() < 2e-6


@pytest.mark.parametrize(
    ("exploration", "score"),
    [
        (Optimism(50, 3), lambda q, visits: np.where(visits < 3, 50, q)),
        (lambda q, visits, step: q + 1 / (1 + visits), lambda q, visits: q + 1 / (1 + visits)),
    ],
)
def test_a_solve_backs_up_the_exploration_function(exploration, score):
    mdp = envs.random_mdp(100, 3, seed=0)
    agent = fastrl.ActiveADP(mdp, discount=0.999, exploration=exploration, seed=0).learn(2000)
    assert abs(residual(agent, score(agent.q, agent.visits))).max() < 2e-6


def test_solves_fall_on_the_same_steps_after_a_checkpoint(tmp_path):
    mdp = envs.random_mdp(200, 4, seed=0)
    whole, part = (fastrl.ActiveADP(mdp, discount=0.99, epsilon=1, seed=0) for _ in range(2))
    part.learn(1234).save(tmp_path / "agent.npz")
    resumed = fastrl.ActiveADP.load(tmp_path / "agent.npz", mdp)
    assert_array_equal(resumed.learn(777).q, whole.learn(2011).q)


@pytest.mark.parametrize("method", [fastrl.ActiveADP, fastrl.PrioritizedSweeping])
@pytest.mark.parametrize("size", [-1e12, 1e12])
def test_huge_rewards_elsewhere_leave_a_corridor_alone(method, size):
    # States 0 to 4 lead to a reward of 1. The others never reach them, and never settle.
    rng, agent = np.random.default_rng(0), method(envs.Environment(45, 1), discount=0.9)
    for _ in range(20):
        for state in range(5):
            for start, end in rng.integers(5, 45, (9, 2)):
                agent.observe(start, 0, size * rng.random(), end, False)
            agent.observe(state, 0, float(state == 4), min(state + 1, 4), state == 4)
    assert_allclose(agent.values[:5], 0.9 ** np.arange(4, -1, -1), 1e-6)
