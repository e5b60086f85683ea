import pickle

import numpy as np
import pytest

from fastrl.control import FrequencyILC

PERIOD = 100
PHASE = 2 * np.pi * np.arange(PERIOD) / PERIOD
LAG = 0.7, 0.3, 1  # x <- 0.7 x + 0.3 u


def lag(w):
    return 0.3 / (np.exp(1j * w) - 0.7)


def settle(u, A, B, C, delay=0):
    """The output over one period, by simulation, once the plant has settled."""
    A, B, C = np.atleast_2d(A, B, C)
    x, outputs = np.zeros(len(A)), []
    for each in np.tile(np.roll(u, delay, 0), (2, 1)):
        outputs.append(C @ x)
        x = A @ x + B @ each
    return np.array(outputs[PERIOD:])


def practise(learner, disturbance, trials, plant=LAG, delay=0):
    for trial in range(trials):
        extra = disturbance(trial) if callable(disturbance) else disturbance
        learner.update(settle(learner.correction, *plant, delay) + extra.reshape(PERIOD, -1))
    return learner.history


@pytest.mark.parametrize("model", [LAG, (*LAG, 0), lag, lag(PHASE[:6])], ids=type)
def test_a_true_model_shrinks_the_error_by_the_gain(model):
    learner = FrequencyILC(model, period=PERIOD, harmonics=5, gain=0.25)
    history = practise(learner, 1 + np.sin(PHASE) + np.cos(5 * PHASE), 6)
    np.testing.assert_allclose(history, 2**0.5 * 0.75 ** np.arange(6))


def test_higher_harmonics_are_left_alone():
    learner = FrequencyILC(LAG, period=PERIOD, harmonics=2, gain=1)
    assert practise(learner, np.sin(PHASE) + np.sin(3 * PHASE), 3)[-1] == pytest.approx(0.5**0.5)


@pytest.mark.parametrize("inputs", [2, 3])
def test_several_inputs_and_outputs(inputs):
    rng = np.random.default_rng(0)
    plant = 0.2 * rng.normal(size=(4, 4)), rng.normal(size=(4, inputs)), rng.normal(size=(2, 4))
    learner = FrequencyILC(plant, period=PERIOD, harmonics=3, gain=1)
    assert practise(learner, np.c_[np.sin(PHASE), np.cos(3 * PHASE)], 2, plant)[-1] < 1e-12


def test_harmonics_that_an_unmodelled_delay_makes_diverge_are_frozen():
    disturbance = np.sin(PHASE) + 1e-4 * sum(np.sin(k * PHASE) for k in range(2, 21))
    learner = FrequencyILC(LAG, period=PERIOD, harmonics=20)
    history = practise(learner, disturbance, 100, delay=2)
    growth = np.abs(1 - 0.5 * np.exp(-2j * PHASE[:21]))
    assert learner.frozen == np.flatnonzero(growth > 1).tolist()
    assert history[-1] < 3e-4
    assert history[20:].max() < 1e-3


def test_noise_and_a_disturbance_that_creeps_in_do_not_stop_learning():
    rng = np.random.default_rng(0)

    def disturbance(trial):
        return np.clip((trial - 60) / 20, 0, 1) ** 2 * np.sin(2 * PHASE) + rng.normal(
            0, 0.01, PERIOD
        )

    assert practise(FrequencyILC(LAG, period=PERIOD, harmonics=5), disturbance, 120)[-1] < 0.015


def test_bad_input_is_named_and_changes_nothing():
    for model, options, message in [
        (LAG, {"harmonics": 50}, "harmonics: must be at most 49"),
        (LAG, {"gain": 2}, "gain: must be above 0 and below 2"),
        ((1, 1, 1), {}, "never settles"),
        (LAG[:2], {}, "not a tuple of 2"),
        (lambda w: 1 - np.exp(-1j * w), {}, "harmonic 0"),
        ([1, 1], {}, "each of 4 harmonics"),
        ([1, 1, np.nan, 1], {}, "model: must be finite"),
    ]:
        with pytest.raises(ValueError, match=message):
            FrequencyILC(model, **{"period": PERIOD, "harmonics": 3} | options)

    learner = FrequencyILC(lambda w: 2, period=PERIOD, harmonics=3)
    np.testing.assert_allclose(learner.update([1] * PERIOD, gain=1), -0.5)
    for error in [PHASE[1:], PHASE * np.nan, np.zeros((PERIOD, 2))]:
        with pytest.raises(ValueError, match="error: must"):
            learner.update(error)
    np.testing.assert_allclose(pickle.loads(pickle.dumps(learner)).correction, -0.5)


def test_an_update_that_fails_at_its_end_changes_nothing(monkeypatch):
    def run_out_of_memory(*_, **__):
        raise MemoryError

    learner = FrequencyILC(LAG, period=PERIOD, harmonics=5)
    practise(learner, np.sin(PHASE), 2)
    before = pickle.dumps(learner)
    monkeypatch.setattr(np.fft, "irfft", run_out_of_memory)
    with pytest.raises(MemoryError):
        learner.update(1e-3 * np.sin(PHASE))
    assert pickle.dumps(learner) == before
