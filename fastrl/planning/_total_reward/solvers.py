"""The solvers for the total reward: policy iteration, and sweeps with a proof at their end."""

import itertools
import time
from collections.abc import Iterator
from typing import Any

import numpy as np

from fastrl._base.arrays import Floats, Indices
from fastrl._core.planning import Model, undiscounted_sweeps
from fastrl.planning._accuracy import DEFAULT_TOLERANCE, ROUNDOFF, default_tolerance
from fastrl.planning._models.compiled import actions_of, best_pairs
from fastrl.planning._models.names import naming
from fastrl.planning._models.policies import chain_of, rewards_of_chain, stored_for
from fastrl.planning._solution import RECORD, Solution, SolverCall
from fastrl.planning._total_reward.error_bounds import Proof
from fastrl.planning._total_reward.infinite import set_infinite_aside
from fastrl.planning._total_reward.problem import TotalReward, arrive_soonest, as_total_reward

LONGEST_BATCH = 2**16  # Of sweeps between two tests of convergence.
FULL_HISTORY = 2**20  # Past this many iterations, only the last of each batch is recorded.
SLOWEST_RATE = 1.5e-9  # An error that shrinks by less an iteration takes some 1e10 of them.


def policy_iteration(call: SolverCall, *, sweep_first: bool = False) -> Solution:
    """Iterate to the optimal policy, and prove its values in one more iteration."""
    problem = _problem_of(call)
    swept = problem.start_from(call.initial, sweep=sweep_first and call.initial is None)
    call.methods += ["ordered_sweeps"] * swept + ["policy_iteration"]
    before = problem.values
    for values in problem.rounds():
        _record(call, abs(values - before).max(), values.mean())
        if call.watched or _at_limit(call):
            last = _report(call, problem.model, values, problem.chosen(), np.inf)
            if _at_limit(call):
                return call.finish("max_iterations", last, 0)
        before = values

    status, chosen, proof = _prove(call, problem, call.tol)
    _record(call, abs(proof.values - before).max(), proof.values.mean())
    last = _report(call, problem.model, proof.values, chosen, proof.radius.max())
    return call.finish(status, last, last.error_bound)


def value_iteration(call: SolverCall, method: str, policy_sweeps: int) -> Solution:
    """Sweep by the named `method` until each value is proven to be near the optimum.

    At discount 1 a small change between sweeps proves nothing, and sweeps can settle on values that
    no policy attains. So the proof refines a copy of the settled values until it encloses the
    optimum, and the sweeps then go on for as long as they are too far from that enclosure.
    """
    problem = _problem_of(call)
    model = problem.model
    call.methods.append(method)
    iterates = _sweep(call, model, method == "gauss_seidel", policy_sweeps)
    for values, change in iterates:
        settled = change <= (call.tol or DEFAULT_TOLERANCE * abs(values).max())
        # Sweeps that cycle or crawl never settle, so the proof does not wait for ever.
        if settled or _at_limit(call) or call.iterations > model.states + 1000:
            break

    problem.optimize(values, sweep=True)
    status, chosen, proof = _prove(call, problem, call.tol and call.tol / 2)
    if status == "converged":
        status, values = _approach(call, itertools.chain([(values, change)], iterates), proof)
    last = _report(call, model, values, chosen, _errors(values, proof).max())
    return call.finish(status, last, proof.radius.max())


