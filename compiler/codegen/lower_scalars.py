"""Turns each scalar dispatch into one kernel that computes an element at a time on a RISC-V core.

Expects dispatches as assign-cores leaves them. Leaves `program.kernels` for those of that unit.

    %0 = block.load(%x)              %0 = noc.load(%in0_cache, ...)
    %1 = block.map "abs"(%0)    =>   %1 = program.scalar "abs"(%0)
    block.store(%y, %1)              noc.store(%out0_cache, ..., %1)
"""

import math
from collections import ChainMap
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects import scf
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass

from ttc.compiler.codegen import transfers
from ttc.compiler.codegen.code import Code
from ttc.compiler.codegen.loops import Loops, name_tensors, replace_dispatch
from ttc.compiler.codegen.memory import Memory
from ttc.compiler.dispatch.builder import dispatches
from ttc.compiler.graph.indexing import Index
from ttc.compiler.planning.placement import tensor_of
from ttc.dialects import block, elements, program
from ttc.dialects.block import tiles_of
from ttc.dialects.dispatch import AxisOp, DispatchOp, IteratorType, Unit
from ttc.dialects.index import Expr, delinearize, unproven, var
from ttc.dialects.syntax import require
from ttc.hardware.cards import CARDS

Point = dict[Hashable, Expr]
Values = ChainMap[SSAValue, SSAValue]


class Scalar:
    def __init__(self, dispatch: DispatchOp, loops: Loops, memory: Memory) -> None:
        self.dispatch, self.loops, self.code, self.memory = dispatch, loops, loops.code, memory
        self.extents = {name: axis.extent.data for name, axis in dispatch.axes.items()}

    def write(self) -> None:
        code, plan = self.code, self.loops.plan
        stores = [op for op in self.dispatch.body.ops if isinstance(op, block.StoreOp)]
        serial = self.dispatch.axes_of(IteratorType.SERIAL)
        self.memory.open(tensor for tensor in self.dispatch.body.block.args if tensor.uses)
        count, trips = plan.count(plan.outer), plan.trips[0]
        with code.loop(trips, "trip") as trip:
            position = self.loops.parts[0] * trips + trip
            with code.when([count - 1 - position]), code.loop(self._count(serial), "step") as step:
                point = self._point(plan.outer, position) | self._point(serial, step)
                # The stores of a scatter share a guard, and all its old values are read first.
                with code.when(self._access(stores[0], point)[1]):
                    known: Values = ChainMap()
                    values = [self._value(store.value, point, known) for store in stores]
                    for store, value in zip(stores, values, strict=True):
                        place = self._locate(store.tensor, self._access(store, point)[0])
                        self.memory.store(store.tensor, *place, value)
        self.memory.flush(store.tensor for store in stores)

    def _count(self, axes: Sequence[str]) -> int:
        return math.prod(self.extents[axis] for axis in axes)

    def _point(self, axes: Sequence[str], position: Expr) -> Point:
        index = delinearize(position, [self.extents[axis] for axis in axes])
        return {axis: self.code.let(part, axis) for axis, part in zip(axes, index, strict=True)}

    def _access(
        self, op: block.LoadOp | block.StoreOp | block.IndexOp, point: Point
    ) -> tuple[Index, Index]:
        access = op.access.data
        return access.at([point[dim.key] for dim in access.domain], self.memory.reader(op.operands))

    def _locate(self, tensor: SSAValue, index: Index) -> tuple[Expr, Expr]:
        require(not tensor_of(tensor).block_format, "scalar code cannot take block floats")
        return transfers.locate(index, tensor_of(tensor))

    def _scalar(self, fn: str, args: Sequence[SSAValue], dtype: str) -> SSAValue:
        op = program.ScalarOp.make(args, [elements.TYPES[dtype]], fn=fn)
        self.code.add(op)
        return op.result

    def _value(self, value: SSAValue, point: Point, known: Values) -> SSAValue:
        if value not in known:
            assert isinstance(value.owner, Operation)
            known[value] = self._compute(value.owner, point, known)
        return known[value]

    def _compute(self, op: Operation, point: Point, known: Values) -> SSAValue:
        dtype = tiles_of(op.results[0]).dtype
        match op:
            case block.SplatOp():
                return self._scalar(op.value.data, (), dtype)
            case block.IndexOp():
                return self.code.named(self._access(op, point)[0][0], "index")
            case block.MapOp():
                args = [self._value(arg, point, known) for arg in op.args]
                return self._scalar(op.fn.data, args, dtype)
            case block.LoadOp():
                index, guard = self._access(op, point)
                place = self._locate(op.tensor, index)
                value = self.memory.load(op.tensor, *place, elements.TYPES[dtype])
                if op.fill is None or not unproven(guard):
                    return value
                fill = self._scalar(op.fill.data, (), dtype)
                return self._scalar("select", [self.code.holds(guard), value, fill], dtype)
        require(isinstance(op, block.ReduceAcrossOp), f"{op.name} cannot be in a scalar dispatch")
        assert isinstance(op, block.ReduceAcrossOp)
        return self._reduce_across(op, point, known)

    def _reduce_across(self, op: block.ReduceAcrossOp, point: Point, known: Values) -> SSAValue:
        dtype, count = tiles_of(op.result).dtype, self._count(op.reduced)

        def hoist(value: SSAValue, hidden: set[str]) -> None:
            """Compute before the loop what does not change in it."""
            if value in inside or not isinstance(value.type, block.TilesType):
                return
            if not hidden.intersection(tiles_of(value).axes):
                inside[value] = self._value(value, point, known)
            elif value not in varying and isinstance(value.owner, block.MapOp):
                varying.add(value)
                for operand in value.owner.args:
                    hoist(operand, hidden)

        inside: Values = ChainMap()
        varying: set[SSAValue] = set()
        hoist(op.source, set(op.reduced))
        start = self._scalar(elements.identity(op.fn.data, dtype), (), dtype)
        loop = self.code.start_loop(count, "_".join(op.reduced) + "_step", [start])
        step, total = loop.body.block.args
        with self.code.inside(loop.body.block):
            value = self._value(
                op.source, point | self._point(op.reduced, var(step, count)), inside
            )
            self.code.add(scf.YieldOp(self._scalar(op.fn.data, [total, value], dtype)))
        return loop.results[0]


def _only_moves(op: Operation) -> bool:
    """Copying 64-bit elements, or widening integers to them, is no arithmetic."""
    if isinstance(op, block.MapOp):
        dtypes = {tiles_of(value).dtype for value in (*op.args, op.result)}
        return op.fn.data in ("convert", "bitcast") and dtypes <= set(elements.INTEGERS)
    return isinstance(op, AxisOp | block.LoadOp) or (
        isinstance(op, block.StoreOp) and op.in_place is None
    )


@dataclass(frozen=True)
class LowerScalarsPass(ModulePass):
    name = "lower-scalars"
    target: str = "p150"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        # Soft float alone would fill most of a reader's instruction RAM.
        role = "writer" if CARDS[self.target].reader_code_bytes else "reader"
        for dispatch in dispatches(op, Unit.SCALAR):
            name_tensors(dispatch)
            code = Code()
            loops, memory = Loops(code, dispatch, code.core(dispatch.grid_size)), Memory(code, role)
            Scalar(dispatch, loops, memory).write()
            computes, kernel = not all(map(_only_moves, dispatch.body.ops)), code.finish(role)
            replace_dispatch(dispatch, [kernel]).set(scalar=computes)
            memory.declare(kernel)
