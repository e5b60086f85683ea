"""The fronts of csrc/search/policies/strategies.h."""

from __future__ import annotations

import itertools
import math
from typing import TYPE_CHECKING, Any, Self, TypedDict, Unpack

import numpy as np

from fastrl import _core
from fastrl._base import checks
from fastrl._base.sealed import read_only
from fastrl._core import search
from fastrl._learning import Learner
from fastrl.schedules import Schedule, as_schedule
from fastrl.search.policies._rollouts import FIRST_ENCODING, Rollouts

if TYPE_CHECKING:
    from collections.abc import Sequence
    from concurrent.futures import Executor

    from numpy.typing import ArrayLike, NDArray

    from fastrl._base.archive import StrPath
    from fastrl._learning import State

    Rate = ArrayLike | Schedule

_LEARNED = "parameters", "mean", "spread", "scale", "momentum", "power", "random"
_FIXED = "hidden", "bias", "whiten", *FIRST_ENCODING  # They say what the parameters mean.
_OUTCOMES = "returns", "lengths", "means", "spreads"


class Options(TypedDict, total=False):
    """What every strategy takes."""

    whiten: bool
    paired: bool
    bias: bool | None
    scale_actions: bool
    discrete_boxes: bool
    initial: ArrayLike | None
    time_limit: int | None
    executor: Executor | None
    seed: Any


