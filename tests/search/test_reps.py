import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy import optimize

import fastrl
from fastrl.reference import search as reference
from fastrl.search import REPS, Rollouts, reps_weights


def bowl(x):
    """The best point is (3, 4), and within the unit circle (0.6, 0.8)."""
    return -((x - [3, 4]) ** 2).sum(axis=1), (x**2).sum(axis=1)


def problem(seed, count=50):
    rng = np.random.default_rng(seed)
    returns = rng.normal(size=count)
    return returns, returns + rng.normal(size=count)


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize(("kl", "bound"), [(0.05, 0.1), (0.5, -0.3), (1.5, 0), (0.5, 100)])
def test_weights_match_the_minimum_of_the_dual(seed, kl, bound):
    returns, costs = problem(seed)
    found = reps_weights(returns, costs, kl=kl, bound=bound)
    expected = reference.reps_weights(returns, costs, kl=kl, bound=bound)
    np.testing.assert_allclose(found.weights, expected, atol=1e-6)
    assert found.feasible
    assert found.kl == pytest.approx(kl, rel=1e-9)
    assert found.weights @ costs < bound + 1e-11


@pytest.mark.parametrize("seed", range(20))
def test_with_kl_to_spare_the_weights_solve_a_linear_programme(seed):
    returns, costs = np.round(problem(seed, 12), seed % 3)  # With ties.
    bound = np.quantile(costs, seed % 4 / 4)
    found = reps_weights(returns, costs, kl=10, bound=bound)
    best = optimize.linprog(-returns, [costs], [bound], [np.ones(12)], [1])
    assert found.feasible
    assert found.weights @ returns == pytest.approx(-best.fun, abs=1e-9)
    assert found.weights @ costs < bound + 1e-11


def test_a_rate_of_zero_leaves_plain_reps_on_the_safe_samples():
    returns, costs = problem(0)
    unsafe = costs > 0.5
    expected = reps_weights(returns[~unsafe], kl=1 + np.log1p(-unsafe.mean())).weights
    found = reps_weights(returns, unsafe, kl=1, bound=0)
    np.testing.assert_allclose(found.weights[~unsafe], expected, atol=1e-9)


def test_an_infeasible_bound_gives_the_cheapest_weights():
    returns, costs = problem(0)
    found = reps_weights(returns, costs, kl=0.1, bound=-2)
    assert not found.feasible
    np.testing.assert_allclose(found.weights, reps_weights(-costs, kl=0.1).weights, 1e-9)


@pytest.mark.parametrize("unit", [1e-300, 1e-12, 1e12, 3e307])
def test_units_do_not_matter(unit):
    returns, costs = problem(1)
    expected = reps_weights(returns, costs, kl=0.5, bound=0.2).weights
    found = reps_weights(unit * returns, costs / unit, kl=0.5, bound=0.2 / unit)
    np.testing.assert_allclose(found.weights, expected, 1e-7)


@pytest.mark.parametrize("kl", [1e-9, 0.5, 3.5])
def test_a_diverged_episode_does_not_hide_the_others(kl):
    returns, _ = problem(2)
    returns[:3] = -1e250, -1e30, -1e18
    found = reps_weights(returns, kl=kl)
    assert found.kl == pytest.approx(kl, rel=1e-5)
    if kl > 0.1:
        rest = reps_weights(returns[3:], kl=kl + np.log(47 / 50))
        np.testing.assert_allclose(found.weights[3:], rest.weights, atol=1e-9)


@pytest.mark.parametrize("which", [[0], [1], [0, 1]])
def test_nor_does_it_under_a_bound(which):
    samples = np.array(problem(3))
    samples[which, 0] = np.array([-1e100, 1e200])[which]
    rest = reps_weights(*samples[:, 1:], kl=0.5 + np.log(49 / 50), bound=0)
    found = reps_weights(*samples, kl=0.5, bound=0)
    np.testing.assert_allclose(found.weights[1:], rest.weights, atol=1e-9)


def test_equal_returns_move_nothing():
    search = REPS([1, 2], [[2, 1], [1, 2]]).optimize(lambda x: np.full(len(x), 0.1), 3)
    assert search.mean.tolist() == [1, 2]
    np.testing.assert_allclose(search.covariance, [[2, 1], [1, 2]])


