import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.linalg import LinAlgError

from fastrl.control import RecursiveFit, fit_dynamics
from fastrl.reference import trajectories as reference

A, B = np.array([[0.9, 0.2], [-0.1, 0.8]]), np.array([[0.1], [1]])


def transitions(count, n=3, m=2, seed=0):
    rng = np.random.default_rng(seed)
    x, u = rng.normal(size=(count, n)), rng.normal(size=(count, m))
    after = np.hstack([x, u]) @ rng.normal(size=(n + m, n)) + 1 + 0.1 * rng.normal(size=(count, n))
    return x, u, after


def path(steps, *, A=A, gain=((0, 0),), exploration=1, noise=0.1, seed=0):
    rng, states, controls = np.random.default_rng(seed), [np.array([1.0, -2])], []
    for _ in range(steps):
        controls.append(exploration * rng.normal(size=1) - gain @ states[-1])
        states.append(A @ states[-1] + B @ controls[-1] + noise * rng.normal(size=2))
    return np.array(states), np.array(controls)


def assert_fits(model, expected, tolerance=1e-10):
    for ours, theirs in zip((model.A, model.B, model.drift), expected, strict=True):
        np.testing.assert_allclose(ours, theirs, 0, tolerance)


@pytest.mark.parametrize("affine", [False, True])
@pytest.mark.parametrize(
    "size", [(30, 1, 1), (129, 3, 2), (5001, 12, 4), (200, 4, 0), (400, 150, 9)], ids=str
)
def test_it_agrees_with_the_reference(size, affine, isa):
    data = transitions(*size)
    assert_fits(fit_dynamics(*data, affine=affine), reference.fit_dynamics(*data, affine=affine))


def test_the_noise_and_the_standard_errors_are_the_textbook_ones():
    x, u, after = transitions(500)
    model = fit_dynamics(x, u, after, affine=True)
    residuals, regressors = after - model.predict(x, u), np.hstack([x, u, np.ones((500, 1))])
    np.testing.assert_allclose(model.noise, residuals.T @ residuals / (500 - 6), 1e-9)
    variances = np.outer(
        model.noise.diagonal(), np.linalg.inv(regressors.T @ regressors).diagonal()
    )
    np.testing.assert_allclose(np.hstack([model.A_error, model.B_error]) ** 2, variances[:, :5])


def test_just_enough_exact_data_give_the_plant():
    model = fit_dynamics(*path(3, noise=0))
    assert_fits(model, (A, B, 0))
    assert np.isnan(model.noise).all()


@pytest.mark.parametrize("forgetting", [1, 0.999])
@pytest.mark.parametrize("n", [3, 150])
def test_a_stream_in_any_pieces_is_the_weighted_batch(n, forgetting):
    data = transitions(3000 if n == 3 else 500, n)
    fit = RecursiveFit(n, 2, forgetting=forgetting)
    for piece in [0, 1, slice(2, 2), slice(2, 9), slice(9, None)]:
        fit.add(*(part[piece] for part in data))
    weights = forgetting ** (np.arange(len(data[0]))[::-1, None] / 2)
    assert_fits(fit.model(), reference.fit_dynamics(*(weights * part for part in data)))
    assert fit.samples == len(data[0])


def test_a_stream_agrees_with_the_recursive_reference():
    fit, plain = RecursiveFit(3, 2, forgetting=0.95), reference.RecursiveFit(3, 2, forgetting=0.95)
    for transition in zip(*transitions(200), strict=True):
        fit.add(*transition)
        plain.add(*transition)
    assert_fits(fit.model(), (plain.fitted[:, :3], plain.fitted[:, 3:], 0), 1e-7)


def test_units_and_offsets_do_not_matter():
    x, u, after = transitions(300)
    plain, units = fit_dynamics(x, u, after, affine=True), np.array([1e-12, 1, 1e12])
    scaled = fit_dynamics(x * units, u * 1e-9, after * units, affine=True)
    np.testing.assert_allclose(scaled.A * units / units[:, None], plain.A, 1e-10)
    far = fit_dynamics(x + 1e7, u + 1e6, after + 1e7, affine=True)
    np.testing.assert_allclose(far.A, plain.A, 0, 1e-7)


def test_a_run_that_blows_up_still_identifies_the_plant():
    unstable = np.array([[1.02, 0.1], [0, 0.5]])
    assert_fits(fit_dynamics(*path(1000, A=unstable)), (unstable, B, 0), 0.02)


