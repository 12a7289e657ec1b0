"""Sends values through integer formats where the float ones would lose bits.

Expects nests as round-bf16 leaves them. The unpacker and the packer turn a bf16 NaN into infinity,
and a broadcast is a float addition. Leaves bf16 loaded and stored as ui32 wherever it is only
moved or its NaNs can show, and leaves only floats that feed arithmetic being broadcast.

    %0 = program.load(%x) : bf16             %0 = program.load(%x) : ui32
    %1 = program.transpose(%0) : bf16   =>   %1 = program.transpose(%0) : ui32
    program.store(%y, %1)                    program.store(%y, %1)
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass

from ttc.compiler.dispatch.builder import (
    Fields,
    Lanes,
    function_of,
    is_renaming,
    nests,
    number_of,
    source_of,
    upstream,
    watched,
)
from ttc.compiler.planning.placement import tensor_of
from ttc.dialects import elements, program
from ttc.dialects.program import field_of

# Under this exponent, any 23 bits are a normal f32 that adding zero leaves alone.
_EXPONENT = 0x4B000000
_HALF = 0xFFFF


def _moved_operands(op: Operation) -> Sequence[SSAValue]:
    if isinstance(op, program.BroadcastOp | program.TransposeOp) or is_renaming(op):
        return op.operands
    if isinstance(op, program.MapOp) and op.fn.data == "select":
        return op.args[1:]
    rounds = isinstance(op, program.MapOp) and field_of(op.result).dtype == "bf16"
    return op.operands if rounds else ()


def _is_data(value: SSAValue) -> bool:
    number = number_of(value)
    if number is not None:
        return math.isnan(number) or (math.copysign(1, number) < 0 and number == 0)
    return isinstance(value.owner, program.LoadOp) or function_of(value) == "bitcast"


class Keeper:
    def __init__(self, nest: program.NestOp, highest: bool) -> None:
        self.nest, self.highest = nest, highest
        self.fields = Fields(nest)
        self.halves: dict[SSAValue, SSAValue] = {}
        self.small: set[SSAValue] = set()
        """Values known to have only 16 bits."""
        self.watched: set[SSAValue] = set()
        self.moved: set[SSAValue] = set()

    def run(self) -> None:
        self.fields.rewrite(self._store_bits)
        self.watched = watched(self.nest)
        self.fields.rewrite(self._load_bits)
        ops = list(self.nest.body.ops)
        ends = [op.value for op in ops if isinstance(op, program.StoreOp) and not op.packs_bf16]
        ends += [value for op in ops for value in op.results if function_of(value) == "bitcast"]
        self.moved = upstream(ends, _moved_operands)
        self.fields.rewrite(self._broadcast_bits)

    def _store_bits(self, op: Operation) -> None:
        if not (isinstance(op, program.StoreOp) and op.packs_bf16):
            return
        if any(map(_is_data, upstream([op.value], _moved_operands))):
            op.operands[1] = self._half(op.value)
        elif self.highest:
            rounded = function_of(op.value) == "convert"
            value = op.value if rounded else self.fields.convert(op.value, "bf16")
            op.operands[1] = self._shifted(value)

    def _half(self, value: SSAValue) -> SSAValue:
        """The 16 bits of a value that is a bf16."""
        if value in self.halves:
            return self.halves[value]
        op, fn, fields = value.owner, function_of(value), self.fields
        if isinstance(op, program.LoadOp) and field_of(value).dtype == "bf16":
            half = self._load(op)
        elif isinstance(op, program.SplatOp):
            word = elements.to_bits(op.value.data, "f32")
            half = fields.splat(word >> 16, "ui32", field_of(value).lanes)
        elif fn == "convert" and isinstance(source_of(value).owner, program.LoadOp):
            is_bf16 = field_of(source_of(value)).dtype == "bf16"
            half = self._half(source_of(value)) if is_bf16 else self._shifted(value)
        elif isinstance(op, program.BroadcastOp | program.TransposeOp):
            half = fields.like(op, [self._half(op.source)], "ui32")
            self.small.add(half)
        elif isinstance(op, program.MapOp) and fn == "select":
            half = fields.map(fn, op.args[0], *map(self._half, op.args[1:]))
        else:
            half = self._shifted(value)
        self.halves[value] = half
        return half

    def _shifted(self, value: SSAValue) -> SSAValue:
        return self.fields.map("shr", self.fields.bitcast(value, "ui32"), 16)

    def _load(self, op: program.LoadOp) -> SSAValue:
        field = field_of(op.result)
        fill = op.fill and str(elements.to_bits(op.fill.data, "bf16"))
        return self.fields.add(
            program.LoadOp,
            op.operands,
            "ui32",
            field.axes,
            field.lanes,
            access=op.access,
            fill=fill,
        )

    def _load_bits(self, op: Operation) -> SSAValue | None:
        if not (is_renaming(op) and op.results[0] in self.watched):
            return None
        load = op.operands[0].owner
        if not isinstance(load, program.LoadOp) or field_of(load.result).dtype != "bf16":
            return None
        if tensor_of(load.tensor).block_format:
            return None
        return self.fields.bitcast(self.fields.map("shl", self._load(load), 16), "f32")

    def _broadcast_bits(self, op: Operation) -> SSAValue | None:
        if not isinstance(op, program.BroadcastOp):
            return None
        field, fields = field_of(op.result), self.fields
        if field.dtype in elements.FLOATS and op.result not in self.moved:
            return None
        word = fields.bitcast(op.source, "ui32")
        if field.dtype == "i1" or op.result in self.small:
            return fields.bitcast(self._spread(word, field.lanes), field.dtype)
        low = self._spread(fields.map("and", word, _HALF), field.lanes)
        high = self._spread(fields.map("shr", word, 16), field.lanes)
        return fields.bitcast(fields.map("or", fields.map("shl", high, 16), low), field.dtype)

    def _spread(self, half: SSAValue, lanes: Lanes) -> SSAValue:
        fields = self.fields
        number = fields.bitcast(fields.map("or", half, _EXPONENT), "f32")
        return fields.map("and", fields.bitcast(fields.fit(number, lanes), "ui32"), _HALF)


@dataclass(frozen=True)
class KeepBitsPass(ModulePass):
    name = "keep-bits"
    precision: str = "default"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for nest in nests(op, "tile"):
            Keeper(nest, self.precision == "highest").run()