def _sweep(
    call: SolverCall, model: Model, in_place: bool, policy_sweeps: int
) -> Iterator[tuple[Floats, float]]:
    """The values and their last change after each batch of iterations.

    Batches grow with the iterations so far, which keeps Python's share of the time small. They end
    at the same iterations whether or not the call is watched, so watching changes no result.
    """
    values = call.initial
    # If every state's best reward is 0 then so is the optimum, which no other start would reach.
    if values is None or not model.rewards[best_pairs(model, model.rewards)].any():
        values = np.zeros(model.states)
    end = 0
    while True:
        end = min(end + 1 + min(end // 8, LONGEST_BATCH), call.max_iterations or 2**63)
        while call.iterations < end:
            count = 1 if call.watched else end - call.iterations
            values, log = undiscounted_sweeps(model, values, in_place, policy_sweeps, count)
            change, mean, seconds = log
            _record(call, change, mean, seconds[-1] - seconds)
            if call.iterations == end:
                yield values, change[-1]
            if call.watched:
                greedy = best_pairs(model, model.score(values, 1, True))
                _report(call, model, values, greedy, np.inf)


def _approach(
    call: SolverCall, iterates: Iterator[tuple[Floats, float]], proof: Proof
) -> tuple[str, Floats]:
    """Take iterates until one is near enough to the proven optimum, or none will be.

    The proof has used up to half of the tolerance. Returns the status and the last iterate.
    """
    least_gap, improved_at, last_gap, tested_at = np.inf, 0, np.inf, 0
    while True:
        values, change = next(iterates)
        errors, done = _errors(values, proof), call.iterations
        # The gap is the largest error among the states that are not yet near enough.
        gap = errors.max(where=errors > 2 * proof.allowed, initial=0)
        if gap < least_gap:
            least_gap, improved_at = gap, done
        if gap == 0:
            return "converged", values
        if change == 0 or done > 2 * improved_at + len(values) + 100:
            return "false_fixed_point", values
        if _at_limit(call):
            return "max_iterations", values
        # The error may rightly stand still for one iteration a state, while value spreads.
        crawls = abs(gap - last_gap) < SLOWEST_RATE * gap * (done - tested_at)
        if crawls and call.max_iterations is None and done > max(len(values), LONGEST_BATCH):
            return "too_slow", values
        last_gap, tested_at = gap, done


def _errors(values: Floats, proof: Proof) -> Floats:
    """A bound on each value's distance from the optimum."""
    return (abs(values - proof.values) + proof.radius) * (1 + 4 * ROUNDOFF)


def _problem_of(call: SolverCall) -> TotalReward:
    if call.policy is None:
        mdp = call.mdp.materialize()
        model, rewards = mdp._model, mdp._pair_rewards()
    else:
        mdp = stored_for(call.mdp, call.policy)
        model = chain_of(mdp, call.policy)
        rewards = rewards_of_chain(mdp, call.policy, model)
    with naming(mdp._labels()):
        if call.discount < 1:
            model = as_total_reward(model, call.discount)
        elif call.allow_infinite:
            model, rewards, call.infinite = set_infinite_aside(model, rewards)
        return TotalReward(model, rewards)


def _prove(call: SolverCall, problem: TotalReward, tol: float | None) -> tuple[str, Indices, Proof]:
    """The status, the policy and the proof, once policy iteration has ended."""
    with naming(call.mdp._labels()):
        proof, model = problem.prove(tol), problem.model
    if not proof.holds:
        only_rounding = (proof.radius <= default_tolerance(proof.scales)).all()
        return "rounding_floor" if only_rounding else "near_tie", problem.chosen(), proof
    if call.discount == 1 and model.pairs > model.states:
        return "converged", *arrive_soonest(problem, proof)
    return "converged", problem.chosen(), proof


def _at_limit(call: SolverCall) -> bool:
    return call.max_iterations is not None and call.iterations >= call.max_iterations


def _record(call: SolverCall, change: Any, mean: Any, seconds_ago: Any = 0) -> None:
    """Add one iteration to the history, or an array of them. None has a bound yet."""
    new = np.empty(change.size, RECORD)
    new["iteration"] = np.arange(call.iterations + 1, call.iterations + 1 + len(new))
    new["change"], new["bound"], new["mean"] = change, np.inf, mean
    new["seconds"] = time.perf_counter() - call.started - seconds_ago
    call.record(new if call.iterations < FULL_HISTORY else new[-1:])


def _report(
    call: SolverCall, model: Model, values: Floats, chosen: Indices, bound: float
) -> Solution:
    call.history["bound"][-1] = bound
    return call.report(call.solution(values, actions_of(model, chosen), float(bound)))
