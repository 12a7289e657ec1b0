"""Scales the few results of a product with 8-bit weights, and not each of the weights.

    contract(x, float(w) * s)   =>   contract(x, float(w) / n) * s * n

This holds to within rounding where `s` is the same all along the sum. The power of two `n` keeps
that sum below the largest `x`, so it cannot overflow, and costs nothing when bytes are widened.
"""

import math

from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp
from xdsl.ir import BlockArgument, Operation, SSAValue

from ttc.compiler import remarks
from ttc.compiler.graph import regroup
from ttc.compiler.graph.algebra import repeated
from ttc.compiler.graph.builder import Builder, access_of, operands_of
from ttc.compiler.graph.softmax import unconverted
from ttc.dialects import graph
from ttc.dialects.graph import dtype_of, shape_of
from ttc.dialects.index import Expr, var, variables
from ttc.dialects.layout import Narrow, Ports

_BYTE = 256


def _integers(value: SSAValue) -> SSAValue | None:
    """Those that only conversions to floats part from `value`."""
    source = operands_of(unconverted(value), "convert")
    return source[0] if source and dtype_of(*source) in ("i32", "ui32") else None


def _narrow(value: SSAValue) -> Narrow:
    """The type that holds an argument's or a weight's elements."""
    owner = (source := repeated(value)[0]).owner
    if isinstance(owner, graph.WeightOp):
        return owner.narrow.data if owner.narrow else Narrow.NONE
    if isinstance(source, BlockArgument) and isinstance(main := source.block.parent_op(), FuncOp):
        module = main.parent_op()
        types = Ports.of(module).types if isinstance(module, ModuleOp) else ()
        return types[source.index] if types else Narrow.NONE
    return Narrow.NONE


def _scaled_after(build: Builder, op: graph.ContractOp, side: int) -> SSAValue | None:
    space, shape, operands = regroup.space_of(op), shape_of(op.result), [*op.operands]
    product, access = repeated(operands[side])
    factors = operands_of(unconverted(product), "mul")
    if not factors or math.prod(shape) >= math.prod(shape_of(product)):
        return None
    floats, scale = sorted(factors, key=lambda value: _integers(value) is None)
    integers, (scale, spread) = _integers(floats), repeated(scale)
    if integers is None or (narrow := _narrow(integers)).values > _BYTE:
        return None
    point = [var(dim, space.shape[dim]) for dim in space.operands[side]]
    index = spread.at(access.at(point)[0])[0]
    if dtype_of(scale) == "f64" or not variables(index).keys() <= set(space.result):
        return None

    def of_result(at: list[Expr]) -> list[Expr]:
        return [part.substitute(dict(zip(space.result, at, strict=True))) for part in index]

    remarks.add(op, "the scale of its integer operand is applied to its results")
    n = narrow.values << math.prod(op.summed.values()).bit_length()
    small = build.map("mul", build.convert(integers, "f32"), 1 / n)
    operands[side] = build.view(build.convert(small, dtype_of(operands[side])), access)
    total = build.add(graph.ContractOp, operands, shape, "f32", spec=op.spec)
    total = build.map(
        "mul", total, build.convert(build.view(scale, access_of(shape, of_result)), "f32")
    )
    return build.convert(build.map("mul", total, n), dtype_of(op.result))


def scaled_after(build: Builder, op: Operation) -> SSAValue | None:
    if not isinstance(op, graph.ContractOp):
        return None
    return _scaled_after(build, op, 1) or _scaled_after(build, op, 0)
