"""Arrays past 2**31 elements work or are refused. These are pages that nothing has touched."""

import mmap

import numpy as np
import pytest
import scipy.sparse

import fastrl
from fastrl import envs, updates

PAST = 2**31 + 5


def untouched(*shape):
    """Zeros in float32, which take memory only where they are written."""
    try:
        pages = mmap.mmap(-1, 4 * int(np.prod(shape)), mmap.MAP_PRIVATE)
    except (AttributeError, OSError):  # Windows has no such pages.
        pytest.skip("this machine does not lend so many addresses")
    return np.frombuffer(pages, np.float32).reshape(shape)


@pytest.mark.parametrize("count", [None, 1, 10**4])
def test_each_rule_reaches_the_last_row_of_a_table(isa, count):
    q, last = untouched(PAST // 2, 2), PAST // 2 - 1
    q[last - 1] = 2, 4
    state = last if count is None else np.full(count, last)
    step, rates = (state, 1, 1.0, last - 1), {"learning_rate": 1, "discount": 0.5}
    for rule, arguments, options, target in [
        (fastrl.q_update, (q, *step), {}, 3),
        (fastrl.sarsa_update, (q, *step, 0), {}, 2),
        (fastrl.expected_sarsa_update, (q, *step), {"epsilon": 1}, 2.5),
        (fastrl.double_q_update, (q, untouched(*q.shape), *step), {}, 1),
    ]:
        rule(*arguments, False, **rates, **options)
        assert q[last].tolist() == [0, target]
    fastrl.td_update(q.ravel(), 2 * state, 1.0, 2 * last - 1, False, **rates)
    assert q[last, 0] == 3


@pytest.mark.slow
def test_targets_reach_the_last_row(interrupt):
    q, rewards = untouched(2**15 + 1, 2**16), np.zeros(2**15 + 1, np.float32)
    q[-1, -1] = 2
    interrupt(lambda: updates.dqn_targets(rewards, q, terminated=False, discount=1), after=0.02)
    targets = updates.double_dqn_targets(rewards, q, q, terminated=False, discount=1)
    assert targets.sum() == targets[-1] == 2


def test_too_many_actions_or_states_are_refused():
    with pytest.raises(ValueError, match="next_q: may have 1073741824 actions"):
        updates.dqn_targets(0, untouched(PAST), terminated=False, discount=1)
    with pytest.raises(ValueError, match="transitions: "):
        fastrl.MDP(scipy.sparse.coo_array((PAST, PAST)), np.broadcast_to(0.0, (PAST, 1)))
    with pytest.raises(ValueError, match="state"):
        fastrl.MDP.from_transitions([PAST], [0], [PAST], [1.0], [0.0])
    with pytest.raises(ValueError, match="num_states: "):
        fastrl.estimate_mdp([PAST], [0], [0.0], [PAST], [True])


def outcome(call):
    """What the call returns, or None if this machine is too small for it."""
    try:
        return call()
    except ValueError as error:
        if "this machine has" not in str(error):
            raise


def test_a_learners_table():
    agent = outcome(lambda: fastrl.QLearning(envs.Environment((PAST, 2), 1), discount=1))
    if agent is not None:
        agent.observe((PAST - 1, 1), 0, 10.0, (0, 0), True)
        assert agent.q[-1, 0] == 1


def test_a_buffer_and_its_ids():
    buffer = fastrl.ReplayBuffer(5, seed=0)
    buffer.extend(*np.zeros((6, 5), np.uint8))
    buffer.save("buffer.npz")
    saved = dict(np.load("buffer.npz"))
    header = saved["fastrl"].item().replace(b'"next_id": 5', b'"next_id": %d' % (4 * PAST))
    np.savez("buffer.npz", **saved | {"fastrl": np.array(header)})
    buffer = fastrl.ReplayBuffer.load("buffer.npz")
    buffer.add(7, 0, 0.0, 0, False, False)
    assert buffer.get([4 * PAST]).obs == 7
    assert set(buffer.sample(200).ids) == set(range(4 * PAST - 4, 4 * PAST + 1))
