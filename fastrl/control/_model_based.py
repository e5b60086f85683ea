"""The model-based loop: fit the dynamics, compute their LQR, run it, and repeat."""

import copy
import json
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastrl import _checks, _core
from fastrl._interrupts import ctrl_c_held
from fastrl._learner import Learner, part_of, prefixed
from fastrl.control import _arguments
from fastrl.control._fit import LinearModel, RecursiveFit, Summary
from fastrl.control._glitches import Screen
from fastrl.control._matrices import Floats
from fastrl.control._riccati import lqr
from fastrl.envs import Batch, Box, as_environment

_GRACE = 20  # Transitions per unknown, before which a fit may fail without an error.
_GROWTH = 4  # A state this many times larger than any yet fitted brings the next update forward.


class _Mark(NamedTuple):
    """Where learning stood before a transition."""

    steps: int
    summary: Summary
    screen: Screen


class ModelBasedLQR(Learner):
    """Learns the feedback u = offset - gain @ x that minimises x'Qx + u'Ru + 2x'Nu on `env`.

    `env` is a fastrl or Gymnasium environment whose observation is the state, and whose action is a
    vector. Its rewards are recorded, but the cost is the one given here. Every `update_every`
    steps, or sooner if the state runs away, a `RecursiveFit` gives the dynamics and their LQR
    becomes the controller. Until then it is `gain`, or 0. Inputs get Gaussian `noise` of this
    standard deviation, a number or a vector (m,), and are clipped to the action space.

    A transition that is far beyond both the states so far and the model's prediction is left out of
    the fit. An observation that is not finite, or a billion times too large, raises ValueError.
    """

    def __init__(
        self,
        env: Any,
        Q: ArrayLike,
        R: ArrayLike,
        N: ArrayLike | None = None,
        *,
        discount: float,
        noise: ArrayLike = 1.0,
        update_every: int = 100,
        affine: bool = False,
        forgetting: float = 1.0,
        gain: ArrayLike | None = None,
        seed: int | None = None,
    ) -> None:
        env = as_environment(env)
        if not (isinstance(env.observations, Box) and isinstance(env.actions, Box)):
            raise TypeError(f"env: its observations and actions must be real vectors, unlike {env}")
        n, m = env.observations.size, env.actions.size
        self._low, self._high = env.actions.low, env.actions.high
        self._weights = _arguments.split_weights(_arguments.joint_weights(Q, R, N, n, m), n)
        self._discount = _checks.number("discount", discount, 0, 1)
        self._noise = np.full(m, _arguments.per_step("noise", noise, 1, m).ravel())
        _checks.require("noise", self._noise, self._noise >= 0, "must be at least 0")
        self._update_every = _checks.integer("update_every", update_every, 1)
        self._fit = RecursiveFit(n, m, affine=affine, forgetting=forgetting)
        self._screen = Screen(np.zeros(n), 0)
        self._fitted_size = 0.0  # Of the largest state that the controller's model had seen.
        self._rng = np.random.default_rng(_checks.random_state(seed))
        self._batch: Batch | None = None
        self._gain = np.zeros((m, n)) if gain is None else _arguments.matrix("gain", gain, m, n)
        self._offset = np.zeros(m)

        settings = dict[str, Any](zip("QRN", self._weights, strict=True)) | {
            "discount": self._discount,
            "noise": self._noise,
            "update_every": self._update_every,
            "affine": bool(affine),
            "forgetting": float(forgetting),
        }
        super().__init__(env, settings, _core.learning.Episodes())

    @property
    def gain(self) -> Floats:
        """The controller's feedback, (m, n). One that you assign lasts until the next update."""
        return self._gain

    @gain.setter
    def gain(self, gain: ArrayLike) -> None:
        self._gain = _arguments.matrix("gain", gain, *self._gain.shape)

    @property
    def offset(self) -> Floats:
        """Its input at the state 0, (m,)."""
        return self._offset

    @offset.setter
    def offset(self, offset: ArrayLike) -> None:
        self._offset = _arguments.vector("offset", offset, len(self._offset)).copy()

    @property
    def model(self) -> LinearModel:
        """The fit to all transitions so far. Raises LinAlgError if they cannot identify it."""
        return self._fit._model(explored=bool(self._noise.all()))

    def act(self, obs: ArrayLike, greedy: bool = False) -> Floats:
        """The input (m,) for a state, with noise unless `greedy`."""
        with self._lock:
            return self._input(self.env.encode_observation(obs), greedy)

    def observe(self, obs: ArrayLike, action: ArrayLike, next_obs: ArrayLike) -> None:
        """Learn from a transition of your own, and update the controller if that is due.

        Args:
            obs: The state, (n,).
            action: The input that was applied, (m,).
            next_obs: The state that followed, (n,).

        Raises:
            ValueError: An observation is not finite, or is impossibly large. Nothing has changed.
            numpy.linalg.LinAlgError: An update is due, but the data give no model or no controller.
        """
        env = self.env
        x, after = env.encode_observation(obs), env.encode_observation(next_obs, "next_obs")
        u = env.encode_action(action)
        with self._lock:
            before = self._mark()
            if not self._screen.is_familiar(x, after):
                self._refuse_impossible("obs", x)
            try:
                self._learn_from(before, x, u, after, None)
            except (KeyboardInterrupt, MemoryError):
                self._learn_from(before, x, u, after, None)
                raise

    def _advance(self, steps: int, episodes: int) -> None:
        if self._batch is None:
            rng = copy.deepcopy(self._rng)
            self._batch, self._rng = Batch(self.env, seed=int(rng.integers(2**63))), rng
        batch, record = self._batch, self._episodes
        with ctrl_c_held() as deliver_ctrl_c, self._stepping(batch):
            while record.steps < steps and record.count() < episodes:
                deliver_ctrl_c()
                self._step(batch)

    def _step(self, batch: Batch) -> None:
        """One step. If an exception breaks in, it is undone, or completed once `env` has moved."""
        if batch.terminated[0] or batch.truncated[0]:
            self._episodes.running_return = self._episodes.running_length = 0
            batch.reset()
        self._episodes.make_room(1)
        before, random = self._mark(), self._rng.bit_generator.state
        x, age = batch.observation[0].copy(), batch.age[0]
        try:
            if age == 0:  # Any later state has passed as a next state.
                self._refuse_impossible("env", x)
            u = self._input(self._screen.believed(x), False)
            batch.step(u)
            self._learn_from(before, x, u, batch.observation[0], batch)
        except ValueError:
            batch.truncated[0] |= self.steps == before.steps  # A refused step ends its episode.
            raise
        except BaseException:
            if batch.age[0] == age:
                self._rng.bit_generator.state = random
            else:
                self._learn_from(before, x, u, batch.observation[0], batch)
            raise

    def _mark(self) -> _Mark:
        return _Mark(self.steps, self._fit._summary, self._screen)

    def _learn_from(
        self, before: _Mark, x: Floats, u: Floats, after: Floats, batch: Batch | None
    ) -> None:
        """Fit and count a transition, and update. A second call for it adds nothing more."""
        if before.screen.is_familiar(x, after):
            self._fit._summary = self._fit._absorb(before.summary, x, u, after)
        elif self._screen is before.screen:  # It is replaced last.
            self._fit._summary = before.summary
            self._refuse_impossible("next_obs" if batch is None else "env", after)
            self._fit_unless_glitch(x, u, after)
        if batch is None:
            self._episodes.steps = before.steps + 1
        elif self.steps == before.steps:
            self._episodes.add(batch.reward.item(), bool(batch.terminated[0] or batch.truncated[0]))
        self._update(0.0 if self._screen.left_out else max(map(abs, after.tolist())))

    def _can_judge(self, samples: int) -> bool:
        """Whether so many transitions give a model, with errors, by which to judge the next."""
        return samples > sum(self._gain.shape) + 2

    def _refuse_impossible(self, name: str, obs: Floats) -> None:
        self._screen.refuse_impossible(name, obs, self._can_judge(self._fit.samples), self._noise)

    def _fit_unless_glitch(self, x: Floats, u: Floats, after: Floats) -> None:
        fit, size = self._fit, self._fitted_size
        screen = self._screen.after(x, u, after, self._can_judge(fit.samples), lambda: self.model)
        summary = fit._summary if screen.left_out else fit._absorb(fit._summary, x, u, after)
        if screen.left_out and not self._can_judge(fit.samples - 1):
            # Nothing could judge x when it was fitted as a next state, so the fit starts again.
            summary, size = Summary(np.zeros_like(summary.factor), 0.0, 0), 0.0
        fit._summary, self._fitted_size, self._screen = summary, size, screen

    def _get_state(self) -> dict[str, NDArray[Any]]:
        factor, weight, samples = self._fit._summary
        running = {} if self._batch is None else self._batch.get_state()
        return {
            "gain": np.array(self._gain),
            "offset": np.array(self._offset),
            "factor": factor,
            "fitted": np.array([weight, samples, self._fitted_size]),
            "screen": np.append(*self._screen),
            "random": np.array(json.dumps(self._rng.bit_generator.state), np.bytes_),
            **prefixed("env", running),
        }

    def _set_state(self, saved: dict[str, NDArray[Any]]) -> None:
        self.gain, self.offset = saved["gain"], saved["offset"]
        factor = _arguments.matrix("factor", saved["factor"], *self._fit._summary.factor.shape)
        weight, samples, self._fitted_size = _arguments.vector(
            "fitted", saved["fitted"], 3
        ).tolist()
        self._fit._summary = Summary(factor, weight, int(samples))
        n = len(self._screen.peaks)
        # The first release saved no peaks, but the norms of the next states bound them.
        screen = saved.get("screen", np.append(np.hypot.reduce(factor[:, -n:]), 0))
        *peaks, left_out = _arguments.vector("screen", screen, n + 1)
        self._screen = Screen(np.abs(peaks), int(left_out))
        self._rng.bit_generator.state = json.loads(saved["random"].item())
        if running := part_of("env", saved):
            self._batch = Batch(self.env, seed=0)
            self._batch.set_state(running)

    @_checks.in_range("gain, noise, obs")
    def _input(self, x: Floats, greedy: bool) -> Floats:
        u = self._offset - self._gain @ x
        if not greedy:
            u += self._noise * self._rng.standard_normal(len(u))
        return np.minimum(np.maximum(u, self._low), self._high)

    def _update(self, size: float) -> None:
        """Designs a new controller if that is due, now that the state has reached this size."""
        due = self.steps % self._update_every == 0
        unknowns = sum(self._gain.shape)
        if self.steps <= unknowns + 1:
            self._fitted_size = max(size, self._fitted_size)
            return
        if not due and size <= _GROWTH * self._fitted_size:
            return
        try:
            size = max(size, self._fitted_size)
            self._gain, self._offset, self._fitted_size = *self._design(self.model), size
        except np.linalg.LinAlgError:
            if due and self.steps >= _GRACE * unknowns:
                raise

    def _design(self, model: LinearModel) -> tuple[Floats, Floats]:
        A, B, (Q, R, N), discount = model.A, model.B, self._weights, self._discount
        regulator = lqr(A, B, Q, R, N, discount=discount)
        if not model.drift.any():
            return regulator.gain, np.zeros(len(R))
        # Half the slope of the cost to go at the drift is s = X drift + discount (A - BK)' s.
        X, loop = regulator.cost_to_go, regulator.closed_loop
        slope = np.linalg.solve(np.eye(len(A)) - discount * loop.T, X @ model.drift)
        curvature = R + discount * B.T @ X @ B
        return regulator.gain, np.linalg.solve(curvature, -discount * B.T @ slope).astype(float)
