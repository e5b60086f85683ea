"""Compiles a user's plain Python functions into callbacks for the kernels.

This is the only package that imports Numba. A subject states its arguments and its loop:

    def scaling(compiler, size):
        f = compiler.compile("f", {"x": 0.0})         # by an example of each argument
        results.require_number("f", f)

        def loop(frame, params, begin, end):
            for row in range(begin, end):
                frame.out[row] = f(frame.scale, params) / size

        return Loop(loop, scale=float, out=Pointer(np.float64))

    functions = Functions({"f": f})                   # once, when the user's object is built
    params = functions.prepare(value)                 # at each call
    address = functions.callback(scaling, ("f",), params, size)

C++ calls `Callback<Arguments>::at(address, params.address)`, of csrc/base/callback.h, and what the
user's function raises reaches Python by itself. The caller keeps `functions` and `params` alive.
"""

from fastrl._numba import results
from fastrl._numba.callbacks import Loop, Pointer, exception_of
from fastrl._numba.compiler import Compiler
from fastrl._numba.decorators import cached, inlined, jitable, uncounted
from fastrl._numba.functions import Functions
from fastrl._numba.generator import GENERATOR, generator_on
from fastrl._numba.params import Params

__all__ = [
    "GENERATOR",
    "Compiler",
    "Functions",
    "Loop",
    "Params",
    "Pointer",
    "cached",
    "exception_of",
    "generator_on",
    "inlined",
    "jitable",
    "results",
    "uncounted",
]
