"""The tabular learners, each on a fixed stream of steps and changing its table in place.

A step is (state, action, reward, next_state, terminated, truncated). `rate(n)` is the learning rate
on an entry's nth visit, `explore(values, visits, step)` the exploration function of a row, and
`rng` has NumPy's `integers`.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Steps = Sequence[tuple[int, int, float, int, bool, bool]]
Rate = Callable[[Any], Any]
Explore = Callable[[Floats, Floats, int], Floats]


def _as_they_are(values: Floats, visits: Floats, step: int) -> Floats:
    return values


def action_chances(values: Floats, epsilon: float = 0, temperature: float = 0) -> Floats:
    """The policy in one state: a softmax or the best actions, mixed with any allowed one."""
    allowed, below_best = values > -np.inf, values - values.max()
    weights = np.exp(below_best / temperature) if temperature else below_best == 0
    return (1 - epsilon) * weights / weights.sum() + epsilon * allowed / allowed.sum()


def q_learning(q: Floats, steps: Steps, *, explore: Explore = _as_they_are, **options: Any) -> None:
    """Watkins's Q(lambda). The options are those of `td`."""
    _control(q, steps, lambda scores, t: scores.max(), explore, True, **options)


def sarsa(q: Floats, steps: Steps, next_actions: Sequence[int], **options: Any) -> None:
    """SARSA(lambda). The options are those of `td`."""
    _control(q, steps, lambda scores, t: scores[next_actions[t]], _as_they_are, False, **options)


def expected_sarsa(
    q: Floats, steps: Steps, *, epsilon: float = 0, temperature: float = 0, **options: Any
) -> None:
    """Expected SARSA(lambda). The other options are those of `td`."""

    def mean(scores: Floats, t: int) -> Any:
        return action_chances(scores, epsilon, temperature) @ scores

    _control(q, steps, mean, _as_they_are, False, **options)


def td(values: Floats, steps: Steps, **options: Any) -> None:
    """TD(lambda), which is SARSA with one action. It takes `discount` and `rate`, and for traces
    `trace_decay` and `replacing`.
    """
    sarsa(values[:, None], [(s, 0, *rest) for s, _, *rest in steps], [0] * len(steps), **options)  # type: ignore[misc]


def _control(
    q: Floats,
    steps: Steps,
    worth: Callable[[Floats, int], float],
    explore: Explore,
    cut_on_exploring: bool,
    *,
    discount: float,
    rate: Rate,
    trace_decay: float = 0,
    replacing: bool = True,
) -> None:
    visits, traces = np.zeros(q.shape), np.zeros(q.shape)
    for t, (s, a, r, s_next, terminated, truncated) in enumerate(steps):
        future = 0 if terminated else worth(explore(q[s_next], visits[s_next], t), t)
        scores = explore(q[s], visits[s], t)
        if cut_on_exploring and scores[a] < scores.max():
            traces[:] = 0
        visits[s, a] += 1
        traces[s, a] = 1 if replacing else traces[s, a] + 1
        q += rate(visits.clip(1)) * (r + discount * future - q[s, a]) * traces
        traces *= 0 if terminated or truncated else discount * trace_decay


def double_q_learning(
    tables: Floats, steps: Steps, *, discount: float, rate: Rate, rng: Any
) -> None:
    """Double Q-learning on `tables` (2, S, A)."""
    visits = np.zeros(tables.shape)
    for s, a, r, s_next, terminated, _ in steps:
        i = rng.integers(2)
        future = 0 if terminated else tables[1 - i, s_next, tables[i, s_next].argmax()]
        visits[i, s, a] += 1
        tables[i, s, a] += rate(visits[i, s, a]) * (r + discount * future - tables[i, s, a])


