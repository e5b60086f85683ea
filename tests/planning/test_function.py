import copy
import tracemalloc

import numpy as np
import pytest

from fastrl import MDP, bellman, evaluate_policy, policy_iteration, solve, value_iteration
from fastrl.planning import average_reward, finite_horizon, simulate


def lookup(state, action, params):
    probability, successor, reward, terminated = params
    for k in range(probability.shape[2]):
        place = state, action, k
        yield probability[place], successor[place], reward[place], terminated[place]


def tables(seed, ending=0.1):
    rng, shape = np.random.default_rng(seed), (6, 3, 4)
    rewards = rng.normal(size=shape)
    rewards[2, 1] = -np.inf
    chances = rng.dirichlet(np.ones(4), shape[:2]) * (1 - 9e-6 * rng.random((6, 3, 1)))
    return chances, rng.integers(0, 6, shape), rewards, rng.random(shape) < ending


@pytest.fixture(scope="module")
def looked_up():
    return MDP.from_function(lookup, shape=6, num_actions=3, params=tables(0))


@pytest.mark.parametrize("seed", range(6))
def test_the_bound_holds_in_exact_arithmetic(exact, looked_up, seed):
    params = tables(seed, 0.1 * (seed % 2))
    mdp = looked_up.with_params(params)
    assert len(mdp._compiled.functions._callbacks) == 2  # One sweep and one survey, ever.
    chances, successor, rewards, ends = params
    lines = [(*i[:2], successor[i], chances[i], rewards[i], ends[i]) for i in np.ndindex(6, 3, 4)]
    model = exact([line for line in lines if line[4] > -np.inf])
    truth = model.solve(0.999)
    for solution in (
        *(method(mdp, discount=0.999) for method in (solve, policy_iteration, value_iteration)),
        value_iteration(mdp, discount=0.999, gauss_seidel=True),
        solve(mdp.materialize(), discount=0.999),
    ):
        assert exact.distance(solution.values, truth) <= solution.error_bound
    found = evaluate_policy(mdp, [0] * 6, discount=0.9)
    assert exact.distance(found.values, model.evaluate([0] * 6, 0.9)) <= found.error_bound


def test_everything_else_agrees_with_the_stored_model(looked_up):
    for measure in (
        lambda mdp: mdp.rewards,
        lambda mdp: mdp.transitions.toarray(),
        lambda mdp: solve(mdp, discount=0.5, tol=1e-12).q_values,
        lambda mdp: finite_horizon(mdp, horizon=4, discount=1).values,
        lambda mdp: evaluate_policy(mdp, [[0.5, 0, 0.5]] * 6, discount=0.5, tol=1e-12).values,
        lambda mdp: evaluate_policy(mdp, [0] * 6, discount=1).values,
        lambda mdp: simulate(mdp, [0] * 6, 50, seed=0).reward,
    ):
        np.testing.assert_allclose(measure(looked_up), measure(looked_up.materialize()), 0, 1e-11)
    assert average_reward(looked_up.with_params(tables(0, ending=0))).error_bound < 1e-8
    with pytest.raises(ValueError, match="state 2, action 1 is forbidden"):
        evaluate_policy(looked_up, [1] * 6, discount=0.9)


def test_later_edits_of_params_do_not_reach_the_model(looked_up):
    params = tables(1)
    mdp = looked_up.with_params(params)
    before = mdp.rewards
    params[2][:] = 0
    np.testing.assert_array_equal(mdp.rewards, before)


@pytest.mark.parametrize(
    ("column", "value", "error", "message"),
    [
        (0, 0.9, ValueError, "state 4, action 2 sums to"),
        (0, np.nan, ValueError, "state 4, action 2 has probability nan"),
        (1, 6, IndexError, "state 4, action 2 leads to a state that is out of range"),
        (1, -1, IndexError, "out of range"),
        (2, np.inf, ValueError, "state 4, action 2 has reward inf"),
    ],
)
def test_bad_outcomes_are_named(looked_up, column, value, error, message):
    params = tables(0, ending=0)
    params[column][4, 2, 0] = value
    with pytest.raises(error, match=message):
        looked_up.with_params(params)


