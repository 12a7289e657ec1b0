"""Stores in block float the bf16 tensors that pass between launches, if the user allows that.

Expects launches of dispatches whose values are final. Leaves a `block_format` in the layout of each
such tensor that only moves in whole tiles, and only for arithmetic. Its rows must end where a block
does, since padding would share an exponent with real elements. Vectors and f32 keep their width,
and so do what a mask has filled with large numbers, and scores on their way to an `exp`: a masked
element would leave no bits to its neighbours.
A collective passes the blocks on, so its links carry about half as much.

    tensor<64x64xbf16, #layout.tensor<order = tiled>>
      =>   tensor<64x64xbf16, #layout.tensor<order = tiled, block_format = bfloat8_b>>
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.passes import ModulePass

from ttc.compiler import remarks
from ttc.compiler.codegen import transfers
from ttc.compiler.dispatch.builder import function_of, number_of, upstream
from ttc.compiler.planning import placement
from ttc.compiler.planning.set_layouts import lay_out
from ttc.dialects import block, elements, program
from ttc.dialects.dispatch import DispatchOp, Unit, variants
from ttc.dialects.graph import CollectiveOp
from ttc.dialects.layout import DataFormat
from ttc.dialects.program import LaunchOp
from ttc.hardware.formats import FACE
from ttc.runtime.layout import squeezed
from ttc.runtime.model import Tensor

Variants = Mapping[str, Sequence[DispatchOp]]
Body = tuple[Block, Mapping[SSAValue, SSAValue]]
"""That of a launch's dispatch, and the tensor that each of its arguments stands for."""
_LEAST_FILL = 9984  # BERT's 10,000 in bf16.


def _moves_whole_tiles(op: Operation, dispatch: DispatchOp) -> bool:
    if not isinstance(op, block.LoadOp | block.StoreOp) or op.access.data.guard:
        return False
    value = op.result if isinstance(op, block.LoadOp) else op.value
    is_number = block.tiles_of(value).dtype != "ui32" and dispatch.unit.data is Unit.TILE
    return is_number and transfers.of_op(op, dispatch.tiling).mode == "tile"


def _suits(op: object, position: int, dispatches: Variants) -> bool:
    """Whether the tensor at that position among those of the launch `op` may be in blocks."""
    return placement.is_out_of_place(op, position, dispatches) and all(
        _moves_whole_tiles(use.operation, dispatch)
        for dispatch in dispatches[op.program_name]
        for use in dispatch.body.block.args[position].uses
    )


def _with_moved(value: SSAValue) -> list[SSAValue]:
    """It, and what collectives make of its pages."""
    values = [value]
    for each in values:
        values += [u.operation.result for u in each.uses if isinstance(u.operation, CollectiveOp)]
    return values


def _may_be_read_compressed(value: SSAValue, dispatches: Variants) -> bool:
    tensor = placement.tensor_of(value)
    if (tensor.dtype, tensor.layout) != ("bf16", "tiled") or squeezed(tensor.shape)[-1] % FACE:
        return False
    uses = (use for use in value.uses if not isinstance(use.operation, CollectiveOp))
    return all(_suits(use.operation, use.index, dispatches) for use in uses)


def _body(launch: LaunchOp, dispatches: Variants) -> Body:
    body = dispatches[launch.program_name][0].body.block
    return body, dict(zip(body.args, placement.tensors_of(launch), strict=True))


def _scores(bodies: Sequence[Body]) -> set[SSAValue]:
    """The tensors that reach an `exp` with no product of matrices on the way."""

    def operands(op: Operation) -> Sequence[SSAValue]:
        return () if isinstance(op, block.ContractOp) else op.operands

    found: set[SSAValue] = set()
    for body, tensors in reversed(bodies):
        ends = [value for op in body.ops for value in op.results if function_of(value) == "exp"]
        for store in (op for op in body.ops if isinstance(op, block.StoreOp)):
            if found.intersection(_with_moved(tensors[store.tensor])):
                ends.append(store.value)
        sources = (value.owner for value in upstream(ends, operands))
        found.update(tensors[op.tensor] for op in sources if isinstance(op, block.LoadOp))
    return found


def _fills(op: Operation) -> bool:
    """Whether it hides elements behind a large number, as `where` or `(1 - mask) * -1e9` does."""
    may_fill = isinstance(op, block.MaskOp) or function_of(op.results[0]) in ("select", "mul")
    return may_fill and any(abs(number_of(each) or 0) >= _LEAST_FILL for each in op.operands)


def _masked(bodies: Sequence[Body]) -> set[SSAValue]:
    """The tensors that follow from such a fill, with no reduction or `exp` on the way."""
    found: set[SSAValue] = set()
    for body, tensors in bodies:
        masked = {argument for argument, tensor in tensors.items() if tensor in found}
        for op in body.ops:
            if isinstance(op, block.StoreOp) and op.value in masked:
                found.update(_with_moved(tensors[op.tensor]))
            elif op.results and block.tiles_of(value := op.results[0]).dtype in elements.FLOATS:
                ends = isinstance(op, block.Reduction) or function_of(value) == "exp"
                if not ends and (_fills(op) or masked.intersection(op.operands)):
                    masked.add(value)
    return found


def _may_be_compressed(value: SSAValue, launch: LaunchOp, dispatches: Variants) -> bool:
    is_read_so = all(_may_be_read_compressed(each, dispatches) for each in _with_moved(value))
    return is_read_so and _suits(launch, placement.tensors_of(launch).index(value), dispatches)


@dataclass(frozen=True)
class CompressActivationsPass(ModulePass):
    name = "compress-activations"
    activation_dtype: str = ""

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        if not self.activation_dtype:
            return
        format, dispatches = str(DataFormat.of_option(self.activation_dtype)), variants(op)
        tensors: dict[SSAValue, Tensor] = {}
        launches = [each for each in program.main_block(op).walk() if isinstance(each, LaunchOp)]
        bodies = [_body(each, dispatches) for each in launches if each.program_name in dispatches]
        kept = _scores(bodies) | _masked(bodies)
        for launch in launches:
            for value in launch.outputs[launch.overwritten :]:
                values = _with_moved(value)
                if kept.isdisjoint(values) and _may_be_compressed(value, launch, dispatches):
                    for each in values:
                        tensors[each] = replace(placement.tensor_of(each), block_format=format)
                    remarks.add(
                        launch.program_name, f"a result is stored as {self.activation_dtype}"
                    )
        if tensors:
            lay_out(op, tensors)
