"""The tabular update rules. The usual arguments are read in C, and any other is converted first."""

cimport numpy as cnp
from cpython.long cimport PyLong_AsLongLongAndOverflow
from libc.stdint cimport int64_t, uint8_t, uintptr_t

from fastrl.c_api cimport (
    FASTRL_DOUBLE_Q, FASTRL_EXPECTED_SARSA, FASTRL_Q_LEARNING, FASTRL_SARSA, check, fastrl_api,
    fastrl_import, fastrl_table, fastrl_target, fastrl_transition, fastrl_transitions,
)

import numpy as np

from fastrl import _core
from fastrl._base import checks

cnp.import_array()

cdef const fastrl_api* api = fastrl_import()
cdef type int64 = np.int64, float32 = np.float32, ndarray = np.ndarray
cdef object numpy_true = np.True_, numpy_false = np.False_

# Batches that read more of the table than this, about 20 us of work, release the GIL.
cdef int64_t SHORT_WORK = 1 << 16


def q_update(
    q, state, action, reward, next_state, terminated, *, discount, learning_rate, out=None
):
    """Apply Q-learning updates to a table in place (Watkins, 1989).

        error = reward + discount * max(q[next_state]) - q[state, action]
        q[state, action] += learning_rate * error

    Args:
        q: The action values (states, actions), a C-contiguous float64 or float32 array, with -inf
            for any forbidden actions. It is changed in place.
        state, action: Integers from 0. Each part of a transition is one value or an array (n,).
            Arrays are applied in order.
        reward: A finite number.
        next_state: What followed, as integers from 0.
        terminated: Whether the episode ended, which drops the next value. A truncation does not.
        discount: From 0 to 1.
        learning_rate: From 0 to 1.
        out: For arrays only, a float array (n,) to write the TD errors into.

    Returns:
        The TD error of one transition. For arrays, `out`.

    Raises:
        IndexError: An index is out of range. `q` is left as it was.
        ValueError: An update would not be finite. `q` is left as it was.

    Example:
        >>> q = np.array([[0.0, 0], [2, 4]])
        >>> q_update(q, 0, 1, 1.0, 1, False, discount=0.5, learning_rate=0.5)
        3.0
        >>> q[0].tolist()
        [0.0, 1.5]
    """
    return update(
        q, fastrl_target(FASTRL_Q_LEARNING, NULL, 0, NULL), state, action, reward, next_state,
        terminated, None, learning_rate, discount, out,
    )


def sarsa_update(
    q, state, action, reward, next_state, next_action, terminated, *, discount, learning_rate,
    out=None,
):
    """Apply SARSA updates to a table in place.

        error = reward + discount * q[next_state, next_action] - q[state, action]
        q[state, action] += learning_rate * error

    Args:
        q: The action values (states, actions), a C-contiguous float64 or float32 array, with -inf
            for any forbidden actions. It is changed in place.
        state, action: Integers from 0. Each part of a transition is one value or an array (n,).
            Arrays are applied in order.
        reward: A finite number.
        next_state, next_action: What followed, as integers from 0.
        terminated: Whether the episode ended, which drops the next value. A truncation does not.
        discount: From 0 to 1.
        learning_rate: From 0 to 1.
        out: For arrays only, a float array (n,) to write the TD errors into.

    Returns:
        The TD error of one transition. For arrays, `out`.

    Raises:
        IndexError: An index is out of range. `q` is left as it was.
        ValueError: An update would not be finite. `q` is left as it was.

    Example:
        >>> q = np.array([[0.0, 0], [2, 4]])
        >>> sarsa_update(q, 0, 1, 1.0, 1, 0, False, discount=0.5, learning_rate=0.5)
        2.0
    """
    if next_action is None:
        raise TypeError("next_action: must be an action, even on a terminated transition")
    return update(
        q, fastrl_target(FASTRL_SARSA, NULL, 0, NULL), state, action, reward, next_state,
        terminated, next_action, learning_rate, discount, out,
    )


