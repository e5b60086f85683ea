"""The distribution over actions of an actor-critic policy, from its actor's outputs."""

import itertools
from typing import Any

import numpy as np
import torch
from stable_baselines3.common import distributions

from fastrl._base.arrays import Float32s
from fastrl._core import borrowed
from fastrl._core.on_policy import ActionSpace
from fastrl.compat.sb3._deferred import Deferred
from fastrl.compat.sb3._networks import draw, floats
from fastrl.compat.sb3._stock import require, require_one_of, require_plain


class Distribution:
    """Some choices among `counts` values, or else some Gaussian amounts.

    Attributes:
        outputs: How many the actor has.
        gradients: For any parameter of its own, the tensor that `surrogate` fills.
    """

    def __init__(self, original: Any, counts: list[int], log_std: Any = None) -> None:
        self._original = original
        self._log_std = floats([] if log_std is None else log_std)
        self._space = ActionSpace(counts, [(0, 1, 0, 0)] * len(self._log_std))
        self.outputs = sum(counts) + len(self._log_std)
        self.gradients = {} if log_std is None else {log_std: torch.empty_like(log_std)}
        self._log_std_slopes = floats(self.gradients.get(log_std, []))

    def act(self, outputs: Float32s, deterministic: bool) -> Any:
        """An action for each row."""
        spread = [self._log_std.copy()] if self.gradients else []
        self._original.distribution = Deferred(self._original, outputs.copy(), *spread)
        return self._choose(outputs, deterministic)

    def _choose(self, outputs: Float32s, deterministic: bool) -> Any:
        raise NotImplementedError

    def log_probabilities(self, outputs: Float32s, actions: Any) -> Float32s:
        return borrowed.log_probabilities(self._space, outputs, self._log_std, floats(actions))

    def surrogate(self, outputs: Float32s, *batch: Any) -> tuple[Float32s, float, Any]:
        """PPO's loss for actions, their old log probabilities and advantages, a clip and a bonus.

        Returns the slopes at the outputs, the norm of its own gradient, and the means of the loss,
        the entropy, the divergence and the share that is clipped.
        """
        slopes, own, figures = borrowed.surrogate(self._space, outputs, self._log_std, *batch)
        self._log_std_slopes[:] = own
        return slopes, float(own @ own) ** 0.5, figures


class _Gaussian(Distribution):
    def __init__(self, policy: Any) -> None:
        require_plain(policy.log_std)
        require(policy.log_std.shape == (policy.action_dist.action_dim,), "log_std is reshaped")
        super().__init__(policy.action_dist, [], policy.log_std)

    def _choose(self, outputs: Float32s, deterministic: bool) -> Any:
        if deterministic:
            return outputs
        return outputs + draw(torch.Tensor.normal_, *outputs.shape) * np.exp(self._log_std)


class _Categorical(Distribution):
    def __init__(self, policy: Any) -> None:
        given = vars(policy.action_dist)
        counts = np.ravel(given.get("action_dims", given.get("action_dim"))).tolist()
        super().__init__(policy.action_dist, counts)
        self._ranges = list(itertools.pairwise([0, *itertools.accumulate(counts)]))

    def _choose(self, outputs: Float32s, deterministic: bool) -> Any:
        actions = np.empty((len(outputs), len(self._ranges)), np.int64)
        for choice, (begin, end) in enumerate(self._ranges):
            logits = outputs[:, begin:end]
            if not deterministic:  # The Gumbel-max trick, with the draws of torch.multinomial.
                logits = logits - np.log(draw(torch.Tensor.exponential_, *logits.shape))
            actions[:, choice] = logits.argmax(axis=1)
        return actions


class _Bernoulli(Distribution):
    """A switch is a choice between two values, of which the first has a logit of zero."""

    def __init__(self, policy: Any) -> None:
        super().__init__(policy.action_dist, [2] * policy.action_dist.action_dims)
        self.outputs //= 2

    def _choose(self, outputs: Float32s, deterministic: bool) -> Any:
        thresholds = 0.5 if deterministic else draw(torch.Tensor.uniform_, *outputs.shape)
        return floats(thresholds < (1 + np.tanh(outputs / 2)) / 2)

    def log_probabilities(self, outputs: Float32s, actions: Any) -> Float32s:
        return super().log_probabilities(_paired(outputs), actions)

    def surrogate(self, outputs: Float32s, *batch: Any) -> tuple[Float32s, float, Any]:
        slopes, norm, figures = super().surrogate(_paired(outputs), *batch)
        return slopes[:, 1::2], norm, figures


def _paired(logits: Float32s) -> Float32s:
    pairs = np.zeros((len(logits), 2 * logits.shape[1]), np.float32)
    pairs[:, 1::2] = logits
    return pairs


_KINDS = {
    distributions.DiagGaussianDistribution: _Gaussian,
    distributions.CategoricalDistribution: _Categorical,
    distributions.MultiCategoricalDistribution: _Categorical,
    distributions.BernoulliDistribution: _Bernoulli,
}


def distribution_of(policy: Any) -> Distribution:
    require_one_of(policy.action_dist, _KINDS, "its distribution")
    return _KINDS[type(policy.action_dist)](policy)
