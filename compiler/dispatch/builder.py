"""Builds and rewrites the values of a dispatch."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from functools import reduce

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue

from ttc.compiler.graph.indexing import names, read_tensors
from ttc.compiler.planning.placement import is_short
from ttc.dialects import block, elements
from ttc.dialects.block import Tiles, TilesType, tiles_of
from ttc.dialects.dispatch import DispatchOp, Unit
from ttc.dialects.index import Access, Expr, of, reads, var
from ttc.dialects.syntax import Op, Property, erase_unused
from ttc.hardware.formats import TILE

TileDims = tuple[str, ...]

_STEPS = ("floor", "ceil", "trunc", "rint")


def dispatches(module: ModuleOp, unit: Unit | None = None) -> Iterator[DispatchOp]:
    for op in list(module.ops):
        if isinstance(op, DispatchOp) and unit in (None, op.unit.data):
            yield op


def function_of(value: SSAValue) -> str | None:
    return value.owner.fn.data if isinstance(value.owner, block.MapOp) else None


def source_of(value: SSAValue) -> SSAValue:
    assert isinstance(value.owner, Operation)
    return value.owner.operands[0]


def number_of(value: SSAValue) -> float | None:
    if not isinstance(value.owner, block.SplatOp):
        return None
    return elements.to_number(value.owner.value.data, tiles_of(value).dtype)


def is_renaming(op: Operation) -> bool:
    """Whether `op` changes a value's type and none of the bits in its register."""
    if not isinstance(op, block.MapOp) or op.fn.data not in ("convert", "bitcast"):
        return isinstance(op, block.RenameOp)
    source, result = tiles_of(op.args[0]).dtype, tiles_of(op.result).dtype
    if op.fn.data == "bitcast" or (source, result) == ("bf16", "f32"):
        return True
    return source not in elements.FLOATS and result in elements.INTEGERS


def _key(op: Operation) -> Hashable:
    return op.name, *op.operands, *op.result_types, *sorted(op.properties.items())


