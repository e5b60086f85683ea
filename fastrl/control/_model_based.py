"""The model-based loop: fit the dynamics, compute their LQR, run it, and repeat."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from fastrl import _archive, _checks
from fastrl._progress import progress_bar
from fastrl.control import _arguments
from fastrl.control._fit import LinearModel, RecursiveFit, Summary
from fastrl.control._matrices import Floats
from fastrl.control._riccati import lqr
from fastrl.envs import Batch, Box, Environment, from_gymnasium

_GRACE = 20  # Transitions per unknown, before which a fit may fail without an error.
_GROWTH = 4  # A state this many times larger than any yet fitted brings the next update forward.


class ModelBasedLQR:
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
        self._env = env = env if isinstance(env, Environment) else from_gymnasium(env)
        if not (isinstance(env.observations, Box) and isinstance(env.actions, Box)):
            raise TypeError(f"env: its observations and actions must be real vectors, unlike {env}")
        n, m = env.observations.size, env.actions.size
        self._low, self._high = env.actions.low, env.actions.high
        self._weights = _arguments.joint_weights(Q, R, N, n, m)
        self._discount = _checks.number("discount", discount, 0, 1)
        self._noise = np.full(m, _arguments.per_step("noise", noise, 1, m).ravel())
        _checks.require("noise", self._noise, self._noise >= 0, "must be at least 0")
        self._update_every = _checks.integer("update_every", update_every, 1)
        self._fit = RecursiveFit(n, m, affine=affine, forgetting=forgetting)
        self._rng = np.random.default_rng(_checks.random_state(seed))
        self._batch: Batch | None = None
        self._running, self._return, self._fitted_size = False, 0.0, 0.0
        self._bookmark: object = None

        self.gain = np.zeros((m, n)) if gain is None else _arguments.matrix("gain", gain, m, n)
        self.offset = np.zeros(m)
        self._returns: list[float] = []

    @property
    def steps(self) -> int:
        """How many transitions have been seen."""
        return self._fit.samples

    @property
    def episode_returns(self) -> Floats:
        """The sum of the environment's rewards over each finished episode."""
        return np.array(self._returns)

    @property
    def model(self) -> LinearModel:
        """The fit to all transitions so far. Raises LinAlgError if they cannot identify it."""
        return self._fit._model(explored=bool(self._noise.all()))

    def act(self, obs: ArrayLike, greedy: bool = False) -> Floats:
        """The input (m,) for a state, with noise unless `greedy`."""
        return self._input(self._env.encode_observation(obs), greedy)

    def observe(self, obs: ArrayLike, action: ArrayLike, next_obs: ArrayLike) -> None:
        """Learn from a transition of your own, and update the controller if that is due."""
        env = self._env
        x, after = env.encode_observation(obs), env.encode_observation(next_obs, "next_obs")
        self._observe(x, env.encode_action(action), after)

    def learn(self, steps: int, *, progress: bool = False) -> Self:
        """Run `steps` more steps. Raises LinAlgError if the data give no model or no controller."""
        steps = _checks.integer("steps", steps, 0)
        if self._batch is None:
            self._batch = Batch(self._env, seed=int(self._rng.integers(2**63)))
        self._batch.core.bind(self._env._table())  # Its params may have changed.
        self._running &= self._env._bookmark() == self._bookmark
        try:
            with progress_bar(progress, " steps", steps) as report:
                for done in range(1, steps + 1):
                    self._step(self._batch)
                    if report and (done % 256 == 0 or done == steps):
                        report(done)
        finally:
            self._bookmark = self._env._bookmark()
        return self

    def save(self, path: _archive.StrPath) -> None:
        """Write all that has been learned, and the running episode of a compiled environment."""
        fit = self._fit
        options = {
            "discount": self._discount,
            "update_every": self._update_every,
            "affine": fit._layout[2],
            "forgetting": fit._forgetting,
        }
        settings = {
            "options": options,
            "weight": fit._summary.weight,
            "steps": self.steps,
            "fitted_size": self._fitted_size,
            "rng": self._rng.bit_generator.state,
            "episode": [self._running, self._return],
        }
        arrays = {
            "weights": self._weights,
            "noise": self._noise,
            "gain": self.gain,
            "offset": self.offset,
            "factor": fit._summary.factor,
            "returns": self.episode_returns,
        }
        if self._batch is not None:
            arrays |= {f"env.{name}": array for name, array in self._batch.get_state().items()}
        _archive.save(path, "ModelBasedLQR", 1, settings, arrays)

    @classmethod
    def load(cls, path: _archive.StrPath, env: Any) -> Self:
        """The saved learner, to go on learning on `env`."""
        with _archive.load(path, "ModelBasedLQR", 1) as saved:
            settings, W, gain = saved.settings, saved["weights"], saved["gain"]
            m, n = gain.shape
            Q, R, N = W[:n, :n], W[n:, n:], W[:n, n:]
            agent = cls(env, Q, R, N, noise=saved["noise"], gain=gain, **settings["options"])
            agent.offset = _arguments.vector("offset", saved["offset"], m)
            factor = _arguments.matrix("factor", saved["factor"], *agent._fit._summary.factor.shape)
            agent._fit._summary = Summary(factor, float(settings["weight"]), int(settings["steps"]))
            agent._fitted_size = float(settings["fitted_size"])
            agent._rng.bit_generator.state = settings["rng"]
            agent._returns = saved["returns"].tolist()
            if episode := {name[4:]: saved[name] for name in saved.names if name[:4] == "env."}:
                agent._batch = Batch(agent._env, seed=0)
                agent._batch.set_state(episode)
                running, agent._return = settings["episode"]
                agent._running = running and agent._env.compiled
        return agent

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_running": self._running and self._env.compiled, "_bookmark": None}

    def _step(self, batch: Batch) -> None:
        if not self._running:
            batch.reset()
            self._return = 0.0
        x = batch.observation[0].copy()
        u, self._running = self._input(x, False), False  # In case the step raises.
        batch.step(u)
        self._return += batch.reward.item()
        self._running = not (batch.terminated[0] or batch.truncated[0])
        if not self._running:
            self._returns.append(self._return)
        self._observe(x, u, batch.observation[0])

    def _input(self, x: Floats, greedy: bool) -> Floats:
        u = self.offset - self.gain @ x
        if not greedy:
            u += self._noise * self._rng.standard_normal(len(u))
        return np.minimum(np.maximum(u, self._low), self._high)

    def _observe(self, x: Floats, u: Floats, after: Floats) -> None:
        self._fit.add(x, u, after)
        due, size = self.steps % self._update_every == 0, float(np.abs(after).max())
        if self.steps <= len(self._weights) + 1:
            self._fitted_size = max(size, self._fitted_size)
            return
        if not due and size <= _GROWTH * self._fitted_size:
            return
        try:
            self.gain, self.offset = self._design(self.model)
            self._fitted_size = max(size, self._fitted_size)
        except np.linalg.LinAlgError:
            if due and self.steps >= _GRACE * len(self._weights):
                raise

    def _design(self, model: LinearModel) -> tuple[Floats, Floats]:
        A, B, W, n, discount = model.A, model.B, self._weights, len(model.A), self._discount
        regulator = lqr(A, B, W[:n, :n], W[n:, n:], W[:n, n:], discount=discount)
        if not model.drift.any():
            return regulator.gain, np.zeros(B.shape[1])
        # Half the slope of the cost to go at the drift is s = X drift + discount (A - BK)' s.
        X = regulator.cost_to_go
        slope = np.linalg.solve(np.eye(n) - discount * regulator.closed_loop.T, X @ model.drift)
        curvature = W[n:, n:] + discount * B.T @ X @ B
        return regulator.gain, np.linalg.solve(curvature, -discount * B.T @ slope).astype(float)
