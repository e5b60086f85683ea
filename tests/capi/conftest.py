"""fastrl.h through ctypes. The extension module exports the same functions as libfastrl."""

import ctypes as c
import pathlib
import subprocess
import sys
import sysconfig
import types

import numpy as np
import pytest

import fastrl

EXAMPLES = pathlib.Path(__file__).parents[2] / "examples" / "c"
DOUBLES = c.POINTER(c.c_double)


def struct(**fields):
    return type("Struct", (c.Structure,), {"_fields_": list(fields.items())})


Space = struct(size=c.c_int64, counts=c.POINTER(c.c_int64), low=DOUBLES, high=DOUBLES)
Draw = c.CFUNCTYPE(c.c_double, c.c_void_p)
Copy = struct(
    context=c.c_void_p, state=DOUBLES, action=DOUBLES, observation=DOUBLES,
    mask=c.POINTER(c.c_uint8), reward=c.c_double, terminated=c.c_uint8, truncated=c.c_uint8,
    random=c.c_void_p, uniform=Draw, normal=Draw,
)  # fmt: skip
Callback = c.CFUNCTYPE(c.c_void_p, c.POINTER(Copy))
Create, Destroy = c.CFUNCTYPE(c.c_void_p, c.c_void_p), c.CFUNCTYPE(None, c.c_void_p)
Env = struct(
    version=c.c_int32, observations=Space, actions=Space, reset=Callback, step=Callback,
    state_bytes=c.c_int64, create=Create, destroy=Destroy, context=c.c_void_p,
    time_limit=c.c_int64, masked=c.c_uint8, thread_safe=c.c_uint8,
)  # fmt: skip
Option = struct(name=c.c_char_p, value=c.c_double)


def as_argument(value):
    if isinstance(value, np.ndarray):
        return c.c_void_p(value.ctypes.data)
    if isinstance(value, c.Structure):
        return c.byref(value)
    kinds = {int: c.c_int64, float: c.c_double, str: str.encode}
    return kinds.get(type(value), lambda same: same)(value)


@pytest.fixture(scope="session")
def library():
    loaded = c.CDLL(fastrl._core.__file__)
    loaded.fastrl_last_error.restype = c.c_char_p

    def call(name, *arguments):
        if status := getattr(loaded, f"fastrl_{name}")(*map(as_argument, arguments)):
            raise RuntimeError(status, loaded.fastrl_last_error().decode())

    def create(name, *arguments):
        call(name, *arguments, c.byref(handle := c.c_void_p()))
        return handle

    def options(pairs):
        return (Option * len(pairs))(*[(name.encode(), value) for name, value in pairs]), len(pairs)

    return types.SimpleNamespace(call=call, create=create, options=options, struct=struct)


@pytest.fixture
def c_env():
    """c_env(reset, step, observations, actions) is a fastrl_env of Python functions of a copy.

    A space is a list of counts, or a tuple of the two bounds.
    """

    def space(given):
        if isinstance(given, list):
            return Space(len(given), (c.c_int64 * len(given))(*given))
        return Space(len(given[0]), None, *((c.c_double * len(x))(*x) for x in given))

    def make(reset, step, observations, actions, create=None, destroy=None, **fields):
        calls = [Callback(lambda copy, call=call: call(copy.contents)) for call in (reset, step)]
        objects = {"create": Create(create), "destroy": Destroy(destroy)} if create else {}
        state_bytes = 0 if create else 16
        return Env(3, space(observations), space(actions), *calls, state_bytes, **objects, **fields)

    return make


@pytest.fixture(scope="session")
def libcart(tmp_path_factory):
    """The example's simulator, as a shared library."""
    if sys.platform == "win32":
        pytest.skip("needs a C compiler")
    path = tmp_path_factory.mktemp("cart") / "libcart.so"
    compiler = sysconfig.get_config_var("CC").split()[0]
    flags = "-O2", "-shared", "-fPIC", "-I", fastrl.get_include()
    subprocess.run([compiler, *flags, EXAMPLES / "cart.c", "-o", path], check=True)
    return path
