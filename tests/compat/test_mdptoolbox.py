# ruff: noqa: NPY002
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import fastrl
from fastrl.compat.mdptoolbox import error, example, mdp

SOLVERS = [
    mdp.ValueIteration,
    mdp.ValueIterationGS,
    mdp.PolicyIteration,
    mdp.PolicyIterationModified,
]
P, R = example.forest()
FOREST_VALUES = 26.244, 29.484, 33.484  # At discount 0.9.


@pytest.fixture(autouse=True)
def global_seed():
    before = np.random.get_state()
    np.random.seed(0)
    yield
    np.random.set_state(before)


def ran(solver):
    solver.run()
    return solver


def seeded(function, *args, **options):
    np.random.seed(1)
    return function(*args, **options)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("is_sparse", [False, True])
def test_values_are_the_optimal_ones(solver, is_sparse):
    found = ran(solver(*example.forest(is_sparse=is_sparse), 0.9))
    assert_allclose(found.V, FOREST_VALUES, 0, 1e-12 if solver is mdp.PolicyIteration else 0.005)
    assert (type(found.V), found.policy, found.S, found.A) == (tuple, (0, 0, 0), 3, 2)
    assert pickle.loads(pickle.dumps(found)).V == found.V


@pytest.mark.parametrize("solver", SOLVERS)
def test_the_forks_arguments_and_statistics(solver):
    found = solver(P, R, gamma=0.9, skip_check=True)
    stats = found.run()
    assert stats is found.run_stats
    assert [stat["Iteration"] for stat in stats] == list(range(1, found.iter + 1))
    assert (stats[0]["Max V"], stats[0]["Error"]) == (4, 4)
    assert_allclose([stats[-1]["Max V"], stats[-1]["Mean V"]], [max(found.V), np.mean(found.V)])
    assert 0 < stats[0]["Time"] <= stats[-1]["Time"] <= found.time


def test_options_take_effect(capsys):
    solver = mdp.ValueIterationGS(P, R, 0.5, epsilon=1e-20, run_stat_frequency=10)
    solver.gamma = 0.9
    assert [stat["Iteration"] for stat in solver.run()][:2] == [10, 20]
    assert_allclose(solver.V, FOREST_VALUES, 1e-12)
    assert not capsys.readouterr().out
    solver = mdp.ValueIteration(P, R, 0.9, initial_value=np.array(FOREST_VALUES))
    solver.setVerbose()
    assert ran(solver).iter == len(capsys.readouterr().out.splitlines()) == 1
    assert_allclose(ran(mdp.PolicyIteration(P, R, 0.9, [1, 1, 1], eval_type=1)).V, FOREST_VALUES)


def test_what_the_originals_let_one_assign_takes_effect():
    solver = mdp.ValueIteration(P, R, 0.9, epsilon=0.9)
    assert solver.thresh == pytest.approx(0.1)
    solver.thresh = 1e-12
    assert solver.epsilon == pytest.approx(9e-12)
    learner = ran(mdp.QLearning(P, R, 0.9))
    assert ran(learner).run_stats[0]["Alpha"] == pytest.approx(3**-0.5)
    learner.alpha = 0.25
    assert ran(learner).run_stats[0]["Alpha"] == 0.25


def test_every_form_of_reward():
    dense, on_moves = example.rand(6, 3)
    expected = np.einsum("ast,ast->sa", dense, on_moves)
    answer = ran(mdp.PolicyIteration(dense, expected, 0.9))
    assert_array_equal(answer.R, expected.T)
    forms = [np.asarray, np.ndarray.tolist, lambda x: [sparse.csr_array(m) for m in x]]
    for transitions in forms:
        for reward in forms:
            found = ran(mdp.PolicyIteration(transitions(dense), reward(on_moves), 0.9))
            assert_allclose(found.V, answer.V)
    assert_allclose(ran(mdp.PolicyIteration(dense, [2] * 6, 0.9)).V, 20)
    as_matrices = [m.view(np.matrix) for m in dense], expected.view(np.matrix)
    assert_allclose(ran(mdp.PolicyIteration(*as_matrices, 0.9)).V, answer.V)


