"""The `rng` of a user's function: Numba's `numpy.random.Generator`, on a kernel's random stream."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic, overload_method, register_model
from numba.np.random.generator_core import NumPyRandomGeneratorTypeModel

from fastrl._numba.params import WORD

_NUMPY_GENERATOR = types.NumPyRandomGeneratorType("NumPyRandomGeneratorType")


class _GeneratorType(types.NumPyRandomGeneratorType):  # type: ignore[misc]
    """A type of its own, so that the methods added below change nobody else's generators."""


register_model(_GeneratorType)(NumPyRandomGeneratorTypeModel)
GENERATOR = _GeneratorType("Generator")
GENERATOR.name = "Generator"


def _next_word(builder: Any, state: Any) -> Any:
    """Random::next of csrc/base/random.h, generated here so that it inlines."""

    def rotate_left(x: Any, bits: int) -> Any:
        return builder.or_(builder.shl(x, WORD(bits)), builder.lshr(x, WORD(64 - bits)))

    slots = [builder.gep(state, [WORD(i)]) for i in range(4)]
    a, b, c, d = (builder.load(slot) for slot in slots)
    result = builder.add(rotate_left(builder.add(a, d), 23), a)
    c, d = builder.xor(c, a), builder.xor(d, b)
    shifted = builder.shl(b, WORD(17))
    words = builder.xor(a, d), builder.xor(b, c), builder.xor(c, shifted), rotate_left(d, 45)
    for word, slot in zip(words, slots, strict=True):
        builder.store(word, slot)
    return result


def _drawing_function(module: Any, name: str, result: Any) -> Any:
    """One of the three functions of NumPy's bitgen_t."""
    signature = ir.FunctionType(result, [cgutils.voidptr_t])
    function = cgutils.get_or_insert_function(module, signature, f"fastrl_xoshiro_{name}")
    if function.is_declaration:
        function.linkage = "internal"
        builder = ir.IRBuilder(function.append_basic_block())
        word = _next_word(builder, builder.bitcast(function.args[0], WORD.as_pointer()))
        if isinstance(result, ir.DoubleType):
            whole = builder.sitofp(builder.lshr(word, WORD(11)), result)
            builder.ret(builder.fmul(whole, result(2.0**-53)))
        else:
            builder.ret(builder.trunc(builder.lshr(word, WORD(64 - result.width)), result))
    return function


@intrinsic
def generator_on(typing: Any, state: Any) -> Any:
    """The generator that draws from `state`, an array of the four words of a fastrl::Random."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        rng = cgutils.create_struct_proxy(GENERATOR)(context, builder)
        bits_type = context.data_model_manager[GENERATOR].get_type("bit_generator")
        bits = cgutils.create_struct_proxy(bits_type)(context, builder)
        words = context.make_array(state)(context, builder, values[0]).data
        bits.state = bits.state_address = builder.ptrtoint(words, WORD)
        results = {"uint64": WORD, "uint32": ir.IntType(32), "double": ir.DoubleType()}
        for name, result in results.items():
            function = _drawing_function(builder.module, name, result)
            setattr(bits, f"fnptr_next_{name}", builder.ptrtoint(function, WORD))
        rng.bit_generator = bits._getvalue()
        return rng._getvalue()

    return GENERATOR(state), generate


@intrinsic
def _as_numpy(typing: Any, rng: Any) -> Any:
    return _NUMPY_GENERATOR(rng), lambda context, builder, signature, values: values[0]


def _omitted(argument: Any) -> bool:
    return argument is None or isinstance(argument, types.NoneType | types.Omitted)


_INLINE = {"forceinline": True}


@overload_method(_GeneratorType, "integers", jit_options=_INLINE, strict=False)
def _integers(
    rng: Any, low: Any, high: Any = None, size: Any = None, dtype: Any = None, endpoint: Any = False
) -> Any:
    """Numba's own version cannot leave `high` out."""
    from_zero, kind = _omitted(high), np.int64 if _omitted(dtype) else dtype.dtype

    def integers(rng, low, high=None, size=None, dtype=None, endpoint=False):  # type: ignore[no-untyped-def]
        return _as_numpy(rng).integers(low, high, size, kind, endpoint)

    def below(rng, low, high=None, size=None, dtype=None, endpoint=False):  # type: ignore[no-untyped-def]
        return _as_numpy(rng).integers(0, low, size, kind, endpoint)

    return below if from_zero else integers


@overload_method(_GeneratorType, "choice", jit_options=_INLINE, strict=False)
def _choice(rng: Any, a: Any, p: Any = None) -> Any:
    """One draw from range(a) or from the sequence `a`, which Numba lacks."""
    if not isinstance(a, types.Integer):
        return lambda rng, a, p=None: a[rng.choice(len(a), p)]
    if _omitted(p):
        return lambda rng, a, p=None: rng.integers(a)

    def weighted(rng: Any, a: Any, p: Any = None) -> Any:
        draw, total, chosen = rng.random(), 0.0, 0
        for i, weight in enumerate(p):
            chosen = i if weight > 0 and total <= draw else chosen
            total += weight if weight >= 0 else np.nan
        if len(p) != a or not abs(total - 1) <= 1e-5:
            raise ValueError("p: must have a probability per choice, and sum to 1")
        return chosen

    return weighted
