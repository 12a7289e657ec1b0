"""Makes an index expression of a mask on scores that compares the place with a length.

Each kernel then reads the length as a number, so the mask costs nothing in the tiles that it leaves
whole, and those that it hides can be skipped. The length must be the same all over each matrix.

    %1 = graph.map "lt"(%iota, %n)       =>   %1 = graph.view(%true, %n) if (op1[b] - k - 1)
    %2 = graph.map "select"(%1, %s, %c)       %2 = graph.map "select"(%1, %s, %c)
"""

from collections.abc import Hashable

from xdsl.ir import Operation, SSAValue

from ttc.compiler.graph import indexing
from ttc.compiler.graph.algebra import BOUNDS, guard_of
from ttc.compiler.graph.builder import Builder, identity, number_of
from ttc.compiler.graph.indexing import Index
from ttc.compiler.planning.placement import is_short
from ttc.dialects import graph
from ttc.dialects.graph import dtype_of, shape_of
from ttc.dialects.index import Access, Expr, Read, reads, unproven, variables

_DEPTH = 8


def _number(value: SSAValue, at: Index, depth: int) -> Expr:
    """Sums wrap in a kernel as they do in the graph."""
    op = value.owner
    if isinstance(op, graph.ViewOp) and not (op.indices or op.access.data.guard):
        return _number(op.source, indexing.follow(op, at)[0], depth)
    if isinstance(op, graph.MapOp) and op.fn.data in ("add", "sub") and depth:
        a, b = (_number(arg, at, depth - 1) for arg in op.args)
        return a + b if op.fn.data == "add" else a - b
    return indexing.element(value, at)


def _comparison(op: graph.MapOp, at: Index) -> Expr | None:
    (sign, gap), (a, b) = BOUNDS[op.fn.data], (_number(arg, at, _DEPTH) for arg in op.args)
    place, length, sign = (b, a, -sign) if reads([a]) else (a, b, sign)
    if reads([place]) or not all(isinstance(atom, Read) for atom in length.terms):
        return None
    bound = (place - length.clamp(place.low - 1, place.high + 1)) * sign - gap
    return bound if (place * 4).is_i32 else None


def _guard(value: SSAValue, at: Index, depth: int) -> list[Expr] | None:
    op = value.owner
    if isinstance(op, graph.ViewOp) and not op.indices:
        index, guard = indexing.follow(op, at)
        if guard_of(value):
            return [*guard]
        return None if op.access.data.guard else _guard(op.source, index, depth)
    if not isinstance(op, graph.MapOp) or not depth:
        return None
    if op.fn.data in BOUNDS and dtype_of(op.args[0]) == "i32":
        return None if (bound := _comparison(op, at)) is None else [bound]
    if op.fn.data != "and":
        return None
    first, second = (_guard(arg, at, depth - 1) for arg in op.args)
    return None if first is None or second is None else first + second


def _are_scores(value: SSAValue, depth: int) -> bool:
    if isinstance(op := value.owner, graph.MapOp) and depth:
        return any(_are_scores(arg, depth - 1) for arg in op.args)
    return isinstance(op, graph.ContractOp)


def masked(build: Builder, op: Operation) -> SSAValue | None:
    if not isinstance(op, graph.MapOp) or op.fn.data != "select":
        return None
    (test, kept, fill), whole = op.args, identity(shape_of(op.result))
    is_negated = number_of(fill) is None
    kept, fill = (fill, kept) if is_negated else (kept, fill)
    if number_of(fill) is None or not _are_scores(kept, _DEPTH):
        return None
    guard = _guard(test, whole.index, _DEPTH) or []
    tensors, found = indexing.read_tensors(guard), reads(guard)
    if not tensors or not all(map(is_short, tensors)) or (is_negated and len(guard) > 1):
        return None
    places = [part for read in found for part in read.index]
    if reads(places) or variables(places).keys() & variables(whole.index[-2:]).keys():
        return None
    numbers: dict[Hashable, Hashable] = {tensor: n for n, tensor in enumerate(tensors, 1)}
    guard = [(-1 - c if is_negated else c).rekeyed(lambda k: numbers.get(k, k)) for c in guard]
    access = Access(whole.domain, (), unproven(guard))
    return build.map(
        "select", build.view(build.constant(1, (), "i1"), access, "0", tensors), kept, fill
    )