def expected_sarsa_update(
    q, state, action, reward, next_state, terminated, *, discount, learning_rate, epsilon, out=None
):
    """Apply Expected SARSA updates, for the epsilon-greedy policy, to a table in place.

        next_value = (1 - epsilon) * max(q[next_state]) + epsilon * mean(q[next_state])
        error = reward + discount * next_value - q[state, action]
        q[state, action] += learning_rate * error

    Args:
        q: The action values (states, actions), a C-contiguous float64 or float32 array, with -inf
            for any forbidden actions. It is changed in place.
        state, action: Integers from 0. Each part of a transition is one value or an array (n,).
            Arrays are applied in order.
        reward: A finite number.
        next_state: What followed, as integers from 0.
        terminated: Whether the episode ended, which drops the next value. A truncation does not.
        discount: From 0 to 1.
        learning_rate: From 0 to 1.
        epsilon: The probability of a random action, among those that are not forbidden.
        out: For arrays only, a float array (n,) to write the TD errors into.

    Returns:
        The TD error of one transition. For arrays, `out`.

    Raises:
        IndexError: An index is out of range. `q` is left as it was.
        ValueError: An update would not be finite. `q` is left as it was.

    Example:
        >>> q = np.array([[0.0, 0], [2, 4]])
        >>> expected_sarsa_update(q, 0, 1, 1.0, 1, False, discount=1, learning_rate=1, epsilon=0.5)
        4.5
    """
    return update(
        q, fastrl_target(FASTRL_EXPECTED_SARSA, NULL, as_number("epsilon", epsilon), NULL), state,
        action, reward, next_state, terminated, None, learning_rate, discount, out,
    )


def double_q_update(
    q, other, state, action, reward, next_state, terminated, *, discount, learning_rate, out=None
):
    """Apply one side of double Q-learning to a table in place.

        error = reward + discount * other[next_state, argmax(q[next_state])] - q[state, action]
        q[state, action] += learning_rate * error

    Args:
        q: The action values (states, actions), a C-contiguous float64 or float32 array, with -inf
            for any forbidden actions. It is changed in place.
        other: The second table, of the same shape. It is only read, so swap the two at random.
        state, action: Integers from 0. Each part of a transition is one value or an array (n,).
            Arrays are applied in order.
        reward: A finite number.
        next_state: What followed, as integers from 0.
        terminated: Whether the episode ended, which drops the next value. A truncation does not.
        discount: From 0 to 1.
        learning_rate: From 0 to 1.
        out: For arrays only, a float array (n,) to write the TD errors into.

    Returns:
        The TD error of one transition. For arrays, `out`.

    Raises:
        IndexError: An index is out of range. `q` is left as it was.
        ValueError: An update would not be finite. `q` is left as it was.

    Example:
        >>> q, other = np.array([[0.0, 0], [2, 4]]), np.array([[0.0, 0], [8, 6]])
        >>> double_q_update(q, other, 0, 1, 1.0, 1, False, discount=0.5, learning_rate=0.5)
        4.0
    """
    require_writable("q", q, 2)
    if not (
        type(other) is ndarray
        and cnp.PyArray_ISCARRAY_RO(<cnp.ndarray>other)
        and cnp.PyArray_TYPE(<cnp.ndarray>other) == cnp.PyArray_TYPE(<cnp.ndarray>q)
        and cnp.PyArray_SAMESHAPE(<cnp.ndarray>other, <cnp.ndarray>q)
    ):
        other = checks.array("other", other)
        if other.shape != q.shape:
            raise ValueError(f"other: must have shape {q.shape} as q does, not {other.shape}")
        other = checks.clean(other, q.dtype)
    return update(
        q, fastrl_target(FASTRL_DOUBLE_Q, NULL, 0, cnp.PyArray_DATA(<cnp.ndarray>other)), state,
        action, reward, next_state, terminated, None, learning_rate, discount, out,
    )


