"""Sends values through integer formats where the float ones would lose bits.

Expects dispatches as round-bf16 leaves them. The unpacker and the packer turn a bf16 NaN into
infinity, and a broadcast is a float addition. Leaves bf16 loaded and stored as ui32 wherever it is
only moved or its NaNs can show, and leaves only floats that feed arithmetic being broadcast.

    %0 = block.load(%x) : bf16             %0 = block.load(%x) : ui32
    %1 = block.transpose(%0) : bf16   =>   %1 = block.transpose(%0) : ui32
    block.store(%y, %1)                    block.store(%y, %1)
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass

from ttc.compiler.dispatch.builder import (
    Builder,
    TileDims,
    dispatches,
    function_of,
    is_renaming,
    number_of,
    source_of,
    upstream,
    watched,
)
from ttc.compiler.planning.placement import tensor_of
from ttc.dialects import block, elements
from ttc.dialects.block import tiles_of
from ttc.dialects.dispatch import DispatchOp, Unit

# Under this exponent, any 23 bits are a normal f32 that adding zero leaves alone.
EXPONENT = 0x4B000000  # Of 2^23, to which the low bits add whole numbers.
_HALF = 0xFFFF
_MOST_MAPS = 5


def _moved_operands(op: Operation) -> Sequence[SSAValue]:
    if isinstance(op, block.BroadcastOp | block.TransposeOp) or is_renaming(op):
        return op.operands
    if isinstance(op, block.MapOp) and op.fn.data == "select":
        return op.args[1:]
    rounds = isinstance(op, block.MapOp) and tiles_of(op.result).dtype == "bf16"
    return op.operands if rounds else ()


def _is_data(value: SSAValue) -> bool:
    number = number_of(value)
    if number is not None:
        return math.isnan(number) or (math.copysign(1, number) < 0 and number == 0)
    return isinstance(value.owner, block.LoadOp) or function_of(value) == "bitcast"


def _has_bits(op: object) -> bool:
    """Whether it loads bf16 that is stored as such."""
    is_bf16 = isinstance(op, block.LoadOp) and tiles_of(op.result).dtype == "bf16"
    return is_bf16 and isinstance(op, block.LoadOp) and not tensor_of(op.tensor).block_format


def _mask_of(value: SSAValue) -> float | None:
    """That of `x & mask`, if it leaves only bits that lie under the exponent."""
    op = value.owner
    mask = number_of(op.args[1]) if isinstance(op, block.MapOp) and op.fn.data == "and" else None
    return mask if mask is not None and 0 <= mask < 1 << 23 else None


class KeepBits:
    def __init__(self, dispatch: DispatchOp, highest: bool) -> None:
        self.dispatch, self.highest = dispatch, highest
        self.build = Builder(dispatch)
        self.halves: dict[SSAValue, SSAValue] = {}
        self.small: set[SSAValue] = set()
        """Values known to have only 16 bits."""
        self.watched: set[SSAValue] = set()
        self.moved: set[SSAValue] = set()

    def run(self) -> None:
        self.build.rewrite(self._store_bits)
        self.watched = watched(self.dispatch)
        self.build.rewrite(self._load_bits)
        ops = list(self.dispatch.body.ops)
        ends = [op.value for op in ops if isinstance(op, block.StoreOp) and not op.packs_bf16]
        ends += [value for op in ops for value in op.results if function_of(value) == "bitcast"]
        self.moved = upstream(ends, _moved_operands)
        self.build.rewrite(self._broadcast_bits)

    def _store_bits(self, op: Operation) -> None:
        if not (isinstance(op, block.StoreOp) and op.packs_bf16):
            return
        if op.ends_in_bf16 or tensor_of(op.tensor).block_format:
            return
        if any(map(_is_data, upstream([op.value], _moved_operands))):
            op.operands[1] = self._half(op.value)
        elif self.highest:
            rounded = function_of(op.value) == "convert"
            value = op.value if rounded else self.build.convert(op.value, "bf16")
            op.operands[1] = self._shifted(value)

    def _half(self, value: SSAValue) -> SSAValue:
        """The 16 bits of a value that is a bf16."""
        if value in self.halves:
            return self.halves[value]
        op, fn, build = value.owner, function_of(value), self.build
        if _has_bits(op):
            assert isinstance(op, block.LoadOp)
            half = self._load(op)
        elif isinstance(op, block.SplatOp):
            word = elements.to_bits(op.value.data, "f32")
            half = build.splat(word >> 16, "ui32", tiles_of(value).dims)
        elif fn == "convert" and isinstance(source_of(value).owner, block.LoadOp):
            half = (
                self._half(source_of(value))
                if _has_bits(source_of(value).owner)
                else self._shifted(value)
            )
        elif isinstance(op, block.BroadcastOp | block.TransposeOp):
            half = build.like(op, [self._half(op.source)], "ui32")
            self.small.add(half)
        elif isinstance(op, block.MapOp) and fn == "select":
            half = build.map(fn, op.args[0], *map(self._half, op.args[1:]))
        else:
            half = self._shifted(value)
        self.halves[value] = half
        return half

    def _shifted(self, value: SSAValue) -> SSAValue:
        return self.build.map("shr", self.build.bitcast(value, "ui32"), 16)

    def _load(self, op: block.LoadOp) -> SSAValue:
        tiles = tiles_of(op.result)
        fill = op.fill and str(elements.to_bits(op.fill.data, "bf16"))
        return self.build.add(
            block.LoadOp,
            op.operands,
            "ui32",
            tiles.axes,
            tiles.dims,
            access=op.access,
            fill=fill,
        )

    def _load_bits(self, op: Operation) -> SSAValue | None:
        if not (is_renaming(op) and op.results[0] in self.watched):
            return None
        load = op.operands[0].owner
        if not (isinstance(load, block.LoadOp) and _has_bits(load)):
            return None
        return self.build.bitcast(self.build.map("shl", self._load(load), 16), "f32")

    def _broadcast_bits(self, op: Operation) -> SSAValue | None:
        if not isinstance(op, block.BroadcastOp):
            return None
        tiles, build = tiles_of(op.result), self.build
        if tiles.dtype in elements.FLOATS and op.result not in self.moved:
            return None
        if tiles.dtype not in elements.FLOATS and (filled := self._filled(op.source, tiles.dims)):
            return filled
        word = build.bitcast(op.source, "ui32")
        if (mask := _mask_of(op.source)) is not None:
            spread = self._spread(word, tiles.dims, is_masked=False)
            return build.bitcast(build.map("and", spread, mask), tiles.dtype)
        if tiles.dtype == "i1" or op.result in self.small:
            return build.bitcast(self._spread(word, tiles.dims), tiles.dtype)
        low = self._spread(build.map("and", word, _HALF), tiles.dims)
        high = self._spread(build.map("shr", word, 16), tiles.dims, is_masked=False)
        return build.bitcast(build.map("or", build.map("shl", high, 16), low), tiles.dtype)

    def _filled(self, value: SSAValue, dims: TileDims, depth: int = _MOST_MAPS) -> SSAValue | None:
        """An integer that comes of single elements, from loads that fill a tile with those."""
        op, tiles, build = value.owner, tiles_of(value), self.build
        if tiles.dims or tiles.dtype in elements.FLOATS or not depth:
            return None
        if isinstance(op, block.LoadOp | block.SplatOp):
            return build.add(type(op), op.operands, tiles.dtype, tiles.axes, dims, **op.properties)
        if not isinstance(op, block.MapOp):
            return None
        args = [found for arg in op.args if (found := self._filled(arg, dims, depth - 1))]
        if len(args) < len(op.args):
            return None
        return build.add(block.MapOp, args, tiles.dtype, tiles.axes, dims, **op.properties)

    def _spread(self, half: SSAValue, dims: TileDims, is_masked: bool = True) -> SSAValue:
        build = self.build
        number = build.bitcast(build.map("or", half, EXPONENT), "f32")
        word = build.bitcast(build.fit(number, dims), "ui32")
        return build.map("and", word, _HALF) if is_masked else word


@dataclass(frozen=True)
class KeepBitsPass(ModulePass):
    name = "keep-bits"
    precision: str = "default"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for dispatch in dispatches(op, Unit.TILE):
            KeepBits(dispatch, self.precision == "highest").run()
