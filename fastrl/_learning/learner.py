"""What all learners share: `learn`, the record of episodes, and checkpoints."""

from __future__ import annotations

import contextlib
import re
import threading
import time
from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from fastrl import _core
from fastrl._base import archive, checks
from fastrl._base.locks import lock_for
from fastrl._base.progress import progress_bar
from fastrl._base.sealed import Sealed, fastrl_base
from fastrl._learning import checkpoints
from fastrl._learning.checkpoints import State

if TYPE_CHECKING:
    from collections.abc import Callable, Iterator, Mapping

    from numpy.typing import NDArray

    from fastrl.envs import Batch, Environment

NEVER = 2**62
_STRIDE_SECONDS = 0.1  # How often `learn` reports its progress and lets other threads in.
_HANDOVER_SECONDS = 2e-4  # Long enough for a thread that waits for a lock to wake and take it.


class Learner(Sealed, ABC):
    """Learns from an environment, in as many calls as you like.

    A subclass gives `__init__` the keywords that rebuild it as `cls(env, **settings)`, and the
    record that its kernel writes, which any thread may read at any time. It holds `_lock` whenever
    it touches its kernel.
    """

    env: Environment
    _overridden: ClassVar[list[str]]  # The parts of a step that a user's subclass has rewritten.

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        ours = fastrl_base(cls)
        parts = [name for name in ("act", "observe", "update") if hasattr(ours, name)]
        cls._overridden = [name for name in parts if getattr(cls, name) is not getattr(ours, name)]

    def __init__(
        self, env: Environment, settings: Mapping[str, Any], episodes: _core.learning.Episodes
    ) -> None:
        self.env = env
        self._settings = dict(settings)
        self._episodes = episodes
        self._lock = lock_for(self)  # Reentrant, because an environment may ask for an action.
        self._turn = lock_for(self, "_turn")  # Calls of `learn` take turns, so that each counts.
        self._ahead = 0, 0  # The steps and episodes by which `_advance` passed the last target.
        self._stride = 1  # The most steps that one `_advance` is asked for.
        self._bookmark: object = None
        self._was_away = True  # Whether the user has had control since the last stride.

    @abstractmethod
    def act(self, obs: Any, greedy: bool = False) -> Any:
        """The action to take. A greedy one draws no random number."""

    @abstractmethod
    def _advance(self, steps: int, episodes: int) -> None:
        """Learn until either total is reached. It may finish an iteration beyond them."""

    @abstractmethod
    def _get_state(self) -> State:
        """Copies of all that has changed since construction, but for the record of episodes."""

    @abstractmethod
    def _set_state(self, saved: State) -> None:
        """Bring a new learner to a result of `_get_state`, which a file may have damaged."""

    @property
    def steps(self) -> int:
        """How many environment steps it has learned from."""
        return self._episodes.steps

    @property
    def episodes(self) -> int:
        """How many episodes have terminated or been truncated."""
        return self._episodes.count()

    @property
    def episode_returns(self) -> NDArray[np.float64]:
        """The undiscounted return of each of those, (episodes,)."""
        return self._episodes.returns(NEVER)

    @property
    def episode_lengths(self) -> NDArray[np.int64]:
        """Their steps, (episodes,)."""
        return self._episodes.lengths(NEVER)

    def learn(
        self,
        steps: int | None = None,
        *,
        episodes: int | None = None,
        callback: Callable[[Self], Any] | None = None,
        every: int = 10_000,
        progress: bool = False,
    ) -> Self:
        """Learn for `steps` more steps or `episodes` more episodes, whichever ends first.

        Several calls give exactly what one long call gives. `callback(learner)` runs whenever
        `self.steps` passes a multiple of `every`, and at the end; returning True stops the call.
        """
        if steps is None and episodes is None:
            raise TypeError("steps: give a number of steps, or episodes=")
        if callback is not None and not callable(callback):
            raise TypeError(f"callback: must be callable, not {type(callback).__name__}")
        if self._overridden:
            raise TypeError(
                f"learn: has a loop of its own, which would not call {type(self).__name__}"
                f".{self._overridden[0]}; give that another name, or write the loop yourself"
            )
        if steps is None and self._never_ends():
            raise ValueError("episodes: none of this env's ever ends, so it needs a time_limit")
        every = checks.integer("every", every, 1)
        more = [
            None if count is None else checks.integer(name, count, 0)
            for name, count in {"steps": steps, "episodes": episodes}.items()
        ]
        with self._turn:
            goal = [
                NEVER if count is None else min(total - ahead + count, NEVER)
                for total, ahead, count in zip(self._totals(), self._ahead, more, strict=True)
            ]
            self._note_overshoot(goal)
            self._was_away = True
            self._work_towards(goal, callback, every, progress)
        return self

    def _work_towards(
        self, goal: list[int], callback: Callable[[Self], Any] | None, every: int, progress: bool
    ) -> None:
        first, shown = self._totals(), int(goal[0] == NEVER)
        with progress_bar(progress, ("step", "episode")[shown], goal[shown] - first[shown]) as show:
            while not self._reached(goal):
                due = NEVER if callback is None else (self.steps // every + 1) * every
                self._take_a_stride(goal, due, watched=progress or threading.active_count() > 1)
                if show:
                    show(self._totals()[shown] - first[shown], **self._figures())
                if callback is not None and (self.steps >= due or self._reached(goal)):
                    answer, self._was_away = callback(self), True
                    if answer is True or answer is np.True_:
                        return

    def _take_a_stride(self, goal: list[int], due: int, *, watched: bool) -> None:
        """Learn up to step `due`, or if anyone may be waiting, for about `_STRIDE_SECONDS`."""
        began, first = time.monotonic(), self.steps
        end = first + self._stride if watched else NEVER
        with self._lock:
            try:
                self._advance(min(goal[0], due, end), goal[1])
            finally:
                self._note_overshoot(goal)
                self._was_away = False
        if watched and time.monotonic() - began > _STRIDE_SECONDS:
            self._stride = (self._stride + 1) // 2
            time.sleep(_HANDOVER_SECONDS)
        elif self.steps >= end:
            self._stride = 2 * (self.steps - first)

    def _never_ends(self) -> bool:
        return self.env.endless and not self.env.time_limit

    def _totals(self) -> tuple[int, int]:
        return self.steps, self.episodes

    def _reached(self, goal: list[int]) -> bool:
        return self.steps >= goal[0] or self.episodes >= goal[1]

    def _note_overshoot(self, goal: list[int]) -> None:
        self._ahead = max(self.steps - goal[0], 0), max(self.episodes - goal[1], 0)

    def _figures(self) -> dict[str, Any]:
        """What the progress bar shows."""
        recent = self._episodes.returns(100)
        return {"return": recent.mean()} if len(recent) else {}

    @contextlib.contextmanager
    def _stepping(self, batch: Batch) -> Iterator[None]:
        """Surrounds a kernel that steps `batch`, under the environment's present `params`.

        If someone else has used a Python environment meanwhile, say to evaluate, its episode is no
        longer ours, so the kernel finds the batch in need of a reset.
        """
        batch.core.bind(batch.env._table())
        if self._was_away and batch.env._bookmark() != self._bookmark:
            batch.truncated[...] = True
        try:
            yield
        except _core.envs.BadOutput as error:
            raise ValueError(f"env: at step {self.steps + 1}, {error}") from None
        finally:
            self._bookmark = batch.env._bookmark()

    def save(self, path: archive.StrPath) -> None:
        """Write a checkpoint, whole or not at all. It holds neither `env` nor any function."""
        checkpoints.write(path, self._kinds()[0], self._settings, self._snapshot())

    @classmethod
    def load(cls, path: archive.StrPath, env: Any, **given: Any) -> Self:
        """Carry on from a checkpoint: exactly on a compiled `env`, and else with a new episode.

        Args:
            path: A file that `save` wrote.
            env: The task, which no file holds.
            **given: Settings to replace the saved ones. Those that no file can hold, such as
                functions, are needed.

        Returns:
            The learner.

        Raises:
            TypeError: A setting is missing, or would have no effect.
            ValueError: The file is damaged, or is for another kind of learner or other spaces.
        """
        for name in given.keys() & {"seed", "initial"}:
            raise TypeError(f"{name}: only starts a new run, and would not change a saved one")
        settings, missing, state = checkpoints.read(path, cls._kinds())
        if absent := [name for name in missing if name not in given]:
            raise TypeError(f"{absent[0]}: is not stored in a file, so pass it to load again")
        learner = None
        try:
            learner = cls(env, **checkpoints.accepted_by(cls, settings) | given)
            learner._restore(state)
        except (LookupError, ArithmeticError, TypeError, ValueError) as error:
            if learner is None and {"env", *given} & set(re.findall(r"\w+", str(error))):
                raise  # It is about an argument of this call.
            raise ValueError(f"{path}: is damaged, or is not for this env ({error})") from error
        return learner

    @classmethod
    def _kinds(cls) -> list[str]:
        """What its checkpoints are called. Format 1 used the name of a user's subclass."""
        return [fastrl_base(cls).__name__, cls.__name__]

    def _snapshot(self) -> State:
        with self._lock:
            record = self._episodes
            return self._get_state() | {
                "episode_returns": self.episode_returns,
                "episode_lengths": self.episode_lengths,
                "running_return": np.array(record.running_return),
                "counters": np.array([record.steps, record.running_length, *self._ahead]),
            }

    def _restore(self, state: State) -> None:
        record = self._episodes
        counters = [checks.integer("counters", count, 0, NEVER) for count in state["counters"]]
        record.steps, record.running_length, steps_ahead, episodes_ahead = counters
        self._ahead = steps_ahead, episodes_ahead
        record.running_return = float(state["running_return"])
        record.extend(state["episode_returns"], state["episode_lengths"])
        self._set_state(state)

    def __reduce__(self) -> Any:
        arguments = self.env, self._settings, self._snapshot(), fastrl_base(type(self))
        return self._unpickle, arguments, self._attributes_of_subclass()

    @classmethod
    def _unpickle(cls, *arguments: Any) -> Self:
        """Pickles reach this through the learner's public class, so it keeps its name."""
        return checkpoints.unpickle(cls, *arguments)

    def _attributes_of_subclass(self) -> dict[str, Any] | None:
        """What a user's subclass holds beyond the learner that it extends."""
        if (ours := fastrl_base(type(self))) is type(self):
            return None
        plain = vars(ours(self.env, **self._settings))
        return {name: value for name, value in vars(self).items() if name not in plain}

    def __repr__(self) -> str:
        return f"<{type(self).__name__} after {self.steps} steps and {self.episodes} episodes>"