def td_update(values, state, reward, next_state, terminated, *, discount, learning_rate, out=None):
    """Apply TD(0) updates to state values in place.

        error = reward + discount * values[next_state] - values[state]
        values[state] += learning_rate * error

    Args:
        values: A C-contiguous float64 or float32 array (states,). It is changed in place.
        state: Integers from 0. Each part of a transition is one value or an array (n,).
            Arrays are applied in order.
        reward: A finite number.
        next_state: What followed, as integers from 0.
        terminated: Whether the episode ended, which drops the next value. A truncation does not.
        discount: From 0 to 1.
        learning_rate: From 0 to 1.
        out: For arrays only, a float array (n,) to write the TD errors into.

    Returns:
        The TD error of one transition. For arrays, `out`.

    Raises:
        IndexError: An index is out of range. `values` is left as it was.
        ValueError: An update would not be finite. `values` is left as it was.

    Example:
        >>> values = np.zeros(3)
        >>> td_update(values, [1, 0], 1.0, [2, 1], [True, False], discount=0.5, learning_rate=1)
        >>> values.tolist()
        [1.5, 1.0, 0.0]
    """
    require_writable("values", values, 1)
    return update(
        values[:, None], fastrl_target(FASTRL_Q_LEARNING, NULL, 0, NULL), state, 0, reward,
        next_state, terminated, None, learning_rate, discount, out,
    )


cdef update(
    q, fastrl_target target, state, action, reward, next_state, terminated, next_action,
    learning_rate, discount, out,
):
    """Apply a rule. One transition of plain numbers, the common case, makes no array."""
    require_writable("q", q, 2)
    cdef fastrl_table table = as_table(<cnp.ndarray>q)
    cdef double rate = as_number("learning_rate", learning_rate)
    cdef double gamma = as_number("discount", discount)
    cdef fastrl_transition step
    cdef int64_t following = 0
    cdef double error

    if not (
        read_index(state, &step.state)
        and read_index(action, &step.action)
        and read_reward(reward, &step.reward)
        and read_index(next_state, &step.next_state)
        and read_flag(terminated, &step.terminated)
        and (next_action is None or read_index(next_action, &following))
    ):
        if not are_columns(state, action, reward, next_state, terminated, next_action):
            state, action, reward, next_state, terminated, next_action = as_columns(
                state, action, reward, next_state, terminated, next_action
            )
        if cnp.PyArray_NDIM(state):
            if next_action is not None:
                target.next_action = <int64_t*>cnp.PyArray_DATA(<cnp.ndarray>next_action)
            return update_batch(
                q, &target, state, action, reward, next_state, terminated, rate, gamma, out
            )
        step = fastrl_transition(
            state.item(), action.item(), reward.item(), next_state.item(), terminated.item()
        )
        following = 0 if next_action is None else next_action.item()

    if out is not None:
        raise TypeError("out: is for arrays of transitions; one transition returns its error")
    cdef fastrl_transitions one = fastrl_transitions(
        1, &step.state, &step.action, &step.reward, &step.next_state, &step.terminated
    )
    target.next_action = &following
    check(api, api.rule_update(&table, &target, &one, rate, gamma, &error))
    return error


cdef update_batch(
    q, const fastrl_target* target, cnp.ndarray state, cnp.ndarray action, cnp.ndarray reward,
    cnp.ndarray next_state, cnp.ndarray terminated, double learning_rate, double discount, out,
):
    cdef fastrl_table table = as_table(q)
    cdef fastrl_transitions batch = fastrl_transitions(
        state.shape[0], <int64_t*>state.data, <int64_t*>action.data, <double*>reward.data,
        <int64_t*>next_state.data, <uint8_t*>terminated.data,
    )
    cdef cnp.ndarray errors = None
    if out is not None:
        require_writable("out", out, 1)
        if len(out) != batch.count:
            raise ValueError(f"out: must have shape ({batch.count},), not {out.shape}")
        if overlap(out, q):
            raise ValueError("out: shares memory with q")
        errors = out if cnp.PyArray_TYPE(out) == cnp.NPY_FLOAT64 else np.empty(batch.count)
    if overlap(reward, q):  # Rewards that are a view of q must not change as it is updated.
        reward = reward.copy()
        batch.reward = <double*>reward.data

    cdef double* written = NULL if out is None else <double*>errors.data
    if batch.count * (table.actions + 8.0) > SHORT_WORK:
        _core.updates.rule_update(
            <uintptr_t>&table, <uintptr_t>target, <uintptr_t>&batch, learning_rate, discount,
            <uintptr_t>written,
        )
    else:
        check(api, api.rule_update(&table, target, &batch, learning_rate, discount, written))
    if errors is not out:
        out[:] = errors
    return out


