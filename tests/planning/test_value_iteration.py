import gymnasium
import numpy as np
import pytest

from fastrl import MDP, ConvergenceError, value_iteration
from fastrl.envs.problems import car_rental
from fastrl.reference import planning as reference

SWAP = MDP([[[0, 1]], [[1, 0]]], [1, 0])  # Periodic, so it converges no faster than the discount.


@pytest.mark.parametrize("longest", [2, 25, 60])
def test_matches_reference(isa, threads, random_arrays, longest):
    P, R = random_arrays(3, 60, 30, longest, forbidden=0.1)
    values, policy = reference.value_iteration(P, R, discount=0.95, tol=1e-11)
    solution = value_iteration(MDP(P, R), discount=0.95, tol=1e-9)
    assert abs(solution.values - values).max() <= solution.error_bound + 1e-11 <= 1.01e-9
    np.testing.assert_array_equal(solution.policy, policy)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("FrozenLake-v1", (0.068890905, 0.542025932)),
        ("FrozenLake8x8-v1", (0.006411114, 0.414640362)),
        ("CliffWalking", (-7.458134172, -12.247897700)),
        ("Taxi", (-1.263323099, 6.327464315)),
    ],
)
def test_gymnasium_start_values(name, expected):
    mdp = MDP.from_gymnasium(gymnasium.make(name))
    found = [mdp.start @ value_iteration(mdp, discount=d, tol=1e-10).values for d in (0.9, 0.99)]
    np.testing.assert_allclose(found, expected, 0, 1e-9)


def test_car_rental():
    values = value_iteration(car_rental(), discount=0.9, tol=1e-8).values
    np.testing.assert_allclose(values[[0, -1]], [421.414063, 636.989607], 0, 1e-6)


@pytest.mark.parametrize("actions", [2, 4, 7, 30, 71])
def test_ties_go_to_the_first_action(isa, actions):
    R = np.random.default_rng(0).random((40, actions)) < 3 / (3 + actions)
    stay = np.repeat(np.eye(40)[:, None], actions, 1)
    np.testing.assert_array_equal(value_iteration(MDP(stay, R), discount=0.5).policy, R.argmax(1))


def spread_over(states, rows):
    """Rows of probabilities that are long and all different, so that sweeps skip poor actions."""
    return np.random.default_rng(0).dirichlet(np.ones(states), rows)


def test_an_action_that_trails_for_long_is_still_found():
    """Ten poor states may pay 8 to join ten that earn 1 a step, which is worth 9."""
    P, R = np.zeros((20, 3, 20)), np.zeros((20, 3))
    P[:10, :2, :10], P[10:, :, 10:] = spread_over(10, (10, 2)), spread_over(10, (10, 3))
    P[:10, 2, 10:], R[:10, 2], R[10:] = spread_over(10, 10), -8, 1
    values = value_iteration(MDP(P, R), discount=0.9).values
    np.testing.assert_allclose(values, np.repeat([1, 10], 10))


def test_going_on_overtakes_quitting_though_all_values_rise_together():
    """Each state may quit for 5, or go on for 1 a step, which is worth 10."""
    state, action, after = np.indices((20, 3, 20)).reshape(3, -1)
    quits, probability = action == 0, spread_over(20, 60).ravel()
    mdp = MDP.from_transitions(state, action, after, probability, np.where(quits, 5, 1), quits)
    np.testing.assert_allclose(value_iteration(mdp, discount=0.9).values, 10)


def test_all_zero_rewards(random_arrays):
    mdp = MDP(random_arrays(0, 5, 2, 3)[0], np.zeros(5))
    solution = value_iteration(mdp, discount=0.99, initial=np.arange(5))
    assert (solution.values.tolist(), solution.error_bound) == ([0] * 5, 0)


@pytest.mark.parametrize("unit", [1e-12, 1e12])
def test_units_do_not_matter(random_arrays, unit):
    P, R = random_arrays(0, 50, 4, 3)
    plain, scaled = (value_iteration(MDP(P, r), discount=0.99) for r in (R, R * unit))
    np.testing.assert_array_equal(scaled.policy, plain.policy)
    assert scaled.error_bound <= 1e-8 * abs(scaled.values).max()


def test_a_cap_raises_with_the_textbook_iterate(random_arrays):
    P, R = random_arrays(0, 30, 5, 20)
    with pytest.raises(ConvergenceError, match="max_iterations=4") as raised:
        value_iteration(MDP(P, R + 50), discount=0.99, max_iterations=4)
    values = np.zeros(30)
    for _ in range(4):
        values = reference.bellman(P, R + 50, values, discount=0.99)
    last, optimum = raised.value.last, reference.value_iteration(P, R + 50, discount=0.99)[0]
    np.testing.assert_allclose(last.values, values, 1e-14)
    assert abs(last.values - optimum).max() <= last.error_bound


def test_a_tolerance_under_the_floor_is_refused_at_once():
    with pytest.raises(ConvergenceError, match=r"rounding floor .*\de-") as raised:
        value_iteration(SWAP, discount=0.99999, tol=1e-14)
    assert raised.value.last.iterations < 5


def test_values_that_overflow_are_refused():
    with pytest.raises(ValueError, match="overflow"):
        value_iteration(MDP([[[1]]], [1e308]), discount=0.9)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"discount": -0.1}, "discount: must be at least 0"),
        ({"tol": 0}, "tol: must be positive"),
        ({"initial": [0, np.inf]}, "initial: must be finite"),
        ({"max_iterations": 0}, "max_iterations: must be at least 1"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises(ValueError, match=message):
        value_iteration(SWAP, **{"discount": 0.9} | options)


def test_stops_on_ctrl_c(interrupt):
    interrupt(lambda: value_iteration(SWAP, discount=1 - 1e-8))


def test_prints_only_when_asked(capsys):
    value_iteration(SWAP, discount=0.5)
    assert capsys.readouterr() == ("", "")
    value_iteration(SWAP, discount=0.5, progress=True)
    assert "bound" in capsys.readouterr().err
