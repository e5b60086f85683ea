from importlib.metadata import version

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from packaging.version import Version
from scipy import sparse

import fastrl

theirs = pytest.importorskip("quantecon.markov")
ours = pytest.importorskip("fastrl.compat.quantecon")

FORMS = ["product", "dense pairs", "sparse pairs"]


def both(form, states=30, beta=0.95):
    """One random problem with forbidden actions, as ours and as the original."""
    rng = np.random.default_rng(0)
    R, Q = rng.normal(size=(states, 4)), rng.dirichlet(np.full(states, 0.05), (states, 4))
    R[::2, 1] = R[::3, 0] = -np.inf
    if form == "product":
        return [side.DiscreteDP(R.copy(), Q.copy(), beta) for side in (ours, theirs)]
    s, a = rng.permutation(np.argwhere(np.isfinite(R))).T
    rows = sparse.csr_matrix(Q[s, a]) if form == "sparse pairs" else Q[s, a]
    return [side.DiscreteDP(R[s, a], rows, beta, s, a) for side in (ours, theirs)]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("method", ["vi", "pi", "mpi"])
def test_a_solve_agrees_after_every_kind_of_edit(form, method):
    pair = both(form)

    def edit_R(ddp):
        ddp.R[:5] += 3

    def edit_Q(ddp):
        ddp.Q[:3] = ddp.Q[3:6]

    def rebind(ddp):
        ddp.R, ddp.Q, ddp.beta = 2 * ddp.R, ddp.Q[::-1], 0.8

    for edit in repr, edit_R, edit_Q, rebind:
        for ddp in pair:
            edit(ddp)
        found, exact = pair[0].solve(method, epsilon=1e-7), pair[1].solve("pi")
        assert_allclose(found.v, exact.v, 0, 1e-11 if method == "pi" else 5e-8)
        assert_array_equal(found.sigma, exact.sigma)
        assert abs(found.mc.P - exact.mc.P).max() == 0
    assert found.keys() == pair[1].solve(method).keys()


def test_the_default_cap_stops_nothing_and_a_given_one_raises():
    arguments = [[1.0], [0.0]], np.eye(2)[:, None], 0.999
    assert theirs.DiscreteDP(*arguments).solve("vi").v[0] < 250
    ddp = ours.DiscreteDP(*arguments)
    assert_allclose(ddp.solve("vi").v, [1000, 0], 0, 5e-4)
    with pytest.raises(fastrl.ConvergenceError, match="max_iter") as caught:
        ddp.solve("vi", max_iter=10)
    assert_allclose(caught.value.last.v, theirs.DiscreteDP(*arguments).solve("vi", max_iter=10).v)
    ddp.max_iter = 10
    with pytest.raises(fastrl.ConvergenceError):
        ddp.solve("vi")


@pytest.mark.parametrize("method", ["vi", "pi", "mpi"])
def test_a_cap_that_was_enough_for_the_original_is_enough(method):
    ddp, original = both("product")
    needed = original.solve(method).num_iter
    assert_allclose(ddp.solve(method, max_iter=needed).v, original.solve().v, 0, 5e-4)


@pytest.mark.slow
def test_a_simplex_method_that_is_cut_short_raises():
    ddp, _ = both("product")
    with pytest.raises(fastrl.ConvergenceError):
        ddp.solve("lp", max_iter=ddp.num_states + 1)


def test_an_epsilon_under_rounding_gets_the_best_there_is():
    ddp, original = both("product")
    assert_allclose(ddp.solve("vi", epsilon=1e-30).v, original.solve().v, 1e-12)


@pytest.mark.parametrize("states", [30, 260])
@pytest.mark.parametrize("form", FORMS)
def test_backward_induction_and_policy_evaluation_agree(form, states):
    ddp, original = both(form, states)
    for final in None, 2.0, np.arange(states):
        (values, policy), expected = (
            side.backward_induction(ddp, 20, final) for side in (ours, theirs)
        )
        assert_allclose(values, expected[0], 1e-12, 1e-12)
        assert_array_equal(policy, expected[1])
    assert_allclose(ddp.evaluate_policy(policy[0]), original.evaluate_policy(policy[0]), 1e-11)


