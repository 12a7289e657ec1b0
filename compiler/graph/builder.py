"""Rewrites the graph an op at a time, building each op once and composing views as they meet."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import lru_cache

from xdsl.dialects.builtin import LocationAttr, UnknownLoc
from xdsl.ir import Block, Operation, SSAValue

from ttc.compiler.graph import indexing
from ttc.dialects import elements, graph
from ttc.dialects.graph import Shape, dtype_of, shape_of
from ttc.dialects.index import Access, Expr, Read, Var, atom_count, of, reads, unproven
from ttc.dialects.syntax import Op, Property, erase_unused

_SHARED = (*indexing.FREE_OPS, *indexing.HEAVY_OPS, graph.MapOp, graph.CopyOp)


def access_of(
    shape: Shape,
    index: Callable[[list[Expr]], Sequence[Expr]] = lambda at: at,
    guard: Callable[[list[Expr]], Sequence[Expr]] = lambda _: (),
) -> Access:
    domain = tuple(Var(f"d{dim}", size) for dim, size in enumerate(shape))
    at = [of(dim) for dim in domain]
    return Access(domain, tuple(index(at)), unproven(guard(at)))


identity = lru_cache(maxsize=4096)(access_of)


@lru_cache(maxsize=4096)
def composed(outer: Access, inner: Access, outer_reads: int = 0) -> Access | None:
    """The one access that does as both, unless it would be too large."""

    def read(key: Hashable, at: tuple[Expr, ...]) -> Expr:
        assert isinstance(key, int)
        return of(Read(key + outer_reads, at))

    index, guard = inner.at(outer.index, read)
    both = Access(outer.domain, index, unproven(outer.guard + guard))
    grows = atom_count(both.exprs) > max(atom_count(outer.exprs), atom_count(inner.exprs))
    fits = indexing.is_manageable(both.exprs) if grows else all(e.fits for e in both.exprs)
    return both if fits else None


def function_of(value: SSAValue) -> str | None:
    return value.owner.fn.data if isinstance(value.owner, graph.MapOp) else None


def operands_of(value: SSAValue, fn: str) -> Sequence[SSAValue]:
    """Those of the map `fn` that gives `value`, or none."""
    op = value.owner
    return op.args if isinstance(op, graph.MapOp) and op.fn.data == fn else ()


def number_of(value: SSAValue) -> float | None:
    if not isinstance(op := value.owner, graph.ConstantOp):
        return None
    return elements.to_number(op.value.data, dtype_of(value))


def blocks(main: Block) -> Iterator[Block]:
    """`main` and the bodies of its control flow."""
    yield main
    for op in list(main.ops):
        if isinstance(op, graph.WhileOp | graph.CaseOp):
            for region in op.regions:
                yield from blocks(region.block)


def _key(op: Operation) -> Hashable:
    [result] = op.results
    return (
        type(op),
        *op.operands,
        shape_of(result),
        dtype_of(result),
        *sorted(op.properties.items()),
    )


class Builder:
    """Adds ops before the one that is being rewritten."""

    def __init__(self, block: Block) -> None:
        self.block = block
        self._old: Operation
        self._location: LocationAttr
        self._made: dict[Hashable, SSAValue] = {}

    def place(self, before: Operation, location: LocationAttr) -> None:
        self._old, self._location = before, location

    def rewrite(
        self,
        change: Callable[[Operation], SSAValue | None],
        back: bool = False,
        erases: bool = False,
    ) -> None:
        """Replace each op for which `change` returns a value. Twins and unused ops go too.

        With `erases`, what only a replaced op used goes at once, so that uses can be counted.
        """
        self._made.clear()
        for op in list(reversed(self.block.ops) if back else self.block.ops):
            self.place(op, op.location)
            if back:
                self._made.clear()
            if not isinstance(op, _SHARED):
                change(op)
            elif (old := op.results[0]).first_use:
                new = change(op) or self._made.setdefault(_key(op), old)
                if new is not old:
                    assert (shape_of(new), dtype_of(new)) == (shape_of(old), dtype_of(old))
                    old.replace_all_uses_with(new)
                    self._erase(op, erases)
        erase_unused(self.block)

    def _erase(self, op: Operation, with_operands: bool) -> None:
        owners = dict.fromkeys(value.owner for value in op.operands if with_operands)
        self.block.erase_op(op)
        for owner in owners:
            if not isinstance(owner, _SHARED) or owner.parent is not self.block:
                continue
            if not owner.results[0].first_use:
                self._made.pop(_key(owner), None)
                self._erase(owner, True)

    def add(
        self,
        kind: type[Op],
        operands: Sequence[SSAValue],
        shape: Shape,
        dtype: str,
        **properties: Property | None,
    ) -> SSAValue:
        op = kind.make(operands, [graph.tensor_type(shape, dtype)], (), **properties)
        value = self._made.setdefault(_key(op), op.results[0])
        if value.owner is op:
            op.location = self._location
            # The return has no source line, so a change of its layout counts for the producer's.
            if isinstance(op.location, UnknownLoc) and operands:
                producer = operands[0].owner
                op.location = producer.location if isinstance(producer, Operation) else op.location
            self.block.insert_op_before(op, self._old)
        else:
            op.drop_all_references()
        return value

    def constant(self, value: float | str, shape: Shape, dtype: str) -> SSAValue:
        text = value if isinstance(value, str) else elements.literal(value, dtype)
        return self.add(graph.ConstantOp, (), shape, dtype, value=text)

    def map(self, fn: str, *args: SSAValue | float, dtype: str | None = None) -> SSAValue:
        """Numbers take the type of the first operand."""
        first = args[0]
        assert isinstance(first, SSAValue)
        shape, own = shape_of(first), dtype_of(first)
        values = [a if isinstance(a, SSAValue) else self.constant(a, shape, own) for a in args]
        return self.add(graph.MapOp, values, shape, dtype or dtype_of(values[-1]), fn=fn)

    def convert(self, value: SSAValue, dtype: str) -> SSAValue:
        return value if dtype_of(value) == dtype else self.map("convert", value, dtype=dtype)

    def copy(self, value: SSAValue, row_major: bool = False) -> SSAValue:
        shape, dtype = shape_of(value), dtype_of(value)
        return self.add(graph.CopyOp, [value], shape, dtype, row_major=row_major)

    def reduce(self, fn: str, value: SSAValue, dims: Sequence[int]) -> SSAValue:
        kept = tuple(size for dim, size in enumerate(shape_of(value)) if dim not in dims)
        return self.add(graph.ReduceOp, [value], kept, dtype_of(value), fn=fn, over=dims)

    def view(
        self,
        source: SSAValue,
        access: Access,
        fill: str | None = None,
        indices: Sequence[SSAValue] = (),
    ) -> SSAValue:
        shape, dtype = tuple(dim.extent for dim in access.domain), dtype_of(source)
        inner, fill = source.owner, fill if access.guard else None
        indices = indices if indices and reads(access.exprs) else ()
        if access.domain != (own := identity(shape)).domain:
            access = Access(own.domain, *access.at(own.index))
        if fill and any(bound.high < 0 for bound in access.guard):
            return self.constant(fill, shape, dtype)
        if isinstance(inner, graph.ConstantOp):
            if fill in (None, inner.value.data):
                return self.constant(inner.value.data, shape, dtype)
            source = self.constant(inner.value.data, (), dtype)
            access = Access(access.domain, (), access.guard)
        elif shape == shape_of(source) and access == identity(shape):
            return source
        elif isinstance(inner, graph.IotaOp | graph.ViewOp) and inner.parent is self.block:
            both = composed(access, inner.access.data, len(indices))
            if both and isinstance(inner, graph.IotaOp) and not (fill or indices):
                return self.iota(both)
            if both and isinstance(inner, graph.ViewOp):
                kept = inner.fill.data if inner.fill and inner.access.data.guard else fill
                if fill in (None, kept):
                    return self.view(inner.source, both, kept, [*indices, *inner.indices])
        return self.add(graph.ViewOp, [source, *indices], shape, dtype, access=access, fill=fill)

    def view_like(self, op: graph.ViewOp, source: SSAValue) -> SSAValue:
        return self.view(source, op.access.data, op.fill.data if op.fill else None, op.indices)

    def gather(self, source: SSAValue, access: Access) -> SSAValue:
        """A view whose reads are keyed by their tensors, with zeros where its guard fails."""
        tensors = indexing.read_tensors(access.exprs)
        numbers: dict[Hashable, Hashable] = {tensor: n for n, tensor in enumerate(tensors, 1)}
        index, guard = (
            tuple(expr.rekeyed(lambda key: numbers.get(key, key)) for expr in exprs)
            for exprs in (access.index, access.guard)
        )
        zero = elements.literal(0, dtype_of(source))
        return self.view(source, Access(access.domain, index, unproven(guard)), zero, tensors)

    def view_through_maps(self, value: SSAValue, access: Access) -> SSAValue:
        """A view without a guard, as this block's maps made again over views of their sources."""
        made, todo = dict[SSAValue, SSAValue](), [value]
        while todo:
            top, op = todo[-1], todo[-1].owner
            if top in made:
                todo.pop()
            elif not (isinstance(op, graph.MapOp) and op.parent is self.block):
                made[top] = self.view(top, access)
            elif waiting := [arg for arg in op.args if arg not in made]:
                todo.append(waiting[0])
            elif op.fn.data == "select" and (known := number_of(made[op.args[0]])) is not None:
                made[top] = made[op.args[1 if known else 2]]
            else:
                made[top] = self.map(op.fn.data, *(made[x] for x in op.args), dtype=dtype_of(top))
        return made[value]

    def iota(self, access: Access) -> SSAValue:
        shape, [index] = tuple(dim.extent for dim in access.domain), access.index
        if not index.terms:
            return self.constant(index.constant, shape, "i32")
        return self.add(graph.IotaOp, (), shape, "i32", access=access)
