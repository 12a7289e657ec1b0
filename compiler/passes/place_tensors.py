"""Gives each tensor in memory its layout.

Expects launches, as insert-copies leaves them. Leaves a layout in the type of every tensor of
`@main` and of every program's arguments and results.

    tensor<64x64xf32>   =>   tensor<64x64xf32, "tiled">
    tensor<4096x3xf32>  =>   tensor<4096x3xf32, "row_major">
"""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects import func
from xdsl.dialects.builtin import FunctionType, ModuleOp
from xdsl.ir import Attribute, SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import Rewriter

from ttc.dialects import graph, program
from ttc.runtime.layout import default_layout


def _placed(value: SSAValue) -> Attribute:
    shape = graph.shape_of(value)
    return graph.tensor_type(shape, graph.dtype_of(value), default_layout(shape))


@dataclass(frozen=True)
class PlaceTensorsPass(ModulePass):
    name = "place-tensors"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        values: list[SSAValue] = []
        for inner in program.main_block(op).walk():
            values += inner.results
            values += [arg for region in inner.regions for arg in region.block.args]
        functions = [function for function in op.ops if isinstance(function, func.FuncOp)]
        for function in functions:
            values += [*function.body.block.args, *graph.yielded(function.body)]
        for value in dict.fromkeys(values):
            Rewriter.replace_value_with_new_type(value, _placed(value))
        for function in functions:
            results = [value.type for value in graph.yielded(function.body)]
            function.function_type = FunctionType.from_lists(function.body.block.arg_types, results)