@pytest.mark.parametrize("horizon", [3, 20])
def test_a_forbidden_final_state_gives_no_nan(horizon):
    R, Q = np.array([[0.0, 1.0], [0.0, 1.0]]), np.array([np.eye(2)] * 2)  # An action picks a state.
    ddp, final = ours.DiscreteDP(R, Q, 0.5), [0, -np.inf]
    with pytest.raises(ValueError, match="v_term"):
        ours.backward_induction(ddp, horizon, final)
    _, policy = ours.backward_induction(ddp.to_sa_pair_form(), horizon, final)
    assert policy[:, 0].tolist() == [1] * (horizon - 1) + [0]


@pytest.mark.parametrize("states", [30, 260])
@pytest.mark.parametrize("form", FORMS)
def test_an_infeasible_policy_has_no_value(form, states):
    with pytest.raises(ValueError, match="sigma: must be a feasible action, not 1 at index 0"):
        both(form, states)[0].evaluate_policy(np.ones(states, int))


@pytest.mark.skipif(Version(version("quantecon")) < Version("0.13"), reason="it has no labels")
def test_labels_reach_the_result():
    labels = {"state_values": [10, 20], "action_values": ["rest", "work"]}
    result = ours.DiscreteDP([[0, 1], [1, 0]], [np.eye(2)] * 2, 0.5, **labels).solve()
    assert result.sigma_values.tolist() == ["work", "rest"]
    assert result.mc.state_values.tolist() == [10, 20]


def test_an_action_with_a_penalty_may_have_an_empty_row():
    ddp, original = pair = both("product")
    for each in pair:
        each.R[:, 3], each.Q[:, 3] = -1e10, 0
    assert_allclose(ddp.solve().v, original.solve().v, 1e-9)
    ddp.Q[0, 2] *= 2
    with pytest.raises(ValueError, match="state 0, action 2"):
        ddp.solve()


def test_a_conversion_keeps_the_fast_class():
    pairs = both("product")[0].to_sa_pair_form()
    assert type(pairs) is type(pairs.to_product_form()) is ours.DiscreteDP


def test_a_rebinding_of_the_wrong_shape_is_named():
    ddp, _ = both("product")
    ddp.Q = ddp.Q.transpose(1, 0, 2)
    with pytest.raises(ValueError, match="R, Q: must have shapes"):
        ddp.solve()


@pytest.mark.parametrize("method", ["vi", "pi", "mpi"])
@pytest.mark.parametrize("penalty", [-1e15, 1e40])
def test_a_huge_state_spoils_no_other(method, penalty):
    plain, original = both("product")
    Q = np.pad(plain.Q, [(0, 1), (0, 0), (0, 1)])
    Q[-1, :, -1] = 1
    found = ours.DiscreteDP(np.vstack([plain.R, [penalty] * 4]), Q, 0.95).solve(method)
    exact = original.solve()
    assert_allclose(found.v[:-1], exact.v, 0, 1e-9 if method == "pi" else 5e-4)
    assert_allclose(found.v[-1], 20 * penalty, 1e-10)
    assert_array_equal(found.sigma[:-1], exact.sigma)


@pytest.mark.slow
def test_the_simplex_method_is_right_in_small_units():
    ddp, original = both("product")
    ddp.R *= 1e-9
    assert_allclose(ddp.solve("lp").v, 1e-9 * original.solve().v, 1e-8)


def test_a_subclass_is_solved_by_its_own_operator():
    def taxed(base):
        class Taxed(base):
            def bellman_operator(self, v, Tv=None, sigma=None):
                return super().bellman_operator(v - 1, Tv, sigma)

        plain = both("product", beta=0.99)[0]
        return Taxed(plain.R, plain.Q, plain.beta)

    ddp, original = taxed(ours.DiscreteDP), taxed(theirs.DiscreteDP)
    assert_allclose(ddp.solve("vi").v, original.solve("vi", max_iter=10**4).v)
    assert_allclose(ours.backward_induction(ddp, 20)[0], theirs.backward_induction(original, 20)[0])
    with pytest.raises(fastrl.ConvergenceError, match="max_iter"):
        ddp.solve("vi", max_iter=10)
