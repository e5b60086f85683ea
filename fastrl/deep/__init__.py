"""Learners with a neural network: PPO, TRPO, SAC, TD3 and DQN, and DQN on PyTorch."""

import importlib.util
from typing import TYPE_CHECKING, Any

from fastrl._base.public import publish
from fastrl._learning.policy import Policy
from fastrl.deep._atari import make_atari
from fastrl.deep._base import DivergenceError
from fastrl.deep._dqn import DQN
from fastrl.deep._ppo import PPO
from fastrl.deep._sac import SAC
from fastrl.deep._td3 import TD3
from fastrl.deep._trpo import TRPO
from fastrl.nn import Perceptron

if TYPE_CHECKING:
    from fastrl.deep._attacks import (
        RobustnessCurve as RobustnessCurve,
        fgsm as fgsm,
        robustness_curve as robustness_curve,
    )
    from fastrl.deep._networks import nature_cnn as nature_cnn
    from fastrl.deep._priors import fit_priors as fit_priors, prior_losses as prior_losses
    from fastrl.deep._torch_dqn import TorchDQN as TorchDQN

__all__ = ["DQN", "PPO", "SAC", "TD3", "TRPO", "DivergenceError", "Policy", "make_atari"]
publish(__name__)
__all__ += ["Perceptron"]  # It belongs to fastrl.nn.

# These import PyTorch, so they load on first use and `import *` leaves them out. Each file gives
# its own their public `__module__`, since an old pickle may import it directly.
_ON_TORCH = {
    "TorchDQN": "_torch_dqn",
    "nature_cnn": "_networks",
    "fit_priors": "_priors",
    "prior_losses": "_priors",
    "RobustnessCurve": "_attacks",
    "fgsm": "_attacks",
    "robustness_curve": "_attacks",
}


def __getattr__(name: str) -> Any:
    if name not in _ON_TORCH:
        raise AttributeError(f"module 'fastrl.deep' has no attribute {name!r}")
    if importlib.util.find_spec("torch") is None:
        message = f"{name} needs PyTorch, which the extra `torch` installs"
        raise ModuleNotFoundError(message, name="torch")
    return getattr(importlib.import_module(f"fastrl.deep.{_ON_TORCH[name]}"), name)
