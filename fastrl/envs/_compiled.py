"""What the environments that run without Python share."""

from typing import Any

from fastrl.envs._environment import Environment
from fastrl.envs._spaces import Discrete


class CompiledEnvironment(Environment):
    compiled = True

    def _as_gymnasium(self) -> Any:
        from fastrl.envs._to_gymnasium import GymnasiumView, MasklessView

        env = self._for_policies(True, amounts=True)  # An integer Box may be too wide to list.
        return (GymnasiumView if isinstance(env.actions, Discrete) else MasklessView)(env)

    def _as_vector(self, num_envs: int, mode: Any) -> Any:
        from fastrl.envs._to_gymnasium_vector import VectorView

        return VectorView(self, num_envs, mode)
