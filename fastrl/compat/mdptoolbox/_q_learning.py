"""The toolbox's Q-learning: its schedules, and its records of each step."""

import time
from collections.abc import Callable
from typing import Any

import numpy as np

from fastrl._base import checks
from fastrl._base.arrays import Floats, Indices
from fastrl.compat.mdptoolbox._base import MDP, insist, is_on_transitions
from fastrl.planning.internal import stack_actions

_FORK_DEFAULTS = {"alpha": 0.1, "alpha_decay": 0.99, "alpha_min": 0.001}
_FORK_DEFAULTS |= {"epsilon": 1.0, "epsilon_min": 0.1, "epsilon_decay": 0.99}

_EPISODE = 100
_STEPS_AT_ONCE = 200 * _EPISODE


class QLearning(MDP):
    """Q-learning from a random state every 100 steps, on NumPy's global generator.

    At step n the learning rate is 1 / sqrt(n + 2), and it explores with probability 1 / log(n + 2).
    Given `gamma` or any other argument of the hiive fork, or assigned a rate, both follow the fork:

        alpha * alpha_decay**n down to alpha_min, and epsilon * epsilon_decay**n down to epsilon_min

    Args:
        transitions: (A, S, S), or a sequence of A matrices (S, S), dense or sparse.
        reward: (S, A), (S,), or shaped like `transitions`.
        discount, gamma: Above 0 and at most 1. Give one: `gamma` is its name in the hiive fork.
        alpha: 0.1 by default. Above 1 it is `n_iter`, which has this place in the original.
        alpha_decay, alpha_min: 0.99 and 0.001 by default.
        epsilon, epsilon_min, epsilon_decay: 1, 0.1 and 0.99 by default.
        n_iter: The number of steps, at least 10,000.
        skip_check: Only selects the fork's schedules. The model is always checked.
        iter_callback: Called with (s, a, s_new) after each step. It starts the next episode by
            returning True.
        run_stat_frequency: The steps between two of `run_stats`. By default, n_iter // 10,000.

    Attributes:
        Q: The table, (S, A).
        mean_discrepancy: The mean absolute change of an entry over each 100 steps.

    Example:
        >>> from fastrl.compat.mdptoolbox import example
        >>> learner = QLearning(*example.forest(), 0.9, n_iter=20_000)
        >>> learner.Q.shape  # `run` fills it.
        (3, 2)
    """

    alpha: float
    alpha_decay: float
    alpha_min: float
    epsilon_decay: float
    epsilon_min: float

    def __init__(
        self,
        transitions: Any,
        reward: Any,
        discount: float | None = None,
        alpha: float | None = None,
        alpha_decay: float | None = None,
        alpha_min: float | None = None,
        epsilon: float | None = None,
        epsilon_min: float | None = None,
        epsilon_decay: float | None = None,
        n_iter: int = 10_000,
        skip_check: bool | None = None,
        iter_callback: Callable[[int, int, int], Any] | None = None,
        run_stat_frequency: int | None = None,
        *,
        gamma: float | None = None,
    ) -> None:
        if alpha is not None and alpha > 1:
            n_iter, alpha = int(alpha), None
        insist(n_iter >= 10_000, f"n_iter: must be at least 10000, not {n_iter}")
        frequency = int(n_iter) // 10_000 if run_stat_frequency is None else run_stat_frequency
        super().__init__(transitions, reward, discount, None, n_iter, False, frequency, gamma=gamma)

        rates = alpha, alpha_decay, alpha_min, epsilon, epsilon_min, epsilon_decay
        other_options = gamma, skip_check, iter_callback, run_stat_frequency
        for (name, default), rate in zip(_FORK_DEFAULTS.items(), rates, strict=True):
            setattr(self, name, default if rate is None else checks.number(name, rate, 0, 1))
        self.alpha_start, self.epsilon_start = self.alpha, self.epsilon
        self.iter_callback = iter_callback
        self._decays = any(x is not None for x in (*rates, *other_options))
        self.Q = np.zeros((self.S, self.A))
        self.mean_discrepancy: list[float] = []

        rows, expected = self._mdp.transitions, checks.finite("reward", self._mdp.rewards)
        rows.sort_indices()
        pair = np.repeat(np.arange(expected.size), np.diff(rows.indptr))
        paid = expected.ravel()[pair]
        if is_on_transitions(reward):
            by_outcome = stack_actions("reward", reward).reshape(rows.shape)
            paid = checks.floats("reward", by_outcome[pair, rows.indices])
        self._rows = rows.indptr.astype(np.int64), rows.indices.astype(np.int64), rows.data, paid

    def __setattr__(self, name: str, value: Any) -> None:
        if name in _FORK_DEFAULTS:  # An assigned rate switches to the fork's schedules.
            self._decays = True
        super().__setattr__(name, value)

    def _run(self) -> None:
        from fastrl.compat.mdptoolbox._q_steps import take_steps

        rows = self._mdp.transitions
        if not all(map(np.array_equal, (rows.indptr, rows.indices, rows.data), self._rows)):
            raise ValueError("transitions: were edited after construction; make a new QLearning")
        self.Q = checks.finite("Q", self.Q).reshape(self.S, self.A).copy()
        self.run_stats, values = [], self.Q.max(1)
        bits = np.random.get_bit_generator().ctypes  # type: ignore[attr-defined]
        source = bits.next_uint32, bits.next_double, bits.state_address
        state, started = np.random.randint(self.S), time.perf_counter()  # noqa: NPY002
        for first in range(1, self.max_iter + 1, _STEPS_AT_ONCE):
            began = time.perf_counter() - started
            steps = np.arange(first, min(first + _STEPS_AT_ONCE, self.max_iter + 1))
            alphas, epsilons = self._rates(steps)
            recorded = (steps % self.run_stat_frequency == 0) | (steps == self.max_iter)
            restarts = (steps % _EPISODE == 0) & (self.iter_callback is None)
            log = np.empty((len(steps), 6))
            plan = float(self.discount), self._decays, alphas, epsilons, restarts, recorded
            arguments = self.Q, values, self._rows, *plan, *source, log
            if self.iter_callback is None:
                state = take_steps(0, len(steps), state, *arguments)
            else:
                for i in range(len(steps)):
                    state = take_steps(i, i + 1, state, *arguments)
                    if self.iter_callback(int(log[i, 0]), int(log[i, 1]), state):
                        state = np.random.randint(self.S)  # noqa: NPY002

            changes = log[: len(log) // _EPISODE * _EPISODE, 3]
            self.mean_discrepancy += changes.reshape(-1, _EPISODE).mean(1).tolist()
            seconds = np.linspace(began, time.perf_counter() - started, len(steps))
            self._record([c[recorded] for c in (steps, seconds, alphas, epsilons, *log.T)])

        self.iter = self.max_iter
        alpha, epsilon = self._rates(np.array([self.iter + 1]))
        vars(self).update(alpha=alpha.item(), epsilon=epsilon.item())
        self.V, self.policy = tuple(values.tolist()), tuple(self.Q.argmax(1).tolist())

    def _rates(self, steps: Indices) -> tuple[Floats, Floats]:
        if not self._decays:
            return 1 / np.sqrt(steps + 2), 1 / np.log(steps + 2)
        return (
            np.maximum(self.alpha * self.alpha_decay ** (steps - 1), self.alpha_min),
            np.maximum(self.epsilon * self.epsilon_decay ** (steps - 1), self.epsilon_min),
        )

    def _record(self, columns: list[Any]) -> None:
        rows = zip(*(column.tolist() for column in columns), strict=True)
        self.run_stats += [
            {
                "State": int(state),
                "Action": int(action),
                "Reward": reward,
                "Error": change,
                "Time": seconds,
                "Alpha": alpha,
                "Epsilon": epsilon,
                "Gamma": self.discount,
                "Max V": highest,
                "Mean V": mean,
                "Iteration": step,
            }
            for step, seconds, alpha, epsilon, state, action, reward, change, highest, mean in rows
        ]
