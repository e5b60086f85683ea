"""Finds the places where a compiled function would quietly not do what its author meant."""

import dis
import itertools
from typing import Any

from numba.core import ir, types


def require_no_global_generator(name: str, compiled: Any, advice: str) -> None:
    """Refuse a function that draws from `np.random` or `random`."""
    code = "".join(compiled.inspect_llvm().values())
    if "@numba_get_np_random_state" in code or "@numba_get_py_random_state" in code:
        raise TypeError(
            f"{name}: draws random numbers from a global generator, which no seed reaches; {advice}"
        )


def require_no_rebinding(name: str, function: Any) -> None:
    """Refuse a function that replaces its first argument, when it should write into it."""
    state = function.__code__.co_varnames[0]
    for before, instruction in itertools.pairwise(dis.get_instructions(function)):
        in_place = before.opname == "BINARY_OP" and before.argrepr.endswith("=")
        if state in _assigned(instruction) and not in_place:
            raise TypeError(
                f"{name}: assigns to `{state}`, which leaves the real one as it was; write into "
                f"it, as in {state}[:] = ..., or use another name"
            )


def require_no_truncation(name: str, compiled: Any, state_type: Any) -> None:
    """Refuse a function that stores fractions in an integer argument of the state's type."""
    for overload in compiled.overloads.values():
        typed = overload.type_annotation
        for block in typed.blocks.values():
            for store in block.find_insts((ir.SetItem, ir.StaticSetItem)):
                state = store.target.unversioned_name
                is_state = typed.typemap.get(f"arg.{state}") == state_type
                if is_state and _truncates(state_type, typed.typemap[store.value.name]):
                    raise TypeError(
                        f"{name}: stores a float in `{state}` at line {store.loc.line}, whose "
                        "integers would drop its fraction; use int() or round(), or give a float "
                        "state= and `observe`"
                    )


def _assigned(instruction: dis.Instruction) -> Any:
    """The variables that it stores. From Python 3.13, one instruction may do the work of two."""
    if instruction.opname in ("STORE_FAST", "STORE_DEREF"):
        return [instruction.argval]
    count = instruction.opname.count("STORE_FAST")
    return instruction.argval[:count] if count else []


def _truncates(array: Any, value: Any) -> bool:
    items = value if isinstance(value, types.BaseTuple) else [getattr(value, "dtype", value)]
    whole = isinstance(array.dtype, types.Integer)
    return whole and any(isinstance(item, types.Float) for item in items)
