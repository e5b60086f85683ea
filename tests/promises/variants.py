"""What may stand in for an argument: the same value as people have it, or a hostile one."""

import copy
import math

import numpy as np
import scipy.sparse

WRONG = {"text": "text", "object": object(), "NaN": math.nan, "ragged": [[1], [2, 3]]}
SMALL = {"None": None, "empty": [], "dict": {}, "complex": 1j, "True": True, "vector": np.ones(7)}
SMALL |= {repr(x): x for x in (0, -1, 0.3, 5e-324, -(2**63), -1e308, math.inf, -math.inf)}
HUGE = {"2**40": 2**40, "2**63 - 1": 2**63 - 1, "2**64": 2**64, "10**400": 10**400, "1e308": 1e308}


def disguises(value):
    """The same value in other forms, by name."""
    if type(value) in (int, float):
        forms = {"0-d": np.array(value), "float": float(value), "float32": np.float32(value)}
        return forms | ({"int16": np.int16(value)} if value % 1 == 0 else {})
    if not isinstance(value, np.ndarray):
        return {}
    forms = {
        "list": value.tolist(),
        "read-only": np.broadcast_to(value, value.shape),
        "Fortran": np.asfortranarray(value),
        "strided": value.repeat(2, -1)[..., ::2],
        "reversed": np.flip(np.flip(value).copy()),
        "swapped": value.astype(value.dtype.newbyteorder()),
        "unaligned": np.frombuffer(bytearray(1) + value.tobytes(), value.dtype, offset=1),
        "masked": np.ma.array(value.copy()),
    }
    forms["unaligned"] = forms["unaligned"].reshape(value.shape)
    if value.dtype == bool:
        forms["even bytes"] = (254 * value.view(np.uint8)).view(bool)
    for dtype in "float16", "float32", "longdouble", "int8", "uint64", "object":
        if (value >= 0).all() or dtype != "uint64":
            forms[dtype] = value.astype(dtype)
    return {name: form for name, form in forms.items() if np.array_equal(form, value)}


def hostile(value, rng, huge=True):
    """Values that are likely to be wrong in place of `value`, by name."""
    found = WRONG | SMALL | (HUGE if huge else {})
    if isinstance(value, np.ndarray):
        found |= hostile_arrays(value, rng)
    elif scipy.sparse.issparse(value):
        found |= _broken_matrices(value)
    elif isinstance(value, dict | tuple | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            for name, part in hostile(value[key], rng, huge).items():
                whole = dict(value) if isinstance(value, dict) else list(value)
                whole[key] = part
                found[f"{name} at {key!r}"] = tuple(whole) if isinstance(value, tuple) else whole
    return found


def hostile_arrays(array, rng):
    rows = np.atleast_1d(array)
    found = {
        "no rows": rows[:0],
        "no columns": rows[..., :0],
        "a row fewer": rows[1:],
        "a column more": np.concatenate([rows, rows[..., :1]], -1),
        "a first axis": array[None],
        "a last axis": array[..., None],
        "flat": array.ravel(),
        "transposed": array.T,
        "zeros": np.zeros_like(array),
        "as text": array.astype("U8"),
        "as complex": np.full(array.shape, 1j),
        "as bytes": rng.integers(256, size=array.nbytes, dtype="u1").view(array.dtype),
        "all masked": np.ma.array(array, mask=True),
        "2**40 rows": np.broadcast_to(rows[:1], (2**40 if len(rows) else 0, *rows.shape[1:])),
    }
    found["as bytes"] = found["as bytes"].reshape(array.shape)
    entries = {np.nan, np.inf, -np.inf, 1e308, 1e-308, -1.0}
    if array.dtype.kind in "iu":
        entries = {np.nan, 0.5, -1, 3, 2**31, 2**63 - 1, -(2**63)}
    for entry in sorted(entries, key=repr) if array.size and array.dtype.kind in "biuf" else ():
        found[f"an entry of {entry}"] = changed = array.astype(type(entry))
        changed.flat[rng.integers(array.size)] = entry
    return found


def _broken_matrices(matrix):
    found = {"2**40 columns": scipy.sparse.csr_array((3, 2**40))}
    for part in "indices", "indptr", "data":
        for entry in -1, 2**31 - 1:
            found[f"{entry} in its {part}"] = broken = copy.deepcopy(matrix)
            getattr(broken, part)[1] = entry
    return found
