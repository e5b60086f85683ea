"""Compiles a user's plain Python functions into callbacks for the C++ kernels.

    params = Params(value)                        # anew for each call, so that edits take effect
    function = compile_function("f", f, {"x": float64}, params.type)
    load_params = params_loader(params.type)

    @njit
    def kernel(address, x):                       # may raise
        ... function(x, load_params(address)) ...

    @cfunc(int32(voidptr, voidptr, float64))
    def callback(failure, address, x):            # returns 0 if the kernel raised
        return attempt(failure, kernel, (address, x))

C++ gets `callback.address`, `Failure().address` and `params.address`, and Python calls
`failure.reraise()` after a 0. Importing this package loads Numba.
"""

from fastrl._numba.compiler import compile_function, inlined, portable, return_type
from fastrl._numba.failure import Failure, attempt
from fastrl._numba.inspection import Globals
from fastrl._numba.params import Params, params_loader

__all__ = [
    "Failure",
    "Globals",
    "Params",
    "attempt",
    "compile_function",
    "inlined",
    "params_loader",
    "portable",
    "return_type",
]
