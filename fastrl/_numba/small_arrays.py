"""A step in Numba's compiler that speeds up NumPy-style code on small arrays.

It makes two changes, each of which also lets integers and floats mix as they do in NumPy:

- `np.array([...])` takes tuples in place of lists, each of which would be allocated.
- A product with a vector becomes a loop, which on small arrays is far cheaper than a call to BLAS.
"""

import operator
from collections import Counter
from typing import Any

import numpy as np
from numba.core import compiler, ir, ir_utils, types
from numba.core.compiler_machinery import FunctionPass, register_pass
from numba.core.untyped_passes import InlineInlinables
from numba.extending import overload
from numba.np.numpy_support import as_dtype


class Pipeline(compiler.CompilerBase):  # type: ignore[misc]
    """Numba's usual steps and this one. Only the copies of a user's functions go through it."""

    def define_pipelines(self) -> list[Any]:
        passes = compiler.DefaultPassBuilder.define_nopython_pipeline(self.state)
        passes.add_pass_after(_Rewrite, InlineInlinables)
        passes.finalize()
        return [passes]


@register_pass(mutates_CFG=False, analysis_only=False)
class _Rewrite(FunctionPass):  # type: ignore[misc]
    _name = "fastrl_small_arrays"

    def __init__(self) -> None:  # It is abstract in the base.
        super().__init__()

    def run_pass(self, state: Any) -> bool:
        function = state.func_ir
        function._definitions = ir_utils.build_definitions(function.blocks)
        steps = [(block, step) for block in function.blocks.values() for step in block.body]
        mentions = Counter(var.name for _, step in steps for var in step.list_vars())
        for block, step in steps:
            value = getattr(step, "value", None)
            if not isinstance(value, ir.Expr):
                continue
            if value.op == "binop" and value.fn is operator.matmul:
                _call_product(block, step, [value.lhs, value.rhs])
            elif value.op == "call" and value.args:
                callee = ir_utils.guard(ir_utils.find_callname, function, value)
                if callee == ("dot", "numpy") and len(value.args) == 2 and not value.kws:
                    _call_product(block, step, value.args)
                elif callee in (("array", "numpy"), ("asarray", "numpy")):
                    _make_tuples(function, value.args[0], mentions)
        function._definitions = ir_utils.build_definitions(function.blocks)
        return True


def _make_tuples(function: Any, var: Any, mentions: Counter[str]) -> None:
    """Turn a list literal into a tuple, and those inside it, unless other code refers to it."""
    if mentions[var.name] == 2:  # Where it is made, and where it is used.
        for literal in function._definitions[var.name]:
            if getattr(literal, "op", None) == "build_list" and literal.items:
                vars(literal)["op"] = "build_tuple"
                for item in literal.items:
                    _make_tuples(function, item, mentions)


def _call_product(block: Any, step: Any, operands: list[Any]) -> None:
    callee = block.scope.redefine("$product", step.loc)
    load = ir.Assign(ir.Global("product", _product, step.loc), callee, step.loc)
    block.body.insert([each is step for each in block.body].index(True), load)
    step.value = ir.Expr.call(callee, operands, (), step.loc)


def _product(a: Any, b: Any) -> Any:
    """`a @ b`."""


# The sums may be reordered so that they vectorise, as they are in BLAS.
@overload(_product, jit_options={"fastmath": {"reassoc"}}, strict=False)
def _choose_product(a: Any, b: Any) -> Any:
    real = all(isinstance(getattr(x, "dtype", None), types.Integer | types.Float) for x in (a, b))
    axes = getattr(a, "ndim", 0), getattr(b, "ndim", 0)
    if not real or axes not in ((1, 1), (2, 1), (1, 2)):
        return lambda a, b: a @ b
    number = np.result_type(as_dtype(a.dtype), as_dtype(b.dtype)).type
    mismatch = "the two sides of @ or np.dot differ in their inner dimension"

    def vector_vector(a: Any, b: Any) -> Any:
        if len(a) != len(b):
            raise ValueError(mismatch)
        total = number(0)
        for i in range(len(a)):
            total += number(a[i]) * number(b[i])
        return total

    def matrix_vector(a: Any, b: Any) -> Any:
        if a.shape[1] != len(b):
            raise ValueError(mismatch)
        out = np.empty(len(a), number)
        for i in range(len(a)):
            total = number(0)
            for j in range(a.shape[1]):
                total += number(a[i, j]) * number(b[j])
            out[i] = total
        return out

    def vector_matrix(a: Any, b: Any) -> Any:
        return _product(b.T, a)

    return {(1, 1): vector_vector, (2, 1): matrix_vector, (1, 2): vector_matrix}[axes]
