"""A model from counted transitions."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from fastrl import _checks, _core
from fastrl._core.planning import stable_order
from fastrl.planning import MDP
from fastrl.planning._columns import read_columns

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, NDArray

    from fastrl._learner import State


def estimate_mdp(
    state: ArrayLike,
    action: ArrayLike,
    reward: ArrayLike,
    next_state: ArrayLike,
    terminated: ArrayLike,
    truncated: ArrayLike | None = None,
    *,
    num_states: int | None = None,
    num_actions: int | None = None,
    unvisited: str | ArrayLike | None = None,
    time_limit: int | None = None,
) -> MDP:
    """The likeliest sparse MDP for logged steps, each a column of shape (N,).

        P(s' | s, a) = count(s, a, s') / count(s, a), with the mean reward of each outcome

    `unvisited` says what becomes of a pair that the log lacks, and is needed if an episode could
    meet one. "forbid" removes it, and ends the episode at no reward in a state with none left. A
    value, or an array (S, A) of them, makes it end the episode with that reward.

    Giving `truncated` says that the steps are in order, so the start distribution is counted too.
    Otherwise it is uniform over the states that the log leaves.
    """
    given = {
        "state": state,
        "action": action,
        "reward": _checks.finite("reward", reward),
        "next_state": next_state,
        "terminated": terminated,
        "truncated": False if truncated is None else truncated,
    }
    columns, states, actions = read_columns(given, num_states, num_actions)
    s, a, r, after, ended, cut = columns.values()
    counts = Counts.of_steps(s * actions + a, r, after, ended, states)
    starts = None if truncated is None else s[np.append(True, (ended | cut)[:-1])]
    if unvisited is None:
        counts.require_complete(actions)
        unvisited = "forbid"
    return counts.to_mdp(states, actions, unvisited, starts, time_limit)


@dataclass(frozen=True)
class Counts:
    """A line for each distinct outcome of each pair, which is state * actions + action."""

    pair: NDArray[np.int64]
    next_state: NDArray[np.int64]
    terminated: NDArray[np.bool_]
    count: NDArray[np.int64]
    reward: NDArray[np.float64]

    @classmethod
    def of_steps(
        cls, pair: Any, reward: Any, next_state: Any, terminated: Any, states: int
    ) -> Self:
        # Numbering the pairs that occur keeps the keys within 64 bits.
        pairs, number = _number(pair)
        keys, outcome = _number((number * states + next_state) * 2 + terminated)
        count = np.bincount(outcome)
        mean = np.bincount(outcome, reward) / count
        return cls(pairs[keys // 2 // states], keys // 2 % states, keys % 2 == 1, count, mean)

    @classmethod
    def of_kernel(cls, saved: State) -> Self:
        """From what csrc/tabular/counts.cpp saves."""
        names = "pairs", "next_states", "terminated", "counts", "rewards"
        pair, next_state, terminated, count, reward = (saved[f"outcome_{name}"] for name in names)
        return cls(pair, next_state, terminated == 1, count, reward)

    def require_complete(self, actions: int) -> None:
        """Refuse counts in which an episode can be in a state with an action never tried."""
        tried, _ = _number(self.pair)
        met, _ = _number(np.append(tried // actions, self.next_state[~self.terminated]))
        lacking = actions - np.bincount(tried // actions, minlength=met[-1] + 1)[met]
        if lacking.any():
            raise ValueError(
                f"unvisited: the log lacks {lacking.sum()} of the pairs that an episode can meet,"
                f' the first in state {met[lacking > 0][0]}; pass "forbid", or the value to assume'
            )

    def to_mdp(
        self,
        states: int,
        actions: int,
        unvisited: str | ArrayLike,
        starts: NDArray[np.int64] | None = None,
        time_limit: int | None = None,
    ) -> MDP:
        tried, number = _number(self.pair)
        left = np.bincount(tried // actions, minlength=states) > 0
        if isinstance(unvisited, str):
            if unvisited != "forbid":
                raise ValueError(f'unvisited: must be "forbid" or a value, not {unvisited!r}')
            added = np.flatnonzero(~left) * actions
            worth = np.zeros(len(added))
        else:
            values = _checks.finite("unvisited", unvisited)
            if values.shape not in ((), (states, actions)):
                raise ValueError(f"unvisited: must be a value or {(states, actions)} of them")
            _core.require_memory(128.0 * states * actions, "unvisited: a model with every pair")
            added = np.delete(np.arange(states * actions), tried)
            worth = np.broadcast_to(values, (states, actions)).flat[added]

        start = left if starts is None else np.bincount(starts, minlength=states)
        ones = np.ones(len(added))
        return MDP.from_transitions(
            *np.divmod(np.append(self.pair, added), actions),
            np.append(self.next_state, added // actions),
            np.append(self.count / np.bincount(number, self.count)[number], ones),
            np.append(self.reward, worth),
            np.append(self.terminated, ones > 0),
            num_states=states,
            num_actions=actions,
            start=start / start.sum() if start.any() else None,
            time_limit=time_limit,
        )


def _number(keys: NDArray[np.int64]) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """The distinct keys in order, and each key's place among them. Dense keys need no sort."""
    if not len(keys) or keys.max() > 16 * len(keys):
        order, place = stable_order(keys), np.empty_like(keys)
        keys = keys[order]
        new = np.diff(keys, prepend=-1) != 0
        place[order] = np.cumsum(new) - 1
        return keys[new], place
    present = np.zeros(keys.max() + 1, bool)
    present[keys] = True
    return np.flatnonzero(present), (np.cumsum(present) - 1)[keys]
