"""What the compiled models share: an engine that follows the policy, or else the original code."""

import threading
from dataclasses import dataclass
from typing import Any

import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm

from fastrl._base.arrays import Float32s
from fastrl.compat.sb3._networks import Network, Observations, layers_of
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
        self.lock = threading.RLock()  # Held during an update.
        self._networks: list[Network] = []
        self._modes = [vars(part) for name, part in policy.named_modules() if "_target" not in name]

    def act(self, rows: Float32s, deterministic: bool) -> Any:
        """The actions that the policy's `predict` gives for these observations."""
        raise NotImplementedError

    def set_training_mode(self, mode: bool) -> None:
        """None of these modules heeds its mode, and setting it their way outlasts a small update."""
        for attributes in self._modes:
            attributes["training"] = mode

    def read(self, observation: Any) -> tuple[Float32s, bool]:
        """The rows of what `predict` is given, and whether that is a batch."""
        shape = self.policy.observation_space.shape
        if isinstance(observation, np.ndarray) and observation.shape == shape:
            return self.observations.rows(observation[None]), False
        if isinstance(observation, np.ndarray) and observation.shape[1:] == shape:
            return self.observations.rows(observation), True
        tensors, is_batch = self.policy.obs_to_tensor(observation)
        return self.observations.rows(tensors), is_batch

    def add_network(
        self,
        owner: Any,
        extractor: Any,
        hidden: list[Any],
        heads: list[Any],
        outputs: int,
        actions: int = 0,
    ) -> Network:
        """Mirror layers of `owner` that follow its `extractor`, and take as many `actions` too."""
        self.observations.require_flattened(extractor)
        inputs = self.observations.inputs(owner.normalize_images, actions)
        self._networks.append(Network(inputs, hidden, heads, outputs))
        return self._networks[-1]

    def add_sequence(self, owner: Any, sequence: Any, outputs: int, actions: int = 0) -> Network:
        layers = layers_of(sequence)
        hidden, heads = layers[:-1], layers[-1:]
        return self.add_network(owner, owner.features_extractor, hidden, heads, outputs, actions)

    def require_separate_networks(self) -> None:
        addresses = [tensor.data_ptr() for each in self._networks for tensor in each.parameters]
        require(len(set(addresses)) == len(addresses), "its networks share parameters")


class _Compilation:
    """A model's engine or the reason why it has none, for as long as the snapshot holds."""

    def __init__(self, model: Any) -> None:
        self.snapshot = Snapshot(model)
        try:
            engine = model._engine_kind(model)
            engine.require_separate_networks()
            self.engine, self.status = engine, Compiled()
        except Unsupported as refusal:
            self.engine, self.status = None, Compiled(str(refusal))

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

    def _compile(self) -> _Compilation:
        compilation = vars(self).setdefault("_compilation", None)
        if compilation is None or not compilation.snapshot.describes(self):
            compilation = self._compilation = _Compilation(self)
        return compilation

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "_compilation"]

    def predict(
        self,
        observation: Any,
        state: Any = None,
        episode_start: Any = None,
        deterministic: bool = False,
    ) -> tuple[Any, Any]:
        engine = self._compile().engine
        if engine is None or isinstance(observation, tuple):  # The original explains that mistake.
            return super().predict(observation, state, episode_start, deterministic)
        rows, is_batch = engine.read(observation)
        actions = self._act(engine, rows, deterministic)
        return (actions if is_batch else actions.squeeze(0)), state

    def _act(self, engine: Engine, rows: Float32s, deterministic: bool) -> Any:
        engine.set_training_mode(False)
        return engine.act(rows, deterministic)
