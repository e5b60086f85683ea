import numpy as np
import pytest

from fastrl import MDP, bellman
from fastrl.planning import simulate


@pytest.mark.parametrize("terminal", [None, [3]])
@pytest.mark.parametrize("shape", [(9,), (9, 3), (9, 3, 9)], ids=str)
def test_equals_a_new_model(random_arrays, shape, terminal):
    P, _ = random_arrays(0, 9, 3, 4)
    first, second = np.random.default_rng(0).normal(size=(2, *shape))
    if len(shape) > 1:
        second[2, 1] = -np.inf
    reused = MDP(P, first, terminal=terminal).with_rewards(second)
    fresh = MDP(P, second, terminal=terminal)
    found, expected = (bellman(mdp, np.arange(9), discount=0.9) for mdp in (reused, fresh))
    np.testing.assert_allclose(found, expected, 0, 1e-13)
    np.testing.assert_array_equal(reused.allowed, fresh.allowed)
    path = simulate(reused, [0] * 9, 200, seed=0)
    paid = second[(path.state, path.action, path.next_state)[: len(shape)]]
    np.testing.assert_array_equal(path.reward, paid)


def test_a_forbidden_action_cannot_come_back():
    mdp = MDP(np.full((2, 2, 2), 0.5), [[0, 0], [0, -np.inf]])
    with pytest.raises(ValueError, match="state 1, action 1 is forbidden"):
        mdp.with_rewards(np.zeros((2, 2)))
