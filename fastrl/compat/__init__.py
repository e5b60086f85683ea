"""Other libraries' names and conventions on fastrl's kernels, for code that changes one import.

Each module loads on first use, and `control`, `quantecon` and `sb3` need their originals.
"""

import importlib
from types import ModuleType

_MODULES = "control", "mdptoolbox", "quantecon", "sb3", "scipy"

__all__ = ["mdptoolbox", "scipy"]  # Those that load whatever else is installed.


def __getattr__(name: str) -> ModuleType:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return importlib.import_module(f"{__name__}.{name}")
