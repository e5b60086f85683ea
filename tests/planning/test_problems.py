import pickle

import gymnasium
import numpy as np
import pytest

from fastrl import MDP, value_iteration
from fastrl.envs import problems


def test_the_cliff_is_gymnasiums():
    ours, theirs = problems.cliff(), MDP.from_gymnasium(gymnasium.make("CliffWalking-v1"))
    land = np.arange(37)
    np.testing.assert_array_equal(ours.rewards[land], theirs.rewards[land])
    assert not (ours.transitions - theirs.transitions)[: 4 * 37].count_nonzero()
    np.testing.assert_array_equal(ours.start, theirs.start)


def test_a_grid_solution_prints_as_arrows_and_plots():
    from matplotlib.figure import Figure

    world = pickle.loads(pickle.dumps(problems.four_by_three()))
    solution = value_iteration(world, discount=0.999)
    assert str(solution) == "→ → → +\n↑ # ↑ -\n↑ ← ← ←"
    drawn = solution.plot(Figure().subplots()).images[0].get_array()
    assert drawn.mask.sum() == 1
    assert drawn[0, 3] == 1


@pytest.mark.parametrize(
    ("layout", "message"),
    [("..\n.", "row 1 has 1 cells"), ("S?", "'\\?' in row 0"), ("#G", "no open cell")],
)
def test_bad_layouts(layout, message):
    with pytest.raises(ValueError, match=message):
        problems.GridWorld(layout)


@pytest.mark.parametrize(
    ("discount", "expected"), [(0.9, [26.244, 29.484, 33.484]), (0.96, [74.6496, 78.1056, 82.1056])]
)
def test_forest(discount, expected):
    np.testing.assert_allclose(
        value_iteration(problems.forest(), discount=discount).values, expected
    )


def test_inventory_orders_up_to_one_level():
    policy = value_iteration(problems.inventory(), discount=0.99).policy
    low = np.flatnonzero(policy)
    np.testing.assert_array_equal(low, np.arange(len(low)))
    assert len(set(low + policy[low])) == 1


def test_a_random_mdp_follows_its_seed():
    first, again, other = (problems.random_mdp(20, 3, seed=seed) for seed in (1, 1, 2))
    assert not (first.transitions - again.transitions).count_nonzero()
    assert (first.transitions - other.transitions).count_nonzero()
    np.testing.assert_allclose(first.transitions.sum(1), 1)
