"""Repeats the launches of a short loop body, and works out its counters ahead of time.

Expects launches, as insert-copies leaves them. Leaves no loop of a known count whose few launches
include one that only counts, or are so small that they could be a pipeline. The trips share
their programs, and what they pass on can be in L1.

    graph.while(%zero, %x) {trips = 2} {           %0 = program.launch @step(%zero, %x)
      %0 = program.launch @step(%i, %y)       =>   %one = graph.constant "1"()
      %1 = program.launch @add(%i)                 %1 = program.launch @step(%one, %0)
    }
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import InsertPoint, Rewriter

from ttc.compiler import remarks
from ttc.compiler.graph import evaluate
from ttc.compiler.graph.insert_copies import is_copy
from ttc.dialects import elements, graph, program
from ttc.dialects.program import LaunchOp
from ttc.dialects.syntax import erase_unused

_SHORT_BODY = 12  # In a longer one, a launch more is of no account.
_MOST_LAUNCHES = 2048
_MOST_STEPS = 512  # Each takes a few milliseconds to compile.
_SMALL_RESULT = 1 << 18

Functions = Mapping[str, func.FuncOp]


def _counts(op: Operation, functions: Functions) -> bool:
    """Whether it launches arithmetic on single integers, which is exact."""
    if not isinstance(op, LaunchOp) or op.program_name not in functions:
        return False
    values = (
        v for each in functions[op.program_name].body.ops for v in (*each.operands, *each.results)
    )
    is_exact = all(
        not graph.shape_of(v) and graph.dtype_of(v) not in elements.FLOATS for v in values
    )
    return is_exact and not op.overwritten and not is_copy(op.program_name)


def _is_overwritten(value: SSAValue) -> bool:
    """Whether it may be, and so must be a launch's own."""
    return any(
        use.index < op.overwritten
        if isinstance(op := use.operation, LaunchOp)
        else bool(op.regions)
        for use in value.uses
    )


def _fold(op: LaunchOp, function: func.FuncOp) -> None:
    known = [value.owner for value in op.inputs if isinstance(value.owner, graph.ConstantOp)]
    if len(known) < len(op.inputs) or any(map(_is_overwritten, op.outputs)):
        return
    results = evaluate.evaluate(function.body, [evaluate.execute(each, [])[0] for each in known])
    pairs = zip(results, op.result_types, strict=True)
    constants = [graph.ConstantOp.make((), [type], value=str(int(x))) for x, type in pairs]
    Rewriter.replace_op(op, constants, [constant.result for constant in constants])


def _is_small(op: LaunchOp, functions: Functions) -> bool:
    sizes = (math.prod(graph.shape_of(value)) for value in op.results[op.overwritten :])
    return op.program_name in functions and max(sizes, default=0) <= _SMALL_RESULT


def _unroll(loop: graph.WhileOp, functions: Functions, spatial: bool) -> None:
    *body, last = loop.body.ops
    launches = [op for op in body if isinstance(op, LaunchOp)]
    collectives = sum(isinstance(op, graph.CollectiveOp) for op in body) if spatial else 0
    if loop.trips is None or len(launches) + collectives < len(body):
        return
    if len(body) > _SHORT_BODY or (count := len(body) * loop.trips.data) > _MOST_LAUNCHES:
        return
    if any(_counts(op, functions) for op in body):
        remarks.add(loop, "unrolled, because its counter would take a launch in each trip")
    elif spatial and count <= _MOST_STEPS and all(_is_small(op, functions) for op in launches):
        remarks.add(loop, "unrolled, so that its trips can share a launch")
    else:
        return
    carried, made = list(loop.initial), list[Operation]()
    for _ in range(loop.trips.data):
        values = dict[SSAValue, SSAValue](zip(loop.body.args, carried, strict=True))
        made += [op.clone(values) for op in body]
        carried = [values.get(value, value) for value in last.operands]
    Rewriter.insert_op(made, InsertPoint.before(loop))
    Rewriter.replace_op(loop, [], carried)
    for op in made:
        if isinstance(op, LaunchOp) and _counts(op, functions):
            _fold(op, functions[op.program_name])


@dataclass(frozen=True)
class UnrollLoopsPass(ModulePass):
    name = "unroll-loops"
    opt_level: int = 2
    spatial: bool = True

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        main = program.main_block(op)
        # Unrolling a loop within another would leave its constants to be overwritten there.
        loops = [each for each in main.ops if isinstance(each, graph.WhileOp)]
        if self.opt_level < 2 or not loops:
            return
        functions = {f.sym_name.data: f for f in op.ops if isinstance(f, func.FuncOp)}
        for loop in loops:
            _unroll(loop, functions, self.spatial)
        erase_unused(main)
        used = {each.program_name for each in main.walk() if isinstance(each, LaunchOp)}
        for name in functions.keys() - used - {"main"}:
            Rewriter.erase_op(functions[name])
