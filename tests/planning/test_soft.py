"""The logit Bellman equation."""

import mpmath
import numpy as np
import pytest
from hypothesis import given, settings, strategies as st

import fastrl
from fastrl import MDP, ConvergenceError
from fastrl.planning import solve_soft
from fastrl.reference import planning as reference


def precise(model, discount, temperature, guess):
    """The values, their scales and the probabilities, by Newton's method in 400 digits."""
    with mpmath.workdps(400):
        rows = {
            (s, a): [mpmath.mpf(x.numerator) / x.denominator for x in model.row(s, a, discount)]
            for s in model.states
            for a in model.pairs[s]
        }
        values, count = mpmath.matrix(guess.tolist()), len(guess)
        for _ in range(8):
            system, (residual, sizes), shares = (
                mpmath.eye(count),
                mpmath.zeros(2, count).tolist(),
                {},
            )
            q = {pair: mpmath.fdot(row, [*values, 1]) / temperature for pair, row in rows.items()}
            for s in model.states:
                soft = mpmath.log(sum(mpmath.exp(q[s, a]) for a in model.pairs[s]))
                residual[s] = temperature * soft - values[s]
                for a in model.pairs[s]:
                    shares[s, a] = p = mpmath.exp(q[s, a] - soft)
                    system[s, :] -= p * mpmath.matrix(rows[s, a][:-1]).T
                    sizes[s] += p * (abs(rows[s, a][-1]) + temperature * (soft - q[s, a]))
            values += mpmath.lu_solve(system, residual)
        return list(values), list(mpmath.lu_solve(system, sizes)), shares


@settings(max_examples=40, deadline=None)
@given(
    seed=st.integers(0, 2**32),
    discount=st.sampled_from([0, 0.9, 0.9999]),
    temperature=st.sampled_from([1e-12, 0.01, 1, 1e6]),
)
def test_each_value_in_many_digits(exact, random_lines, seed, discount, temperature):
    lines = random_lines(seed)
    mdp = MDP.from_transitions(*zip(*lines, strict=True))
    soft = solve_soft(mdp, discount=discount, temperature=temperature)
    values, scales, _ = precise(exact(lines), discount, temperature, soft.values)
    for found, value, scale in zip(soft.values, values, scales, strict=True):
        assert abs(found - value) <= min(soft.error_bound, 1e-8 * scale) + 1e-300
    np.testing.assert_allclose(soft.probabilities.sum(1), 1, 1e-15)


@pytest.mark.parametrize("kind", ["maze", "periodic", "sticky", "deterministic"])
def test_it_matches_reference(slow_arrays, isa, kind):
    P, R = slow_arrays(kind, 12)
    values, probabilities = reference.solve_soft(P, R, discount=0.999, temperature=0.3)
    soft = solve_soft(MDP(P, R), discount=0.999, temperature=0.3)
    np.testing.assert_allclose(soft.values, values, 1e-8)
    np.testing.assert_allclose(soft.probabilities, probabilities, 1e-5)
    assert soft.iterations < 40


def test_a_tiny_value_keeps_its_digits_beside_a_huge_one():
    mdp = MDP(np.eye(2)[[[0, 0], [1, 1]]], [[0, -200], [-1e20, -1e20]])
    soft = solve_soft(mdp, discount=0.5, temperature=1)
    np.testing.assert_allclose(soft.values, [2 * np.exp(-200), -2e20], 1e-8)
    np.testing.assert_allclose(soft.probabilities, [[1, np.exp(-200)], [0.5, 0.5]], 1e-8)


def test_a_low_temperature_gives_the_optimum():
    mdp = fastrl.envs.inventory()
    soft = solve_soft(mdp, discount=0.99, temperature=1e-9)
    np.testing.assert_allclose(soft.values, fastrl.solve(mdp, discount=0.99).values, 2e-8)
    assert not soft.probabilities[~mdp.allowed].any()


def test_a_terminal_state_has_no_choice():
    mdp = MDP(np.eye(2)[[[1, 1], [1, 1]]], [0, 5], terminal=[1])
    soft = solve_soft(mdp, discount=0.5, temperature=1)
    np.testing.assert_allclose(soft.values, [2.5 + np.log(2), 5])


def test_what_is_refused():
    forest = fastrl.envs.forest()
    with pytest.raises(ValueError, match="temperature: must be above 0"):
        solve_soft(forest, discount=0.9, temperature=0)
    with pytest.raises(ValueError, match="discount: must be below 1"):
        solve_soft(forest, discount=1)
    with pytest.raises(ConvergenceError, match="max_iterations") as stopped:
        solve_soft(forest, discount=0.9, max_iterations=1)
    assert stopped.value.last.probabilities.shape == (3, 2)
