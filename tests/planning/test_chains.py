import numpy as np
import pytest
import scipy.sparse

from fastrl import MDP, solve
from fastrl.envs import problems
from fastrl.planning import markov_chain, simulate, stationary_distribution


def test_the_chain_of_a_policy(random_arrays):
    P, R = random_arrays(0, 8, 3, 4)
    policy = np.random.default_rng(0).dirichlet(np.ones(3), 8)
    for given, chances in (policy, policy), (policy.argmax(1), np.eye(3)[policy.argmax(1)]):
        chain = markov_chain(MDP(P, R, terminal=[7]), given)
        expected = np.einsum("sa,san->sn", chances, P)[:7]
        np.testing.assert_allclose(chain.transitions.toarray()[:7, :7], expected[:, :7])
        np.testing.assert_allclose(chain.termination, [*expected[:, 7], 1])
        np.testing.assert_allclose(chain.rewards[:7], (chances * R).sum(1)[:7])


@pytest.mark.parametrize("side", [5, 50])
@pytest.mark.parametrize("kind", ["maze", "meadow", "periodic", "sticky", "deterministic"])
def test_the_distribution_is_stationary(slow_arrays, kind, side):
    mdp = MDP(*slow_arrays(kind, side))
    for policy in mdp.rewards.argmax(1), np.full((side**2, 4), 0.25):
        shares = stationary_distribution(mdp, policy)
        np.testing.assert_allclose(shares @ markov_chain(mdp, policy).transitions, shares, 0, 1e-13)
        assert shares.sum() == pytest.approx(1)


def test_the_start_decides_between_recurrent_classes():
    P = [[0.5, 0.1, 0, 0.4], [0, 0, 1, 0], [0, 1, 0, 0], [0, 0, 0, 1]]
    shares = stationary_distribution(MDP(P, np.zeros(4), start=[0.5, 0, 0.5, 0]), [0] * 4)
    np.testing.assert_allclose(shares, [0, 0.3, 0.3, 0.4])


def test_episodes_begin_again():
    world = problems.four_by_three()
    policy = solve(world, discount=1).policy
    visits = np.bincount(simulate(world, policy, 10**6, seed=0).state, minlength=12)
    np.testing.assert_allclose(stationary_distribution(world, policy), visits / 10**6, 0, 2e-3)


def test_rare_states_keep_their_digits():
    P = scipy.sparse.diags_array([np.full(199, 0.1), np.full(199, 0.9)], offsets=[1, -1]).toarray()
    P[0, 0], P[-1, -1] = 0.9, 0.1
    shares = stationary_distribution(MDP(P, np.zeros(200)), [0] * 200)
    np.testing.assert_allclose(shares, 8 / 9 * 9.0 ** -np.arange(200), 1e-12)
