import numpy as np
import pytest
from scipy import stats

from fastrl import experiments
from fastrl.experiments import Run, Runs


@pytest.mark.parametrize("runs", [1, 3, 4, 7, 50])
def test_the_interquartile_mean_trims_a_quarter_from_each_end(runs):
    scores = np.random.default_rng(runs).standard_cauchy((runs, 3))
    for axis in None, 0:
        expected = stats.trim_mean(scores, 0.25, axis)
        np.testing.assert_allclose(experiments.interquartile_mean(scores, axis), expected)


def test_the_interval_of_a_mean_is_the_normal_one():
    scores = np.random.default_rng(0).normal(size=200)
    interval = experiments.bootstrap_interval(scores, np.mean, confidence=0.9, resamples=4000)
    expected = scores.mean() + np.array([0, -1.645, 1.645]) * scores.std() / 200**0.5
    np.testing.assert_allclose(
        [interval.estimate, interval.low, interval.high], expected, atol=0.008
    )


def test_each_task_is_resampled_on_its_own():
    constant = experiments.bootstrap_interval([[0, 10, 50]] * 5, np.mean, resamples=50)
    assert constant == experiments.Interval(20, 20, 20)
    # Whole rows would always cancel.
    opposed = experiments.bootstrap_interval([[1, -1], [-1, 1]] * 3, np.mean, resamples=200)
    assert opposed.low < -0.3 < 0.3 < opposed.high


def test_the_probability_of_improvement_counts_pairs():
    rng = np.random.default_rng(0)
    ours, theirs = rng.integers(1, 6, (30, 3)), rng.integers(0, 5, (20, 3))
    expected = (np.sign(ours[:, None] - theirs) + 1).mean() / 2
    assert experiments.probability_of_improvement(ours, theirs) == pytest.approx(expected)
    interval = experiments.improvement_interval(ours, theirs, resamples=300)
    assert 0.5 < interval.low < interval.estimate == pytest.approx(expected)
    assert expected < interval.high < 0.85
    assert interval == experiments.improvement_interval(ours.tolist(), theirs, resamples=300)


def run(returns, lengths, **settings):
    results = {"episode_returns": np.array(returns, float), "episode_lengths": np.array(lengths)}
    return Run(0, settings, results, {}, 0)


def test_curves_average_the_episodes_that_end_in_each_stretch():
    runs = Runs([run([1, 3, 5, 7, 9], [11, 9, 15, 5, 30]), run([2, 4], [5, 35])])
    steps, curves = runs.curves(4)
    assert (steps.tolist(), curves.tolist()) == ([20, 30, 40], [[2, 2, 6], [2, 2, 4]])


def test_the_plot_has_a_line_and_a_band_for_each_choice(tmp_path):
    figure = pytest.importorskip("matplotlib.figure").Figure()
    noise = np.random.default_rng(0).normal(size=(2, 8, 10))
    runs = Runs(
        run(10 * i + row, [5] * 10, name=name, same=1)
        for i, name in enumerate(["a", r"$\oops$"])
        for row in noise[i]
    )
    ax = experiments.plot_learning_curves({"_x": runs}, points=10, ax=figure.subplots())
    labels = [text.get_text() for text in ax.get_legend().get_texts()]
    assert labels == ["_x, name=a (n=8)", r"_x, name=$\oops$ (n=8)"]
    np.testing.assert_allclose(ax.lines[1].get_ydata(), 10 + stats.trim_mean(noise[1], 0.25))
    band = ax.collections[1].get_paths()[0]
    assert band.contains_points(ax.lines[1].get_xydata()[1:-1]).all()
    figure.savefig(tmp_path / "curves.png")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: experiments.interquartile_mean([1, np.nan, 2, 3]), "scores: must be finite"),
        (lambda: experiments.interquartile_mean([]), "scores: "),
        (lambda: experiments.bootstrap_interval([1]), "at least 2 runs"),
        (lambda: experiments.bootstrap_interval([1, 2], confidence=95), "confidence: "),
        (lambda: experiments.bootstrap_interval([1, 2], resamples=10**15), "resamples: "),
        (lambda: experiments.probability_of_improvement([[1, 2]], [1]), "baseline: must have 2"),
        (lambda: experiments.plot_learning_curves([1, 2]), "runs: "),
        (lambda: Runs([run([], [])]).curves(), "must have finished an episode"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()
