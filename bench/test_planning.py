"""Backups and whole solves, beside the NumPy reference and the peers that are installed."""

import functools

import numpy as np
import pytest
import scipy.sparse
import scipy.sparse.linalg
import scipy.stats

import fastrl
from fastrl import planning
from fastrl.reference import planning as reference


def uniform_rows(successors, probabilities, states):
    width = successors.shape[-1]
    data = np.broadcast_to(probabilities, successors.shape).ravel()
    rows = np.arange(successors.size, dtype=np.int32) // width
    indices = rows, successors.ravel().astype(np.int32)
    return scipy.sparse.csr_array((data, indices), (successors.size // width, states))


def scattered(rng, states, actions=8, branches=8):
    """Random successors: it mixes fast, and is bound by memory."""
    successors = rng.integers(0, states, (states * actions, branches))
    chances = rng.dirichlet(np.ones(branches), states * actions)
    return uniform_rows(successors, chances, states), rng.random((states, actions))


def lake(rng, states):
    """A slippery square with rough patches and a goal in one corner: it mixes slowly."""
    side = round(states**0.5)
    y, x = np.divmod(np.arange(side * side)[:, None], side)
    steps = (y + np.array([-1, 0, 1, 0])).clip(0, side - 1) * side
    steps += (x + np.array([0, 1, 0, -1])).clip(0, side - 1)
    steps[0] = 0
    successors = steps[:, (np.arange(4)[:, None] + np.array([-1, 0, 1])) % 4]
    costs = np.repeat(1.0 + 4 * (rng.random((side * side, 1)) < 0.2), 4, 1)
    costs[0] = 0
    return uniform_rows(successors, [0.1, 0.8, 0.1], side * side), -costs


def dense(rng, states, actions=10):
    weights = rng.standard_exponential((states, actions, states)) ** 2
    return weights / weights.sum(-1, keepdims=True), rng.random((states, actions))


def stock(rng, states, orders=50, most=40):
    """Inventory control: a banded matrix with many actions, whose rows repeat."""
    level = np.minimum(np.arange(states)[:, None] + np.arange(orders), states - 1)
    chances = scipy.stats.binom.pmf(np.arange(most + 1), most, 0.4)
    sold = np.minimum(level[..., None], np.arange(most + 1))
    costs = 2 * np.arange(orders) + 20 * (np.arange(orders) > 0) + 0.1 * level
    return uniform_rows(level[..., None] - sold, chances, states), 5 * sold @ chances - costs


def queues(rng, states):
    """One server for two busy queues: it drifts, and has no goal."""
    side = round(states**0.5)
    lengths = np.stack(np.divmod(np.arange(side * side), side), -1)
    events = np.array([[[1, 0], [0, 1], [-1, 0]], [[1, 0], [0, 1], [0, -1]]])
    after = (lengths[:, None, None] + events).clip(0, side - 1) @ [side, 1]
    costs = np.repeat(lengths @ [[1], [1.5]], 2, 1) / side
    return uniform_rows(after, [0.24, 0.24, 0.52], side * side), -costs


def layers(rng, states, width=20):
    """Each step leads into the next layer, and the states are shuffled: acyclic, in no order."""
    ahead = (np.arange(states)[:, None, None] // width + 1) * width
    after = np.minimum(ahead + rng.integers(0, width, (states, 4, 4)), states - 1)
    order = rng.permutation(states)
    return uniform_rows(order.argsort()[after[order]], 0.25, states), rng.random((states, 4))


def clusters(rng, states, size=50):
    """Groups of unequal worth that are rarely left: it has a slow mode for each."""
    group = np.arange(states)[:, None] // size
    after = group[..., None] * size + rng.integers(0, size, (states, 4, 3))
    after[..., 2] = rng.integers(0, states, (states, 4))
    return uniform_rows(after, [0.5, 0.499, 0.001], states), rng.random((states, 4)) + group / 100


def pendulum(rng, states, torques=9):
    """The swing-up on a grid of angles and speeds, with bilinear interpolation."""
    side, torque = round(states**0.5), np.linspace(-2, 2, torques)
    grid = np.stack(np.divmod(np.arange(side * side)[:, None], side)) / (side - 1)
    angle, speed = np.pi * (2 * grid[0] - 1), 16 * grid[1] - 8
    costs = angle**2 + 0.1 * speed**2 + 0.001 * torque**2
    speed = (speed + 0.75 * np.sin(angle) + 0.15 * torque).clip(-8, 8)
    place = np.stack([((angle + 0.05 * speed) / (2 * np.pi) + 0.5) % 1, speed / 16 + 0.5])
    (i, j), (x, y) = np.divmod((place * (side - 1)).clip(max=side - 1 - 1e-9), 1)
    chances = np.stack([(1 - x) * (1 - y), (1 - x) * y, x * (1 - y), x * y], -1)
    after = (i * side + j)[..., None] + [0, 1, side, side + 1]
    return uniform_rows(after, chances, side * side), -costs


def torus(rng, states):
    """A random walk with one action, on a square whose edges wrap: it has no drift to speak of."""
    side = round(states**0.5)
    y, x = np.divmod(np.arange(side * side)[:, None], side)
    after = (y + np.array([-1, 0, 1, 0])) % side * side + (x + np.array([0, 1, 0, -1])) % side
    weights = rng.uniform(1, 2, after.shape)
    walk = uniform_rows(after, weights / weights.sum(1, keepdims=True), side * side)
    return walk, rng.random((side * side, 1))


@functools.cache
def problem(name):
    kind, states = name.removesuffix(" states").split(", ")
    return globals()[kind](np.random.default_rng(0), int(states))


@functools.cache
def optimum(name, discount):
    """The optimal values, which a backup in NumPy proves to be within 1e-6."""
    P, R = problem(name)
    values = fastrl.policy_iteration(fastrl.MDP(P, R), discount=discount, tol=5e-7).values
    residual = reference.bellman(P, R, values, discount=discount) - values
    assert abs(residual).max() <= 1e-6 * (1 - discount)
    return values


def models(**sizes):
    names = [f"{kind}, {states} states" for kind, counts in sizes.items() for states in counts]
    return pytest.mark.parametrize("model", names)


def skip_if_untimed(benchmark, side):
    if side != "fastrl" and benchmark.disabled:
        pytest.skip("this side is only there to be timed")


@pytest.mark.parametrize("side", ["fastrl", "NumPy"])
@models(scattered=[100, 10_000, 100_000], lake=[2500, 25_000, 250_000], dense=[50, 1500])
def test_bellman(contest, side, model):
    """One backup of every state."""
    P, R = problem(model)
    mdp, values = fastrl.MDP(P, R), np.random.default_rng(1).random(len(R))
    backups = {
        "fastrl": functools.partial(fastrl.bellman, mdp, discount=0.99),
        "NumPy": functools.partial(reference.bellman, P, R, discount=0.99),
    }
    contest(backups, values, rtol=0, atol=1e-12)


def serve(state, action, params):
    """`queues`, as a function."""
    (a, b), last = state, params - 1
    reward = -(a + 1.5 * b) / params
    served = (max(a - (action == 0), 0), max(b - (action == 1), 0))
    return (
        (0.24, (min(a + 1, last), b), reward),
        (0.24, (a, min(b + 1, last)), reward),
        (0.52, served, reward),
    )


@pytest.mark.parametrize("side", ["fastrl", "fastrl on stored rows"])
@models(queues=[250_000])
def test_bellman_from_function(benchmark, side, model):
    """One backup of a model that is a function, and stores nothing."""
    skip_if_untimed(benchmark, side)
    P, R = problem(model)
    length, values = round(len(R) ** 0.5), np.random.default_rng(1).random(len(R))
    if side == "fastrl":
        mdp = fastrl.MDP.from_function(serve, shape=(length,) * 2, num_actions=2, params=length)
    else:
        mdp = fastrl.MDP(P, R)
    found = benchmark(fastrl.bellman, mdp, values, discount=0.99)
    np.testing.assert_allclose(found, reference.bellman(P, R, values, discount=0.99), 0, 1e-12)


@pytest.mark.parametrize("side", ["fastrl", "NumPy"])
@models(scattered=[100, 10_000], lake=[2500], dense=[300])
def test_value_iteration(benchmark, side, model):
    """From the caller's arrays to values within 1e-6, at discount 0.99."""
    P, R = problem(model)
    solvers = {
        "fastrl": lambda: fastrl.value_iteration(fastrl.MDP(P, R), discount=0.99, tol=1e-6).values,
        "NumPy": lambda: reference.value_iteration(P, R, discount=0.99, tol=1e-6)[0],
    }
    np.testing.assert_allclose(benchmark(solvers[side]), optimum(model, 0.99), 0, 2e-6)


METHODS = {
    "fastrl": fastrl.solve,
    "value iteration": fastrl.value_iteration,
    "policy iteration": fastrl.policy_iteration,
    "modified policy iteration": planning.modified_policy_iteration,
}


@pytest.mark.parametrize("side", METHODS)
@models(
    scattered=[10_000],
    lake=[10_000],
    stock=[500],
    queues=[10_000],
    layers=[10_000],
    clusters=[10_000],
    pendulum=[10_000],
)
def test_choice_of_method(benchmark, side, model):
    """`solve` beside fastrl's own named methods, at discount 0.999."""
    skip_if_untimed(benchmark, side)
    mdp = fastrl.MDP(*problem(model))
    found = benchmark(METHODS[side], mdp, discount=0.999)
    assert abs(found.values - optimum(model, 0.999)).max() <= found.error_bound + 1e-6


def quantecon(P, R, discount, method):
    markov = pytest.importorskip("quantecon.markov")
    pairs = np.divmod(np.arange(R.size), R.shape[1])
    arrays = (R.ravel(), P, discount, *pairs) if P.ndim == 2 else (R, P, discount)
    return lambda: markov.DiscreteDP(*arrays).solve(method, epsilon=2e-6, max_iter=10**6).v


def mdpsolver(P, R, discount):
    """It takes nested lists, whose making is not timed."""
    module, rows = pytest.importorskip("mdpsolver"), scipy.sparse.csr_array(P.reshape(R.size, -1))

    def nested(entries):
        split = [row.tolist() for row in np.split(entries, rows.indptr[1:-1])]
        return [split[i : i + R.shape[1]] for i in range(0, R.size, R.shape[1])]

    lists = {"tranMatProbs": nested(rows.data), "tranMatColumns": nested(rows.indices)}
    lists["rewards"] = R.tolist()

    def solve():
        model = module.model()
        model.mdp(discount=discount, **lists)
        model.solve(tolerance=1e-6)
        return model.getValueVector()

    return solve


def pymdptoolbox(P, R, discount):
    """Policy iteration, since its other methods return values that are off by a constant."""
    module, actions = pytest.importorskip("mdptoolbox.mdp"), R.shape[1]
    if len(R) > 1000:
        pytest.skip("pymdptoolbox makes a sparse model dense")
    full = (P if P.ndim == 3 else P.toarray()).reshape(len(R), actions, -1).swapaxes(0, 1).copy()

    def solve():
        solver = module.PolicyIteration(full, R, discount, max_iter=100)
        solver.run()
        return solver.V

    return solve


SOLVERS = {
    "fastrl": lambda P, R, d: lambda: fastrl.solve(fastrl.MDP(P, R), discount=d, tol=1e-6).values,
    "QuantEcon mpi": functools.partial(quantecon, method="mpi"),
    "QuantEcon pi": functools.partial(quantecon, method="pi"),
    "mdpsolver": mdpsolver,
    "pymdptoolbox": pymdptoolbox,
}


@pytest.mark.parametrize("side", SOLVERS)
@models(scattered=[20_000], lake=[10_000], stock=[500], queues=[2500], dense=[500])
def test_solve(benchmark, side, model):
    """From the caller's arrays to values within 1e-6, at discount 0.999."""
    if side == "QuantEcon pi" and model.startswith(("scattered", "lake")):
        pytest.skip("it takes minutes")
    skip_if_untimed(benchmark, side)
    P, R = problem(model)
    found = benchmark(SOLVERS[side](P, R, 0.999))
    np.testing.assert_allclose(found, optimum(model, 0.999), 0, 1e-5)


@pytest.mark.parametrize("side", ["fastrl", "QuantEcon mpi"])
def test_savings(benchmark, side):
    """Optimal savings within 1e-6, at discount 0.98: 1.5 million pairs that share 15,000 rows."""
    skip_if_untimed(benchmark, side)
    levels, incomes = 150, 100
    shocks = np.linspace(-0.7, 0.7, incomes)
    chain = np.exp(-((shocks - 0.9 * shocks[:, None]) ** 2) / 0.02)
    chain /= chain.sum(1, keepdims=True)
    rows = scipy.sparse.kron(scipy.sparse.eye_array(levels), chain, "csr")
    wealth = np.linspace(0.01, 5, levels)
    level, income = np.divmod(np.arange(rows.shape[0]), incomes)
    spent = (1.01 * wealth[level] + np.exp(shocks[income]))[:, None] - wealth
    R = np.where(spent > 0, -1 / spent.clip(1e-3), -np.inf)
    row_of = np.arange(levels) * incomes + income[:, None]

    def solve():
        return fastrl.solve(fastrl.MDP(rows, R, row_of=row_of), discount=0.98, tol=1e-6).values

    if side == "fastrl":
        values = benchmark(solve)
        backed_up = (R + 0.98 * (rows @ values)[row_of]).max(1)
        return np.testing.assert_allclose(backed_up, values, 0, 2e-6)
    markov, pairs = pytest.importorskip("quantecon.markov"), np.nonzero(spent > 0)
    arrays = R[pairs], rows[row_of[pairs]], 0.98, *pairs
    found = benchmark.pedantic(
        lambda: markov.DiscreteDP(*arrays).solve("mpi", epsilon=2e-6).v, rounds=2
    )
    return np.testing.assert_allclose(found, solve(), 0, 2e-6)


@pytest.mark.parametrize("side", ["fastrl", "NumPy"])
@models(scattered=[100], lake=[900], dense=[300])
@pytest.mark.parametrize("method", ["policy_iteration", "finite_horizon", "average_reward"])
def test_other_methods(contest, side, model, method):
    """From the caller's arrays to a solution: at discount 0.99, and over 100 steps if finite."""
    P, R = problem(model)
    options = {} if method == "average_reward" else {"discount": 0.99}
    options |= {"horizon": 100} if method == "finite_horizon" else {}
    field = "gain" if method == "average_reward" else "values"
    solvers = {
        "fastrl": lambda: getattr(getattr(planning, method)(fastrl.MDP(P, R), **options), field),
        "NumPy": lambda: getattr(reference, method)(P, R, **options)[0],
    }
    contest(solvers, rtol=0, atol=1e-5)


@pytest.mark.parametrize("side", ["fastrl", "SuperLU"])
@models(torus=[2500, 100_000])
@pytest.mark.parametrize("method", ["stationary_distribution", "average_reward"])
def test_long_run(benchmark, contest, side, model, method):
    """The long-run reward of a chain that mixes slowly, beside one unchecked sparse solve."""
    skip_if_untimed(benchmark, side)
    P, R = problem(model)
    mdp, balance = fastrl.MDP(P, R), (scipy.sparse.eye_array(len(R)) - P).T.tocsc()

    def ours():
        if method == "average_reward":
            return planning.average_reward(mdp).gain
        return planning.stationary_distribution(mdp, np.zeros(len(R), int)) @ R[:, 0]

    def theirs():
        visits = np.r_[1, scipy.sparse.linalg.spsolve(balance[1:, 1:], P[[0], 1:].toarray()[0])]
        return visits @ R[:, 0] / visits.sum()

    contest({"fastrl": ours, "SuperLU": theirs}, atol=0)
