"""Models in which the next level is chosen."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings, strategies as st

import fastrl
from fastrl import MDP, planning
from fastrl.reference import planning as reference

LEVELS, SHOCKS = 23, 5


def looked_up(level, shock, choice, table):
    return table[level, shock, choice]


def savings(level, shock, choice, params):
    spent = 1.03 * params.assets[level] + params.income[shock] - params.assets[choice]
    return -(spent**-params.power) if spent > 0 else -np.inf


def random_problem(seed, kind):
    rng = np.random.default_rng(seed)
    level, shock, choice = np.ogrid[:LEVELS, :SHOCKS, :LEVELS]
    spent = level + rng.uniform(0.1, 2) * (1 + shock) - choice
    smooth = np.where(spent > 0, np.log(spent.clip(1e-9)), -np.inf)
    noise = rng.normal(size=spent.shape)
    table = {
        "monotone": smooth,
        "falling": smooth[::-1],
        "fixed cost": smooth - 0.4 * (choice != level),
        "noise": noise,
        "holes": np.where((rng.random(noise.shape) < 0.7) & (choice != level), -np.inf, noise),
        "penalties": np.where(spent > 0, noise, -1e12),
        "many sizes": -abs(noise) * 1e-3**level - 1e30 * (choice < level),
    }[kind]
    shocks = rng.dirichlet(np.ones(SHOCKS), SHOCKS) * (rng.random((SHOCKS, SHOCKS)) < 0.7)
    shocks += np.eye(SHOCKS)
    return table.copy(), shocks / shocks.sum(1, keepdims=True)


def both_forms(table, shocks):
    rows = np.kron(np.eye(LEVELS), shocks).reshape(LEVELS, SHOCKS, -1).swapaxes(0, 1)
    stored = MDP(np.tile(rows, (LEVELS, 1, 1)), table.reshape(-1, LEVELS))
    return MDP.from_choices(looked_up, levels=LEVELS, shocks=shocks, params=table), stored


KINDS = "monotone", "falling", "fixed cost", "noise", "holes", "penalties", "many sizes"


@pytest.mark.parametrize("kind", KINDS)
@settings(max_examples=6, deadline=None)
@given(seed=st.integers(0, 2**32), discount=st.sampled_from([0, 0.5, 0.96, 0.9999]))
def test_any_reward_is_solved_state_by_state(kind, seed, discount):
    mdp, stored = both_forms(*random_problem(seed, kind))
    found = fastrl.solve(mdp, discount=discount)
    best = fastrl.policy_iteration(stored, discount=discount)
    sizes = stored.with_rewards(np.where(stored.allowed, abs(stored.rewards), -np.inf))
    scales = fastrl.evaluate_policy(sizes, best.policy, discount=discount).values
    earned = fastrl.evaluate_policy(mdp, found.policy, discount=discount).values
    assert (abs(np.array([found.values, earned]) - best.values) <= 2e-8 * scales).all()
    assert abs(found.values - best.values).max() <= found.error_bound + best.error_bound


@pytest.mark.parametrize("kind", ["monotone", "falling"])
def test_a_monotone_model_takes_one_full_backup(kind):
    mdp, _ = both_forms(*random_problem(0, kind))
    solution = fastrl.solve(mdp, discount=0.96)
    assert solution.iterations == 1
    assert solution.method.startswith("monotone_search")


def test_a_backup_matches_reference(isa, threads):
    table, shocks = random_problem(1, "holes")
    mdp, values = both_forms(table, shocks)[0], np.random.default_rng(0).random((LEVELS, SHOCKS))
    q = reference.choices_q_values(table, shocks, values, discount=0.9)
    found = fastrl.bellman(mdp, values, discount=0.9)
    np.testing.assert_allclose(found.reshape(mdp.shape), q.max(2), 0, 1e-14)


def test_every_planner_takes_it(tmp_path):
    mdp, stored = both_forms(*random_problem(2, "fixed cost"))
    policy = fastrl.solve(stored, discount=0.9).policy
    mdp.save(tmp_path / "choices.npz")
    calls = [
        lambda m: fastrl.value_iteration(m, discount=0.9, gauss_seidel=True).q_values,
        lambda m: fastrl.policy_iteration(m, discount=0.9).values,
        lambda m: fastrl.solve(m, discount=1 - 1e-9).values,
        lambda m: planning.finite_horizon(m, discount=1, horizon=4).values,
        lambda m: planning.average_reward(m).gains,
        lambda m: planning.solve_soft(m, discount=0.9).probabilities,
        lambda m: planning.stationary_distribution(m, policy),
        lambda m: planning.simulate(m, policy, 50, seed=0).action,
    ]
    for call in calls:
        np.testing.assert_allclose(call(mdp), call(stored), 1e-7, 1e-7)
    for copy in pickle.loads(pickle.dumps(mdp)), MDP.load(tmp_path / "choices.npz"):
        assert copy.shape == (LEVELS, SHOCKS)
        np.testing.assert_array_equal(copy.rewards, stored.rewards)


def test_the_growth_model_has_its_closed_form():
    """Brock and Mirman: with log utility, a share alpha * discount of the output is saved."""

    def utility(level, shock, choice, params):
        spent = params.output[level, shock] - params.capital[choice]
        return np.log(spent) if spent > 0 else -np.inf

    capital = np.linspace(0.05, 0.4, 700)
    output = capital[:, None] ** 0.3 * [0.9, 1.1]
    params = {"capital": capital, "output": output}
    mdp = MDP.from_choices(utility, levels=700, shocks=[[0.8, 0.2], [0.3, 0.7]], params=params)
    frame = fastrl.solve(mdp, discount=0.95).to_frame()
    saved = capital[frame.action.unstack("shock")]
    np.testing.assert_allclose(saved, 0.3 * 0.95 * output, 0, capital[1] - capital[0])


def test_nothing_of_the_size_of_the_pairs_is_stored():
    params = {"assets": np.linspace(0, 20, 4000), "income": np.array([1, 2.0]), "power": 1}
    mdp = MDP.from_choices(savings, levels=4000, shocks=np.full((2, 2), 0.5), params=params)
    planning.stationary_distribution(MDP([[1]], [0]), [0])  # Loads SciPy.
    tracemalloc.start()
    policy = fastrl.solve(mdp, discount=0.96).policy
    shares = planning.stationary_distribution(mdp, policy)
    steps = planning.simulate(mdp, policy, 100, start=(7, 1), seed=0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak + mdp.nbytes < 4000**2 / 2
    assert shares.sum() == pytest.approx(1)
    assert steps.state[0] == 15
    np.testing.assert_array_equal(steps.next_state // 2, policy[steps.state])


def test_shocks_are_read_by_their_labels():
    table, shocks = random_problem(3, "monotone")
    frame = pd.DataFrame(shocks, list("abcde"), list("abcde"))[list("ebcda")]
    mdp = MDP.from_choices(looked_up, levels=LEVELS, shocks=frame, params=table)
    assert (mdp.transitions != both_forms(table, shocks)[0].transitions).nnz == 0


def test_errors_name_the_place():
    table, shocks = random_problem(4, "monotone")
    mdp = both_forms(table, shocks)[0]
    with pytest.raises(ValueError, match=r"state \(0, 0\), action 22 is forbidden"):
        fastrl.evaluate_policy(mdp, np.full(mdp.shape, 22), discount=0.9)
    for bad in np.nan, np.inf:
        table[6, 2, 21] = bad  # Far from any choice that a monotone search would try.
        with pytest.raises(ValueError, match=f"is {bad} at level 6, shock 2, choice 21"):
            fastrl.solve(mdp.with_params(table), discount=0.9)
    table[6, 2] = -np.inf
    with pytest.raises(ValueError, match="-inf for every choice at level 6, shock 2"):
        fastrl.solve(mdp.with_params(table), discount=0.9)
    with pytest.raises(IndexError, match="level 22, shock 0"):
        fastrl.solve(mdp.with_params(table[:22]), discount=0.9)
    with pytest.raises(ValueError, match="shocks: each row must sum to 1"):
        MDP.from_choices(looked_up, levels=3, shocks=shocks.T, params=table)