class Strategy(Learner):
    """Improves a policy by trying it with Gaussian noise added and subtracted.

    An iteration runs two episodes for each of `directions` standard normal vectors d, with the
    parameters w + noise d and w - noise d. `learn` always finishes an iteration.

    Args:
        env, hidden, bias, scale_actions, discrete_boxes, time_limit, executor: As for `Rollouts`.
        whiten: Whether the policy sees observations standardised by those of earlier iterations.
        paired: Whether a direction's two episodes share a seed, so that luck cancels.
        initial: The first parameters. By default the last layer is 0, and any other has normal
            weights of variance 1 / inputs.
        seed: For the directions and for the environment.
    """

    def __init__(
        self,
        env: Any,
        rule: dict[str, Any],
        *,
        noise: Rate,
        directions: int,
        hidden: Sequence[int],
        whiten: bool = True,
        paired: bool = True,
        bias: bool | None = None,
        scale_actions: bool = True,
        discrete_boxes: bool = False,
        initial: ArrayLike | None = None,
        time_limit: int | None = None,
        executor: Executor | None = None,
        seed: Any = None,
    ) -> None:
        rollouts = Rollouts(
            env, hidden=hidden, bias=bias, scale_actions=scale_actions,
            discrete_boxes=discrete_boxes, time_limit=time_limit, executor=executor,
        )  # fmt: skip
        noise, whiten, paired = as_schedule("noise", noise), bool(whiten), bool(paired)
        if not noise.values[0] > 0:
            raise ValueError("noise: must be above 0")
        rate = rule.get("step_size") or rule["learning_rate"]
        top = (rule["top"] or directions) if "top" in rule else 0  # With 0, it goes by rank.
        decay = rule.get("weight_decay", 0.0)
        self._whiten = whiten and rollouts._readings > 0
        self._kernel_settings = search.Settings(
            directions, top, rate._core, noise._core, decay, self._whiten, paired
        )
        settings = {"noise": noise, "directions": directions, "whiten": whiten, "paired": paired}
        self._build(rollouts, directions)
        self._arrays["random"][:] = checks.random_state(seed)
        super().__init__(rollouts.env, rule | settings | rollouts._options(), self._kernel.episodes)
        first = self._first_parameters() if initial is None else initial
        self._arrays["parameters"][:] = rollouts._policy("initial", first)

    def _build(self, rollouts: Rollouts, directions: int) -> None:
        words = 3 * rollouts.size + 4 * rollouts._readings + 16
        _core.require_memory(8.0 * directions * words, "directions: the population")
        self._kernel = search.Strategy(rollouts._network, self._kernel_settings)
        self._rollouts, self._arrays = rollouts, self._kernel.views()

    def _first_parameters(self) -> NDArray[np.float64]:
        parameters, start = np.zeros(self.rollouts.size), 0
        rng = np.random.default_rng(self._arrays["random"])
        for inputs, outputs in itertools.pairwise(self.rollouts.widths[:-1]):
            count = inputs * outputs
            parameters[start : start + count] = rng.normal(0, 1 / math.sqrt(inputs), count)
            start += count + self.rollouts.bias * outputs
        return parameters

    def _copy(self, name: str) -> NDArray[np.float64]:
        with self._lock:
            return read_only(self._arrays[name].copy())

    @property
    def rollouts(self) -> Rollouts:
        """What runs the episodes, and so says what `parameters` mean."""
        return self._rollouts

    @property
    def parameters(self) -> NDArray[np.float64]:
        """The policy, laid out as `Rollouts` says, (size,). It may be assigned to."""
        return self._copy("parameters")

    @parameters.setter
    def parameters(self, value: ArrayLike) -> None:
        with self._lock:
            self._arrays["parameters"][:] = self.rollouts._policy("parameters", value)

    @property
    def mean(self) -> NDArray[np.float64]:
        """The policy sees (observation - mean) * scale. Both are empty for discrete ones."""
        return self._copy("mean")

    @property
    def scale(self) -> NDArray[np.float64]:
        """One over each entry's standard deviation if whitening, or 0 if it has never varied."""
        return self._copy("scale")

    def act(self, obs: Any, greedy: bool = False, *, mask: ArrayLike | None = None) -> Any:
        """The policy's action. It explores by its parameters, so `greedy` makes no difference."""
        arrays = self._arrays
        with self._lock:
            whitening = arrays["mean"], arrays["scale"]
            return self.rollouts._act(arrays["parameters"], obs, mask, whitening)

    def evaluate(self, episodes: int = 10, *, seed: Any = 0) -> NDArray[np.float64]:
        """The returns of the policy without noise, (episodes,). Nothing learned is changed."""
        with self._lock:
            scores = self.rollouts.run(
                self.parameters, episodes=episodes, seed=seed, mean=self.mean, scale=self.scale
            )
        return scores.returns[0]

    @classmethod
    def load(cls, path: StrPath, env: Any, **given: Any) -> Self:
        """Carry on from a checkpoint.

        Args:
            path: What `save` wrote.
            env: The environment, which no checkpoint holds.
            **given: Options in place of the saved ones.

        Returns:
            The learner as it was saved.

        Raises:
            ValueError: The file is damaged, or an option would give the saved parameters another
                meaning: `hidden`, `bias`, `whiten`, `scale_actions` or `discrete_boxes`.
        """
        fixed = {name: given.pop(name) for name in _FIXED if name in given}
        self = super().load(path, env, **given)
        for name, value in fixed.items():
            saved = self._settings[name]
            if value is not None and np.ravel(value).tolist() != np.ravel(saved).tolist():
                raise ValueError(
                    f"{name}: cannot change, as the saved parameters are for {name}={saved}"
                )
        return self

    def _never_ends(self) -> bool:
        return False  # Rollouts has refused such an environment.

    def _advance(self, steps: int, episodes: int) -> None:
        rollouts = self.rollouts
        try:
            if rollouts.executor is None:
                table = rollouts._encoding.table(self.env)
                self._kernel.learn(table, rollouts._limit(), steps, episodes)
            else:
                self._advance_on_executor([steps, episodes])
        except _core.envs.BadOutput as error:
            raise ValueError(f"env: in a roll-out, {error}") from None

    def _advance_on_executor(self, goal: list[int]) -> None:
        arrays, run = self._arrays, self.rollouts._runner()
        seeds = arrays["seeds"].reshape(-1, 1)
        population = arrays["population"].reshape(len(seeds), -1)
        while not self._reached(goal):
            self._kernel.propose()
            outcomes = run(population, seeds, (self.mean, self.scale), self._whiten)
            for name, values in zip(_OUTCOMES, outcomes, strict=True):
                arrays[name][:] = values.ravel()
            self._kernel.update()

    def _get_state(self) -> State:
        learned = {name: self._arrays[name].copy() for name in _LEARNED}
        encoding = {name: np.array(self._settings[name]) for name in FIRST_ENCODING}
        return learned | encoding | {"widths": np.array(self.rollouts.widths)}

    def _restore(self, state: State) -> None:
        saved = {name: bool(state.get(name, first)) for name, first in FIRST_ENCODING.items()}
        options: dict[str, Any] = self.rollouts._options() | saved
        if options != self.rollouts._options():
            self._settings |= saved
            rollouts = Rollouts(self.env, executor=self.rollouts.executor, **options)
            rollouts._source = self.rollouts._source
            self._build(rollouts, self._settings["directions"])
            self._episodes = self._kernel.episodes
        super()._restore(state)

    def _set_state(self, saved: State) -> None:
        if (widths := tuple(saved["widths"].tolist())) != self.rollouts.widths:
            raise ValueError(f"its layers are {widths} wide, not {self.rollouts.widths}")
        for name in _LEARNED:
            ours = self._arrays[name]
            if (saved[name].shape, saved[name].dtype) != (ours.shape, ours.dtype):
                raise ValueError(f"its {name} has shape {saved[name].shape}, not {ours.shape}")
            checks.finite(name, saved[name])
            ours[:] = saved[name]
        if not saved["random"].any() or (saved["spread"] < 0).any() or (saved["power"] < 0).any():
            raise ValueError("its random state or its sums of squares cannot be")


