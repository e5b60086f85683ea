"""A row for every public call, which the tests in the folder above hold to the promises.

To join, `add` a small call that succeeds, in your subject's file here, with a value for each option
that takes a number or an array. For a class with `load`, use `add_checkpoint` and then run
`python -m tests.promises.write_checkpoints`.
"""

import importlib
import pkgutil
from pathlib import Path

import numpy as np

from ..rows import Row

CHECKPOINTS = Path(__file__).parents[2] / "checkpoints"
ROWS = []


def add(names, arguments, **traits):
    """One row for each of the `names`, in which "a.b c" stands for a.b and a.c."""
    home, _, last = names.rpartition(".")
    ROWS.extend(Row(f"{home}.{name}", arguments, **traits) for name in last.split())


def add_checkpoint(name, make, then, **given):
    """`save` on what `make` returns, and `load` on the file that an earlier version kept of it."""
    add(f"{name}.save", {"self": make, "path": "saved.npz"}, fixed="path")
    path = CHECKPOINTS / f"{name.rpartition('.')[2]}.npz"
    add(f"{name}.load", {"path": path, **given}, then=then, fixed="path")


def numbers(*shape, seed=0):
    """Eighths, which every type of float holds exactly."""
    return np.random.default_rng(seed).integers(-8, 9, shape) / 8


for subject in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{subject.name}")
