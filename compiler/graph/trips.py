"""Computes ahead of a loop, for all its trips at once, what depends only on its counters."""

from collections.abc import Hashable
from functools import cache

from xdsl.ir import BlockArgument, Operation, SSAValue

from ttc.compiler.graph.builder import Builder, identity, number_of, operands_of
from ttc.compiler.graph.indexing import Index
from ttc.dialects import graph
from ttc.dialects.graph import dtype_of, shape_of
from ttc.dialects.index import Access, Expr, Read, of, unproven

MOST_ELEMENTS = 1 << 26
"""Of a value for all trips, which may have to be in memory."""
DEPTH = 8
PLAIN_OPS = (graph.ConstantOp, graph.IotaOp, graph.ViewOp, graph.MapOp)
STACKED_OPS = (*PLAIN_OPS, graph.ContractOp, graph.ReduceOp)


def _counters(loop: graph.WhileOp) -> dict[SSAValue, int]:
    """The values that go up by one in each trip, and where they start."""
    found: dict[SSAValue, int] = {}
    for arg, first, last in zip(
        loop.body.args, loop.initial, graph.yielded(loop.body), strict=True
    ):
        steps = [number_of(each) for each in operands_of(last, "add") if each is not arg]
        start = number_of(first) if (shape_of(arg), dtype_of(arg)) == ((), "i32") else None
        if steps == [1] and start is not None and abs(start) < MOST_ELEMENTS:
            found[arg] = int(start)
    return found


class Trips:
    def __init__(self, outer: Builder, loop: graph.WhileOp, trips: int) -> None:
        self.outer, self.body, self.trips, self.counters = outer, loop.body, trips, _counters(loop)
        self.is_fixed, self.stacked = cache(self._is_fixed), cache(self._stacked)

    def _is_inside(self, value: SSAValue) -> bool:
        owner = value.owner
        return owner is self.body or (isinstance(owner, Operation) and owner.parent is self.body)

    def _is_fixed(self, value: SSAValue, depth: int = DEPTH) -> bool:
        op = value.owner
        if not self._is_inside(value):
            return True
        if not isinstance(op, PLAIN_OPS) or not depth:
            return False
        return all(self.is_fixed(x, depth - 1) for x in op.operands)

    def number(self, value: SSAValue, trip: Expr, depth: int = DEPTH) -> Expr | None:
        if isinstance(value, BlockArgument):
            return trip + self.counters[value] if value in self.counters else None
        if shape_of(value) or dtype_of(value) != "i32":
            return None
        if (number := number_of(value)) is not None:
            return Expr(int(number))
        if (
            not isinstance(op := value.owner, graph.MapOp)
            or op.fn.data not in ("add", "sub")
            or not depth
        ):
            return None
        a, b = (self.number(arg, trip, depth - 1) for arg in op.args)
        found = None if a is None or b is None else a + b if op.fn.data == "add" else a - b
        return found if found is not None and found.is_i32 else None

    def outside(self, value: SSAValue) -> SSAValue:
        if not self._is_inside(value):
            return value
        op = value.owner
        assert isinstance(op, PLAIN_OPS)
        operands = [self.outside(each) for each in op.operands]
        if isinstance(op, graph.ViewOp):
            fill = op.fill.data if op.fill else None
            return self.outer.view(operands[0], op.access.data, fill, operands[1:])
        return self.outer.add(type(op), operands, shape_of(value), dtype_of(value), **op.properties)

    def _stacked(self, value: SSAValue) -> SSAValue:
        """Its values in all trips, along a new first dimension."""
        op, whole = value.owner, identity((self.trips, *shape_of(value)))
        if self.is_fixed(value):
            return self.outer.view(self.outside(value), Access(whole.domain, whole.index[1:]))
        if (number := self.number(value, whole.index[0])) is not None:
            return self.outer.iota(Access(whole.domain, (number,)))
        if isinstance(op, graph.MapOp):
            return self.outer.map(op.fn.data, *map(self.stacked, op.args), dtype=dtype_of(value))
        if isinstance(op, graph.ReduceOp):
            return self.outer.reduce(op.fn.data, self.stacked(op.source), [d + 1 for d in op.dims])
        if isinstance(op, graph.ContractOp):
            return self.product(op, op.lhs, op.rhs, dtype_of(value))
        assert isinstance(op, graph.ViewOp)
        return self._view(op, whole)

    def product(self, op: graph.ContractOp, lhs: SSAValue, rhs: SSAValue, dtype: str) -> SSAValue:
        """That of `op`, of those operands, in all trips."""
        trip = op.spare_letter
        varies = not self.is_fixed(lhs) or self.is_fixed(rhs), not self.is_fixed(rhs)
        sides = [
            (trip + letters, self.stacked(x)) if own else (letters, self.outside(x))
            for x, letters, own in zip((lhs, rhs), op.letters, varies, strict=False)
        ]
        # The rows of all trips are then those of one matrix.
        (left, a), (right, b) = sides if varies[0] else sides[::-1]
        shape, spec = (self.trips, *shape_of(op.result)), f"{left},{right}->{trip}{op.letters[2]}"
        return self.outer.add(graph.ContractOp, [a, b], shape, dtype, spec=spec)

    def _view(self, op: graph.ViewOp, whole: Access) -> SSAValue:
        trip, indices = whole.index[0], dict[SSAValue, int]()

        def taken(value: SSAValue, at: Index) -> tuple[SSAValue, Index]:
            is_fixed = self.is_fixed(value)
            return (self.outside(value), at) if is_fixed else (self.stacked(value), (trip, *at))

        def read(key: Hashable, at: Index) -> Expr:
            assert isinstance(key, int)
            if (number := self.number(op.operands[key], trip)) is not None:
                return number
            tensor, at = taken(op.operands[key], at)
            return of(Read(indices.setdefault(tensor, 1 + len(indices)), at))

        index, guard = op.access.data.at(whole.index[1:], read)
        source, index = taken(op.source, index)
        access, fill = Access(whole.domain, index, unproven(guard)), op.fill and op.fill.data
        return self.outer.view(source, access, fill or None, list(indices))
