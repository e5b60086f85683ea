"""Learning curves with confidence bands."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from fastrl._base import checks
from fastrl.experiments._identity import key_of
from fastrl.experiments._runs import Runs
from fastrl.experiments._statistics import bootstrap, interquartile_mean

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_RESAMPLES = 2000


def plot_learning_curves(
    runs: Runs | Mapping[str, Runs],
    *,
    points: int = 50,
    confidence: float = 0.95,
    ax: Axes | None = None,
) -> Axes:
    """Draw the interquartile mean of `Runs.curves`, in a band of pointwise bootstrap intervals.

    Args:
        runs: There is a line for each choice of settings. A dict puts its keys in the labels.
        points: How many points each line has.
        confidence: The bands' level, between 0 and 1.
        ax: The Matplotlib axes to draw on. By default, those of a new figure.

    Returns:
        The axes.

    Example:
        >>> runs = train(fastrl.SARSA, "FourByThree", discount=1, episodes=20, seeds=3)
        >>> ax = plot_learning_curves({"SARSA": runs}, points=5)
        >>> ax.get_legend().get_texts()[0].get_text()
        'SARSA (n=3)'
    """
    named = runs if isinstance(runs, Mapping) else {"": runs}
    if not (named and all(isinstance(part, Runs) and part for part in named.values())):
        raise TypeError("runs: must be a sweep's Runs, or a dict of them")
    if len(timed := {part._have_steps() for part in named.values()}) > 1:
        raise ValueError("runs: some are counted in steps, and some in episodes")
    lines = []
    for name, part in named.items():
        groups = part.groups()
        for group, label in zip(groups, _labels(str(name), groups), strict=True):
            steps, curves = group.curves(points)
            returns = checks.finite("episode_returns", curves).T
            if len(group) > 1:
                band = bootstrap([returns], interquartile_mean, confidence, _RESAMPLES, 0)
            else:
                band = (returns[:, 0],) * 3
            lines.append((label, steps, *band))

    if ax is None:
        from matplotlib import pyplot

        _, ax = pyplot.subplots(layout="constrained")
    handles = []
    for label, steps, middle, low, high in lines:
        handles += ax.plot(steps, middle, label=label)
        ax.fill_between(steps, low, high, color=handles[-1].get_color(), alpha=0.25, linewidth=0)
    ax.set_xlabel("steps" if timed.pop() else "episodes")
    ax.set_ylabel(f"return: interquartile mean, {100 * confidence:g}% interval")
    # Matplotlib would read a label's $ as mathematics, and drop one that starts with _.
    texts = ax.legend(handles, ["label"] * len(handles)).get_texts()
    for text, (label, *_) in zip(texts, lines, strict=True):
        text.set(text=label, parse_math=False)
    return ax


def _labels(name: str, groups: list[Runs]) -> list[str]:
    """The settings in which the groups differ, and the number of runs."""
    choices = [group[0].settings for group in groups]

    def varies(key: str) -> bool:
        return len({key_of([key in choice, choice.get(key)]) for choice in choices}) > 1

    def shown(value: Any) -> str:
        return str(getattr(value, "__name__", value))

    labels = []
    for choice, group in zip(choices, groups, strict=True):
        words = [name] * bool(name) + [f"{k}={shown(v)}" for k, v in choice.items() if varies(k)]
        labels.append(f"{', '.join(words)} (n={len(group)})".strip())
    return labels
