import numpy as np
import pytest
import scipy.sparse
import scipy.stats

from fastrl import MDP, ConvergenceError, solve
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


def shares_of(P):
    states = P.shape[0]
    return stationary_distribution(MDP(P, np.zeros(states)), np.zeros(states, int))


def reversible(rng, links, energy):
    """Metropolis moves along the `links`, which spend time in proportion to exp(-energy)."""
    links = scipy.sparse.coo_array((links + links.T) > 0)
    most = 2 * np.bincount(links.row).max()
    rates = np.exp(np.minimum(energy[links.row] - energy[links.col], 0)) / most
    P = scipy.sparse.csr_array((rates, (links.row, links.col)), links.shape)
    order = rng.permutation(len(energy))
    weights = np.exp(energy.min() - energy)
    P = P + scipy.sparse.diags_array(1 - P.sum(1))
    return P[order][:, order], weights[order] / weights.sum()


@pytest.mark.parametrize("depth", [0.1, 40, 300])
@pytest.mark.parametrize("shape", ["tree", "grid", "hub", "random"])
def test_every_share_is_right_on_a_rugged_landscape(isa, shape, depth):
    rng, states = np.random.default_rng(0), 900
    ends = np.arange(1, states)
    others = {
        "tree": [rng.integers(ends)],
        "grid": [ends - 1, (ends - 30) % states],
        "hub": [ends - 1, 0 * ends],
        "random": [ends - 1, *rng.integers(states, size=(2, states - 1))],
    }[shape]
    pairs = np.tile(ends, len(others)), np.ravel(others)
    links = scipy.sparse.coo_array((np.ones(len(pairs[0])), pairs), (states, states))
    P, right = reversible(rng, links, depth * rng.random(states))
    np.testing.assert_allclose(shares_of(P), right, 1e-8)


@pytest.mark.parametrize("leak", [1e-3, 1e-9, 1e-15, 1e-40])
def test_two_crowds_that_rarely_meet(leak):
    """One is left four times as readily as the other, by every state alike."""
    rng, size = np.random.default_rng(0), 400
    crowd = sum(scipy.sparse.eye_array(size, format="csr")[rng.permutation(size)] for _ in range(5))
    P = scipy.sparse.kron([[1 - leak, leak], [4 * leak, 1 - 4 * leak]], crowd / 5, format="csr")
    np.testing.assert_allclose(shares_of(P), np.repeat([0.8, 0.2], size) / size, 1e-8)


def walk(up):
    P = scipy.sparse.diags_array([up[:-1], 1 - up[1:]], offsets=[1, -1])
    return (P + scipy.sparse.diags_array((1 - P.sum(1)).clip(0))).tocsr()


def test_shares_beyond_the_range_of_a_float():
    balls = 4000
    right = scipy.stats.binom.pmf(np.arange(balls + 1), balls, 0.5)
    np.testing.assert_allclose(shares_of(walk(np.linspace(1, 0, balls + 1))), right, 1e-8, 1e-290)

    wells = shares_of(walk(np.repeat([0.25, 0.75], 500)))
    np.testing.assert_allclose(wells[[0, -1]], 1 / 3)
    with pytest.raises(ConvergenceError, match="meet too rarely"):
        shares_of(walk(np.repeat([0.25, 0.75], 1000)))
