"""Each learner equals its NumPy reference on a fixed stream of steps."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import fastrl
from fastrl import schedules, tabular
from fastrl._base import checks
from fastrl.reference import tabular as reference

from ..xoshiro import Xoshiro

SPACES = fastrl.envs.Environment(6, 3)
INITIAL = np.random.default_rng(2).normal(size=(6, 3))
ANY_POLICY = np.zeros(6, int)

rates = pytest.mark.parametrize(
    ("learning_rate", "rate"),
    [(0.2, lambda n: 0.2), (schedules.power(0.5, 0.7, visits=1), lambda n: 0.5 / n**0.7)],
    ids=["constant", "by-visits"],
)
traces = pytest.mark.parametrize(
    ("trace_decay", "trace"), [(0, "replacing"), (0.8, "replacing"), (0.8, "accumulating")]
)


def fed(agent, stream):
    for step in stream:
        agent.observe(*step)
    return agent


def result(method, table, *arguments, **options):
    table = table.copy()
    method(table, *arguments, discount=0.9, **options)
    return table


@rates
@traces
@pytest.mark.parametrize(
    ("method", "target"),
    [("q_learning", "best"), ("sarsa", "chosen"), ("expected_sarsa", "expected"), ("td", "best")],
)
def test_temporal_differences(stream, method, target, learning_rate, rate, trace_decay, trace):
    ours = {"discount": 0.9, "learning_rate": learning_rate, "initial": INITIAL}
    ours |= {"trace_decay": trace_decay, "trace": trace}
    theirs = {"rate": rate, "trace_decay": trace_decay, "replacing": trace == "replacing"}
    table, steps = INITIAL, stream
    if method == "q_learning":
        learned = fed(fastrl.QLearning(SPACES, **ours), stream).q
    elif method == "expected_sarsa":
        learned = fed(fastrl.ExpectedSARSA(SPACES, epsilon=0.3, **ours), stream).q
        theirs["epsilon"] = 0.3
    elif method == "td":
        table, steps = INITIAL[:, :1], [(state, 0, *rest) for state, _, *rest in stream]
        agent = fastrl.TD(SPACES, ANY_POLICY, **ours | {"initial": table[:, 0]})
        learned = fed(agent, stream).values[:, None]
    else:
        agent, following = fastrl.SARSA(SPACES, **ours), [step[1] for step in stream[1:]] + [0]
        for step, action in zip(stream, following, strict=True):
            agent.observe(*step, next_action=action)
        learned = agent.q
        theirs["next_actions"] = following
    expected = result(reference.temporal_difference, table, steps, target, **theirs)
    assert_allclose(learned, expected, 1e-9)


def test_expected_sarsa_under_a_softmax(stream):
    exploring = {"epsilon": 0.2, "temperature": 0.7}
    agent = fed(fastrl.ExpectedSARSA(SPACES, discount=0.9, initial=INITIAL, **exploring), stream)
    expected = result(
        reference.temporal_difference, INITIAL, stream, "expected", rate=lambda n: 0.1, **exploring
    )
    assert_allclose(agent.q, expected, 1e-9)


def test_optimism_enters_the_target(stream):
    agent = fastrl.QLearning(SPACES, discount=0.9, exploration=tabular.Optimism(7, 5))
    expected = result(
        reference.temporal_difference,
        np.zeros((6, 3)),
        stream,
        "best",
        rate=lambda n: 0.1,
        explore=lambda values, visits, step: np.where(visits < 5, 7, values),
    )
    assert_allclose(fed(agent, stream).q, expected, 1e-12)


@rates
def test_double_q_learning(stream, learning_rate, rate):
    agent = fastrl.DoubleQLearning(
        SPACES, discount=0.9, learning_rate=learning_rate, initial=INITIAL, seed=3
    )
    both = np.stack([INITIAL] * 2)
    expected = result(
        reference.double_q_learning, both, stream, rate=rate, rng=Xoshiro(checks.random_state(3))
    )
    assert_allclose(fed(agent, stream).tables, expected, 1e-12)
    assert_allclose(agent.q, expected.mean(axis=0), 1e-12)


@rates
def test_dyna_q(stream, learning_rate, rate):
    options = {"learning_rate": learning_rate, "initial": INITIAL, "planning_steps": 3, "seed": 3}
    agent = fed(fastrl.DynaQ(SPACES, discount=0.9, **options), stream)
    expected = result(
        reference.dyna_q,
        INITIAL,
        stream,
        rate=rate,
        planning_steps=3,
        rng=Xoshiro(checks.random_state(3)),
    )
    assert_allclose(agent.q, expected, 1e-9)


@pytest.mark.parametrize("length", [10, 150])
@pytest.mark.parametrize("planning_steps", [1, 4])
def test_prioritized_sweeping(stream, length, planning_steps):
    options = {"planning_steps": planning_steps, "threshold": 1e-3}
    agent = fastrl.PrioritizedSweeping(SPACES, discount=0.9, initial=INITIAL, **options)
    # With a different count for each pair, no two priorities tie for rounding to decide between.
    endings = [
        (i // 3, i % 3, 6 * np.cos(i), 0, True, False) for i in range(18) for _ in range(i + 1)
    ]
    steps = endings + stream[:length]
    expected = result(reference.prioritized_sweeping, INITIAL, steps, **options)
    assert_allclose(fed(agent, steps).q, expected, 1e-9)


@pytest.mark.parametrize("length", [5, 300])
def test_adaptive_dynamic_programming(stream, length):
    steps = stream[:length]
    agent = fastrl.ActiveADP(SPACES, discount=0.9, initial=INITIAL, solve_every=1, threshold=0)
    assert_allclose(fed(agent, steps).q, result(reference.active_adp, INITIAL, steps), 1e-9)
    agent = fastrl.PassiveADP(SPACES, ANY_POLICY, discount=0.9, initial=INITIAL[:, 0])
    expected = result(reference.passive_adp, INITIAL[:, 0], steps)
    assert_allclose(fed(agent, steps).values, expected, atol=1e-6)


@pytest.mark.parametrize("first_visit", [True, False])
def test_monte_carlo(stream, first_visit):
    agent = fastrl.MonteCarlo(SPACES, ANY_POLICY, discount=0.9, first_visit=first_visit)
    expected = result(reference.monte_carlo, np.zeros(6), stream, first_visit=first_visit)
    assert_allclose(fed(agent, stream).values, expected, 1e-9)


def test_counted_models(stream):
    onward, rewards, visits = reference.count_model(stream, 6, 3)
    agent = fed(fastrl.DynaQ(SPACES, discount=0.9), stream)
    assert (agent.visits == visits).all()
    for model in agent.model, fastrl.estimate_mdp(*zip(*stream, strict=True)):
        assert_allclose(model.transitions.toarray(), onward.reshape(18, 6), 1e-12)
        assert_allclose(model.rewards, rewards, 1e-12)


@pytest.mark.parametrize("actions", [1, 2, 3, 5, 6, 9, 64, 65])
@pytest.mark.parametrize("options", [{"epsilon": 0.0}, {"epsilon": 0.4}, {"temperature": 0.5}])
def test_actions_are_drawn_with_the_right_probabilities(actions, options):
    rng = np.random.default_rng(actions)
    tied = rng.choice([-np.inf, 0, 1], actions)
    tied[-1] = 1
    bandit = fastrl.MDP(np.ones((1, actions, 1)), np.zeros((1, actions)))
    for row in tied, rng.normal(size=actions):
        agent = fastrl.QLearning(
            bandit, discount=0, learning_rate=0, initial=row[None], seed=0, **options
        )
        probabilities = reference.action_probabilities(row, **options)
        visits = agent.learn(50_000).visits[0]
        assert_allclose(visits / 50_000, probabilities, atol=0.01)
        assert not visits[probabilities == 0].any()
