"""Drops what a loop carries and nothing needs, such as the counter of a known trip count.

Expects `@main` in the graph dialect. Leaves no op whose results are unused, unless it calls the
host, and no loop of one trip. Each dropped value saves a launch in every trip.

    %i, %x = graph.while(%zero, %start) {trips = 8}   =>   %x = graph.while(%start) {trips = 8}
"""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, BlockArgument, Operation, OpResult, SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import InsertPoint, Rewriter

from ttc.dialects import graph, program


def _needs(value: SSAValue) -> list[SSAValue]:
    owner = value.owner
    op = owner.parent_op() if isinstance(owner, Block) else owner
    if not isinstance(op, graph.WhileOp):
        return [] if isinstance(owner, Block) else _all_needs(owner)
    assert isinstance(value, BlockArgument | OpResult)
    position = value.index
    tests = [test for region in op.regions[:-1] for test in graph.yielded(region)]
    return [op.outputs[position], op.initial[position], graph.yielded(op.body)[position], *tests]


def _all_needs(op: Operation) -> list[SSAValue]:
    return [*op.operands, *(value for region in op.regions for value in graph.yielded(region))]


def _live(main: Block) -> set[SSAValue]:
    todo = list(graph.yielded(main))
    for op in main.walk():
        if graph.calls_host(op):
            todo += [*op.results, *_all_needs(op)]
    live: set[SSAValue] = set()
    while todo:
        if (value := todo.pop()) not in live:
            live.add(value)
            todo += _needs(value)
    return live


def _narrow(loop: graph.WhileOp, live: set[SSAValue]) -> graph.WhileOp:
    kept = [position for position, value in enumerate(loop.outputs) if value in live]
    last = loop.body.last_op
    assert last is not None
    last.operands = [last.operands[position] for position in kept]
    regions = [loop.detach_region(0) for _ in list(loop.regions)]
    for region in regions:
        _prune(region.block, live)
        for argument in [arg for arg in region.block.args if arg.index not in kept]:
            region.block.erase_arg(argument)
    initial = [loop.initial[position] for position in kept]
    narrow = graph.WhileOp.make(initial, [v.type for v in initial], regions, trips=loop.trips)
    narrow.location = loop.location
    Rewriter.insert_op(narrow, InsertPoint.before(loop))
    for position, value in zip(kept, narrow.outputs, strict=True):
        loop.outputs[position].replace_all_uses_with(value)
    Rewriter.erase_op(loop)
    return narrow


def _inline(loop: graph.WhileOp) -> None:
    last = loop.body.last_op
    assert last is not None
    Rewriter.inline_block(loop.body, InsertPoint.before(loop), loop.initial)
    Rewriter.replace_op(loop, [], last.operands)
    Rewriter.erase_op(last)


def _prune(block: Block, live: set[SSAValue]) -> None:
    for op in list(block.ops)[-2::-1]:
        if live.isdisjoint(op.results) and not graph.calls_host(op):
            block.erase_op(op)
        elif isinstance(op, graph.WhileOp):
            narrow = _narrow(op, live)
            if narrow.trips is not None and narrow.trips.data == 1:
                _inline(narrow)
        else:
            for region in op.regions:
                _prune(region.block, live)


@dataclass(frozen=True)
class PruneLoopsPass(ModulePass):
    name = "prune-loops"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        main = program.main_block(op)
        _prune(main, _live(main))
