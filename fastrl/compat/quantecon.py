"""QuantEcon's dynamic programs and Riccati solver. What is not replaced here is inherited."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from quantecon.markov.ddp import (
    DiscreteDP as _DiscreteDP,
    DPSolveResult,
    backward_induction as _backward_induction,
)
from scipy.linalg import lapack

from fastrl._base import checks
from fastrl._base.errors import ConvergenceError
from fastrl._core.planning import Iteration
from fastrl.compat import _planning
from fastrl.compat.scipy import solve_discrete_are
from fastrl.planning import MDP, finite_horizon
from fastrl.planning._inputs import is_sparse
from fastrl.planning._mdp import state_values
from fastrl.planning._table import Floats, Indices, Pairs, mask_of

if TYPE_CHECKING:
    from collections.abc import Callable

    from numpy.typing import ArrayLike, NDArray

__all__ = ["DiscreteDP", "backward_induction", "solve_discrete_riccati"]

_DEFAULT_MAX_ITER = 250

# What QuantEcon's solvers are made of. Whoever replaces one of these is solving another problem.
_STEPS = "bellman_operator", "compute_greedy", "evaluate_policy", "RQ_sigma", "T_sigma"

# Below these, reading the model takes longer than a dense solve, or than QuantEcon's own backups.
_FEWEST_STATES_TO_EVALUATE = 256
_SHORTEST_HORIZON = 16

# Above this many entries, a dense backup waits on memory, and QuantEcon's BLAS call is as fast.
_LARGEST_DENSE_BACKUP = 2**17


class DiscreteDP(_DiscreteDP):  # type: ignore[misc]
    """QuantEcon's `DiscreteDP`, in its product or state-action form, on fastrl's solvers.

    Each solve reads `R`, `Q` and `beta` anew. The default `max_iter` stops nothing, and one that
    you set raises `fastrl.ConvergenceError` when it does, with the result so far as its `last`.
    A subclass that overrides a step, such as `bellman_operator`, is solved by QuantEcon's loops.
    """

    def value_iteration(
        self, v_init: Any = None, epsilon: float | None = None, max_iter: int | None = None
    ) -> Any:
        """Values within epsilon / 2 of the optimum, and an epsilon-optimal policy."""
        epsilon = self.epsilon if epsilon is None else epsilon
        return self._solve(
            Iteration.value_iteration, v_init, max_iter, method="value iteration", epsilon=epsilon
        )

    def policy_iteration(self, v_init: Any = None, max_iter: int | None = None) -> Any:
        """The optimal values, to rounding, and an optimal policy."""
        return self._solve(Iteration.policy_iteration, v_init, max_iter, method="policy iteration")

    def modified_policy_iteration(
        self,
        v_init: Any = None,
        epsilon: float | None = None,
        max_iter: int | None = None,
        k: int = 20,
    ) -> Any:
        """As `value_iteration`, with `k` sweeps of the greedy policy after each backup."""
        sweeps = checks.integer("k", k, 0)
        return self._solve(
            lambda iteration: iteration.modified_policy_iteration(sweeps),
            v_init,
            max_iter,
            method="modified policy iteration",
            epsilon=self.epsilon if epsilon is None else epsilon,
            k=k,
        )

    def linprog_simplex(self, v_init: Any = None, max_iter: int | None = None) -> Any:
        """QuantEcon's own simplex method, with its answer checked by policy iteration."""
        result = super().linprog_simplex(v_init, max_iter)
        exact = self.policy_iteration(result.v)
        if not np.allclose(result.v, exact.v, 1e-9, 0):
            if result.num_iter >= result.max_iter:
                raise ConvergenceError("max_iter stopped the simplex method early", result)
            result.update(v=exact.v, sigma=exact.sigma, mc=exact.mc)
        return result

    def evaluate_policy(self, sigma: ArrayLike) -> Floats:
        """The values (n,) of following the actions `sigma` (n,)."""
        self._require_discounting()
        rewards, rows = self._follow(np.asarray(sigma))
        if self.num_states < _FEWEST_STATES_TO_EVALUATE and not is_sparse(rows):
            return lapack.dgesv(np.eye(self.num_states) - self.beta * rows, rewards)[2]
        chain = _planning.read(Pairs(self.num_states, 1), rows, rewards, may_leak=True)
        iteration = _planning.start(chain, self.beta, _planning.EXACT, None)
        found = _planning.finish(chain, iteration, Iteration.automatic)
        if found.failure:
            raise ConvergenceError(found.failure, found.values)
        return found.values

    def to_sa_pair_form(self, sparse: bool = True) -> DiscreteDP:
        """The same problem with a row for each feasible pair."""
        return _adopt(super().to_sa_pair_form(sparse))

    def to_product_form(self) -> DiscreteDP:
        """The same problem with `R` (n, m) and `Q` (n, m, n)."""
        return _adopt(super().to_product_form())

    def _require_discounting(self) -> None:
        if self.beta == 1:
            raise NotImplementedError("method invalid for beta=1")

    def _follow(self, sigma: Indices) -> tuple[Floats, Any]:
        """`RQ_sigma`, which would take any row at all for a pair that is not listed."""
        if sigma.shape != (self.num_states,):
            raise ValueError(f"sigma: must have shape {(self.num_states,)}, not {sigma.shape}")
        if self.s_indices is None:
            feasible = self.R[np.arange(self.num_states), sigma] != -np.inf
        else:
            chosen = (self.a_indices == sigma[self.s_indices]) & ~np.isneginf(self.R)
            feasible = mask_of(self.s_indices[chosen], self.num_states)
        checks.require("sigma", sigma, feasible, "must be a feasible action")
        rewards, rows = self.RQ_sigma(sigma)
        return checks.floats("R", rewards), rows

    def _solve(
        self, run: Callable[[Iteration], object], v_init: Any, max_iter: Any, **shown: Any
    ) -> Any:
        self._require_discounting()
        unlimited = max_iter is None and self.max_iter == _DEFAULT_MAX_ITER
        max_iter = checks.integer("max_iter", self.max_iter if max_iter is None else max_iter, 1)
        if _has_own_steps(self):
            return self._solve_by_own_steps(v_init, None if unlimited else max_iter, **shown)
        if "epsilon" in shown:
            tol, limit = checks.number("epsilon", shown["epsilon"], 0) / 2, max_iter
        else:
            tol, limit = 0, max_iter + _planning.PROVING_ROUNDS

        mdp = _mdp_of(self)
        initial: Floats | None
        if v_init is not None:
            initial = _per_state("v_init", mdp, v_init)
        else:  # QuantEcon starts the modified method from a constant, and any gives its policies.
            initial = None if "k" in shown else self.s_wise_max(self.R)
        iteration = _planning.start(
            mdp, self.beta, max(tol, _planning.EXACT), initial, None if unlimited else limit
        )
        found = _planning.finish(mdp, iteration, run)
        labels = [name for name in ("state_values", "action_values") if hasattr(self, name)]
        result = DPSolveResult(
            v=found.values,
            sigma=found.policy,
            num_iter=found.iterations,
            mc=self.controlled_mc(found.policy),
            max_iter=max_iter,
            **{name: getattr(self, name) for name in labels},
            **shown,
        )
        if found.failure:
            raise ConvergenceError(found.failure, result)
        return result

    def _solve_by_own_steps(
        self, v_init: Any, max_iter: int | None, method: str, **options: Any
    ) -> Any:
        # Such steps need not converge, so there is a limit, well past what a contraction needs.
        limit = max_iter or self.num_states + int(1000 / (1 - self.beta))
        solver = getattr(super(), method.replace(" ", "_"))
        result = solver(v_init=v_init, max_iter=limit + 1, **options)
        if result.num_iter > limit:
            raise ConvergenceError(f"max_iter stopped the iteration after {limit} steps", result)
        result.max_iter = max_iter or self.max_iter
        return result


