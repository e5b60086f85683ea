"""What the compiled models share: an engine that follows the policy, or else the original code."""

import threading
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from stable_baselines3.common.base_class import BaseAlgorithm

from fastrl._base.arrays import Float32s
from fastrl.compat.sb3._networks import Layers, Network, Observations, Stack
from fastrl.compat.sb3._snapshot import Snapshot
from fastrl.compat.sb3._stock import GLOBAL_HOOKS, Unsupported, require, require_stock


@dataclass(frozen=True)
class Compiled:
    """A model's `compiled`: true if it runs on fastrl's kernels, and false if on the original code.

    Attributes:
        reason: Why it runs on the original code, or None.
    """

    reason: str | None = None

    def __bool__(self) -> bool:
        return self.reason is None

    def __str__(self) -> str:
        return "compiled" if self else f"not compiled, because {self.reason}"


class Engine:
    """A policy's networks and optimisers on the kernels. Building one may raise `Unsupported`."""

    scheduled: Any  # The optimiser, or the list of them, that follows the learning rate's schedule.

    def __init__(self, model: Any, policy_kind: type, *parts: str) -> None:
        """`parts` are the attributes that the model and its policy should have in common."""
        self.policy = policy = model.policy
        require_stock(model, type(model))
        require(not model.use_sde, "it explores by gSDE")
        require(not any(GLOBAL_HOOKS), "PyTorch has a global hook")
        require_stock(policy, policy_kind)
        for part in parts:
            require(getattr(model, part) is getattr(policy, part), f"{part} is not its policy's")
        self.observations = Observations(policy.observation_space)
        self._shape = policy.observation_space.shape
        self.lock = threading.RLock()  # Held during an update.
        self._addresses: set[int] = set()
        self._modes = [vars(part) for name, part in policy.named_modules() if "_target" not in name]

    def act(self, rows: Float32s, deterministic: bool) -> Any:
        """The actions that the policy's `predict` gives for these observations."""
        raise NotImplementedError

    def set_training_mode(self, mode: bool) -> None:
        """Set the flags alone, as these modules ignore them and PyTorch's way is slow."""
        for attributes in self._modes:
            attributes["training"] = mode

    def read(self, observation: Any) -> tuple[Float32s, bool]:
        """The rows of what `predict` is given, and whether that is a batch."""
        if isinstance(observation, np.ndarray):
            if observation.shape == self._shape:
                return self.observations.rows(observation[None]), False
            if observation.shape[1:] == self._shape:
                return self.observations.rows(observation), True
        tensors, is_batch = self.policy.obs_to_tensor(observation)
        return self.observations.rows(tensors), is_batch

    def add_network(
        self, outputs: int, own: Stack, target: Stack | None = None, *, actions: int = 0
    ) -> Network:
        """Put a network on the kernels. Its input is an observation, and then as many `actions`."""
        inputs = self.observations.inputs(own.owner.normalize_images, actions)
        found = []
        for owner, extractor, hidden, heads in filter(None, [own, target]):
            self.observations.require_flattened(extractor)
            layers = Layers(inputs.width, hidden, heads)
            require(layers.outputs == outputs, "a network's outputs do not fit the action space")
            require(
                owner.normalize_images == own.owner.normalize_images,
                "a target scales images differently",
            )
            for address in map(torch.Tensor.data_ptr, layers.parameters):
                require(address not in self._addresses, "its networks share parameters")
                self._addresses.add(address)
            found.append(layers)
        return Network(inputs, actions, *found)


class _Compilation:
    """A model's engine or the reason why it has none, for as long as its snapshots hold."""

    def __init__(self, model: Any) -> None:
        try:
            self.engine, self.status = model._engine_kind(model), Compiled()
        except Unsupported as refusal:
            self.engine, self.status = None, Compiled(str(refusal))
        self.whole = Snapshot(model, acting=False)
        self.acting = Snapshot(model, acting=True) if self.engine else self.whole

    def __reduce__(self) -> Any:
        return type(None), ()  # A copy of the model builds its own.


class CompiledModel(BaseAlgorithm):  # type: ignore[misc]
    """It comes before the original algorithm among a model's bases."""

    _engine_kind: Any
    _compilation: _Compilation | None = None

    @property
    def compiled(self) -> Compiled:
        """Whether the model, as it is now, acts and trains on fastrl's kernels, and if not, why."""
        return self._compile().status

    def _compile(self, acting: bool = False) -> _Compilation:
        """Start afresh if the model has changed, or with `acting`, a part of it that acts."""
        last = self.__dict__.setdefault("_compilation", None)
        if last is None or not (last.acting if acting else last.whole).describes(self):
            last = self._compilation = _Compilation(self)
        return last

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "_compilation"]

    def predict(
        self,
        observation: Any,
        state: Any = None,
        episode_start: Any = None,
        deterministic: bool = False,
    ) -> tuple[Any, Any]:
        engine = self._compile(acting=True).engine
        if engine is None or isinstance(observation, tuple):  # The original explains that mistake.
            return super().predict(observation, state, episode_start, deterministic)
        rows, is_batch = engine.read(observation)
        actions = self._act(engine, rows, deterministic)
        return (actions if is_batch else actions.squeeze(0)), state

    def _act(self, engine: Engine, rows: Float32s, deterministic: bool) -> Any:
        engine.set_training_mode(False)
        return engine.act(rows, deterministic)
