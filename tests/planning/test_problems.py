import pickle
import tracemalloc

import gymnasium
import numpy as np
import pytest
import scipy.sparse

from fastrl import MDP, evaluate_policy, value_iteration
from fastrl.envs import problems
from fastrl.planning import simulate


def test_the_cliff_is_gymnasiums():
    ours, theirs = problems.cliff(), MDP.from_gymnasium(gymnasium.make("CliffWalking"))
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


def walk_by_hand(layout, slip, pays):
    """The probability of going on (S, 4, S), and each outcome's probability times its reward."""
    cells = "".join(layout)
    starts = [i for i, cell in enumerate(cells) if cell == ("S" if "S" in cells else ".")]
    onward, earned = np.zeros((2, len(cells), 4, len(cells)))
    width = len(layout[0])
    for state, action in np.ndindex(len(cells), 4):
        if cells[state] not in ".S":
            continue
        for turn, p in (0, 1 - slip), (1, slip / 2), (3, slip / 2):
            down, right = [(-1, 0), (0, 1), (1, 0), (0, -1)][(action + turn) % 4]
            row, column = state // width + down, state % width + right
            inside = 0 <= row < len(layout) and 0 <= column < width
            after = row * width + column if inside and layout[row][column] != "#" else state
            landings = starts if cells[after] in pays else [after]
            onward[state, action, landings] += p / len(landings) * (cells[after] != "G")
            earned[state, action, landings] += p / len(landings) * pays.get(cells[after], -1)
    return onward, earned


@pytest.mark.parametrize("slip", [0, 0.4, 1])
@pytest.mark.parametrize("first_row", ["..T.", "S.T.", "S.TS"])
def test_a_trap_leads_to_any_start(first_row, slip):
    layout, pays = [first_row, "#U.T", "..TG"], {"T": -5, "U": -9}
    world = pickle.loads(pickle.dumps(problems.GridWorld(layout, traps=pays, slip=slip)))
    onward, earned = walk_by_hand(layout, slip, pays)
    np.testing.assert_allclose(world.transitions.toarray(), onward.reshape(48, 12), 1e-14)
    np.testing.assert_allclose(world.rewards, earned.sum(-1), 1e-14)

    bonus = np.broadcast_to(np.arange(12.0) % 11, onward.shape)  # The exit pays none.
    np.testing.assert_allclose(world.with_rewards(bonus).rewards[0], (onward * bonus).sum(-1)[0])
    for mdp in world.with_rewards(world.rewards), world:
        path = simulate(mdp, np.full((12, 4), 0.25), 200_000, seed=0)
        visits, counts, paid = np.zeros((12, 4, 1)), *np.zeros((2, *onward.shape))
        np.add.at(visits, (path.state, path.action), 1)
        np.add.at(counts, (path.state, path.action, path.next_state), ~path.terminated)
        assert (abs(counts - visits * onward) <= 5 * np.sqrt(visits * onward)).all()
    np.add.at(paid, (path.state, path.action, path.next_state), path.reward)
    assert (abs(paid - visits * earned) <= 20 * np.sqrt(visits * abs(earned))).all()


@pytest.mark.parametrize("slip", [0, 0.2])
def test_traps_take_memory_of_the_order_of_the_model(slip):
    tracemalloc.start()
    world = problems.GridWorld(["." * 50] * 49 + ["T" * 49 + "G"], traps={"T": -9}, slip=slip)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4 * world.nbytes < (24e6 if slip else 2.4e6)


def test_a_grid_with_too_many_ways_back_is_refused():
    with pytest.raises(ValueError, match=r"starts needs .* GB"):
        problems.GridWorld([".T" * 300] * 600, traps={"T": -9}, slip=0.2)


def test_new_rewards_cannot_move_cars_that_are_not_there():
    rental = problems.car_rental(max_cars=2, max_move=1)
    with pytest.raises(ValueError, match=r"state \(0, 0\), action 0 is forbidden"):
        rental.with_rewards(np.zeros((9, 3)))
