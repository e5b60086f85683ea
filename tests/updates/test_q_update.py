import numpy as np
import pytest
from hypothesis import given, strategies as st

import fastrl
from fastrl import reference

RATES = {"learning_rate": 0.25, "discount": 0.9}
NAMES = "state", "action", "reward", "next_state", "terminated"


def problem(seed=0, states=5, actions=3, count=50, dtype=np.float64):
    rng = np.random.default_rng(seed)
    columns = (
        rng.integers(states, size=count),
        rng.integers(actions, size=count),
        rng.normal(size=count),
        rng.integers(states, size=count),
        rng.random(count) < 0.2,
    )
    return rng.normal(size=(states, actions)).astype(dtype), dict(zip(NAMES, columns, strict=True))


def test_one_step_from_the_textbook():
    q = np.array([[0.84], [0.92]])
    error = fastrl.q_update(q, 0, 0, -0.04, 1, False, learning_rate=0.5, discount=1)
    assert error == pytest.approx(0.88 - 0.84)
    assert q[:, 0] == pytest.approx([0.86, 0.92])


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@given(
    seed=st.integers(0),
    states=st.integers(1, 9),
    actions=st.integers(1, 40),
    count=st.integers(0, 99),
)
def test_equals_the_reference_singly_and_in_bulk(isa, dtype, seed, states, actions, count):
    q, batch = problem(seed, states, actions, count, dtype)
    singly, expected, out = q.copy(), q.copy(), np.empty(count)
    errors = reference.q_update(expected, **batch, **RATES)

    assert fastrl.q_update(q, **batch, **RATES, out=out) is out
    steps = zip(*batch.values(), strict=True)
    np.testing.assert_array_equal([fastrl.q_update(singly, *s, **RATES) for s in steps], errors)
    np.testing.assert_array_equal(out, errors)
    np.testing.assert_array_equal(q, expected)
    np.testing.assert_array_equal(singly, expected)


def test_a_long_batch_on_a_table_beyond_the_cache(isa, threads):
    q, batch = problem(states=2000, actions=70, count=50_000)
    expected, out = q.copy(), np.empty(50_000, np.float32)
    errors = reference.q_update(expected, **batch, **RATES)
    fastrl.q_update(q, **batch, **RATES, out=out)
    np.testing.assert_array_equal(q, expected)
    np.testing.assert_array_equal(out, errors.astype(np.float32))


def test_termination_ignores_the_next_state_and_forbidden_actions_are_passed_over():
    q = np.array([[1.0, -np.inf], [np.nan, np.nan]])
    assert fastrl.q_update(q, 0, 0, 3.0, 1, True, **RATES) == 2
    assert fastrl.q_update(q, 0, 0, 0.0, 0, False, **RATES) == 0.9 * 1.5 - 1.5


def test_the_next_state_must_be_in_range_even_after_a_termination():
    with pytest.raises(IndexError, match="next_state: 2 is out of range"):
        fastrl.q_update(np.zeros((2, 1)), 0, 0, 1.0, 2, True, **RATES)


def read_only(column):
    column = column.copy()
    column.flags.writeable = False
    return column


@pytest.mark.parametrize(
    "convert",
    [
        np.ndarray.tolist,
        read_only,
        lambda x: np.repeat(x, 2)[::2],
        lambda x: x.astype(np.float32),
        lambda x: x.astype(np.int8),
        lambda x: x.astype(x.dtype.newbyteorder()),
        lambda x: np.frombuffer(b"\0" + x.tobytes(), x.dtype, offset=1),
        lambda x: pytest.importorskip("torch").tensor(x.astype(float), requires_grad=True),
    ],
    ids=["list", "read-only", "strided", "float32", "int8", "swapped", "unaligned", "tensor"],
)
def test_arrays_as_people_have_them(convert):
    q, batch = problem()
    batch["reward"] = np.round(3 * batch["reward"])
    expected, singly = q.copy(), q.copy()
    reference.q_update(expected, **batch, **RATES)
    columns = [convert(column) for column in batch.values()]

    fastrl.q_update(q, *columns, **RATES)
    for step in zip(*columns, strict=True):
        fastrl.q_update(singly, *step, **RATES)
    np.testing.assert_array_equal(q, expected)
    np.testing.assert_array_equal(singly, expected)


def test_a_single_value_stands_for_every_transition():
    q = np.zeros((3, 1))
    fastrl.q_update(q, [0, 1], 0, -4, 2, False, **RATES)
    assert q[:, 0].tolist() == [-1, -1, 0]


