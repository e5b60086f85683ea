"""Draws follow the priorities exactly, and no update can spoil them."""

import math

import numpy as np
import pytest
import scipy.stats
from numpy.testing import assert_allclose, assert_array_equal

from fastrl import PrioritizedReplayBuffer, reference


def filled(capacity, steps, kind=PrioritizedReplayBuffer, **options):
    buffer, time = kind(capacity, seed=0, **options), np.arange(steps)
    buffer.extend(time, time, np.sin(time), time + 1, time % 7 == 6, time % 11 == 10)
    return buffer


@pytest.mark.parametrize("kind", [PrioritizedReplayBuffer, reference.PrioritizedReplayBuffer])
@pytest.mark.parametrize(("capacity", "steps"), [(5, 5), (65, 64), (1000, 77), (600, 1501)])
def test_draws_and_weights_follow_the_priorities(isa, kind, capacity, steps):
    buffer, rng = filled(capacity, steps, kind, alpha=0.7, epsilon=0), np.random.default_rng(0)
    ids = np.arange(steps)[-capacity:]
    errors = rng.choice([-1, 1], len(ids)) * rng.uniform(0.2, 9, len(ids)) * (ids % 4 > 0)
    buffer.update_priorities(ids, errors)
    chances = np.abs(errors) ** 0.7 / np.sum(np.abs(errors) ** 0.7)

    batch = buffer.sample(100_000, beta=0.5)
    counts, drawable = np.bincount(batch.ids - ids[0], minlength=len(ids)), chances > 0
    assert not counts[~drawable].any()
    assert scipy.stats.chisquare(counts[drawable], 100_000 * chances[drawable]).pvalue > 1e-3
    weights = (len(ids) * chances[batch.ids - ids[0]]) ** -0.5
    assert_allclose(batch.weights, (weights / weights.max()).astype(np.float32), 1e-6, strict=True)


def test_n_step_batches_match_the_reference():
    options = {"n_step": 4, "discount": 0.9}
    batch = filled(50, 123, **options).sample(500)
    expected = filled(50, 123, reference.PrioritizedReplayBuffer, **options).get(batch.ids)
    for name, values in vars(expected).items():
        assert_allclose(getattr(batch, name), values, 1e-6, strict=True)


def test_ten_million_updates_leave_no_drift():
    buffer, rng = filled(3000, 3000, alpha=1, epsilon=0), np.random.default_rng(0)
    errors = 10.0 ** rng.uniform(-12, 12, 50_000)
    for start in rng.integers(0, 49_000, 10_000):
        buffer.update_priorities(rng.integers(0, 3000, 1000), errors[start : start + 1000])

    fresh = filled(3000, 3000, alpha=1, epsilon=0)
    fresh.update_priorities(buffer.ids, buffer.priorities)
    assert buffer.total_priority == fresh.total_priority
    assert buffer.total_priority == pytest.approx(math.fsum(buffer.priorities), 1e-15)
    for ids in np.split(buffer.ids, 30):
        buffer.update_priorities(ids, 1e-30 * (ids == 1234))
    assert buffer.total_priority == 1e-30
    assert set(buffer.sample(1000).ids) == {1234}


@pytest.mark.parametrize("alpha", [0, 0.3, 0.6, 1, 2.5])
def test_priorities_of_every_size(isa, alpha):
    errors = np.append(10.0 ** np.linspace(-320, 100, 999), 0)
    buffer = filled(1000, 1000, alpha=alpha, epsilon=0)
    buffer.update_priorities(buffer.ids, errors)
    assert_allclose(buffer.priorities, errors**alpha * (errors > 0), 1e-12)


def test_new_steps_on_both_sides_of_the_ring_s_end_are_summed():
    buffer = filled(100, 90, alpha=1, epsilon=0)
    buffer.update_priorities(buffer.ids, np.zeros(90))
    buffer.extend(*np.zeros((6, 30), int))
    assert buffer.total_priority == 30
    assert set(buffer.sample(2000).ids) == set(range(90, 120))


def test_rounding_never_carries_a_draw_to_a_priority_of_zero(isa):
    buffer = filled(20, 20, alpha=1, epsilon=0)
    buffer.update_priorities(buffer.ids, 5e-324 * (buffer.ids == 3))
    assert set(buffer.sample(100).ids) == {3}


def test_an_update_to_an_overwritten_transition_is_dropped():
    buffer = filled(4, 6, alpha=1, epsilon=0.5)
    buffer.update_priorities([0, 1, 2, 3, 3], [99, 99, -2, 1, 0])
    buffer.add(0, 0, 0, 0, False, False)
    assert buffer.ids.tolist() == [3, 4, 5, 6]
    assert buffer.priorities.tolist() == [0.5, 1, 1, 2.5]


@pytest.mark.parametrize(
    ("ids", "errors", "error", "message"),
    [
        ([0, 1], [5, np.nan], ValueError, "errors: must be finite, not nan at index 1"),
        ([0, 1], [5, -np.inf], ValueError, "errors: must be finite, not -inf at index 1"),
        ([0, 1], [5, 1e300], ValueError, "errors: .* at index 1 gives a priority above"),
        ([0, 9], [5, 5], IndexError, "ids: 9 at index 1 was never added"),
        ([0, -1], [5, 5], IndexError, "ids: -1 at index 1 was never added"),
        ([0, 1.5], [5, 5], ValueError, "ids: must"),
        ([0, 1], [5, 5, 5], ValueError, r"errors: must have shape \(2,\)"),
    ],
)
@pytest.mark.parametrize("disguise", [list, np.array])
def test_a_bad_update_changes_nothing(disguise, ids, errors, error, message):
    buffer = filled(20, 9, alpha=1)
    with pytest.raises(error, match=message):
        buffer.update_priorities(disguise(ids), disguise(errors))
    buffer.add(0, 0, 0, 0, False, False)
    assert buffer.priorities.tolist() == [1] * 10


def test_many_batches_are_normalised_and_updated_each_by_itself():
    buffer = filled(100, 100, alpha=1, epsilon=0)
    buffer.update_priorities(buffer.ids, buffer.ids + 1)
    batch = buffer.sample(4, batches=30, beta=1)
    assert_allclose(batch.weights, (batch.ids.min(1, keepdims=True) + 1) / (batch.ids + 1), 1e-6)
    buffer.update_priorities(batch.ids, np.full((30, 4, 1), 0.25, np.float32))
    assert_array_equal(np.flatnonzero(buffer.priorities == 0.25), np.unique(batch.ids))


def test_bad_options():
    for name in "alpha", "epsilon":
        with pytest.raises(ValueError, match=f"{name}: must be at least 0"):
            PrioritizedReplayBuffer(9, **{name: -1})
    for beta in -0.1, 1.1, np.nan:
        with pytest.raises(ValueError, match="beta: must be from 0 to 1"):
            filled(9, 9).sample(1, beta=beta)
