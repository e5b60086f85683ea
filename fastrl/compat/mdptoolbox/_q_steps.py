"""Steps that draw what the toolbox draws, in its order, so that a seed gives the same table.

`fastrl.QLearning` is faster, but has a generator of its own and keeps no record of single steps.
"""

from collections.abc import Callable

from fastrl._base.arrays import Flags, Floats, Indices
from fastrl._numba import cached
from fastrl.jit import q_update


@cached
def _randint(next_uint32: Callable[[int], int], generator: int, count: int) -> int:
    """numpy.random.randint(count), which masks 32 bits and draws again if they are too many."""
    if count == 1:
        return 0
    mask, drawn = 1, count
    while mask < count - 1:
        mask = 2 * mask + 1
    while drawn >= count:
        drawn = next_uint32(generator) & mask
    return drawn


@cached
def _argmax(values: Floats) -> int:
    """NumPy's own takes Numba seconds to compile."""
    best = 0
    for i in range(1, len(values)):
        if values[i] > values[best]:
            best = i
    return best


@cached
def take_steps(
    begin: int,
    end: int,
    state: int,
    q: Floats,
    values: Floats,
    rows: tuple[Indices, Indices, Floats, Floats],
    discount: float,
    low_draws_explore: bool,
    alphas: Floats,
    epsilons: Floats,
    restarts: Flags,
    recorded: Flags,
    next_uint32: Callable[[int], int],
    next_double: Callable[[int], float],
    generator: int,
    log: Floats,
) -> int:
    """Take steps `begin` to `end`, and return the state after them.

    A step's row of `log` gets its state, action, reward and change, and if it is `recorded` then
    the largest and the mean of `values`, which is kept at the best of each row of `q`.
    """
    states, actions = q.shape
    first, successors, probabilities, rewards = rows
    for i in range(begin, end):
        if restarts[i]:
            state = _randint(next_uint32, generator, states)
        draw = next_double(generator)
        explores = draw < epsilons[i] if low_draws_explore else draw >= 1 - epsilons[i]
        action = _randint(next_uint32, generator, actions) if explores else _argmax(q[state])

        pair = state * actions + action
        outcome, left = first[pair], next_double(generator)
        while outcome < first[pair + 1] - 1 and left > probabilities[outcome]:
            left -= probabilities[outcome]
            outcome += 1
        reward, after = rewards[outcome], successors[outcome]

        error = q_update(q, state, action, reward, after, False, alphas[i], discount)
        values[state] = q[state, _argmax(q[state])]
        log[i, 0], log[i, 1], log[i, 2], log[i, 3] = state, action, reward, abs(alphas[i] * error)
        if recorded[i]:
            total = 0.0
            for value in values:
                total += value
            log[i, 4], log[i, 5] = values[_argmax(values)], total / states
        state = after
    return state
