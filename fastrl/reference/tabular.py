"""The tabular learners, each on a fixed stream of steps and changing its table in place.

A step is (state, action, reward, next_state, terminated, truncated). `rate(n)` is the learning rate
on an entry's nth visit, `explore(values, visits, step)` the exploration function of a row, and
`rng` has NumPy's `integers`.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Steps = Sequence[tuple[int, int, float, int, bool, bool]]
Rate = Callable[[Any], Any]
Explore = Callable[[Floats, Floats, int], Floats]


def action_probabilities(values: Floats, epsilon: float = 0, temperature: float = 0) -> Floats:
    """The policy in one state: a softmax or the best actions, mixed with any allowed one."""
    allowed, below_best = values > -np.inf, values - values.max()
    weights = np.exp(below_best / temperature) if temperature else below_best == 0
    return (1 - epsilon) * weights / weights.sum() + epsilon * allowed / allowed.sum()


def temporal_difference(
    q: Floats,
    steps: Steps,
    target: Literal["best", "chosen", "expected"],
    *,
    discount: float,
    rate: Rate,
    trace_decay: float = 0,
    replacing: bool = True,
    explore: Explore = lambda values, visits, step: values,
    next_actions: Sequence[int] = (),
    epsilon: float = 0,
    temperature: float = 0,
) -> None:
    """Q-learning, SARSA or expected SARSA on `q` (S, A). With one action, each is TD(lambda).

    The `target` takes the next state's "best" score, that of the action "chosen" in `next_actions`,
    or the score "expected" under `epsilon` and `temperature`. `trace_decay` is lambda. A visit sets
    its entry's trace to 1 if `replacing`, and otherwise adds 1 to it.
    """
    visits, traces = np.zeros(q.shape), np.zeros(q.shape)
    for t, (s, a, r, s_next, terminated, truncated) in enumerate(steps):
        here, there = explore(q[s], visits[s], t), explore(q[s_next], visits[s_next], t)
        if terminated:
            future: Any = 0
        elif target == "expected":
            future = action_probabilities(there, epsilon, temperature) @ there
        else:
            future = there.max() if target == "best" else there[next_actions[t]]
        if target == "best" and here[a] < here.max():  # Watkins: exploring cuts the traces.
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
    """The probabilities of going on (S, A, S), the mean rewards (S, A) and the visits (S, A)."""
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
    """Prioritised sweeping. `propagated` is each state's value as its predecessors last saw it."""
    propagated, scale = q.max(axis=1), 0.0
    for t, (s, _, r, s_next, terminated, _) in enumerate(steps):
        if not terminated and not any(step[3:5] == (s_next, False) for step in steps[:t]):
            propagated[s_next] = q[s_next].max()
        onward, rewards, visits = count_model(steps[: t + 1], *q.shape)
        scale = max(scale, abs(r))
        for turn in range(planning_steps + 2):
            np.copyto(q, rewards + discount * onward @ propagated, where=visits > 0)
            values = q.max(axis=1)
            per_step = np.minimum(abs(values) * max(1 - discount, 1e-3), scale)
            moved = abs(values - propagated) * onward.any(axis=(0, 1))
            moved[moved <= threshold * per_step] = 0
            state = moved.argmax() if turn else s
            if moved[state] and turn <= planning_steps:
                propagated[state] = values[state]


def active_adp(q: Floats, steps: Steps, *, discount: float, sweeps: int = 1000) -> None:
    """Value iteration on the counted model. A pair that was never tried keeps its value."""
    onward, rewards, visits = count_model(steps, *q.shape)
    for _ in range(sweeps):
        np.copyto(q, rewards + discount * onward @ q.max(axis=1), where=visits > 0)


def passive_adp(values: Floats, steps: Steps, *, discount: float) -> None:
    """Solve for the values of the counted chain. A state that was never left keeps its value."""
    onward, rewards, visits = count_model([(s[0], 0, *s[2:]) for s in steps], len(values), 1)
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
