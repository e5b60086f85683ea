"""The solvers: one that picks its method, and those of the textbooks."""

from __future__ import annotations

from typing import Any, Unpack

import numpy as np

from fastrl._base import checks
from fastrl._core.planning import Iteration
from fastrl.planning._mdp import MDP, by_state, require_mdp, state_values
from fastrl.planning._run import Options, Run
from fastrl.planning._solution import Solution
from fastrl.planning._table import Floats


def bellman(mdp: MDP, values: Any, *, discount: float) -> Floats:
    """One backup of `values` (S,): max over a of R(s, a) + discount * sum P(s'|s, a) values(s')."""
    clean = state_values("values", require_mdp(mdp), values)
    return mdp._model.bellman(clean, checks.number("discount", discount, 0, 1))


def solve(mdp: MDP, *, discount: float, **options: Unpack[Options]) -> Solution:
    """The optimal values V* = bellman(V*) and a policy, by whatever method suits the model.

    Args:
        mdp: The model, with S states.
        discount: From 0 to 1. At 1, a value is the expected total reward.
        tol: The most that `error_bound` may be. By default, each state's value and action are
            instead right to 1e-8 of its own scale: the discounted sum of |rewards| from there on.
        initial: Values (S,) to start from, such as those of a similar model.
        max_iterations: By default there is no limit.
        callback: Called after each iteration with the `Solution` so far.
        progress: Whether to show a bar.

    Returns:
        The values, a policy and a proven `error_bound`. At discount 1, the policy is one that
        arrives soonest among the optimal ones.

    Raises:
        ConvergenceError: If the tolerance cannot be met. Its `last` is the last iterate.
        ValueError: If a value at discount 1 is infinite.
    """
    return Run(mdp, discount, **options).automatic()


def value_iteration(
    mdp: MDP, *, discount: float, gauss_seidel: bool = False, **options: Unpack[Options]
) -> Solution:
    """Repeat V <- bellman(V), from zeros. The options are those of `solve`.

    With `gauss_seidel`, the states are backed up in order, each from the newest values.
    """
    run = Run(mdp, discount, **options)
    return run.iterate(Iteration.gauss_seidel if gauss_seidel else Iteration.value_iteration)


def q_value_iteration(mdp: MDP, *, discount: float, **options: Unpack[Options]) -> Solution:
    """Repeat Q(s, a) <- R(s, a) + discount * E[max over a' of Q(s', a')], from zeros.

    The options are those of `solve`, but `initial` holds Q-values (S, A). Only each state's best
    is kept between sweeps: after k of them, `values` is that, and `q_values` is the next iterate.
    """
    if options.get("initial") is not None:
        given = by_state("initial", require_mdp(mdp), options["initial"])
        q, allowed = checks.floats("initial", given), mdp.allowed
        if q.shape != allowed.shape:
            raise ValueError(f"initial: must have shape {allowed.shape}, not {q.shape}")
        options["initial"] = q.max(1, where=allowed, initial=-np.inf)
    return value_iteration(mdp, discount=discount, **options)


def policy_iteration(mdp: MDP, *, discount: float, **options: Unpack[Options]) -> Solution:
    """Solve V = R + discount * P V for a policy, make it greedy, and repeat.

    The first policy is greedy for `initial`. An action is kept unless another beats it by more
    than rounding, so ties cannot cycle. The options are those of `solve`.
    """
    run = Run(mdp, discount, **options)
    return run.total(sweep=False) if run.discount == 1 else run.iterate(Iteration.policy_iteration)


def modified_policy_iteration(
    mdp: MDP, *, discount: float, sweeps: int = 20, **options: Unpack[Options]
) -> Solution:
    """Follow each backup with `sweeps` of V <- R + discount * P V for the greedy policy.

    The options are those of `solve`.
    """
    sweeps = checks.integer("sweeps", sweeps, 0)
    return Run(mdp, discount, **options).iterate(lambda it: it.modified_policy_iteration(sweeps))


def evaluate_policy(
    mdp: MDP, policy: Any, *, discount: float, **options: Unpack[Options]
) -> Solution:
    """The values V = R + discount * P V of a `policy`: actions (S,), or probabilities (S, A).

    The result's `policy` is the given one, and `error_bound` is on its values. The options are
    those of `solve`.
    """
    run = Run(mdp, discount, **options)
    run.follow(policy)
    return run.automatic()