def test_a_state_that_is_pure_noise_or_resets_to_a_constant_is_fitted():
    x, u, after = transitions(300)
    after[:, 0], after[:, 1], after[:, 2] = 0, 3, np.random.default_rng(1).normal(size=300)
    data = x + 30 * x[:, :1], u, after
    assert_fits(fit_dynamics(*data, affine=True), reference.fit_dynamics(*data, affine=True))


@pytest.mark.parametrize("noise", [0, 0.1])
@pytest.mark.parametrize("log", [np.float64, np.float32, lambda values: values.round(4)])
def test_feedback_without_exploration_is_refused_however_it_was_logged(log, noise):
    states, controls = path(30, gain=np.array([[0.31, 0.17]]), exploration=0, noise=noise)
    with pytest.raises(LinAlgError, match=r"input 0 follows the states.*add noise"):
        fit_dynamics(log(states), log(controls))


def test_faint_exploration_is_enough_for_exact_data():
    data = path(50, gain=np.array([[0.31, 0.17]]), exploration=1e-6, noise=0)
    assert_fits(fit_dynamics(*data), (A, B, 0), 1e-8)


def test_other_data_that_cannot_identify_the_model():
    x, u, after = transitions(100)
    for data, affine, cause in [
        ((x[:4], u[:4], after[:4]), False, "at least 5 transitions, not 4"),
        ((x, u * [1, 0], after), False, "input 1 is always 0"),
        ((x, u * [0, 1] + 2, after), True, "input 0 is constant"),
        ((x[:, [0, 1, 0]], u, after), False, "state 2 follows the other states"),
        ((x.T, u.T, after.T), False, "fewer transitions than columns"),
    ]:
        with pytest.raises(LinAlgError, match=cause):
            fit_dynamics(*data, affine=affine)


def test_forgetting_without_excitation_is_refused_and_recovers():
    x, u, after = transitions(20_000)
    fit = RecursiveFit(3, 2, forgetting=0.9)
    fit.add(x, u, after)
    fit.add(x, 0 * u, after)
    with pytest.raises(LinAlgError, match="cannot identify"):
        fit.model()
    fit.add(x[:50], u[:50], after[:50])
    assert np.abs(fit.model().B_error).max() < 1


def test_paths_as_people_have_them():
    episodes = [path(20, seed=seed) for seed in range(3)]
    states, controls = (np.stack(part) for part in zip(*episodes, strict=True))
    rows = states[:, :-1].reshape(-1, 2), controls.reshape(-1, 1), states[:, 1:].reshape(-1, 2)
    expected = reference.fit_dynamics(*rows)
    assert_fits(fit_dynamics(states, controls), expected)
    assert_fits(fit_dynamics(np.asfortranarray(states), controls[..., 0].tolist()), expected)
    assert_fits(fit_dynamics([1, 3, 6, 13], [1, 0, 1]), (2, 1, 0))


def test_bad_transitions_change_nothing():
    x, u, after = transitions(50)
    fit = RecursiveFit(3, 2)
    fit.add(x, u, after)
    spoilt = after.copy()
    spoilt[7, 2] = np.nan
    for data, message in [
        ((x, u, spoilt), r"next_states: must be finite, not nan at index \(7, 2\)"),
        ((x, u + np.inf, after), "controls: must be finite"),
        ((x * 1e200, u, after), "overflow"),
        ((x, u[1:], after), "the leading axes must agree"),
        ((x[:, :2], u, after), r"states: must have shape \(..., 3\)"),
    ]:
        with pytest.raises(ValueError, match=message):
            fit.add(*data)
    assert_fits(pickle.loads(pickle.dumps(fit)).model(), reference.fit_dynamics(x, u, after))
    with pytest.raises(ValueError, match="one step more"):
        fit_dynamics(x, u)
    with pytest.raises(ValueError, match=r"forgetting: must be above 0\.8"):
        RecursiveFit(3, 2, forgetting=0.5)
    with pytest.raises(ValueError, match="a model of this size"):
        RecursiveFit(10**9, 1)


def test_threads_and_forks_get_the_same_bits(set_threads, in_fork):
    data = transitions(20_000)
    set_threads(1)
    alone = fit_dynamics(*data).A
    set_threads(3)
    np.testing.assert_array_equal(fit_dynamics(*data).A, alone)
    np.testing.assert_array_equal(in_fork(lambda: fit_dynamics(*data).A), alone)


def test_threads_that_share_a_fit_lose_nothing():
    data, fit = transitions(40_000), RecursiveFit(3, 2)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(fit.add, *(np.split(part, 40) for part in data)))
    assert_fits(fit.model(), reference.fit_dynamics(*data))
