"""MDPs as environments, and the discretiser."""

import gymnasium
import numpy as np
import pytest
from gymnasium.envs.toy_text import CliffWalkingEnv
from gymnasium.utils.env_checker import check_env

import fastrl
from fastrl import envs


def test_an_mdp_keeps_its_start_its_chances_and_its_time_limit():
    transitions = np.tile([0.2, 0.8], (2, 2, 1))
    mdp = fastrl.MDP(transitions, [[1, -np.inf], [2, 3]], start=[0.7, 0.3], time_limit=2)
    batch = envs.Batch(envs.from_mdp(mdp), 20_000, seed=0)
    batch.reset()
    first = batch.observation[:, 0].copy()
    assert first.mean() == pytest.approx(0.3, abs=0.01)
    assert (batch.mask == mdp.allowed[first]).all()
    batch.step(first)
    assert (batch.reward == mdp.rewards[first, first]).all()
    assert batch.observation.mean() == pytest.approx(0.8, abs=0.01)
    assert not batch.truncated.any()
    batch.step(0 * first)
    assert batch.truncated.all()
    assert not batch.terminated.any()


def test_the_cliff_matches_gymnasiums_step_for_step():
    ours, theirs = envs.make("CliffWalking-v1").to_gymnasium(), CliffWalkingEnv()
    assert ours.reset(seed=0)[0] == theirs.reset(seed=0)[0]
    for action in [*np.random.default_rng(0).integers(4, size=300).tolist(), 0, *[1] * 11, 2, 2, 2]:
        outcome = ours.step(action)[:4]
        assert outcome == theirs.step(action)[:4]
        if outcome[2]:
            break
    assert outcome[2]


def test_a_view_refuses_options_and_shows_a_learner_that_it_was_used():
    view = envs.make("CliffWalking").to_gymnasium()
    with pytest.raises(ValueError, match="options: "):
        view.reset(options={"start": 3})
    agent = fastrl.QLearning(view, discount=1, seed=0).learn(5)
    view.reset()
    assert agent.learn(1)._batch.age[0] == 1


def test_a_grid_world_passes_the_checker():
    check_env(
        envs.make("FourByThree", slip=0.1, time_limit=9).to_gymnasium(), skip_render_check=True
    )


@pytest.mark.parametrize("make", [envs.make, gymnasium.make], ids=["compiled", "python"])
def test_cells_are_those_of_digitize(make):
    edges = [[-0.02, 0, 0.03], [], np.linspace(-0.05, 0.05, 8)[1:-1], [0]]
    grid = envs.discretize(make("CartPole-v1"), [edges[0], 1, 7, 2], low=-0.05, high=0.05)
    assert grid.observations == envs.Discrete(4, 1, 7, 2)
    cells = envs.Batch(grid, seed=0)
    vectors = envs.Batch(envs.as_environment(make("CartPole-v1")), seed=0)
    for step in range(100):
        for batch in cells, vectors:
            batch.reset(only_ended=True)
            batch.step(step % 2)
        vector = vectors.observation[0]
        expected = [np.digitize(x, e) for x, e in zip(vector, edges, strict=True)]
        assert cells.observation[0].tolist() == grid.encode_observation(vector).tolist() == expected


@pytest.mark.parametrize(
    ("bins", "message"),
    [
        (5, "low, high: entry 1 runs from -inf to inf"),
        ([2, 2], "bins: must be one count or 4 items"),
        ([[1, 0], 1, 1, 1], r"bins\[0\]: must be a count or a list of increasing edges"),
        (0, r"bins\[0\]: must be at least 1"),
    ],
)
def test_a_bad_grid_is_named(bins, message):
    with pytest.raises(ValueError, match=message):
        envs.discretize(gymnasium.make("CartPole-v1"), bins)
