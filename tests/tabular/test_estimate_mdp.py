import numpy as np
import pytest

import fastrl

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
