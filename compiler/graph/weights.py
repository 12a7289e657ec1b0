"""Stores each weight so that no program has to rearrange it.

Views, copies and narrowings of a weight are folded into it, unless that would store much more.

    %0 = graph.weight "w"() : tensor<8x4xf32>
    %1 = graph.view(%0) {access = <(i: 4, j: 8) -> (j, i)>}
      =>   %1 = graph.weight "w"() {access = <(i: 4, j: 8) -> (j, i)>} : tensor<4x8xf32>
"""

import math
from dataclasses import replace

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue, Use
from xdsl.rewriter import InsertPoint, Rewriter

from ttc.compiler import remarks
from ttc.compiler.graph import indexing
from ttc.compiler.graph.constants import is_ours
from ttc.compiler.planning import placement
from ttc.dialects import graph, program
from ttc.dialects.index import Access, of, unproven
from ttc.dialects.layout import BLOCK_FORMATS, DataFormat
from ttc.dialects.program import Caller
from ttc.hardware.formats import TILE
from ttc.runtime.layout import squeezed

# Of its right operand. It cuts off the rest, so unrounded weights shrink every layer's output.
_MATRIX_UNIT_BITS = 10
_SMALL_KERNEL = 1 << 20


def _folds(op: Operation) -> bool:
    if isinstance(op, graph.ViewOp):
        is_known = op.stays_inside and op.fills_with_zeros and not op.indices
        # Tiles of a vector that was split would be read a row at a time.
        splits = len(squeezed(graph.shape_of(op.source))) == 1 < len(op.access.data.domain)
        return is_known and (not splits or _only_multiplied(op.result))
    if isinstance(op, graph.MapOp) and op.fn.data == "convert":
        return (graph.dtype_of(op.args[0]), graph.dtype_of(op.result)) == ("f32", "bf16")
    return isinstance(op, graph.CopyOp)


def _is_kernel(op: Operation) -> bool:
    """Whether it spreads a weight out among zeros, for products."""
    pads = isinstance(op, graph.ViewOp) and bool(op.access.data.guard)
    return pads and _only_multiplied(op.results[0])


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
    folded.set(narrow=weight.narrow)
    folded.inherit(weight)
    Rewriter.insert_op(folded, InsertPoint.after(weight))
    Rewriter.replace_op(op, [], [folded.result])
    return folded


def is_matrix(use: Use) -> bool:
    """Whether contractions can take this operand as whole tiles, at once or through a view."""
    op, shape = use.operation, graph.shape_of(use.operation.operands[use.index])
    if isinstance(op, graph.ViewOp) and not (use.index or op.access.data.guard):
        access = op.access.data
        parts = [(part, size) for part, size in zip(access.index, shape, strict=True) if size > 1]
        return (
            len(parts) > 1
            and all(map(is_matrix, op.result.uses))
            and all(
                any(
                    (part - of(dim)).is_multiple_of(TILE)
                    and (dim.extent == size or not dim.extent % TILE)
                    for dim in access.domain[-2:]
                )
                for part, size in parts[-2:]
            )
        )
    if not isinstance(op, graph.ContractOp):
        return False
    letters = op.letters[use.index][-2:]
    free = [c for c in letters if c not in op.letters[1 - use.index]]
    summed = [c for c in letters if c in op.summed]
    return len(free) == len(summed) == 1 and min(shape[-2:]) >= TILE


def _only_multiplied(value: SSAValue) -> bool:
    return all(
        isinstance(op, graph.ContractOp)
        or (isinstance(op, graph.ViewOp | graph.CopyOp) and _only_multiplied(op.result))
        for op in (use.operation for use in value.uses)
    )


def _weights(main: Block) -> list[graph.WeightOp]:
    return [op for op in main.walk() if isinstance(op, graph.WeightOp)]


def fold(main: Block, compresses: bool) -> None:
    """A copy says that the weight is wanted just so, and folding ends there."""
    for weight in (weights := list(filter(is_ours, _weights(main)))):
        users = list(dict.fromkeys(use.operation for use in weight.result.uses))
        folding = [user for user in users if _folds(user) and _composes(weight, user)]
        # A weight that has other users is stored again, which only a block format repays.
        spares = len(folding) == len(users) or compresses
        room = max(_size(weight), _SMALL_KERNEL if all(map(_is_kernel, folding)) else 0)
        fits = spares and sum(map(_size, folding)) <= room
        for user in folding:
            is_copy = isinstance(user, graph.CopyOp)
            if (
                fits
                or is_copy
                or all(isinstance(u.operation, graph.CopyOp) for u in user.results[0].uses)
            ):
                folded = _folded(weight, user)
                if not is_copy:
                    weights.append(folded)
        if not weight.result.uses:
            Rewriter.erase_op(weight)


def are_compressed(main: Block, weight_dtype: str) -> bool:
    return bool(weight_dtype) or any(op.wanted for op in _weights(main))


def choose_formats(module: ModuleOp, weight_dtype: str) -> None:
    main = program.main_block(module)
    # An argument that is stored in a block format stays so if only products read it.
    for value, place in zip(main.args, Caller.of(module).places, strict=False):
        if place.value in BLOCK_FORMATS and value.uses and all(map(is_matrix, value.uses)):
            tensor = replace(placement.in_dram(value), block_format=place)
            Rewriter.replace_value_with_new_type(value, placement.type_of(tensor))
    for weight in _weights(main):
        format = (
            weight.wanted.data if weight.wanted else DataFormat.of_option(weight_dtype or "none")
        )
        if format in BLOCK_FORMATS and any(map(is_matrix, weight.result.uses)):
            block = weight.clone()
            block.set(format=format)
            Rewriter.insert_op(block, InsertPoint.after(weight))
            weight.result.replace_uses_with_if(block.result, is_matrix)
            for use in block.result.uses:
                remarks.add(
                    use.operation, f"its weight is stored as {format.replace('bfloat', 'bfp')}"
                )
        if not weight.result.uses:
            Rewriter.erase_op(weight)
        elif graph.dtype_of(weight.result) == "f32" and _only_multiplied(weight.result):
            weight.set(bits=_MATRIX_UNIT_BITS)