cdef inline fastrl_table as_table(cnp.ndarray q) noexcept:
    return fastrl_table(q.data, q.shape[0], q.shape[1], cnp.PyArray_ITEMSIZE(q))


cdef inline int require_writable(str name, value, int ndim) except -1:
    if type(value) is not ndarray and (not cnp.PyArray_Check(value) or np.ma.isMaskedArray(value)):
        raise TypeError(
            f"{name}: is written in place, so must be a NumPy array, not {type(value).__name__}"
        )
    cdef cnp.ndarray array = <cnp.ndarray>value
    cdef int dtype = cnp.PyArray_TYPE(array)
    if dtype not in (cnp.NPY_FLOAT64, cnp.NPY_FLOAT32) or cnp.PyArray_ISBYTESWAPPED(array):
        raise TypeError(f"{name}: must be float64 or float32, not {value.dtype}")
    if array.ndim != ndim:
        raise ValueError(f"{name}: must be {ndim}-dimensional, not of shape {value.shape}")
    if not cnp.PyArray_ISCARRAY(array):
        why = "so must be C-contiguous and aligned" if value.flags.writeable else "but is read-only"
        raise ValueError(f"{name}: is written in place, {why}")
    return 0


cdef inline bint overlap(cnp.ndarray a, cnp.ndarray b) noexcept:
    return a.data < b.data + cnp.PyArray_NBYTES(b) and b.data < a.data + cnp.PyArray_NBYTES(a)


cdef inline double as_number(str name, value) except? -1:
    return value if type(value) is float else checks.number(name, value)


cdef inline bint read_index(value, int64_t* index) except -1:
    cdef int overflow = 0
    if type(value) is int:
        index[0] = PyLong_AsLongLongAndOverflow(value, &overflow)
        return not overflow
    if type(value) is int64:
        cnp.PyArray_ScalarAsCtype(value, index)
        return True
    return False


cdef inline bint read_reward(value, double* reward) except -1:
    cdef int64_t whole
    if read_index(value, &whole):
        reward[0] = whole
    elif isinstance(value, float) or type(value) is float32:
        reward[0] = value
    else:
        return False
    return True


cdef inline bint read_flag(value, uint8_t* flag) noexcept:
    flag[0] = value is True or value is numpy_true
    return flag[0] or value is False or value is numpy_false


cdef list as_columns(state, action, reward, next_state, terminated, next_action):
    """Clean arrays of one shape, () or (n,). A single value stands for every transition."""
    named = {
        "state": checks.integers("state", state),
        "action": checks.integers("action", action),
        "reward": checks.floats("reward", reward),
        "next_state": checks.integers("next_state", next_state),
        "terminated": checks.flags("terminated", terminated),
    }
    if next_action is not None:
        named["next_action"] = checks.integers("next_action", next_action)
    shape = next((column.shape[:1] for column in named.values() if column.ndim), ())
    for name, column in named.items():
        if column.ndim and column.shape != shape:
            raise ValueError(f"{name}: must be one value or of shape {shape}, not {column.shape}")
    columns = [c if c.shape == shape else np.full(shape, c) for c in named.values()]
    return columns + [None] if next_action is None else columns


cdef inline bint are_columns(state, action, reward, next_state, terminated, next_action) noexcept:
    cdef int64_t count = column_length(state, cnp.NPY_INT64)
    return (
        count >= 0
        and column_length(action, cnp.NPY_INT64) == count
        and column_length(reward, cnp.NPY_FLOAT64) == count
        and column_length(next_state, cnp.NPY_INT64) == count
        and column_length(terminated, cnp.NPY_BOOL) == count
        and (next_action is None or column_length(next_action, cnp.NPY_INT64) == count)
    )


cdef inline int64_t column_length(value, int dtype) noexcept:
    """The length of a clean one-dimensional array of `dtype`, or -1 for anything else."""
    if type(value) is not ndarray:
        return -1
    cdef cnp.ndarray column = <cnp.ndarray>value
    if column.ndim != 1 or cnp.PyArray_TYPE(column) != dtype or not cnp.PyArray_ISCARRAY_RO(column):
        return -1
    return column.shape[0]