def backward_induction(ddp: Any, T: int, v_term: Any = None) -> tuple[Floats, NDArray[np.int64]]:
    """The values (T + 1, n) and actions (T, n) for T periods that end in `v_term`, or in zeros."""
    forbids = v_term is not None and np.isneginf(v_term).any()
    if forbids and not is_sparse(ddp.Q):
        raise ValueError("v_term: may hold -inf only if Q is sparse, because 0 * -inf is NaN")
    memory_bound = not is_sparse(ddp.Q) and np.size(ddp.Q) > _LARGEST_DENSE_BACKUP
    if forbids or memory_bound or T < _SHORTEST_HORIZON or _has_own_steps(ddp):
        return _backward_induction(ddp, T, v_term)
    mdp = _mdp_of(ddp)
    final = None if v_term is None else _per_state("v_term", mdp, v_term)
    plan = finite_horizon(mdp, horizon=T, discount=ddp.beta, final_values=final)
    return plan.values, plan.policy


def solve_discrete_riccati(
    A: ArrayLike,
    B: ArrayLike,
    Q: ArrayLike,
    R: ArrayLike,
    N: ArrayLike | None = None,
    tolerance: float = 1e-10,
    max_iter: int = 500,
    method: str = "doubling",
) -> NDArray[Any]:
    """The stabilising solution of X = Q + A'XA - (N + B'XA)'(R + B'XB)^-1 (N + B'XA).

    N is (inputs, states). X is solved to rounding, whatever `tolerance`, `max_iter` and `method`
    are. A problem without a solution raises LinAlgError, which is a ValueError.
    """
    if method not in ("doubling", "qz"):
        raise ValueError(f"method: must be 'doubling' or 'qz', not {method!r}")
    return solve_discrete_are(A, B, Q, R, s=None if N is None else np.transpose(N))


def _has_own_steps(ddp: Any) -> bool:
    stock = DiscreteDP if isinstance(ddp, DiscreteDP) else _DiscreteDP
    return any(
        name in vars(ddp) or getattr(type(ddp), name) is not getattr(stock, name) for name in _STEPS
    )


def _adopt(ddp: Any) -> DiscreteDP:
    if type(ddp) is _DiscreteDP:
        ddp.__class__ = DiscreteDP
    return ddp


def _per_state(name: str, mdp: MDP, values: Any) -> Floats:
    values = np.full(mdp.num_states, values) if np.ndim(values) == 0 else np.asarray(values)
    return checks.finite(name, state_values(name, mdp, values))


def _mdp_of(ddp: Any) -> MDP:
    states, R, Q = ddp.num_states, checks.floats("R", ddp.R), ddp.Q
    if ddp.s_indices is None:
        pairs = Pairs(states, R.shape[-1])
        shapes: Any = (states, pairs.actions), (states, pairs.actions, states)
    else:
        actions = int(ddp.a_indices.max()) + 1
        flat = ddp.s_indices.astype(np.int64) * actions + ddp.a_indices.astype(np.int64)
        pairs, shapes = Pairs(states, actions, flat), (flat.shape, (len(flat), states))
    if (R.shape, np.shape(Q)) != shapes:
        raise ValueError(f"R, Q: must have shapes {shapes}, not {(R.shape, np.shape(Q))}")
    rows = Q if is_sparse(Q) else np.asarray(Q).reshape(-1, states)
    return _planning.read(pairs, rows, R.ravel(), may_leak=True)