class ARS(Strategy):
    """Augmented random search (Mania, Guy and Recht, 2018).

    Of the directions d, it keeps the `top` by max(r+, r-), the better of their returns, and sets

        w += step_size / (top * s) * sum((r+ - r-) d)

    where s is the standard deviation of the kept returns. If s is 0, w stays. The paper's V1 is
    `whiten=False`, V2 is `whiten=True`, and their -t forms have `top` below `directions`, which is
    its default. The other options are those of `Strategy`.
    """

    def __init__(
        self,
        env: Any,
        *,
        step_size: Rate = 0.02,
        noise: Rate = 0.03,
        directions: int = 8,
        top: int | None = None,
        hidden: Sequence[int] = (),
        **options: Unpack[Options],
    ) -> None:
        directions = checks.integer("directions", directions, 1)
        if top is not None and (top := checks.integer("top", top, 1)) > directions:
            raise ValueError(f"top: must be at most directions, which is {directions}, not {top}")
        rule = {"step_size": as_schedule("step_size", step_size), "top": top}
        super().__init__(env, rule, noise=noise, directions=directions, hidden=hidden, **options)


class ES(Strategy):
    """Evolution strategies (Salimans and others, 2017), by default on a small neural policy.

    An iteration's n returns become ranks u from 0 to 1, with ties sharing theirs. Adam then climbs

        g = sum((u+ - u-) d) / n

    and w also shrinks by `learning_rate * weight_decay * w`. The other options are `Strategy`'s.
    """

    def __init__(
        self,
        env: Any,
        *,
        learning_rate: Rate = 0.03,
        noise: Rate = 0.1,
        directions: int = 32,
        weight_decay: float = 0.005,
        hidden: Sequence[int] = (32,),
        **options: Unpack[Options],
    ) -> None:
        directions = checks.integer("directions", directions, 1)
        rule = {
            "learning_rate": as_schedule("learning_rate", learning_rate),
            "weight_decay": checks.number("weight_decay", weight_decay, 0, 1),
        }
        super().__init__(env, rule, noise=noise, directions=directions, hidden=hidden, **options)