def dyna_q(
    q: Floats, steps: Steps, *, discount: float, rate: Rate, planning_steps: int, rng: Any
) -> None:
    """Dyna-Q, replaying outcomes as often as they were seen and with their mean rewards."""
    seen: dict[Any, dict[Any, list[float]]] = defaultdict(lambda: defaultdict(list))

    def update(pair: Any, r: Any, s_next: int, terminated: bool) -> None:
        visits = sum(map(len, seen[pair].values()))
        q[pair] += rate(visits) * (r + (0 if terminated else discount * q[s_next].max()) - q[pair])

    for s, a, r, s_next, terminated, _ in steps:
        seen[s, a][s_next, terminated].append(r)
        update((s, a), r, s_next, terminated)
        for _ in range(planning_steps):
            pair = list(seen)[rng.integers(len(seen))]
            each = [outcome for outcome, rewards in seen[pair].items() for _ in rewards]
            outcome = each[rng.integers(len(each)) if len(seen[pair]) > 1 else 0]
            update(pair, np.mean(seen[pair][outcome]), *outcome)


def count_model(steps: Steps, states: int, actions: int) -> tuple[Floats, Floats, Floats]:
    """The chances of going on (S, A, S), the mean rewards (S, A) and the visits (S, A)."""
    s, a, r, s_next, terminated, _ = map(np.array, zip(*steps, strict=True))
    onward, rewards = np.zeros((states, actions, states)), np.zeros((states, actions))
    visits = np.zeros((states, actions))
    np.add.at(onward, (s, a, s_next), ~terminated)
    np.add.at(rewards, (s, a), r)
    np.add.at(visits, (s, a), 1)
    return onward / visits.clip(1)[..., None], rewards / visits.clip(1), visits


def prioritized_sweeping(
    q: Floats, steps: Steps, *, discount: float, planning_steps: int, threshold: float
) -> None:
    """Prioritised sweeping. `announced` is what each state's predecessors believe it is worth."""
    announced, scale = q.max(axis=1), 0.0
    for t, (s, _, r, s_next, terminated, _) in enumerate(steps):
        if not terminated and not any(step[3:5] == (s_next, False) for step in steps[:t]):
            announced[s_next] = q[s_next].max()
        onward, rewards, visits = count_model(steps[: t + 1], *q.shape)
        scale = max(scale, abs(r))
        for turn in range(planning_steps + 2):
            np.copyto(q, rewards + discount * onward @ announced, where=visits > 0)
            values = q.max(axis=1)
            per_step = np.minimum(abs(values) * max(1 - discount, 1e-3), scale)
            moved = abs(values - announced) * onward.any(axis=(0, 1))
            moved[moved <= threshold * per_step] = 0
            state = moved.argmax() if turn else s
            if moved[state] and turn <= planning_steps:
                announced[state] = values[state]


def active_adp(q: Floats, steps: Steps, *, discount: float, sweeps: int = 1000) -> None:
    """Value iteration on the counted model. A pair that was never tried keeps its value."""
    onward, rewards, visits = count_model(steps, *q.shape)
    for _ in range(sweeps):
        np.copyto(q, rewards + discount * onward @ q.max(axis=1), where=visits > 0)


def passive_adp(values: Floats, steps: Steps, *, discount: float) -> None:
    """Solves for the values of the counted chain. A state that was never left keeps its value."""
    onward, rewards, visits = count_model([(s, 0, *rest) for s, _, *rest in steps], len(values), 1)  # type: ignore[misc]
    known = np.where(visits[:, 0] > 0, rewards[:, 0], values)
    values[:] = np.linalg.solve(np.eye(len(values)) - discount * onward[:, 0], known)


def monte_carlo(values: Floats, steps: Steps, *, discount: float, first_visit: bool) -> None:
    """The mean return from each state. A truncated return ends on the last state's value."""
    returns, episode = defaultdict(list), []
    for s, _, r, s_next, terminated, truncated in steps:
        episode.append((s, r))
        if not (terminated or truncated):
            continue
        path = [state for state, _ in episode]
        following = 0.0 if terminated else values[s_next]
        for t, (state, reward) in reversed(list(enumerate(episode))):
            following = reward + discount * following
            if not (first_visit and state in path[:t]):
                returns[state].append(following)
                values[state] = np.mean(returns[state])
        episode = []
