import numba
import numpy as np
import pytest

import fastrl
from fastrl import jit


@numba.njit
def learn(q, state, action, reward, next_state, terminated):
    errors = np.empty(len(state))
    for i in range(len(state)):
        errors[i] = jit.q_update(
            q, state[i], action[i], reward[i], next_state[i], terminated[i],
            learning_rate=0.25, discount=0.9,
        )  # fmt: skip
    return errors


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_gives_the_bits_of_the_compiled_kernel(dtype):
    rng = np.random.default_rng(0)
    state, action, next_state = rng.integers(6, size=(3, 500))
    batch = state, action, rng.normal(size=500).astype(dtype), next_state, rng.random(500) < 0.2
    q = np.hstack([rng.normal(size=(6, 6)), np.full((6, 1), -np.inf)]).astype(dtype)
    expected = q.copy()
    errors = fastrl.q_update(expected, *batch, learning_rate=0.25, discount=0.9, out=np.empty(500))
    np.testing.assert_array_equal(learn(q, *batch), errors)
    np.testing.assert_array_equal(q, expected)


def test_leaves_no_call_in_the_loop():
    @numba.njit
    def twice(q):
        for _ in range(2):
            jit.q_update(q, 0, 0, 1.0, 0, True, 0.5, 0.9)

    q = np.zeros((1, 1))
    twice(q)
    assert q[0, 0] == 0.75
    code = twice.inspect_llvm(twice.signatures[0])
    assert not [line for line in code.splitlines() if " call " in line and "q_update" in line]


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ((-1, 0, 1.0, 0, False, 0.5, 0.9), IndexError, "^state"),
        ((0, 2, 1.0, 0, False, 0.5, 0.9), IndexError, "action"),
        ((0, 0, 1.0, 2, False, 0.5, 0.9), IndexError, "next_state"),
        ((0, 0, np.nan, 0, False, 0.5, 0.9), ValueError, "reward: must be finite"),
        ((0, 0, 1.0, 1, False, 0.5, 0.9), ValueError, "q: .* not finite"),
        ((0, 0, 1.0, 0, False, 1.5, 0.9), ValueError, "learning_rate"),
        ((0, 0, 1.0, 0, False, 0.5, -1.0), ValueError, "discount"),
    ],
)
def test_a_bad_transition_is_named_and_changes_nothing(arguments, error, message):
    q = np.array([[1.0, 2.0], [3.0, np.nan]])
    with pytest.raises(error, match=message):
        jit.q_update(q, *arguments)
    assert q[0].tolist() == [1, 2]
