"""The model-based loop: fit the dynamics, compute their LQR, run it, and repeat."""

import json
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastrl import _checks, _core
from fastrl._learner import Learner, part_of, prefixed
from fastrl.control import _arguments
from fastrl.control._fit import LinearModel, RecursiveFit, Summary
from fastrl.control._matrices import Floats
from fastrl.control._riccati import lqr
from fastrl.envs import Batch, Box, as_environment

_GRACE = 20  # Transitions per unknown, before which a fit may fail without an error.
_GROWTH = 4  # A state this many times larger than any yet fitted brings the next update forward.


class ModelBasedLQR(Learner):
    """Learns the feedback u = offset - gain @ x that minimises x'Qx + u'Ru + 2x'Nu on `env`.

    `env` is a fastrl or Gymnasium environment whose observation is the state, and whose action is a
    vector. Its rewards are recorded, but the cost is the one given here. Every `update_every`
    steps, or sooner if the state runs away, a `RecursiveFit` gives the dynamics and their LQR
    becomes the controller. Until then it is `gain`, or 0. Inputs get Gaussian `noise` of this
    standard deviation, a number or a vector (m,), and are clipped to the action space.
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
        self._fitted_size = 0.0  # Of the largest state that the controller's model had seen.
        self._rng = np.random.default_rng(_checks.random_state(seed))
        self._batch: Batch | None = None
        self.gain = np.zeros((m, n)) if gain is None else _arguments.matrix("gain", gain, m, n)
        self.offset = np.zeros(m)

        settings = dict[str, Any](zip("QRN", self._weights, strict=True)) | {
            "discount": self._discount,
            "noise": self._noise,
            "update_every": self._update_every,
            "affine": bool(affine),
            "forgetting": float(forgetting),
        }
        super().__init__(env, settings, _core.learning.Episodes())

    @property
    def model(self) -> LinearModel:
        """The fit to all transitions so far. Raises LinAlgError if they cannot identify it."""
        return self._fit._model(explored=bool(self._noise.all()))

    def act(self, obs: ArrayLike, greedy: bool = False) -> Floats:
        """The input (m,) for a state, with noise unless `greedy`."""
        with self._lock:
            return self._input(self.env.encode_observation(obs), greedy)

    def observe(self, obs: ArrayLike, action: ArrayLike, next_obs: ArrayLike) -> None:
        """Learn from a transition of your own, and update the controller if that is due."""
        env = self.env
        x, after = env.encode_observation(obs), env.encode_observation(next_obs, "next_obs")
        with self._lock:
            self._fit.add(x, env.encode_action(action), after)
            self._episodes.steps += 1
            self._update(after)

    def _advance(self, steps: int, episodes: int) -> None:
        if self._batch is None:
            self._batch = Batch(self.env, seed=int(self._rng.integers(2**63)))
        batch, record = self._batch, self._episodes
        with self._stepping(batch):
            while record.steps < steps and record.count() < episodes:
                if batch.terminated[0] or batch.truncated[0]:
                    batch.reset()
                    record.running_return = record.running_length = 0
                x = batch.observation[0].copy()
                u = self._input(x, False)
                batch.step(u)
                self._fit.add(x, u, batch.observation[0])
                record.add(batch.reward.item(), bool(batch.terminated[0] or batch.truncated[0]))
                self._update(batch.observation[0])

    def _get_state(self) -> dict[str, NDArray[Any]]:
        factor, weight, samples = self._fit._summary
        running = {} if self._batch is None else self._batch.get_state()
        return {
            "gain": np.array(self.gain),
            "offset": np.array(self.offset),
            "factor": factor,
            "fitted": np.array([weight, samples, self._fitted_size]),
            "random": np.array(json.dumps(self._rng.bit_generator.state), np.bytes_),
            **prefixed("env", running),
        }

    def _set_state(self, saved: dict[str, NDArray[Any]]) -> None:
        self.gain = _arguments.matrix("gain", saved["gain"], *self.gain.shape)
        self.offset = _arguments.vector("offset", saved["offset"], len(self.offset))
        factor = _arguments.matrix("factor", saved["factor"], *self._fit._summary.factor.shape)
        weight, samples, self._fitted_size = _arguments.vector(
            "fitted", saved["fitted"], 3
        ).tolist()
        self._fit._summary = Summary(factor, weight, int(samples))
        self._rng.bit_generator.state = json.loads(saved["random"].item())
        if running := part_of("env", saved):
            self._batch = Batch(self.env, seed=0)
            self._batch.set_state(running)

    @_checks.in_range("gain, noise, obs")
    def _input(self, x: Floats, greedy: bool) -> Floats:
        u = self.offset - self.gain @ x
        if not greedy:
            u += self._noise * self._rng.standard_normal(len(u))
        return np.minimum(np.maximum(u, self._low), self._high)

    def _update(self, latest: Floats) -> None:
        """Designs a new controller if that is due, now that the state has reached `latest`."""
        due, size = self.steps % self._update_every == 0, float(np.abs(latest).max())
        unknowns = sum(self.gain.shape)
        if self.steps <= unknowns + 1:
            self._fitted_size = max(size, self._fitted_size)
            return
        if not due and size <= _GROWTH * self._fitted_size:
            return
        try:
            self.gain, self.offset = self._design(self.model)
            self._fitted_size = max(size, self._fitted_size)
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
