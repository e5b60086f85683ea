"""The checkpoints of earlier versions load, and damaged ones are refused."""

import copy
import json
import math
from pathlib import Path

import numpy as np
import pytest

from . import variants
from .rows import PROMISED, contents, difference, each, some_or_the_rest
from .table import ROWS

LOADS = [row for row in ROWS if row.name.endswith(".load") and "path" in row.arguments]
HOSTILE_SETTINGS = None, "text", [], {}, -1, 0, 0.3, 2**40, 2**64, math.nan


def members(path):
    with np.load(path) as archive:
        arrays = dict(archive)
    return json.loads(arrays.pop("fastrl").item()), arrays


@each(LOADS)
def test_a_kept_checkpoint_loads_whole_and_carries_on(row):
    path, loaded = row.arguments["path"], row.bind(row.build())()
    with np.load(path.with_suffix(".expected.npz")) as expected:
        found = {place: a for place, a in contents(loaded).items() if place in expected}
        assert not difference(found, dict(expected), 1e-6)

    loaded.save("again.npz")
    assert not difference(contents(row.bind(row.build(path="again.npz"))()), contents(loaded))
    (old_header, old), (new_header, new) = members(path), members("again.npz")
    if new_header["version"] == old_header["version"]:
        on_compiled_env = getattr(row.build().get("env"), "unwrapped", None) is None
        kept = [name for name in old if on_compiled_env or "env." not in name]
        assert not difference({n: new[n] for n in kept}, {n: old[n] for n in kept})
    row.then(loaded)


@each(LOADS)
def test_a_file_with_bytes_lost_or_changed_is_refused(row):
    whole, rng = row.arguments["path"].read_bytes(), np.random.default_rng(0)
    expected = row.run(row.build())
    for place in rng.integers(len(whole), size=8):
        Path("cut.npz").write_bytes(whole[:place])
        with pytest.raises(ValueError, match=r"^cut\.npz: is damaged"):
            row.run(row.build(path="cut.npz"))
    for place in rng.integers(len(whole), size=25):
        changed = bytearray(whole)
        changed[place] ^= 1 << rng.integers(8)
        Path("changed.npz").write_bytes(changed)
        try:
            assert not difference(row.run(row.build(path="changed.npz")), expected)
        except ValueError as error:
            if not str(error).startswith("changed.npz: "):
                raise


def edited_settings(tree):
    for key in tree if isinstance(tree, dict) else range(len(tree)):
        parts = [(repr(value), value) for value in HOSTILE_SETTINGS]
        if isinstance(tree[key], dict | list):
            parts += edited_settings(tree[key])
        for name, part in parts:
            edited = copy.copy(tree)
            edited[key] = part
            yield f"{key}: {name}", edited


def edited_files(path):
    """Files whose checksums hold, as if another program had written them."""
    (header, arrays), rng = members(path), np.random.default_rng(0)
    for name, settings in edited_settings(header["settings"]):
        if "planning_steps: 1099" not in name:  # That is only a long job.
            yield name, header | {"settings": settings}, arrays
    for key, array in arrays.items():
        for name, edited in variants.hostile_arrays(array, rng).items():
            if type(edited) is np.ndarray and edited.size < 10**6:
                yield f"{key}: {name}", header, arrays | {key: edited}


def fault(row, header, arrays):
    np.savez("edited.npz", fastrl=np.array(json.dumps(header), np.bytes_), **arrays)
    arguments = row.build(path="edited.npz")
    try:
        loaded = row.bind(arguments)()
    except ValueError as error:
        return None if str(error).startswith("edited.npz: ") else f"is not blamed by {error!r}"
    try:
        row.finish(arguments, loaded)
    except PROMISED:
        return None


@some_or_the_rest(0.03, 0.12)
@each(LOADS)
def test_a_file_that_holds_nonsense_does_no_harm(row, sample, find_faults):
    row.run(row.build())
    find_faults(lambda *case: fault(row, *case), sample(edited_files(row.arguments["path"])))