def test_a_cap_on_policy_iteration_raises():
    stay, advance = np.eye(30), np.eye(30)[[*range(1, 30), 29]]
    solver = mdp.PolicyIteration([stay, advance], stay[-1], 0.99, max_iter=5)
    with pytest.raises(fastrl.ConvergenceError, match="max_iter"):
        solver.run()


def test_without_a_discount_values_are_totals_or_an_error():
    assert_allclose(ran(mdp.ValueIteration([[[0.999, 0.001], [0, 1]]], [1, 0], 1)).V, [1000, 0])
    with pytest.raises(ValueError, match="infinite"):
        mdp.ValueIteration(P, R, 1).run()


def test_an_unchecked_row_may_leak():
    assert_allclose(ran(mdp.PolicyIteration(P * 0.9, R, 1, skip_check=True)).V, FOREST_VALUES)


def test_the_average_reward_even_of_a_periodic_chain():
    found = ran(mdp.RelativeValueIteration(P, R))
    assert (found.average_reward, found.policy) == (pytest.approx(3.24, abs=0.005), (0, 0, 0))
    assert_allclose(found.V, [-4.36, -0.76, 3.24], 0, 0.02)
    swap = ran(mdp.RelativeValueIteration([[[0, 1], [1, 0]]], [0, 1]))
    assert swap.average_reward == pytest.approx(0.5, abs=0.005)
    with pytest.raises(ValueError, match="0 from state 0, and 1 from state 1"):
        ran(mdp.RelativeValueIteration([np.eye(2)], [0, 1]))


def test_a_finite_horizon():
    found = ran(mdp.FiniteHorizon(P, R, 0.9, 2, h=[0, 0, 0]))
    assert_allclose(found.V, [[0.81, 0, 0], [3.24, 1, 0], [7.24, 4, 0]])
    assert found.policy.tolist() == [[0, 0], [0, 1], [0, 0]]


@pytest.mark.parametrize(
    ("kind", "arguments"),
    [
        (error.StochasticError, (P * 0.9, R, 0.9)),
        (error.NonNegativeError, (2 * P - P[::-1], R, 0.9)),
        (error.SquareError, (P[:, :2], R, 0.9)),
        (error.InvalidError, (P[0], R, 0.9)),
        (error.InvalidError, (P, R.T, 0.9)),
        (error.InvalidError, (P, P[:1], 0.9)),
        (error.InvalidError, (P, R * np.nan, 0.9)),
        (error.InvalidError, (None, R, 0.9)),
        (error.InvalidError, ([], R, 0.9)),
        (error.InvalidError, (P[:, :0, :0], R[:0], 0.9)),
        (AssertionError, (P, R, 1.1)),
        (AssertionError, (P, R, 0.9, 0)),
        (TypeError, (P, R)),
    ],
)
def test_bad_arguments_raise_the_toolboxs_errors(kind, arguments):
    with pytest.raises(kind, match=r"^(transitions|reward|discount|epsilon)"):
        mdp.ValueIteration(*arguments)


def test_q_learning_finds_the_optimum():
    found = ran(mdp.QLearning(P, R, 0.9, 300_000))
    assert_allclose(found.V, FOREST_VALUES, 0.05)
    assert (found.policy, len(found.mean_discrepancy)) == ((0, 0, 0), 3000)


