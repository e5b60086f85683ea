import pickle

import gymnasium
import numpy as np
import pytest
import scipy.sparse

from fastrl import MDP, evaluate_policy, value_iteration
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


def test_a_stochastic_policy_shows_its_likeliest_actions():
    from matplotlib.figure import Figure

    chances = np.tile([0.1, 0.6, 0.1, 0.2], (3, 1))
    solution = evaluate_policy(problems.GridWorld("S.G"), chances, discount=1)
    assert str(solution) == "→ → G"
    assert solution.plot(Figure().subplots()).collections[0].U.tolist() == [1, 1]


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


def test_memory_is_12_bytes_an_entry_and_grows_as_the_states_do():
    small, large = (problems.random_mdp(n, 4, successors=20, seed=0) for n in (500, 5000))
    assert 12 <= large.nbytes / large.transitions.nnz < 12.6
    assert large.nbytes / small.nbytes == pytest.approx(10, rel=0.03)


def test_a_hopeless_size_is_refused():
    with pytest.raises(ValueError, match="GB of memory"):
        problems.random_mdp(10**9, 1000)
    with pytest.raises(ValueError, match="GB of memory"):
        MDP(scipy.sparse.coo_array((10**13, 10**9)), [0])
    with pytest.raises(ValueError, match="GB of memory"):
        MDP.from_action_matrices(np.broadcast_to(1.0, (2**40, 1, 1)), [0])
