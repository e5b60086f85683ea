import pickle

import numpy as np
import pytest

import fastrl
from fastrl import schedules


@pytest.mark.parametrize(
    ("schedule", "values"),
    [
        (schedules.linear(1, 0.2, steps=2), [1, 0.6, 0.2, 0.2]),
        (schedules.exponential(1, 0.25, episodes=2), [1, 0.5, 0.25, 0.25]),
        (schedules.power(visits=1), [1, 1 / 2, 1 / 3, 1 / 4]),
        (schedules.power(0.5, 2, steps=2), [0.5, 2 / 9, 1 / 8, 2 / 25]),
        (schedules.lookup([0.3, 0.1], by="episodes"), [0.3, 0.1, 0.1, 0.1]),
    ],
)
def test_a_schedule_has_its_shape(schedule, values):
    assert [schedule(t) for t in range(4)] == pytest.approx(values)
    assert pickle.loads(pickle.dumps(schedule))(1) == schedule(1)


@pytest.mark.parametrize(
    ("by", "times"),
    [("steps", [0, 1, 2, 3]), ("episodes", [0, 0, 1, 1]), ("visits", [0, 0, 1, 0])],
)
def test_a_learner_reads_the_right_clock(by, times):
    rates = np.array([0.1, 0.2, 0.3, 0.4])
    rate = rates if by == "steps" else schedules.lookup(rates, by=by)
    agent = fastrl.TD(fastrl.envs.Environment(3, 1), [0, 0, 0], discount=0, learning_rate=rate)
    for step, state in enumerate([0, 1, 0, 2]):
        agent.values[:] = 0
        agent.observe(state, 0, 1.0, 1, step == 1)
        assert agent.values[state] == rates[times[step]]


@pytest.mark.parametrize(
    ("build", "error", "message"),
    [
        (lambda: schedules.linear(1, 0), TypeError, "one of steps="),
        (lambda: schedules.linear(1, 0, steps=5, episodes=5), TypeError, "one of steps="),
        (lambda: schedules.linear(1, 0, steps=0), ValueError, "steps: must be above 0"),
        (lambda: schedules.exponential(1, 0, steps=5), ValueError, "must be above 0"),
        (lambda: schedules.lookup([]), ValueError, "values: must have shape"),
        (lambda: schedules.lookup([1], by="days"), ValueError, "by: must be one of"),
        (lambda: schedules.as_schedule("rate", schedules.power(visits=1)), ValueError, "no visits"),
    ],
)
def test_a_bad_schedule_is_named(build, error, message):
    with pytest.raises(error, match=message):
        build()
