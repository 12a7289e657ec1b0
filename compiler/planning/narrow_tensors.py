"""Stores booleans, and the arguments, results and weights of 8 and 16 bits, in that many bits.

Expects launches of functions, as set-layouts leaves them. Leaves `narrow` in the layout of each
such tensor that is tiled, and that only the tile units make and read. One that is an index, is
updated in place or is carried by control flow keeps 32 bits.

    tensor<64x64xi1, #layout.tensor<order = tiled>>
      =>   tensor<64x64xi1, #layout.tensor<order = tiled, narrow = uint8>>
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from xdsl.context import Context
from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, OpResult, SSAValue
from xdsl.passes import ModulePass

from ttc.compiler.graph import indexing, units
from ttc.compiler.planning import placement
from ttc.compiler.planning.set_layouts import lay_out
from ttc.dialects import graph, program
from ttc.dialects.layout import Narrow, Ports
from ttc.dialects.program import LaunchOp


def _is_index(value: SSAValue) -> bool:
    return any(
        value in indexing.index_tensors(op)
        or (isinstance(op, graph.ViewOp) and _is_index(op.result))
        for op in (use.operation for use in value.uses)
    )


def _suits(op: Operation, position: int, functions: Mapping[str, func.FuncOp]) -> bool:
    """Whether the tile units make or read that result or operand of `op`, as a new tensor."""
    if not placement.is_out_of_place(op, position, functions):
        return False
    return not any(map(units.is_scalar, functions[op.program_name].body.ops))


def _may_be_narrow(value: SSAValue, functions: Mapping[str, func.FuncOp]) -> bool:
    if placement.tensor_of(value).layout != "tiled":
        return False
    is_given = not isinstance(value, OpResult) or isinstance(value.op, graph.WeightOp)
    if isinstance(value, OpResult) and not (is_given or _suits(value.op, value.index, functions)):
        return False
    for use in (use for use in value.uses if not isinstance(use.operation, func.ReturnOp)):
        if not _suits(op := use.operation, use.index, functions):
            return False
        assert isinstance(op, LaunchOp)
        if _is_index(functions[op.program_name].body.block.args[use.index]):
            return False
    return True


@dataclass(frozen=True)
class NarrowTensorsPass(ModulePass):
    name = "narrow-tensors"
    opt_level: int = 2

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        main, wanted = program.main_block(op), dict[SSAValue, Narrow]()
        for each in main.walk() if self.opt_level else ():
            wanted |= {v: Narrow.UINT8 for v in each.results if graph.dtype_of(v) == "i1"}
            if isinstance(each, graph.WeightOp) and each.narrow:
                wanted[each.result] = each.narrow.data
        # Where a value is several ports, the first type is its own, or else holds it as well.
        ports, types = [*main.args, *graph.yielded(main)], Ports.of(op).types
        given = dict(reversed([*zip(ports, types or [Narrow.NONE] * len(ports), strict=True)]))
        wanted |= given if self.opt_level else {}
        functions = {f.sym_name.data: f for f in op.ops if isinstance(f, func.FuncOp)}
        tensors = {
            value: replace(placement.tensor_of(value), narrow=str(narrow))
            for value, narrow in wanted.items()
            if narrow is not Narrow.NONE and _may_be_narrow(value, functions)
        }
        if tensors:
            lay_out(op, tensors)