class Builder:
    """Adds ops to a dispatch, each once, at its end or before the op being rewritten."""

    def __init__(self, dispatch: DispatchOp) -> None:
        self.dispatch = dispatch
        self.tiling = dispatch.tiling
        self._before: Operation | None = None
        self._made: dict[Hashable, SSAValue] = {}

    def rewrite(self, change: Callable[[Operation], SSAValue | None]) -> None:
        """Replace each op for which `change` returns a value. Twins and unused ops go too."""
        body = self.dispatch.body.block
        self._made.clear()
        for op in list(body.ops):
            self._before = op
            new = change(op)
            if new is None and op.results and not isinstance(op, block.ReorderOp):
                new = self._made.setdefault(_key(op), op.results[0])
            if new is not None and new is not op.results[0]:
                op.results[0].replace_all_uses_with(new)
        self._before = None
        erase_unused(body)

    def insert(self, op: Operation) -> None:
        if self._before is None:
            self.dispatch.body.block.add_op(op)
        else:
            self.dispatch.body.block.insert_op_before(op, self._before)

    def add(
        self,
        kind: type[Op],
        operands: Sequence[SSAValue],
        dtype: str,
        axes: Iterable[str],
        dims: TileDims,
        **properties: Property | None,
    ) -> SSAValue:
        chosen = set(axes)
        steps = tuple(
            a for a, (n, tile_size) in self.tiling.items() if a in chosen and n > tile_size
        )
        op = kind.make(operands, [TilesType(Tiles(dtype, steps, dims))], (), **properties)
        value = self._made.setdefault(_key(op), op.results[0])
        if value.owner is op:
            self.insert(op)
        else:
            op.drop_all_references()
        return value

    def like(self, op: Operation, operands: Sequence[SSAValue], dtype: str) -> SSAValue:
        """The same op on other operands."""
        assert isinstance(op, Op)
        tiles = tiles_of(op.results[0])
        return self.add(type(op), operands, dtype, tiles.axes, tiles.dims, **op.properties)

    def splat(self, value: float | str, dtype: str, dims: TileDims) -> SSAValue:
        text = value if isinstance(value, str) else elements.literal(value, dtype)
        return self.add(block.SplatOp, (), dtype, (), dims, value=text)

    def map(
        self,
        fn: str,
        *args: SSAValue | float | str,
        dtype: str | None = None,
        **properties: Property | None,
    ) -> SSAValue:
        """Numbers and literals take the type of the last value among the arguments."""
        last = tiles_of([arg for arg in args if isinstance(arg, SSAValue)][-1])
        own = dtype if fn == "select" and dtype else last.dtype
        values = [a if isinstance(a, SSAValue) else self.splat(a, own, last.dims) for a in args]
        dtype = dtype or elements.result_type(fn, last.dtype)
        if fn in ("convert", "bitcast") and dtype == last.dtype:
            return values[0]
        axes = [axis for value in values for axis in tiles_of(value).axes]
        return self.add(block.MapOp, values, dtype, axes, last.dims, fn=fn, **properties)

    def convert(self, value: SSAValue, dtype: str) -> SSAValue:
        return self.map("convert", value, dtype=dtype)

    def bitcast(self, value: SSAValue, dtype: str) -> SSAValue:
        return self.map("bitcast", value, dtype=dtype)

    def fit(self, value: SSAValue, dims: TileDims) -> SSAValue:
        """`value` transposed or repeated, so that it has `dims`."""
        tiles = tiles_of(value)
        if tiles.dims == dims:
            return value
        if isinstance(value.owner, block.SplatOp):
            return self.splat(value.owner.value.data, tiles.dtype, dims)
        kind = block.TransposeOp if len(tiles.dims) == 2 else block.BroadcastOp
        return self.add(kind, [value], tiles.dtype, tiles.axes, dims)

    def reduce_within(self, fn: str, value: SSAValue) -> SSAValue:
        tiles = tiles_of(value)
        dims = tiles.dims[1:]
        return self.add(block.ReduceWithinOp, [value], tiles.dtype, tiles.axes, dims, fn=fn)

    def index(self, expr: Expr, dims: TileDims) -> SSAValue:
        in_tile, of_tile = self._indices(expr, dims)
        return in_tile if number_of(of_tile) == 0 else self.map("add", in_tile, of_tile)

    def uniform(self, expr: Expr, dims: TileDims) -> SSAValue:
        """An index that does not depend on `dims`."""
        return self._index(expr, names([expr]), dims)

    def holds(self, guard: Sequence[Expr], dims: TileDims) -> SSAValue:
        tests = []
        for expr in guard:
            in_tile, of_tile = self._indices(expr, dims, -1)
            if isinstance(place := in_tile.owner, block.IndexOp) and not place.indices:
                # Dividing keeps the sign, and drops the place in a tile if no tile is cut.
                whole = self._indices(expr // TILE, dims, -1)
                in_tile, of_tile = whole if number_of(whole[0]) == 0 else (in_tile, of_tile)
            tests.append(self.map("ge", in_tile, of_tile))
        return reduce(lambda a, b: self.map("and", a, b), tests)

    def _indices(self, expr: Expr, dims: TileDims, sign: int = 1) -> tuple[SSAValue, SSAValue]:
        """Two values that add up to `expr`, the second times `sign`.

        Where it can be, the first is the same for every tile and the second the same all over a
        tile, so that the RISC-V writes only one tile.
        """
        steps = {a: -(-extent // tile_size) for a, (extent, tile_size) in self.tiling.items()}
        divided: dict[Hashable, Expr] = {}
        back: dict[Hashable, Expr] = {}
        for axis in dims:
            tile_size = self.tiling[axis][1]
            divided[axis] = var((axis, "step"), steps[axis]) * tile_size + var(
                (axis, "lane"), tile_size
            )
            whole = var(axis, steps[axis] * tile_size)
            back |= {(axis, "step"): whole // tile_size, (axis, "lane"): whole % tile_size}
        parts, in_tile = expr.substitute(divided), Expr()
        keys = {str((axis, "lane")) for axis in dims}
        for atom, factor in parts.terms.items():
            used = set(names([of(atom)]))
            is_read = not all(map(is_short, read_tensors([of(atom)])))
            if is_read or (used & keys and (used - keys or reads([of(atom)]))):
                return self._index(expr, names([expr]), dims), self.splat(0, "i32", dims)
            in_tile += of(atom) * (factor if used & keys else 0)
        of_tile = ((parts - in_tile) * sign).substitute(back)
        fixed = self._index(in_tile.substitute(back), (), dims)
        return fixed, self._index(of_tile, names([of_tile]), dims)

    def _index(self, expr: Expr, axes: Iterable[str], dims: TileDims) -> SSAValue:
        if not expr.terms:
            return self.splat(expr.constant, "i32", dims)
        access, tensors = numbered([expr], (), 0)
        return self.add(block.IndexOp, tensors, "i32", axes, dims, access=access)


def numbered(
    index: Sequence[Expr], guard: Sequence[Expr], first: int
) -> tuple[Access, list[SSAValue]]:
    """An access whose reads name operands from `first` on, and the tensors that those must be."""
    tensors: dict[Hashable, int] = {}

    def key(name: Hashable) -> Hashable:
        is_tensor = isinstance(name, SSAValue)
        return tensors.setdefault(name, first + len(tensors)) if is_tensor else name

    access = Access.over([e.rekeyed(key) for e in index], [e.rekeyed(key) for e in guard])
    return access, [tensor for tensor in tensors if isinstance(tensor, SSAValue)]


def upstream(
    values: Iterable[SSAValue], operands: Callable[[Operation], Iterable[SSAValue]]
) -> set[SSAValue]:
    """`values`, and all that they come from by way of `operands`."""
    found: set[SSAValue] = set()
    todo = list(values)
    while todo:
        value = todo.pop()
        if value not in found and isinstance(value.owner, Operation):
            found.add(value)
            todo += operands(value.owner)
    return found


def _exposed(dispatch: DispatchOp) -> list[SSAValue]:
    """The values that are stored with all their bits, or that decide an integer."""
    found = []
    for op in dispatch.body.ops:
        if isinstance(op, block.StoreOp) and not (op.packs_bf16 or op.ends_in_bf16):
            found.append(op.value)
        elif isinstance(op, block.MapOp) and tiles_of(op.result).dtype not in elements.FLOATS:
            found += op.args
    return found


def watched(dispatch: DispatchOp) -> set[SSAValue]:
    """The values whose NaNs can show. Others only reach bf16 or the matrix unit."""
    return upstream(
        _exposed(dispatch), lambda op: () if isinstance(op, block.MATRIX_OPS) else op.operands
    )


def stepped(dispatch: DispatchOp) -> set[SSAValue]:
    """The values whose last bit can decide a whole number."""
    steps = (r for op in dispatch.body.ops for r in op.results if function_of(r) in _STEPS)
    return upstream(steps, lambda op: op.operands)


def precise(dispatch: DispatchOp) -> set[SSAValue]:
    """The values that reach a result other than through bf16."""

    def operands(op: Operation) -> Iterable[SSAValue]:
        narrows = isinstance(op, block.PackOp) and tiles_of(op.result).dtype == "bf16"
        return () if narrows else op.operands

    return upstream(_exposed(dispatch), operands)
