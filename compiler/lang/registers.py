"""The elementwise math of one tile. It passes through guard-math as a dispatch of its own."""

from collections import Counter
from collections.abc import Callable

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp, i32
from xdsl.ir import Block, Region, SSAValue

from ttc.compiler.codegen.code import Code
from ttc.compiler.dispatch import sfpu
from ttc.compiler.dispatch.builder import Builder, is_renaming, source_of
from ttc.compiler.dispatch.guard_math import GuardMathPass
from ttc.dialects import block, elements, graph, tile
from ttc.dialects.block import tiles_of
from ttc.dialects.calls import Arg
from ttc.dialects.dispatch import AxisOp, DispatchOp, IteratorType, Unit
from ttc.dialects.index import Access, var
from ttc.dialects.layout import TILED
from ttc.hardware.formats import TILE

Load = Callable[[], SSAValue]
"""Writes the code that brings a value into a new slot."""

_DIMS = ("i", "j")
_WHOLE = Access.over([var(dim, TILE) for dim in _DIMS])


def new_slot(code: Code) -> SSAValue:
    op = tile.SlotOp.make(types=[i32])
    code.add(op)
    return op.results[0]


def filled(code: Code, word: Arg) -> SSAValue:
    slot = new_slot(code)
    code.call("fill_tile_int", slot, word, template="DataFormat::Int32")
    return slot


def _underlying(value: SSAValue) -> SSAValue:
    renames = isinstance(value.owner, block.MapOp) and is_renaming(value.owner)
    return _underlying(source_of(value)) if renames else value


class Registers:
    """Build the math with `leaf` and `fields`, `finish` it, then `compute` until it is done."""

    def __init__(self, code: Code) -> None:
        self.code, self._body = code, Block()
        for dim in _DIMS:
            self._body.add_op(
                AxisOp.make(
                    axis=dim, extent=TILE, tile_size=TILE, iterator_type=IteratorType.PARALLEL
                )
            )
        self._dispatch = DispatchOp.make(
            regions=[Region(self._body)], sym_name="tile", unit=Unit.TILE
        )
        self.build = Builder(self._dispatch)
        self.loads: dict[SSAValue, Load] = {}
        self.todo: list[block.MapOp] = []
        self.uses: Counter[SSAValue] = Counter()
        self.slots: dict[SSAValue, SSAValue] = {}

    def _tensor(self, dtype: str) -> SSAValue:
        type = graph.tensor_type((TILE, TILE), dtype, TILED)
        return self._body.insert_arg(type, len(self._body.args))

    def leaf(self, dtype: str, load: Load) -> SSAValue:
        value = self.build.add(block.LoadOp, [self._tensor(dtype)], dtype, (), _DIMS, access=_WHOLE)
        self.loads[value] = load
        return value

    def constant(self, literal: str, dtype: str) -> SSAValue:
        return self.build.splat(literal, dtype, _DIMS)

    def finish(self, value: SSAValue, shows_nan: bool) -> SSAValue:
        """Return what stands for `value` once it is guarded."""
        tensor = self._tensor("f32" if shows_nan else "bf16")
        store = block.StoreOp.make([tensor, value], access=_WHOLE)
        self._body.add_op(store)
        GuardMathPass().apply(Context(), ModuleOp([self._dispatch]))
        result = _underlying(store.value)
        heights: dict[SSAValue, int] = {}
        for op in self._body.ops:
            if isinstance(op, block.MapOp) and not is_renaming(op):
                heights[op.result] = 1 + max(heights.get(_underlying(a), 0) for a in op.args)
        # Depth first, the deeper operand before the other, which keeps few values alive.
        done: dict[SSAValue, block.MapOp] = {}
        stack = [result] * (result in heights)
        while stack:
            op = stack[-1].owner
            assert isinstance(op, block.MapOp)
            if waiting := [a for a in map(_underlying, op.args) if a in heights and a not in done]:
                stack.append(max(waiting, key=heights.__getitem__))
            else:
                done[stack.pop()] = op
        self.todo = list(done.values())
        self.uses.update([result, *(_underlying(arg) for op in self.todo for arg in op.args)])
        return result

    def compute(self, most_slots: int) -> None:
        """Go on until all is done or DST is full. `slots` then has what is still needed."""
        while self.todo:
            op = self.todo[0]
            missing = sum(_underlying(arg) not in self.slots for arg in op.args)
            if len(self.slots) + missing + 1 > most_slots:
                return
            self.slots[op.result] = self._map(self.todo.pop(0))

    def read(self, value: SSAValue) -> SSAValue:
        if value in self.slots:
            return self.slots[value]
        if isinstance(op := value.owner, block.SplatOp):
            return filled(self.code, elements.to_word(op.value.data, tiles_of(value).dtype))
        return self.loads[value]()

    def _map(self, op: block.MapOp) -> SSAValue:
        first, *others = sfpu.instructions(op)
        operands = [_underlying(value) for value in first.operands]
        slots = {value: self.read(value) for value in dict.fromkeys(operands)}
        for value in map(_underlying, op.args):
            self.uses[value] -= 1
            if not self.uses[value]:
                self.slots.pop(value, None)
        dead = [slot for value, slot in slots.items() if value not in self.slots]
        result = dead[0] if dead else new_slot(self.code)
        if len(operands) > 1:
            self.code.call(first.call, *map(slots.get, operands), result, template=first.template)  # type: ignore[arg-type]
        else:
            others.insert(0, first)
            if not dead:
                source = slots[operands[0]]
                self.code.call("copy_dest_values", source, result, template="DataFormat::Int32")
        for step in others:
            constant = () if step.constant is None else (step.constant,)
            self.code.call(step.call, result, *constant, template=step.template)
        return result
