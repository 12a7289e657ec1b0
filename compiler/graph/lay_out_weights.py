"""Decides how each constant is stored, so that no program has to rearrange it.

Expects `@main` in the graph dialect. Leaves views and narrowings of a weight folded into it, unless
that would store much more, and with `weight_dtype`, a block format on each that feeds the matrix
unit.

    %0 = graph.weight "w"() : tensor<8x4xf32>
    %1 = graph.view(%0) {access = <(i: 4, j: 8) -> (j, i)>}
      =>   %1 = graph.weight "w"() {access = <(i: 4, j: 8) -> (j, i)>} : tensor<4x8xf32>
"""

import math
from dataclasses import dataclass, replace

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, Use
from xdsl.passes import ModulePass
from xdsl.rewriter import InsertPoint, Rewriter

from ttc.compiler import remarks
from ttc.compiler.graph import indexing
from ttc.compiler.planning import placement
from ttc.dialects import graph, program
from ttc.dialects.index import Access, unproven, within
from ttc.dialects.layout import BLOCK_FORMATS, DataFormat
from ttc.dialects.program import Caller
from ttc.hardware.formats import TILE

# Of its right operand. It cuts off the rest, so unrounded weights shrink every layer's output.
_MATRIX_UNIT_BITS = 10
_SMALL_KERNEL = 1 << 20


def _folds(op: Operation) -> bool:
    if isinstance(op, graph.ViewOp):
        access = op.access.data
        inside = set(within(access.index, graph.shape_of(op.source))) <= set(access.guard)
        zeros = not access.guard or (op.fill is not None and op.fill.data in ("0", "0.0"))
        return inside and zeros and not op.indices
    if isinstance(op, graph.MapOp) and op.fn.data == "convert":
        return (graph.dtype_of(op.args[0]), graph.dtype_of(op.result)) == ("f32", "bf16")
    return False


def _is_kernel(op: Operation) -> bool:
    """Whether it spreads a weight out among zeros, for products."""
    pads = isinstance(op, graph.ViewOp) and bool(op.access.data.guard)
    return pads and all(isinstance(u.operation, graph.ContractOp) for u in op.results[0].uses)


def _size(op: Operation) -> int:
    return math.prod(graph.shape_of(op.results[0]))


def _composed(weight: graph.WeightOp, op: Operation) -> Access | None:
    access = weight.access.data if weight.access else None
    if not isinstance(op, graph.ViewOp):
        return access
    view = op.access.data
    index, guard = access.at(view.index) if access else (view.index, ())
    return Access(view.domain, index, unproven(view.guard + guard))


def _composes(weight: graph.WeightOp, op: Operation) -> bool:
    access = _composed(weight, op)
    return access is None or weight.access is None or indexing.is_manageable(access.exprs)


def _folded(weight: graph.WeightOp, op: Operation) -> graph.WeightOp:
    folded = graph.WeightOp.make((), op.result_types, key=weight.key, access=_composed(weight, op))
    Rewriter.insert_op(folded, InsertPoint.after(weight))
    Rewriter.replace_op(op, [], [folded.result])
    return folded


def _is_matrix(use: Use) -> bool:
    """Whether a contraction can take this operand as whole tiles."""
    op = use.operation
    if not isinstance(op, graph.ContractOp):
        return False
    letters, shape = op.letters[use.index][-2:], graph.shape_of(op.operands[use.index])
    free = [c for c in letters if c not in op.letters[1 - use.index]]
    summed = [c for c in letters if c in op.summed]
    return len(free) == len(summed) == 1 and min(shape[-2:]) >= TILE


@dataclass(frozen=True)
class LayOutWeightsPass(ModulePass):
    name = "lay-out-weights"
    opt_level: int = 2
    weight_dtype: str = ""

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        self._keep_formats(op)
        weights = [o for o in program.main_block(op).walk() if isinstance(o, graph.WeightOp)]
        for weight in weights:
            users = list(dict.fromkeys(use.operation for use in weight.result.uses))
            folding = [user for user in users if _folds(user) and _composes(weight, user)]
            # A weight that has other users is stored again, which only a block format repays.
            spares = len(folding) == len(users) or self.weight_dtype
            room = max(_size(weight), _SMALL_KERNEL * all(map(_is_kernel, folding)))
            if self.opt_level and spares and sum(map(_size, folding)) <= room:
                weights += [_folded(weight, user) for user in folding]
            if self.weight_dtype and any(map(_is_matrix, weight.result.uses)):
                self._compress(weight)
            products = all(isinstance(u.operation, graph.ContractOp) for u in weight.result.uses)
            if products and graph.dtype_of(weight.result) == "f32":
                weight.set(bits=_MATRIX_UNIT_BITS)
            if not weight.result.uses:
                Rewriter.erase_op(weight)

    def _keep_formats(self, module: ModuleOp) -> None:
        """An argument that is stored in a block format stays so if only products read it."""
        arguments = program.main_block(module).args
        for value, place in zip(arguments, Caller.of(module).places, strict=False):
            if place.value in BLOCK_FORMATS and value.uses and all(map(_is_matrix, value.uses)):
                tensor = replace(placement.in_dram(value), block_format=place)
                Rewriter.replace_value_with_new_type(value, placement.type_of(tensor))

    def _compress(self, weight: graph.WeightOp) -> None:
        block = weight.clone()
        block.set(format=DataFormat(self.weight_dtype.replace("bfp", "bfloat")))
        Rewriter.insert_op(block, InsertPoint.after(weight))
        weight.result.replace_uses_with_if(block.result, _is_matrix)
        for use in block.result.uses:
            remarks.add(use.operation, f"its weight is stored as {self.weight_dtype}")
