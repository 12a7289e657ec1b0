"""Lowers `block.stage`."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager

from xdsl.dialects.builtin import i32
from xdsl.ir import Operation, SSAValue

from ttc.compiler.codegen import exchanges
from ttc.compiler.codegen.bounds import somewhere
from ttc.compiler.codegen.code import Code
from ttc.compiler.codegen.skipping import or_first
from ttc.compiler.dispatch import sfpu
from ttc.compiler.dispatch.builder import is_renaming, number_of
from ttc.dialects import block, calls, cb, elements, tile
from ttc.dialects.block import tiles_of
from ttc.dialects.calls import Arg, as_expr
from ttc.dialects.index import Expr, var
from ttc.dialects.syntax import require

_NEGATIVE_ZERO = 0x80000000
_POOLS = {"add": "PoolType::SUM", "max": "PoolType::MAX", "min": "PoolType::MIN"}
_LEAVES = (cb.UnpackOp, block.SplatOp, block.FillOp)
"""These take no slot until they are used, and are made again for each use."""

Point = Mapping[str, Expr]
"""A step within the block, for each axis."""


def _is_alias(op: Operation) -> bool:
    return isinstance(op, block.PackOp) or is_renaming(op)


def _drops_upper_half(op: Operation) -> bool:
    return isinstance(op, block.MapOp) and op.fn.data == "shl" and number_of(op.args[1]) == 16


def maker(value: SSAValue) -> Operation:
    """The op that gives `value` its bits."""
    op = value.owner
    assert isinstance(op, Operation)
    return maker(op.operands[0]) if _is_alias(op) else op


def sources(op: Operation) -> list[Operation]:
    return [maker(value) for value in op.operands if isinstance(value.type, block.TilesType)]


def computes(op: Operation) -> bool:
    return not (isinstance(op, (*_LEAVES, block.NeededOp)) or _is_alias(op))


class LowerStage:
    def __init__(self, code: Code, op: block.StageOp) -> None:
        self.code, self.op, self.reduction = code, op, op.reduction
        self.steps = dict(zip(op.sizes, op.body.block.args, strict=True))
        self.ops = list(filter(computes, op.body.ops))
        self.users: dict[Operation, list[Operation]] = {}
        for user in self.ops:
            for source in sources(user):
                self.users.setdefault(source, []).append(user)
        self.kept, self.reserved = op.kept, set[cb.PackOp]()
        self.over = {axis: size for axis, size in op.sizes.items() if axis not in self.kept}

    def write(self, dst_tiles: int) -> None:
        if isinstance(self.ops[0], block.ExchangeOp):
            self._exchange(self.ops[0])
            return
        with self.tiles(self.kept) as point, self._registers(point) as registers:
            done = 0
            if isinstance(op := self.reduction, block.DstReduction):
                done = self.ops.index(op) + 1
                registers.keep(op, self._reduce(op, registers))
            registers.compute(self.ops[done:])

    @contextmanager
    def tiles(self, sizes: Mapping[str, int], strides: Mapping[str, int] = {}) -> Iterator[Point]:
        """Loops that take `strides` steps at a time, unless none of those is needed."""
        counts = {axis: size // strides.get(axis, 1) for axis, size in sizes.items()}
        with self.code.tiles(counts) as trips:
            point = {axis: trip * strides.get(axis, 1) for axis, trip in trips.items()}
            conditions = []
            for op in self.op.body.ops:
                if isinstance(op, block.NeededOp) and op.axis and (axis := op.axis.data) in sizes:
                    span = {axis: point[axis] + var(axis, strides.get(axis, 1))}
                    some = somewhere([self.at(arg, span) for arg in op.args], [axis])
                    conditions += or_first(some, trips[axis])
            with self._or_zeros(conditions, point), self.code.when(conditions):
                yield point

    @contextmanager
    def _or_zeros(self, conditions: Sequence[Expr], point: Point) -> Iterator[None]:
        """A store takes a tile whether or not the conditions hold."""
        packs = (op for op in self.ops if isinstance(op, cb.PackOp) and op.pushes)
        stores = list(packs) if conditions and not self.reduction else []
        for op in stores:
            self.code.call("cb_reserve_back", op.buffer.result, 1)
        self.reserved.update(stores)
        yield
        if stores:
            with self.code.when(conditions, holds=False), self._registers(point) as registers:
                zeros = registers.fill(0)
                registers.packs += [(zeros, op, point) for op in stores]
        for op in stores:
            self.code.call("cb_push_back", op.buffer.result, 1)

    def at(self, expr: Expr, point: Point) -> Expr:
        values: dict[Hashable, Expr] = {s: point.get(a, Expr()) for a, s in self.steps.items()}
        return expr.substitute(values)

    def tiles_of(self, unpacks: Sequence[Operation], point: Point) -> list[Arg]:
        """Their buffers, and then their tiles' positions."""
        positions = [self.position(each, point) for each in unpacks]
        return [*(each.operands[0] for each in unpacks), *positions]

    def into(self, slot: Arg, op: Operation, point: Point) -> None:
        """Fill `slot` by the matrix unit, with a tile of a buffer or with a `block.eltwise`."""
        if not isinstance(op, block.EltwiseOp):
            self.code.call("copy_tile", *self.tiles_of([op], point), slot)
            return
        call, unpacks = f"{op.fn.data}_tiles{op.suffix}", sources(op)
        pairs = [self.tiles_of(unpacks[n : n + 2], point) for n in range(0, len(unpacks), 2)]
        for operands in pairs:
            self.code.add(made := calls.call(call, *operands, slot))
            made.set(accumulates=len(pairs) > 1)

    @contextmanager
    def clamped(self, op: cb.PackOp) -> Iterator[None]:
        """The packer applies the relu of `op` meanwhile."""
        if op.relu:
            self.code.call("pack_relu_config", op.ceiling.data << 16 | 3 if op.ceiling else 1)
        yield
        if op.relu:
            self.code.call("pack_relu_config", 0)

    def position(self, op: Operation, point: Point) -> Expr:
        require(isinstance(op, cb.TileOp), "the matrix unit takes its operands from buffers")
        assert isinstance(op, cb.TileOp)
        position = self.at(op.args[1], point)
        if isinstance(op, cb.UnpackOp) and op.waits:
            self.code.call("cb_wait_front", op.buffer.result, position + 1)
        return position

    @contextmanager
    def _registers(self, point: Point) -> Iterator["Registers"]:
        call, registers = self.code.call, Registers(self, point, is_clean=True)
        call("tile_regs_acquire")
        yield registers
        call("tile_regs_commit")
        call("tile_regs_wait")
        for slot, op, place in registers.packs:
            buffer, signals = op.buffer.result, op.pushes and op not in self.reserved
            if signals:
                call("cb_reserve_back", buffer, 1)
            with self.clamped(op):
                if op.pushes:
                    call("pack_tile", slot, buffer)
                else:
                    call("pack_tile", slot, buffer, self.position(op, place), template="true")
            if signals:
                call("cb_push_back", buffer, 1)
        call("tile_regs_release")

    def _pack_of(self, op: Operation) -> cb.PackOp:
        pack = self.ops[-1]
        require(self.users[op] == [pack], f"this {op.name} must go straight to one buffer")
        assert isinstance(pack, cb.PackOp)
        return pack

    def _reduce(self, op: block.DstReduction, outer: "Registers") -> SSAValue:
        code, dtype = self.code, tiles_of(op.result).dtype
        call, template = sfpu.binary(op.fn.data, dtype)
        resumed = self._pack_of(op) if self.op.args else None
        if isinstance(op, block.PoolOp):
            total = outer.pool(op)
            if resumed:
                code.call(call, total, outer.load(resumed), total, template=template)
            return total
        identity = elements.to_word(elements.identity(op.fn.data, dtype), dtype)
        total = outer.load(resumed) if resumed else outer.fill(identity)
        with self.tiles(self.over) as within:
            inner, (source, *decays) = Registers(self, {**outer.point, **within}), sources(op)
            inner.compute(self.ops[: self.ops.index(op)])
            for decay in decays:
                code.call("mul_binary_tile", total, inner.read(decay), total)
            code.call(call, total, inner.read(source), total, template=template)
        return total

    def _exchange(self, op: block.ExchangeOp) -> None:
        """The direction only decides where the two records are packed."""
        (source, descends), pack = sources(op), self._pack_of(op)
        along, distance = op.along.data, op.distance.data
        words = op.words.data if op.words else ""
        sizes = self.kept | {along: self.kept[along] // 2}
        count = sizes.pop(words, 1)

        with self.code.tiles(sizes) as point:
            first = self.code.let(point[along] + point[along] // distance * distance, "first")
            swap = as_expr(Registers(self, point | {along: first}).word(descends)) % 2 * distance
            swap = self.code.let(swap, "swap")
            for moved in exchanges.sections(count):
                with self._registers(point) as registers:
                    pairs = {
                        word: [
                            registers.load(source, at={along: first + step, words: Expr(word)})
                            for step in (0, distance)
                        ]
                        for word in sorted({*range(op.keys.data), *moved})
                    }
                    exchanges.order(self.code, registers.slot, pairs, op.keys.data, moved)
                    for word in moved:
                        places = first + swap, first + distance - swap
                        for slot, place in zip(pairs[word], places, strict=True):
                            at = point | {along: place, words: Expr(word)}
                            registers.packs.append((slot, pack, at))


class Registers:
    """What DST holds for one tile of a stage."""

    def __init__(self, stage: LowerStage, point: Point, is_clean: bool = False) -> None:
        self.is_clean = is_clean
        """Whether DST is as it was acquired: all zeros."""
        self.stage, self.code, self.point = stage, stage.code, point
        self.slots: dict[Operation, SSAValue] = {}
        self.uses: Counter[Operation] = Counter()
        self.packs: list[tuple[Arg, cb.PackOp, Point]] = []

    def compute(self, ops: Iterable[Operation]) -> None:
        for op in ops:
            if not isinstance(op, cb.PackOp):
                self.keep(op, self._compute(op))
                continue
            [source] = sources(op)
            if op.buffer.format.data == "uint16":
                slot = self.take(source)
                self.code.call("typecast_tile", slot, template=sfpu.typecast("uint32", "uint16"))
            else:
                # The packer runs last, so this use does not free the slot.
                slot = self.slots.get(source) or self.load(source)
            self.packs.append((slot, op, self.point))

    def keep(self, op: Operation, slot: SSAValue) -> None:
        self.slots[op], self.uses[op] = slot, len(self.stage.users.get(op, ()))

    def slot(self) -> SSAValue:
        self.is_clean = False
        op = tile.SlotOp.make(types=[i32])
        self.code.add(op)
        return op.results[0]

    def fill(self, word: Arg) -> SSAValue:
        self.code.call("fill_tile_int", slot := self.slot(), word, template="DataFormat::Int32")
        return slot

    def word(self, op: Operation) -> Arg:
        if isinstance(op, block.SplatOp):
            return elements.to_word(op.value.data, tiles_of(op.result).dtype)
        assert isinstance(op, block.FillOp)
        return self.stage.at(op.args[0], self.point)

    def load(self, op: Operation, call: str = "copy_tile", at: Point | None = None) -> SSAValue:
        is_clean, slot = self.is_clean, self.slot()
        self._put(op, slot, call, at, is_clean)
        return slot

    def _put(
        self,
        op: Operation,
        slot: Arg,
        call: str = "copy_tile",
        at: Point | None = None,
        is_clean: bool = False,
    ) -> None:
        if isinstance(op, block.SplatOp | block.FillOp):
            self.code.call("fill_tile_int", slot, self.word(op), template="DataFormat::Int32")
            return
        assert isinstance(op, cb.TileOp)
        position = self.stage.position(op, {**self.point, **(at or {})})
        self.code.call(call, op.buffer.result, position, slot)
        users = self.stage.users.get(op, ())
        shifted = all(map(_drops_upper_half, users))
        if op.buffer.format.data == "uint16" and not (is_clean or shifted):
            # The unpacker writes the low half of each word, and leaves the other as it was.
            self.code.call("bitwise_and_tile", slot, 0xFFFF, template="DataFormat::UInt32")

    def read(self, op: Operation) -> SSAValue:
        if op not in self.slots:
            return self.load(op)
        self.uses[op] -= 1
        return self.slots[op]

    def take(self, op: Operation) -> SSAValue:
        """A slot with the value of `op` that may be overwritten."""
        slot = self.read(op)
        if not self.uses[op]:
            return slot
        copy = self.slot()
        self.code.call("copy_dest_values", slot, copy, template="DataFormat::Int32")
        return copy

    def _compute(self, op: Operation) -> SSAValue:
        if isinstance(op, block.MapOp):
            return self._map(op)
        if isinstance(op, block.MaskOp):
            return self._mask(op)
        if isinstance(op, block.EltwiseOp):
            self.stage.into(slot := self.slot(), op, self.point)
            return slot
        source = maker(op.operands[0])
        if isinstance(op, block.BroadcastOp):
            return self._broadcast(source, tiles_of(op.source).dims, tiles_of(op.result).dims)
        if isinstance(op, block.TransposeOp):
            if isinstance(source, cb.UnpackOp) and source.buffer.format.data != "uint8":
                return self.load(source, "transpose_tile")
            return self._transposed(self.take(source))
        if isinstance(op, block.ScanOp):
            self.code.call("cumsum_tile", slot := self.take(source))
            return slot
        require(isinstance(op, block.ReduceWithinOp), f"{op.name} cannot be in a stage")
        assert isinstance(op, block.ReduceWithinOp)
        return self._reduce_within(op, self.take(source))

    def _map(self, op: block.MapOp) -> SSAValue:
        first, *others = sfpu.instructions(op)
        operands = list(map(maker, first.operands))
        if len(operands) == 1:
            result = self.take(operands[0])
            others.insert(0, first)
        else:
            loaded: dict[Operation, SSAValue] = {}
            for operand in operands:
                if operand in self.slots or operand not in loaded:
                    loaded[operand] = self.read(operand)
            dead = [slot for operand, slot in loaded.items() if not self.uses[operand]]
            result = dead[0] if dead else self.slot()
            slots = [loaded[operand] for operand in operands]
            self.code.call(first.call, *slots, result, template=first.template)
        for step in others:
            constant = () if step.constant is None else (step.constant,)
            self.code.call(step.call, result, *constant, template=step.template)
        return result

    def _mask(self, op: block.MaskOp) -> SSAValue:
        self.mask(op, slot := self.take(sources(op)[0]), lambda _: self.slot())
        return slot

    def mask(self, op: block.MaskOp, slot: Arg, spare: Callable[[int], Arg]) -> None:
        """In place. `spare` gives the first or the second of the slots that it needs."""
        _, place, bound, fill = sources(op)
        assert isinstance(bound, block.FillOp)
        code, limit = self.code, self.stage.at(bound.args[0], self.point)
        int32 = "DataFormat::Int32"
        with code.when([op.least.data - limit], holds=False):
            if op.least != op.greatest:
                with code.when([op.greatest.data - limit]):
                    self._put(place, passes := spare(0))
                    if tiles_of(op.place).dtype != "i1":
                        self._put(bound, other := spare(1))
                        code.call("ge_int_tile", passes, other, passes, template=int32)
                    self._put(fill, other := spare(1))
                    code.call("where_tile", passes, slot, other, slot, template=int32)
            with code.when([limit - op.greatest.data - 1]):
                self._put(fill, slot)

    def pool(self, op: block.PoolOp) -> SSAValue:
        """The maximum of one block, in the first row or column."""
        slot = self.slot()
        template = f"PoolType::MAX, ReduceDim::REDUCE_{'ROW' if op.along_rows else 'COL'}"
        with self.stage.tiles(self.stage.over) as within:
            operands = self.stage.tiles_of(sources(op), {**self.point, **within})
            self.code.call("reduce_tile", *operands, slot, template=template)
        self.code.call("reduce_uninit")
        return self._transposed(slot) if op.turns else slot

    def _transposed(self, slot: SSAValue) -> SSAValue:
        self.code.call("transpose_dest", slot, template="true")
        return slot

    def _repeat_row(self, slot: SSAValue) -> SSAValue:
        # Only the row form keeps a NaN from spreading to other rows. Adding -0 changes nothing.
        result = self.fill(_NEGATIVE_ZERO)
        self.code.call("sfpu_add_bcast_row", result, slot)
        return result

    def _broadcast(
        self, source: Operation, given: tuple[str, ...], dims: tuple[str, ...]
    ) -> SSAValue:
        slot = self._repeat_row(self.read(source))
        if given == dims[1:] and given:
            return slot
        slot = self._transposed(slot)
        fills_tile = len(dims) == 2 or self._is_page(dims)
        return self._repeat_row(slot) if fills_tile and not given else slot

    def _reduce_within(self, op: block.ReduceWithinOp, slot: SSAValue) -> SSAValue:
        tiles = tiles_of(op.source)
        template = f"{_POOLS[op.fn.data]}, {sfpu.format_argument(tiles.dtype)}"
        if len(tiles.dims) == 2 or self._is_page(tiles.dims):
            self.code.call("sfpu_reduce", slot, template=template)
        if len(tiles.dims) == 1:
            self.code.call("sfpu_reduce", self._transposed(slot), template=template)
        return slot

    def _is_page(self, dims: tuple[str, ...]) -> bool:
        return any(axis.data == dims[0] for axis in self.stage.op.pages or ())
