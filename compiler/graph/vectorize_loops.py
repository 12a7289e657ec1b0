"""Makes one computation of a loop whose trips do not depend on each other, as `lax.map`'s.

Expects `@main` as prune-loops leaves it. Leaves no loop of a known count that only counts and
stacks a result for each trip, unless its values for all trips would be very large.

    graph.while(%zero, %ys) {trips = 8} {               %0 = graph.contract "tab,bc->tac"(%xs, %w)
      %0 = graph.contract "ab,bc->ac"(%xs[%i], %w)  =>  %ys = graph.map "tanh"(%0)
      %ys[%i] = graph.map "tanh"(%0)
    }
"""

import math
from collections.abc import Hashable
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import Rewriter

from ttc.compiler import remarks
from ttc.compiler.graph.builder import Builder, access_of, blocks, identity
from ttc.compiler.graph.indexing import Index
from ttc.compiler.graph.trips import MOST_ELEMENTS, STACKED_OPS, Trips
from ttc.dialects import graph, program
from ttc.dialects.graph import shape_of
from ttc.dialects.index import Expr, Read, of, var
from ttc.dialects.syntax import erase_unused


def _order(trips: Trips, arg: SSAValue, last: SSAValue) -> bool | None:
    """If each trip replaces a slice of its own of that carried value: whether the last is first."""
    op, (count, *shape) = last.owner, shape_of(arg) or (0,)
    if not isinstance(op, graph.ScatterOp) or op.combine or list(op.targets) != [arg]:
        return None
    is_alone = arg.has_one_use() and last.has_one_use()
    if not is_alone or count != trips.trips or shape_of(op.updates[0]) != (1, *shape):
        return None
    trip, own = var("trip", count), identity((1, *shape)).index

    def read(key: Hashable, at: Index) -> Expr:
        assert isinstance(key, int)
        number = trips.number(op.operands[key], trip)
        return of(Read(key, at)) if number is None else number

    index, guard = op.access.data.at(own, read)
    orders = {(trip, *own[1:]): False, (count - 1 - trip, *own[1:]): True}
    return orders.get(tuple(index)) if all(bound.low >= 0 for bound in guard) else None


def _vectorize(loop: graph.WhileOp, count: int, block: Block) -> None:
    build = Builder(block)
    trips, carried = (
        Trips(build, loop, count),
        zip(loop.body.args, graph.yielded(loop.body), strict=True),
    )
    orders = {y.owner: _order(trips, x, y) for x, y in carried if x not in trips.counters}
    ops = [op for op in list(loop.body.ops)[:-1] if op not in orders]
    if None in orders.values() or not all(isinstance(op, STACKED_OPS) for op in ops):
        return
    varying = [op for op in ops if not trips.is_fixed(op.results[0])]
    largest = max((math.prod(shape_of(op.results[0])) for op in varying), default=0)
    if count * largest > MOST_ELEMENTS:
        return
    for op in varying:
        build.place(loop, op.location)
        trips.stacked(op.results[0])
    build.place(loop, loop.location)

    def result(arg: SSAValue, last: SSAValue) -> SSAValue:
        if arg in trips.counters:
            return build.constant(trips.counters[arg] + count, (), "i32")
        op = last.owner
        assert isinstance(op, graph.ScatterOp)
        access = access_of(
            shape_of(arg), lambda at: [count - 1 - at[0] if orders[op] else at[0], Expr(), *at[1:]]
        )
        return build.view(trips.stacked(op.updates[0]), access)

    remarks.add(loop, "its trips do not depend on each other, so they are computed as one")
    Rewriter.replace_op(loop, [], list(map(result, loop.body.args, graph.yielded(loop.body))))
    erase_unused(block)


@dataclass(frozen=True)
class VectorizeLoopsPass(ModulePass):
    name = "vectorize-loops"
    opt_level: int = 2

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        found = list(blocks(program.main_block(op))) if self.opt_level > 1 else []
        # From the inside out, so that a loop around another may follow it.
        for block in reversed(found):
            for loop in [each for each in block.ops if isinstance(each, graph.WhileOp)]:
                if loop.parent and loop.trips is not None and loop.trips.data > 1:
                    _vectorize(loop, loop.trips.data, block)
