"""The math of one tile. It passes through guard-math as a dispatch, and is then cut into stages."""

from collections import Counter
from collections.abc import Iterator, Mapping

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, Region, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from ttc.compiler.codegen.stages import computes, maker, sources
from ttc.compiler.dispatch.builder import Builder
from ttc.compiler.dispatch.guard_math import GuardMathPass
from ttc.dialects import block, cb, graph
from ttc.dialects.block import StageOp, tiles_of
from ttc.dialects.dispatch import AxisOp, DispatchOp, IteratorType, Unit
from ttc.dialects.index import Access, var
from ttc.dialects.layout import TILED
from ttc.hardware.cards import Card
from ttc.hardware.formats import TILE

DIMS = ("i", "j")
_ONE = 0x3F800000


def tiles(dtype: str, dims: tuple[str, ...] = DIMS) -> block.TilesType:
    return block.TilesType(block.Tiles(dtype, (), dims))


class TileMath(Builder):
    def __init__(self, in_bf16: bool = False) -> None:
        self.in_bf16 = in_bf16
        """Whether each step may be as coarse as bf16, as in TT-Lang, and so use the matrix unit."""
        kind = IteratorType.PARALLEL
        axes = [AxisOp.make(axis=a, extent=TILE, tile_size=TILE, iterator_type=kind) for a in DIMS]
        super().__init__(
            DispatchOp.make((), (), [Region(Block(axes))], sym_name="tile", unit=Unit.TILE)
        )

    def leaf(self, op: Operation) -> SSAValue:
        self.insert(op)
        return op.results[0]

    def reduce(self, fn: str, value: SSAValue, over: str, dim: str | None) -> SSAValue:
        """Across the tiles along `over`, and within them along any `dim`, repeated along that."""
        dtype, dims = tiles_of(value).dtype, DIMS if dim == DIMS[0] else DIMS[::-1]
        total = self.add(block.ReduceAcrossOp, [value], dtype, (), DIMS, fn=fn, over=[over])
        return self.repeated(self.reduce_within(fn, self.fit(total, dims))) if dim else total

    def repeated(self, row: SSAValue) -> SSAValue:
        """A tile's first row or element, all over it."""
        if (dtype := tiles_of(row).dtype) == "f32":
            return self.fit(row, DIMS)
        # Repeating takes a float addition, so an integer goes in halves, as two floats' low bits.
        halves = []
        for half in (word := self.bitcast(row, "ui32"), self.map("shr", word, 16)):
            number = self.bitcast(self.map("or", self.map("and", half, 0xFFFF), _ONE), "f32")
            halves.append(self.bitcast(self.fit(number, DIMS), "ui32"))
        low, high = self.map("and", halves[0], 0xFFFF), self.map("shl", halves[1], 16)
        return self.bitcast(self.map("or", low, high), dtype)

    def guarded(self, value: SSAValue, shows_nan: bool) -> SSAValue:
        body = self.dispatch.body.block
        type = graph.tensor_type((TILE, TILE), "f32" if shows_nan else "bf16", TILED)
        access = Access.over([var(dim, TILE) for dim in DIMS])
        body.add_op(store := block.StoreOp.make([body.insert_arg(type, 0), value], access=access))
        GuardMathPass().apply(Context(), ModuleOp([self.dispatch]))
        return store.value


def _ordered(last: Operation) -> list[Operation]:
    """Depth first, the deeper operand before the other, which keeps few values alive."""
    assert last.parent is not None
    heights: dict[Operation, int] = {}
    for op in filter(computes, last.parent.ops):
        heights[op] = 1 + max((heights.get(source, 0) for source in sources(op)), default=0)
    # The matrix unit adds a product to its slot, and only one that has just been acquired is zero.
    order: dict[Operation, None] = dict.fromkeys(
        op for op in heights if isinstance(op, block.EltwiseOp)
    )
    todo = [last] if last in heights else []
    while todo:
        if waiting := [op for op in sources(todo[-1]) if op in heights and op not in order]:
            todo.append(max(waiting, key=heights.__getitem__))
        else:
            order[todo.pop()] = None
    return list(order)


def cut(
    value: SSAValue, last: StageOp, places: Mapping[SSAValue, SSAValue]
) -> Iterator[tuple[StageOp, dict[SSAValue, SSAValue]]]:
    """Stages that fit DST, each with its copies of the values that are needed after it.

    The caller adds the buffers that it packs those in to `places`. `last` computes `value`.
    """
    ops, body, copies = _ordered(maker(value)), Block(), dict[SSAValue, SSAValue]()
    uses = Counter(source for op in ops for source in sources(op))
    live: list[Operation] = []

    def copy(old: SSAValue) -> SSAValue:
        if old not in copies and isinstance(old.type, block.TilesType):
            op = old.owner
            assert isinstance(op, Operation)
            if old in places:
                new: Operation = cb.UnpackOp.make([places[old], 0], [old.type])
            else:
                new = op.clone({operand: copy(operand) for operand in op.operands})
            body.add_op(new)
            copies[old] = new.results[0]
        return copies.get(old, old)

    def moved_to(stage: StageOp) -> StageOp:
        Rewriter.inline_block(body, InsertPoint.at_end(stage.body.block))
        return stage

    for op in ops:
        if len(live) + sum(source not in live for source in sources(op)) + 1 > Card.dst_tiles:
            yield moved_to(StageOp.over({})), {o.results[0]: copies[o.results[0]] for o in live}
            body, copies, live = Block(), {}, []
        copy(op.results[0])
        uses.subtract(sources(op))
        live = [other for other in live if uses[other]] + [op]
    result, original = copy(value), maker(value).parent
    assert original is not None
    original.drop_all_references()
    yield moved_to(last), {value: result}
