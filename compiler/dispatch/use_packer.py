"""Leaves a final relu to the packer, which clamps for nothing as it writes.

Expects dispatches as skip-masked leaves them. Leaves `relu` on each store that makes bf16 of
one, and a `ceiling` where a minimum with a positive bf16 goes with it. The bf16 operand of a
product gets it too.

    %1 = block.map "relu"(%0)
    block.store(%y, %1)         =>   block.store(%y, %0) {relu}
"""

from dataclasses import dataclass
from itertools import permutations

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue
from xdsl.passes import ModulePass

from ttc.compiler.dispatch.builder import dispatches, function_of, number_of, source_of
from ttc.dialects import block, elements
from ttc.dialects.dispatch import Unit
from ttc.dialects.syntax import erase_unused


def _capped(value: SSAValue) -> tuple[SSAValue, int | None]:
    """The `x` of `min(x, c)`, and the bits of `c`, if that is a positive bf16."""
    if function_of(value) == "min" and isinstance(op := value.owner, block.MapOp):
        for x, constant in permutations(op.args):
            if (
                isinstance(splat := constant.owner, block.SplatOp)
                and (number_of(constant) or 0) > 0
            ):
                bits, rest = divmod(elements.to_word(splat.value.data, "f32"), 1 << 16)
                return (value, None) if rest else (x, bits)
    return value, None


def _clamp(store: block.StoreOp) -> None:
    value, ceiling = _capped(store.value)
    if function_of(value) == "relu":
        value = source_of(value)
        store.operands[1], ceiling = (value, ceiling) if ceiling else _capped(value)
        store.set(relu=True, ceiling=ceiling)


@dataclass(frozen=True)
class UsePackerPass(ModulePass):
    name = "use-packer"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for dispatch in dispatches(op, Unit.TILE):
            for store in (inner for inner in dispatch.body.ops if isinstance(inner, block.StoreOp)):
                if store.packs_bf16:
                    _clamp(store)
            for pack in (inner for inner in dispatch.body.ops if isinstance(inner, block.PackOp)):
                feeds = all(isinstance(use.operation, block.ContractOp) for use in pack.result.uses)
                is_bf16 = block.tiles_of(pack.result).dtype == "bf16"
                if feeds and is_bf16 and function_of(pack.source) == "relu":
                    pack.operands[0] = source_of(pack.source)
                    pack.set(relu=True)
            erase_unused(dispatch.body.block)
