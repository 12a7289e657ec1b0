"""Makes an index expression of a mask on scores that compares the place with a length.

Each kernel then reads the length as a number, so the mask costs nothing in the tiles that it leaves
whole, and those that it hides can be skipped. The length must be the same all over each matrix,
though a place may be added to it, as a query's is to the position of the first.

    %1 = graph.map "lt"(%iota, %n)       =>   %1 = graph.view(%true, %n) if (op1[b] - k - 1)
    %2 = graph.map "select"(%1, %s, %c)       %2 = graph.map "select"(%1, %s, %c)
"""

from typing import NamedTuple

from xdsl.ir import Operation, SSAValue

from ttc.compiler.graph import indexing
from ttc.compiler.graph.algebra import BOUNDS, guard_of
from ttc.compiler.graph.builder import Builder, identity, number_of
from ttc.compiler.graph.indexing import Index
from ttc.compiler.planning.placement import is_short
from ttc.dialects import graph
from ttc.dialects.graph import dtype_of, shape_of
from ttc.dialects.index import INT_MAX, Access, Expr, Read, reads, variables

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


class Bound(NamedTuple):
    """`condition` is that on `length + offset`, unless that sum wraps."""

    condition: Expr
    length: Expr = Expr()
    offset: Expr = Expr()
    """Its least is 0."""
    is_upper: bool = True
    """Whether it holds for the places below that sum, and so for none if it wraps."""

    def excludes_wrapping(self, other: "Bound") -> bool:
        """Whether it fails wherever the sum of `other` wraps, as a window's end does."""
        ahead = self.length - other.length
        is_past = not ahead.terms and other.offset.high <= ahead.constant < INT_MAX // 4
        return self.is_upper and is_past


def _comparison(op: graph.MapOp, at: Index, is_negated: bool) -> Bound | None:
    (sign, gap), (a, b) = BOUNDS[op.fn.data], (_number(arg, at, _DEPTH) for arg in op.args)
    place, limit, sign = (b, a, -sign) if reads([a]) else (a, b, sign)
    sign, gap = (-sign, 1 - gap) if is_negated else (sign, gap)
    offset = Expr(0, {atom: n for atom, n in limit.terms.items() if not isinstance(atom, Read)})
    if reads([place, offset]) or not all((each * 8).is_i32 for each in (place, offset)):
        return None
    offset -= offset.low
    length, place = limit - offset, place - offset
    condition = (place - length.clamp(place.low - 1, place.high + 1)) * sign - gap
    return Bound(condition, length, offset, sign < 0)


def _conditions(bounds: list[Bound]) -> list[Expr]:
    found = [bound.condition for bound in bounds]
    for bound in (each for each in bounds if each.offset.terms):
        if bound.is_upper:
            safe = INT_MAX - bound.offset.high
            found.append(
                bound.offset.high - bound.offset - (bound.length.clamp(safe, INT_MAX) - safe)
            )
        elif not any(other.excludes_wrapping(bound) for other in bounds):
            return []
    return found


def _guard(value: SSAValue, at: Index, depth: int, is_negated: bool = False) -> list[Bound] | None:
    op = value.owner
    if isinstance(op, graph.ViewOp) and not op.indices:
        index, guard = indexing.follow(op, at)
        if guard_of(value):
            return None if is_negated else list(map(Bound, guard))
        return None if op.access.data.guard else _guard(op.source, index, depth, is_negated)
    if not isinstance(op, graph.MapOp) or not depth:
        return None
    if op.fn.data in BOUNDS and dtype_of(op.args[0]) == "i32":
        return None if (bound := _comparison(op, at, is_negated)) is None else [bound]
    if op.fn.data != "and" or is_negated:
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
    guard = _conditions(_guard(test, whole.index, _DEPTH, is_negated) or [])
    tensors, found = indexing.read_tensors(guard), reads(guard)
    if not tensors or not all(map(is_short, tensors)):
        return None
    places = [part for read in found for part in read.index]
    if reads(places) or variables(places).keys() & variables(whole.index[-2:]).keys():
        return None
    mask = build.gather(build.constant(1, (), "i1"), Access(whole.domain, (), tuple(guard)))
    return build.map("select", mask, kept, fill)
