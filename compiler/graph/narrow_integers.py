"""Computes in 32 bits the 64-bit integers whose range allows it, so that they leave scalar code.

Expects `@main` in the graph dialect. Leaves such ops and loop counters in i32, widened only for the
users that need 64 bits. A comparison that the ranges decide becomes a constant, at any width.

    %1 = graph.map "convert"(%0 : i1) : i64         %1 = graph.map "convert"(%0) : i32
    %2 = graph.reduce "add"(%1) : i64          =>   %2 = graph.reduce "add"(%1) : i32
                                                    %3 = graph.map "convert"(%2) : i64
"""

import math
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import InsertPoint, Rewriter

from ttc.compiler.graph.builder import Builder, blocks, number_of, operands_of
from ttc.compiler.graph.ranges import Ranges, decided, induction
from ttc.dialects import elements, graph, program
from ttc.dialects.graph import dtype_of, shape_of
from ttc.dialects.index import INT_MAX

_WIDE = ("i64", "ui64")


def _converted(value: SSAValue, dtype: str, where: InsertPoint) -> graph.MapOp:
    op = graph.MapOp.make([value], [graph.tensor_type(shape_of(value), dtype)], fn="convert")
    Rewriter.insert_op(op, where)
    return op


def _narrow_counter(loop: graph.WhileOp, position: int) -> None:
    dtype, values = dtype_of(loop.outputs[position]), induction(loop, position)
    if dtype not in _WIDE or not values or max(abs(values[0]), abs(values[-1])) >= INT_MAX:
        return
    last, type = loop.body.last_op, graph.tensor_type(shape_of(loop.outputs[position]), "i32")
    assert last is not None
    start, step = (
        graph.ConstantOp.make((), [type], value=str(n)) for n in (values[0], values.step)
    )
    Rewriter.insert_op(start, InsertPoint.before(loop))
    loop.operands[position] = start.result
    for old, where in (
        (loop.outputs[position], InsertPoint.after(loop)),
        (loop.body.args[position], InsertPoint.at_start(loop.body)),
    ):
        counter = Rewriter.replace_value_with_new_type(old, type)
        uses, wide = list(counter.uses), _converted(counter, dtype, where)
        for use in uses:
            use.operation.operands[use.index] = wide.result
    stepped = graph.MapOp.make([counter, step.result], [type], fn="add")
    Rewriter.insert_op([step, stepped], InsertPoint.before(last))
    last.operands[position] = stepped.result


class Narrowing:
    def __init__(self, block: Block, ranges: Ranges) -> None:
        self.build, self.ranges = Builder(block), ranges

    def _fits(self, value: SSAValue, margin: int = 0) -> bool:
        least, greatest = self.ranges(value)
        return -INT_MAX - 1 + margin <= least and greatest <= INT_MAX - margin

    def _narrow(self, value: SSAValue, saturates: bool = False) -> SSAValue | None:
        """`value` as i32, if that is at hand or is far less to convert."""
        build, op = self.build, value.owner
        if dtype_of(value) not in _WIDE:
            return value
        if (number := number_of(value)) is not None:
            is_right = saturates or self._fits(value)
            number = min(max(number, -INT_MAX - 1), INT_MAX)
            return build.constant(number, shape_of(value), "i32") if is_right else None
        for source in operands_of(value, "convert") or operands_of(value, "bitcast"):
            if dtype_of(source) not in elements.FLOATS and self._fits(value):
                found = self._narrow(source)
                return found and build.convert(found, "i32")
        if not isinstance(op, graph.ViewOp) or op.access.data.guard:
            return None
        if math.prod(shape_of(op.source)) >= math.prod(shape_of(value)):
            found = self._narrow(op.source, saturates)
        elif self._fits(op.source):
            found = build.convert(op.source, "i32")
        elif saturates:
            found = build.map("min", op.source, INT_MAX)
            found = build.map("max", found, -INT_MAX - 1) if dtype_of(value) == "i64" else found
            found = build.convert(found, "i32")
        else:
            return None
        return found and build.view_like(op, found)

    def visit(self, op: Operation) -> SSAValue | None:
        if not isinstance(op, graph.MapOp | graph.ReduceOp | graph.ViewOp | graph.CopyOp):
            return None
        build, shape, dtype = self.build, shape_of(op.result), dtype_of(op.result)
        own = op.operands[:1] if isinstance(op, graph.ViewOp) else op.operands
        if dtype not in elements.FLOATS:
            self.ranges(op.result)
        if dtype_of(own[-1]) in elements.FLOATS:
            return None
        fn = op.fn.data if isinstance(op, graph.MapOp) else "select"
        saturates = False
        if fn in elements.COMPARISONS:
            if (known := decided(fn, *map(self.ranges, own))) is not None:
                return build.constant(known, shape, dtype)
            # Beyond the other side's range, how far beyond makes no difference.
            saturates = any(self._fits(value, margin=1) for value in own)
        if dtype_of(own[-1]) not in _WIDE or (dtype in _WIDE and not self._fits(op.result)):
            return None
        if fn in ("shl", "shr") and not 0 <= self.ranges(own[1])[0] <= self.ranges(own[1])[1] < 32:
            return None
        if fn == "bitcast" and dtype not in _WIDE:
            return None
        operands = [found for value in own if (found := self._narrow(value, saturates))]
        if len(operands) < len(own):
            return None
        if fn in ("convert", "bitcast"):
            return build.convert(operands[0], dtype)
        narrow = "i32" if dtype in _WIDE else dtype
        operands += op.operands[len(own) :]
        return build.convert(build.add(type(op), operands, shape, narrow, **op.properties), dtype)


@dataclass(frozen=True)
class NarrowIntegersPass(ModulePass):
    name = "narrow-integers"
    opt_level: int = 2

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        if not self.opt_level:
            return
        main, ranges = program.main_block(op), Ranges()
        for loop in [each for each in main.walk() if isinstance(each, graph.WhileOp)]:
            for position in range(len(loop.outputs)):
                _narrow_counter(loop, position)
        for block in blocks(main):
            narrowing = Narrowing(block, ranges)
            narrowing.build.rewrite(narrowing.visit)