@pytest.mark.parametrize("start", [[0, 0], [-6, 5]], ids=["safe", "unsafe"])
def test_it_ends_at_the_constrained_optimum_where_plain_reps_violates_it(start):
    plain = REPS(start, seed=0).optimize(bowl, 60)
    np.testing.assert_allclose(plain.mean, [3, 4], atol=1e-4)
    assert plain.history[-1].mean_cost == pytest.approx(25, abs=0.01)

    bounded = REPS(start, bound=1, seed=0).optimize(bowl, 60)
    np.testing.assert_allclose(bounded.mean, [0.6, 0.8], atol=1e-3)
    assert bounded.history[-1].mean_cost == pytest.approx(1, abs=1e-3)
    assert bounded.history[0].feasible == (start == [0, 0])


def test_the_realised_rate_is_that_of_fresh_samples():
    search = REPS([0, 0], 0.3, bound=0.05, samples=400, seed=0)
    for _ in range(10):
        returns, costs = bowl(search.ask())
        last = search.tell(returns, costs > 1)
        assert last.violations == pytest.approx(last.mean_cost) == (costs > 1).mean()
        assert last.planned_cost < 0.05 + 1e-11 or not last.feasible
    assert max(row.violations for row in search.history) > 0.05
    assert any(row.feasible for row in search.history)


def test_a_bound_that_stays_out_of_reach_is_an_error():
    search = REPS([2, 2], bound=-1, seed=0)
    with pytest.raises(fastrl.ConvergenceError, match=r"bound: -1\.0 is still out") as caught:
        search.optimize(bowl, 30)
    np.testing.assert_allclose(caught.value.last.mean, 0, atol=1e-2)
    with pytest.raises(fastrl.ConvergenceError, match="no maximum"):
        REPS([0], 1e300, kl=3, seed=0).optimize(lambda x: x[:, 0], 1000)


def test_it_learns_on_roll_outs(cart_pole):
    rollouts = Rollouts(cart_pole)
    search = REPS(np.zeros(rollouts.size), seed=0)
    search.optimize(lambda x: rollouts.score(x, seed=len(search.history)), 10)
    assert rollouts.score(search.mean, episodes=10, seed=99) > 475


def test_pieces_copies_threads_and_ctrl_c_give_one_run(tmp_path, interrupt, in_fork):
    def new():
        return REPS([0, 0], 0.3, bound=1, samples=20, seed=0)

    whole, half = new().optimize(bowl, 8), new().optimize(bowl, 4)
    half.save(tmp_path / "half.npz")
    copies = [REPS.load(tmp_path / "half.npz"), pickle.loads(pickle.dumps(half))]
    copies = [copy.optimize(bowl, 4) for copy in copies] + [in_fork(lambda: half.optimize(bowl, 4))]
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(half.optimize, [bowl] * 4, [1] * 4))
    for copy in *copies, half:
        assert (copy.history, copy.mean.tolist()) == (whole.history, whole.mean.tolist())

    def wander(x):
        return np.sin(1e9 * x[:, 0]), np.zeros(len(x))

    stopped = new()
    interrupt(lambda: stopped.optimize(wander, 10**9), after=0.02)
    stopped.optimize(wander, 1)
    np.testing.assert_array_equal(stopped.ask(), new().optimize(wander, len(stopped.history)).ask())


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: REPS([]), "mean: "),
        (lambda: REPS([0, 0], [1, 0]), "spread: must be above 0"),
        (lambda: REPS([0, 0], [[1, 2], [2, 1]]), "spread: must be positive definite"),
        (lambda: REPS([0, 0], [[1, 0.5], [0, 1]]), "spread: must be symmetric"),
        (lambda: REPS([0], kl=0), "kl: "),
        (lambda: REPS([0], samples=10**14), "samples: "),
        (lambda: REPS([0], samples=2).tell([1, np.nan]), "returns: must be finite"),
        (lambda: REPS([0], samples=2).tell([1, 2, 3]), "returns: must have shape"),
        (lambda: REPS([0], samples=2, bound=1).tell([1, 2]), "costs: are needed"),
        (lambda: reps_weights([1, 2], [1, 2], kl=1), "costs: must be given if"),
        (lambda: reps_weights([], kl=1), "returns: "),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()
