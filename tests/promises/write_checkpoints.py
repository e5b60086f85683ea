"""Writes a checkpoint of each kind that has none, and what it held. Old ones stay as they are."""

import numpy as np

from .rows import contents
from .table import CHECKPOINTS, ROWS

if __name__ == "__main__":
    for row in ROWS:
        *_, kind, method = row.name.split(".")
        if method == "save" and not (path := CHECKPOINTS / f"{kind}.npz").exists():
            saved = row.build()["self"]
            saved.save(path)
            held = {place: a for place, a in contents(saved).items() if ".model" not in place}
            np.savez_compressed(path.with_suffix(".expected.npz"), **held)