def test_q_learning_records_each_step_under_the_forks_schedules():
    steps = []

    def restart_when_old(*step):
        steps.append(step)
        return step[2] == 2

    found = mdp.QLearning(P, R, 0.9, 0.5, 0.999, 0.01, iter_callback=restart_when_old)
    q = np.zeros((3, 2))
    for n, (stat, (s, a, after)) in enumerate(zip(found.run(), steps, strict=True)):
        alpha = max(0.5 * 0.999**n, 0.01)
        change = alpha * (R[s, a] + 0.9 * q[after].max() - q[s, a])
        q[s, a] += change
        if n % 97 == 0:
            shown = [stat[key] for key in ("State", "Action", "Error", "Alpha", "Epsilon", "Max V")]
            assert_allclose(shown, [s, a, abs(change), alpha, max(0.99**n, 0.1), q.max()], 1e-6)
    assert_allclose(found.Q, q)


def test_ctrl_c_stops_q_learning(interrupt):
    mdp.QLearning(P, R, 0.9).run()
    interrupt(mdp.QLearning(P, R, 0.9, n_iter=10**10).run)


@pytest.mark.parametrize(
    ("name", "args"),
    [
        ("small", ()),
        ("forest", (5, 3, 1, 0.2)),
        ("forest", (2, 3, 1, 0.2, True)),
        ("rand", (4, 3)),
        ("rand", (4, 3, True)),
        ("rand", (4, 3, False, np.tri(4))),
    ],
)
def test_examples_are_the_originals(name, args):
    theirs = pytest.importorskip("mdptoolbox.example")
    found, expected = (seeded(getattr(side, name), *args) for side in (example, theirs))
    for a, b in zip([*found[0], *found[1]], [*expected[0], *expected[1]], strict=True):
        assert type(a) is type(b)
        assert abs(a - b).max() < 1e-15


@pytest.mark.parametrize(
    ("package", "options"),
    [("mdptoolbox", {}), ("hiive.mdptoolbox", {"alpha_decay": 0.999, "epsilon_min": 0.3})],
)
def test_a_seed_gives_the_originals_q_table(package, options):
    theirs, problem = pytest.importorskip(f"{package}.mdp"), example.rand(10, 3)
    found, expected = (seeded(ran, s.QLearning(*problem, 0.9, **options)) for s in (mdp, theirs))
    assert_allclose(found.Q, expected.Q, 1e-9)
    if not options:
        assert_allclose(found.mean_discrepancy, expected.mean_discrepancy, 1e-9)
        return
    for index in 0, 500, -1:
        same_time = {"Time": 0}
        stat = found.run_stats[index] | same_time
        assert stat == pytest.approx(expected.run_stats[index] | same_time)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("penalty", [-1e15, 1e30])
def test_a_huge_state_spoils_no_other(solver, penalty):
    transitions = np.pad(P, [(0, 0), (0, 1), (0, 1)])
    transitions[:, 3, 3] = 1
    found = ran(solver(transitions, np.vstack([R, [penalty] * 2]), 0.9))
    assert_allclose(found.V[:3], FOREST_VALUES, 0, 1e-9 if solver is mdp.PolicyIteration else 0.005)
    assert found.policy[:3] == (0, 0, 0)


def test_an_average_is_right_beside_a_huge_state():
    transitions = np.pad(P, [(0, 0), (0, 1), (0, 1)])
    transitions[:, 3, 0] = 1
    found = ran(mdp.RelativeValueIteration(transitions, np.vstack([R, [-1e18] * 2])))
    assert found.average_reward == pytest.approx(3.24, abs=0.005)


def test_transitions_edited_before_the_run_count():
    transitions, stormy = P.copy(), example.forest(p=0.8)[0]
    solver, learner = mdp.PolicyIteration(transitions, R, 0.9), mdp.QLearning(transitions, R, 0.9)
    transitions[:] = stormy
    assert_allclose(ran(solver).V, ran(mdp.PolicyIteration(stormy, R, 0.9)).V)
    with pytest.raises(ValueError, match="edited after construction"):
        learner.run()


def test_a_replaced_step_is_refused():
    class Cautious(mdp.ValueIteration):
        def _bellmanOperator(self, V=None):
            return np.zeros(self.S), np.zeros(self.S)

    with pytest.raises(TypeError, match="_bellmanOperator"):
        Cautious(P, R, 0.9).run()
