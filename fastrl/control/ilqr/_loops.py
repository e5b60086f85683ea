"""The loop over steps that the iLQR kernel calls, around each of a user's functions."""

import math
from typing import Any

import numpy as np

from fastrl._numba import Compiler, Loop, Pointer, inlined, results
from fastrl._numba.vectors import copy_to_stack


def evaluating(compiler: Compiler, name: str, n: int, m: int) -> Loop:
    """Evaluate the argument of ILQR called `name`, on n states and m inputs.

    The frame is ilqr::Function::Arguments of csrc/control/ilqr/problem.h.
    """
    final = name.startswith("final")
    arguments: dict[str, Any] = {"x": np.zeros(n)} | ({} if final else {"u": np.zeros(m)})
    vectors, inputs = len(arguments), 0 if final else m
    timed = int(compiler.parameters(name)[vectors : vectors + 1] == ["t"])
    function = compiler.compile(name, arguments | ({"t": 0} if timed else {}))

    if name.endswith("constraints"):
        out, write = Pointer(np.float64), _counting_writer(name, function)
    else:
        parts = _parts(name, n, m)
        out = Pointer(np.float64, (sum(map(math.prod, parts.values())),))
        write = _shaped_writer(name, parts)

    def loop(frame: Any, params: Any, begin: int, end: int) -> None:
        stride = frame.axis_stride
        for k in range(end - begin):
            # The function gets copies, because it may overwrite its arguments.
            first = k * frame.point_stride
            x = copy_to_stack(frame.points, first, stride, n)
            u = copy_to_stack(frame.points, first + n * stride, stride, inputs)
            passed = (x, u)[:vectors] + (begin + k,)[:timed] + (params,)
            write(frame, k, function(*passed))

    points = Pointer(np.float64)
    return Loop(loop, points=points, point_stride=int, axis_stride=int, out=out, outputs=int)


def _shaped_writer(name: str, parts: dict[str, results.Shape]) -> Any:
    wanted = [f"{part} of shape {shape}" if shape else part for part, shape in parts.items()]
    write = results.writer(f"{name}: must return {', '.join(wanted)}", *parts.values())
    return inlined(lambda frame, k, result: write(frame.out[np.uint64(k)], result))


def _counting_writer(name: str, function: Any) -> Any:
    """The count of constraints may depend on `params`. Asked for -1 outputs, this writes it."""
    write = results.vector_writer(name, function)
    unsteady = f"{name}: must return as many numbers at every step, with -1 for any that is idle"

    def write_or_count(frame: Any, k: int, result: Any) -> None:
        count = write(frame.out[k * frame.outputs :], frame.outputs, result)
        if frame.outputs < 0:
            frame.out[0] = count
        elif count != frame.outputs:
            raise ValueError(unsteady)

    return inlined(write_or_count)


def _parts(name: str, n: int, m: int) -> dict[str, results.Shape]:
    """What each function returns."""
    parts: dict[str, dict[str, results.Shape]] = {
        "dynamics": {"the next state": (n,)},
        "cost": {"one number": ()},
        "final_cost": {"one number": ()},
        "dynamics_derivatives": {"f_x": (n, n), "f_u": (n, m)},
        "cost_derivatives": {
            "l_x": (n,),
            "l_u": (m,),
            "l_xx": (n, n),
            "l_uu": (m, m),
            "l_xu": (n, m),
        },
        "final_cost_derivatives": {"l_x": (n,), "l_xx": (n, n)},
    }
    return parts[name]
