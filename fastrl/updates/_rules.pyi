from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

def q_update(
    q: NDArray[np.floating[Any]],
    state: ArrayLike,
    action: ArrayLike,
    reward: ArrayLike,
    next_state: ArrayLike,
    terminated: ArrayLike,
    *,
    discount: float,
    learning_rate: float,
    out: NDArray[np.floating[Any]] | None = None,
) -> Any:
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

def sarsa_update(
    q: NDArray[np.floating[Any]],
    state: ArrayLike,
    action: ArrayLike,
    reward: ArrayLike,
    next_state: ArrayLike,
    next_action: ArrayLike,
    terminated: ArrayLike,
    *,
    discount: float,
    learning_rate: float,
    out: NDArray[np.floating[Any]] | None = None,
) -> Any:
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

def expected_sarsa_update(
    q: NDArray[np.floating[Any]],
    state: ArrayLike,
    action: ArrayLike,
    reward: ArrayLike,
    next_state: ArrayLike,
    terminated: ArrayLike,
    *,
    discount: float,
    learning_rate: float,
    epsilon: float,
    out: NDArray[np.floating[Any]] | None = None,
) -> Any:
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

def double_q_update(
    q: NDArray[np.floating[Any]],
    other: ArrayLike,
    state: ArrayLike,
    action: ArrayLike,
    reward: ArrayLike,
    next_state: ArrayLike,
    terminated: ArrayLike,
    *,
    discount: float,
    learning_rate: float,
    out: NDArray[np.floating[Any]] | None = None,
) -> Any:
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

def td_update(
    values: NDArray[np.floating[Any]],
    state: ArrayLike,
    reward: ArrayLike,
    next_state: ArrayLike,
    terminated: ArrayLike,
    *,
    discount: float,
    learning_rate: float,
    out: NDArray[np.floating[Any]] | None = None,
) -> Any:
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
