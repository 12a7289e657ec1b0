"""Scales a matrix product's operand instead of its result, where that is much the smaller.

Expects dispatches as guard-math leaves them. Leaves attention scaling its queries, not its scores,
which then go from the matrix unit straight to their maximum. Only what reaches bf16 is changed.

A power of two changes no bit, unless it makes an element denormal. Any other scale leaves more bits
than the matrix unit keeps, and so moves only if the source has the product in bf16, at a fidelity
that loses more, or at fast precision.

    mul(contract(q, k), 0.125)   =>   contract(pack(mul(q, 0.125)), k)
"""

import math
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass

from ttc.compiler.dispatch.builder import (
    Builder,
    dispatches,
    number_of,
    precise,
    source_of,
    upstream,
)
from ttc.dialects import block
from ttc.dialects.block import tiles_of
from ttc.dialects.dispatch import DispatchOp, Unit
from ttc.hardware.formats import EXACT_PHASES, FIDELITIES

# The operand keeps its range under a scale that is not extreme.
_SCALES = (2.0**-16, 1.0)


class HoistScale:
    def __init__(self, dispatch: DispatchOp, lossy: bool) -> None:
        self.build, self.precise, self.lossy = Builder(dispatch), precise(dispatch), lossy
        reduced = [op.source for op in dispatch.body.ops if isinstance(op, block.ReduceAcrossOp)]
        self.reduced = upstream(reduced, lambda op: op.operands)
        """A core takes whole rows of these, so it scales each row of the operand once."""

    def visit(self, op: Operation) -> SSAValue | None:
        if not isinstance(op, block.MapOp) or op.fn.data != "mul":
            return None
        value, scale = sorted(op.args, key=lambda arg: number_of(arg) is not None)
        number, product = number_of(scale), value.owner
        if number is None or not _SCALES[0] <= number <= _SCALES[1] or not value.has_one_use():
            return None
        if not isinstance(product, block.ContractOp) or value in self.precise:
            return None
        if value not in self.reduced or 2 * self._tiles(product.lhs) > self._tiles(value):
            return None
        exact = math.frexp(number)[0] == 0.5
        if not (exact or self.lossy or op.accuracy or product.accuracy):
            return None
        build, lhs = self.build, tiles_of(product.lhs)
        source = (
            source_of(product.lhs) if isinstance(product.lhs.owner, block.PackOp) else product.lhs
        )
        scaled = build.map("mul", build.convert(source, "f32"), number)
        dtype = lhs.dtype if exact else "f32"
        packed = build.add(block.PackOp, [scaled], dtype, lhs.axes, lhs.dims)
        return build.like(product, [packed, product.rhs], "f32")

    def _tiles(self, value: SSAValue) -> int:
        sizes = (self.build.tiling[axis] for axis in tiles_of(value).axes)
        return math.prod(-(-extent // tile_size) for extent, tile_size in sizes)


@dataclass(frozen=True)
class HoistScalePass(ModulePass):
    name = "hoist-scale"
    opt_level: int = 2
    precision: str = "default"
    fidelity: str = "hifi4"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        lossy = self.precision == "fast" or FIDELITIES[self.fidelity] < EXACT_PHASES
        for dispatch in dispatches(op, Unit.TILE) if self.opt_level else ():
            rewrite = HoistScale(dispatch, lossy)
            rewrite.build.rewrite(rewrite.visit)