def test_rewards_that_are_a_view_of_the_table_are_read_as_they_were():
    q = np.array([[4.0, 8.0]])
    fastrl.q_update(q, [0, 0], [1, 0], q[0], [0, 0], [True, True], learning_rate=1, discount=0)
    assert q.tolist() == [[8, 4]]


@pytest.mark.parametrize("count", [50, 20_000])
@pytest.mark.parametrize(
    ("name", "value", "error", "message"),
    [
        ("state", 5, IndexError, "state: 5 at index 40 is out of range for 5 states"),
        ("state", -1, IndexError, "state: -1 at index 40 is out of range"),
        ("action", 3, IndexError, "action: 3 at index 40 is out of range for 3 actions"),
        ("next_state", 2**62, IndexError, "next_state: 4611686018427387904 at index 40"),
        ("state", 1.5, ValueError, "state: must be a whole number, not 1.5 at index 40"),
        ("reward", np.nan, ValueError, "reward: must be finite, not nan at index 40"),
        ("reward", 1e300, ValueError, "q: the transition at index 40 overflows"),
        ("terminated", 0.99, ValueError, "terminated: must be true or false, not 0.99 at index 40"),
    ],
)
def test_a_bad_transition_is_named_and_changes_nothing(isa, count, name, value, error, message):
    q, batch = problem(count=count, dtype=np.float32)
    batch[name] = np.where(np.arange(count) == 40, value, batch[name])
    before, out = q.copy(), np.zeros(count)
    with pytest.raises(error, match=message):
        fastrl.q_update(q, **batch, **RATES, out=out)
    with pytest.raises(error, match=message.replace(" at index 40", "")):
        fastrl.q_update(q, *(column[40] for column in batch.values()), **RATES)
    np.testing.assert_array_equal(q, before)
    assert not out.any()


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_a_nan_anywhere_in_the_next_row_is_noticed(isa, dtype):
    for actions in range(1, 36):
        for place in range(actions):
            q = np.zeros((2, actions), dtype)
            q[1, place] = np.nan
            with pytest.raises(ValueError, match="q: the best value in state 1 is nan"):
                fastrl.q_update(q, 0, 0, 1.0, 1, False, **RATES)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"q": [[0.0]]}, TypeError, "q: is written in place, so must be a NumPy array"),
        ({"q": np.zeros((5, 3), int)}, TypeError, "q: must be float64 or float32, not int64"),
        ({"q": np.zeros((5, 3), ">f8")}, TypeError, "q: must be float64 or float32"),
        ({"q": np.zeros(15)}, ValueError, "q: must be 2-dimensional"),
        ({"q": np.zeros((3, 5)).T}, ValueError, "q: .* C-contiguous"),
        ({"q": read_only(np.zeros((5, 3)))}, ValueError, "q: .* read-only"),
        ({"q": np.zeros((5, 0))}, IndexError, "action: .* out of range for 0 actions"),
        ({"q": np.full((5, 3), -np.inf)}, ValueError, "q: state ., action . holds -inf"),
        ({"action": [0, 1]}, ValueError, r"action: must be one value or of shape \(50,\)"),
        ({"reward": np.zeros((50, 1))}, ValueError, r"reward: .* not \(50, 1\)"),
        ({"reward": "1"}, TypeError, "reward: must hold real numbers"),
        ({"reward": 1j}, TypeError, "reward: must hold real numbers"),
        ({"state": 10**30}, ValueError, "state: must be a whole number"),
        ({"out": np.zeros(49)}, ValueError, r"out: must have shape \(50,\)"),
        ({"out": np.zeros(100)[::2]}, ValueError, "out: .* C-contiguous"),
        ({"learning_rate": -0.1}, ValueError, "learning_rate: must be from 0 to 1, not -0.1"),
        ({"learning_rate": 1.5}, ValueError, "learning_rate: must be from 0 to 1, not 1.5"),
        ({"discount": np.nan}, ValueError, "discount: must be from 0 to 1, not nan"),
        ({"discount": None}, TypeError, "discount: must hold real numbers"),
    ],
)
def test_a_bad_argument_is_named(change, error, message):
    q, batch = problem()
    with pytest.raises(error, match=message):
        fastrl.q_update(**{"q": q, **batch, **RATES, **change})


def test_out_may_not_be_part_of_the_table():
    q, batch = problem(count=3)
    with pytest.raises(ValueError, match="out: shares memory with q"):
        fastrl.q_update(q, **batch, **RATES, out=q[0])


def test_ctrl_c_stops_a_long_batch_and_undoes_it(interrupt):
    q, batch = problem(states=2, actions=500_000, count=500_000)
    before = q.copy()
    interrupt(lambda: fastrl.q_update(q, **batch, **RATES))
    np.testing.assert_array_equal(q, before)
