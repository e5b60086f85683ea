"""The long-run average reward per step. Its solver is Python, over the other two criteria's."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastrl._base.arrays import Floats
from fastrl._base.errors import ConvergenceError
from fastrl._base.progress import progress_bar
from fastrl._core.planning import Model
from fastrl.planning import _accuracy
from fastrl.planning._accuracy import DEFAULT_TOLERANCE
from fastrl.planning._frames import frame_of
from fastrl.planning._models import compiled
from fastrl.planning._models.mdp import MDP, require_mdp
from fastrl.planning._models.names import naming
from fastrl.planning._total_reward.gains import best_gains
from fastrl.planning._total_reward.vanishing_discount import Gains, vanishing_discount


@dataclass(frozen=True, eq=False)
class AverageSolution:
    """The best long-run reward per step in an MDP with S states.

        gains(s) = max over a of E[gains(s')]
        gains(s) + bias(s) = max of R(s, a) + E[bias(s')], over the actions that attain that

    Attributes:
        gain: The best average reward from `mdp.start`. In most models all states have the same.
        gains: That from each state, (S,).
        error_bound: From every state, both the optimum and the average that `policy` earns are
            proven to lie within this of `gains`.
        bias: How much more starting in a state is worth than starting in state 0, beyond what their
            gains differ by, (S,).
        policy: The action for each state, (S,).
        iterations: As in a `Solution`.
        method: "vanishing_discount", with "+policy_iteration" if that was needed too. It is
            "unknown" in a pickle from before it was recorded.
        mdp: As given, or None in such a pickle.
    """

    gain: float
    gains: Floats
    error_bound: float
    bias: Floats
    policy: NDArray[np.int64]
    iterations: int
    method: str = "unknown"
    mdp: Any = field(default=None, repr=False)

    def to_frame(self) -> Any:
        """Tabulate the solution with pandas, under the names of the states and actions.

        Returns:
            A data frame with a row for each state, and the columns "gain", "bias" and "action".

        Example:
            >>> average_reward(fastrl.envs.forest()).to_frame().gain.round(6).tolist()
            [3.24, 3.24, 3.24]
        """
        columns = {"gain": self.gains, "bias": self.bias, "action": self.policy}
        return frame_of(self.mdp, columns)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A pickle from the first release has one gain for all states."""
        vars(self).update({"gains": np.full(len(state["bias"]), state["gain"])} | state)


def average_reward(
    mdp: MDP, *, tol: float | None = None, progress: bool = False
) -> AverageSolution:
    """Maximise the limit of (r_1 + ... + r_n) / n from each state of a model that never ends.

    Args:
        mdp: The model. Its chains may be periodic, and have several recurrent classes.
        tol: The most that `error_bound` may be. By default, each state's gain is instead right to
            1e-8 of its own average of |rewards|.
        progress: Whether to show a bar.

    Returns:
        The gains with a proven bound on their error, the bias, and a policy.

    Raises:
        ValueError: The model can terminate.
        ConvergenceError: Rounding keeps the error bound over the tolerance.

    Example:
        >>> best = average_reward(fastrl.envs.forest())
        >>> round(best.gain, 6), best.policy.tolist()
        (3.24, [0, 0, 0])
        >>> average_reward(MDP([[1, 0, 0], [0.5, 0, 0.5], [0, 0, 1]], [0, 9, 4])).gains.round(6)
        array([0., 2., 4.])
    """
    stored, tol = require_mdp(mdp).materialize(), _accuracy.read_tolerance(tol)
    model, rewards = stored._model, stored._pair_rewards()
    with naming(mdp._labels()):
        _require_endless(model)

    def solution_of(found: Gains, method: str, earlier_iterations: int = 0) -> AverageSolution:
        gains, bias = found.gains, found.bias - found.bias[0]
        gain = float(gains[0] if (gains == gains[0]).all() else mdp.start @ gains)
        policy, bound = compiled.actions_of(model, found.chosen), float(found.errors.max())
        iterations = earlier_iterations + found.iterations
        return AverageSolution(gain, gains, bound, bias, policy, iterations, method, mdp)

    with progress_bar(progress, " iterations") as move_bar:
        rough, advantage = vanishing_discount(model, rewards, tol, DEFAULT_TOLERANCE, move_bar)
        solution = solution_of(rough, "vanishing_discount")
        if solution.error_bound <= (tol or DEFAULT_TOLERANCE * rough.scales[0]):
            return solution
        try:
            found = best_gains(model, rewards, advantage, tol)
        except _accuracy.Overflow:
            raise ConvergenceError("the bias is beyond the range of float64", solution) from None

    solution = solution_of(found, "vanishing_discount+policy_iteration", rough.iterations)
    if (over := found.errors > (limits := found.limits(tol))).any():
        bound, limit = found.errors[over][0], limits[over][0]
        reason = f"rounding keeps the bound on a gain at {bound:.3g}, over {limit:.3g}"
        raise ConvergenceError(reason, solution)
    return solution


def _require_endless(model: Model) -> None:
    if model.terminates and (ends := compiled.pair_exits(model) > 0).any():
        raise ValueError(
            f"mdp: {compiled.pairs_of(model).name(int(ends.argmax()))} may terminate, but an "
            "average reward needs a process that goes on for ever; for the total, solve at "
            "discount=1"
        )
