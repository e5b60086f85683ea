import numpy as np
import pytest

import fastrl
from fastrl.reference.tabular import count_model

# State 1 never tries action 1, and the log ends in state 2.
LOG = {
    "state": [0, 0, 1, 1],
    "action": [1, 0, 0, 0],
    "reward": [1, 2, 3, 5],
    "next_state": [0, 1, 1, 2],
    "terminated": False,
}


def test_unvisited_pairs_need_a_decision():
    with pytest.raises(ValueError, match=r"unvisited: the log lacks 3 .* first in state 1"):
        fastrl.estimate_mdp(**LOG)
    forbidden = fastrl.estimate_mdp(**LOG, unvisited="forbid")
    assert forbidden.rewards.tolist() == [[2, 1], [4, -np.inf], [0, -np.inf]]
    hopeful = fastrl.estimate_mdp(**LOG, unvisited=9)
    assert hopeful.rewards.tolist() == [[2, 1], [4, 9], [9, 9]]
    assert hopeful.transitions.sum(axis=1).tolist() == [1, 1, 1, 0, 0, 0]
    assert hopeful.start.tolist() == [0.5, 0.5, 0]


def test_a_sparse_log_gives_a_sparse_model():
    sizes = {"num_states": 100_000, "num_actions": 10**9}
    mdp = fastrl.estimate_mdp([99_999], [10**9 - 1], 1.0, 0, True, unvisited="forbid", **sizes)
    assert mdp.nbytes < 20e6


@pytest.mark.parametrize(
    ("change", "error"),
    [
        ({"state": []}, ValueError),
        ({"state": [0, 0, 1, -1]}, IndexError),
        ({"action": [0, 1]}, ValueError),
        ({"reward": [0, 0, 0, np.nan]}, ValueError),
        ({"next_state": [0, 0, 0, 7], "num_states": 3}, IndexError),
        ({"unvisited": "ignore"}, ValueError),
    ],
)
def test_a_bad_log_is_named(change, error):
    with pytest.raises(error, match=f"^{next(iter(change))}: "):
        fastrl.estimate_mdp(**LOG | {"unvisited": 0} | change)


@pytest.mark.parametrize(("states", "actions", "steps"), [(1, 1, 1), (3, 200, 9000), (150, 2, 400)])
def test_a_shuffled_log_is_counted(states, actions, steps):
    rng = np.random.default_rng(steps)
    state, after = rng.integers(states, size=(2, steps))
    log = state, rng.integers(actions, size=steps), rng.normal(size=steps), after
    log += (rng.random(steps) < 0.2,)
    mdp = fastrl.estimate_mdp(*log, num_states=states, num_actions=actions, unvisited=0)
    onward, rewards, _ = count_model(list(zip(*log, log[-1], strict=True)), states, actions)
    np.testing.assert_allclose(mdp.transitions.toarray(), onward.reshape(-1, states), 1e-12)
    np.testing.assert_allclose(mdp.rewards, rewards, 0, 1e-12)
