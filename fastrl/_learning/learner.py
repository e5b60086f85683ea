"""The base of every learner, which saves, loads and pickles it."""

import re
from abc import abstractmethod
from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from fastrl import _core
from fastrl._base import archive, checks
from fastrl._base.sealed import fastrl_base
from fastrl._learning import checkpoints
from fastrl._learning.checkpoints import State
from fastrl._learning.training import NEVER, Trainable
from fastrl.envs import Environment


class Learner(Trainable):
    """A `Trainable` with checkpoints.

    A subclass gives `__init__` the settings that rebuild it as `cls(env, **settings)`. A checkpoint
    or a pickle holds those, the record of episodes, and the arrays from `_get_state`.
    """

    def __init__(
        self, env: Environment, settings: Mapping[str, Any], episodes: _core.learning.Episodes
    ) -> None:
        super().__init__(env, episodes)
        self._settings = dict(settings)
        self._settings.pop("seed", None)  # A saved run goes on from its random state.

    @abstractmethod
    def _get_state(self) -> State:
        """Copy all that has changed since construction, except the record of episodes."""

    @abstractmethod
    def _set_state(self, saved: State) -> None:
        """Bring a new learner to a result of `_get_state`, which a file may have damaged."""

    def save(self, path: archive.StrPath) -> None:
        """Write a checkpoint, whole or not at all. It holds neither `env` nor any function.

        Args:
            path: The file to write or replace.

        Example:
            >>> fastrl.QLearning("CliffWalking", discount=1).learn(100).save("agent.npz")
            >>> fastrl.QLearning.load("agent.npz", "CliffWalking").steps
            100
        """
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

        Example:
            >>> fastrl.QLearning("CliffWalking", discount=1).learn(100).save("agent.npz")
            >>> agent = fastrl.QLearning.load("agent.npz", "CliffWalking", epsilon=0.01)
            >>> agent.learn(50).steps
            150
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
                raise  # The error names an argument of this call, so the file is not at fault.
            raise ValueError(f"{path}: is damaged, or is not for this env ({error})") from error
        return learner

    @classmethod
    def _kinds(cls) -> list[str]:
        """The kinds of file that it reads. It writes the first, and format 1 wrote the second."""
        return [fastrl_base(cls).__name__, cls.__name__]

    def _snapshot(self) -> State:
        """Copy the whole state, for `_restore`."""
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