def test_the_function_s_own_error_says_where(looked_up):
    with pytest.raises(IndexError, match="state 5, action 0"):
        looked_up.with_params(tuple(column[:5] for column in tables(0)))


def test_what_cannot_be_a_model_is_refused():
    with pytest.raises(TypeError, match="with an integer for a state"):
        MDP.from_function(lambda state, action: (1.0, state / 2, 0.0), shape=4, num_actions=1)
    with pytest.raises(ValueError, match="shape"):
        MDP.from_function(lookup, shape=(10**6, 10**6), num_actions=1)


def walk(state, action):
    y, x = state
    onward = (max(y - 1, 0), x) if action == 0 else (y, max(x - 1, 0))
    return (0.5, onward, -min(y + x, 1)), (0.5, state, -1.0 * min(y + x, 1))


def test_a_generator_does_not_copy_a_dict_of_params():
    def paying(state, action, params):
        yield 0.5, 0, params.pay[state]
        yield 0.5, 1, params.pay[-1]

    mdp = MDP.from_function(paying, shape=2, num_actions=1, params={"pay": np.arange(100_001.0)})
    assert mdp.rewards.tolist() == [[50_000], [50_000.5]]


def test_states_that_are_tuples(threads):
    mdp = MDP.from_function(walk, shape=(90, 70), num_actions=2, start=(1, 2))
    discount, steps = 0.999, np.add.outer(np.arange(90), np.arange(70))
    expected = ((discount / (2 - discount)) ** steps - 1) / (1 - discount)
    solution = solve(mdp, discount=discount)
    assert abs(solution.values.reshape(mdp.shape) - expected).max() <= solution.error_bound + 1e-10
    assert mdp.start[72] == 1


def step_down(state, action):
    return 1, max(state - action, 0), action


@pytest.mark.slow
def test_ten_million_states_store_nothing_and_survive_a_copy():
    mdp = MDP.from_function(step_down, shape=10**7, num_actions=4)
    assert mdp.nbytes == 0
    assert (bellman(copy.deepcopy(mdp), np.zeros(10**7), discount=0.5) == 3).all()
    tracemalloc.start()
    solution = solve(mdp, discount=0.5)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 32 * 10**7
    assert abs(solution.values - 6).max() <= solution.error_bound


@pytest.mark.parametrize("ending", [0, 0.2])
@pytest.mark.parametrize("varying", [False, True])
@pytest.mark.parametrize("forbidding", [False, True])
def test_storing_gives_the_model_of_the_table(looked_up, ending, varying, forbidding):
    probability, successor, rewards, ends = tables(3, ending)
    rewards[2, 1] = -np.inf if forbidding else 1
    rewards[:] = rewards if varying else rewards[..., :1]
    stored = looked_up.with_params((probability, successor, rewards, ends)).materialize()
    columns = *np.indices(ends.shape)[:2], successor, probability, rewards, ends
    listed = MDP.from_transitions(*(column.ravel() for column in columns))
    np.testing.assert_array_equal(stored.rewards, listed.rewards)
    np.testing.assert_array_equal(stored.transitions.toarray(), listed.transitions.toarray())
    found, expected = (vars(simulate(mdp, [0] * 6, 99, seed=0)) for mdp in (stored, listed))
    np.testing.assert_equal(found, expected)


def test_storing_takes_memory_of_the_order_of_the_model(looked_up):
    rng, shape = np.random.default_rng(0), (6, 3, 5000)
    successors = rng.integers(6, size=shape)
    columns = np.full(shape, 1 / 5000), successors, np.ones(shape), np.zeros(shape, bool)
    mdp = looked_up.with_params(columns)
    tracemalloc.start()
    mdp.materialize()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 16 * successors.size


def test_a_saved_function_loads_as_a_stored_model(looked_up, tmp_path):
    looked_up.save(tmp_path / "model.npz")
    loaded = MDP.load(tmp_path / "model.npz")
    assert (type(loaded), loaded.shape) == (MDP, looked_up.shape)
    np.testing.assert_array_equal(loaded.transitions.toarray(), looked_up.transitions.toarray())
    np.testing.assert_allclose(loaded.rewards, looked_up.rewards)
