"""Takes out of a loop the products of what it scans, and makes one product for all its trips.

Expects `@main` as canonicalize leaves it. Leaves no product, in a loop of a known count, of a few
rows that depend only on the counter with a matrix that never changes. A product of a concatenation
is first made a sum of products, if one of those can then leave. Where it joins a loop's own state
to the result of a layer below, the product of that is stored, to be a stage of a pipeline.

    graph.while(%zero, %h) {                          %all = graph.contract(%xs, %w[:n])
      %0 = graph.contract([%xs[%i], %h], %w)     =>   graph.while(%zero, %h) {
                                                        %0 = %all[%i] + graph.contract(%h, %w[n:])
"""

import math
from dataclasses import dataclass
from functools import cache, partial

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass

from ttc.compiler import remarks
from ttc.compiler.graph import accuracy
from ttc.compiler.graph.algebra import guard_of
from ttc.compiler.graph.builder import Builder, access_of, blocks, identity, operands_of
from ttc.compiler.graph.indexing import ONE_BLOCK
from ttc.compiler.graph.trips import DEPTH, MOST_ELEMENTS, Trips
from ttc.dialects import graph, program
from ttc.dialects.graph import dtype_of, shape_of
from ttc.dialects.index import Read, of
from ttc.hardware.formats import TILE

_LEAST_TRIPS = 4


def _part(build: Builder, value: SSAValue, dim: int, span: range) -> SSAValue:
    shape = tuple(len(span) if d == dim else size for d, size in enumerate(shape_of(value)))
    access = access_of(shape, lambda at: [*at[:dim], at[dim] + span.start, *at[dim + 1 :]])
    return build.view_through_maps(value, access)


def _cut(value: SSAValue, dim: int) -> int | None:
    """Where along that dimension it is a concatenation."""
    args, at = operands_of(value, "select"), identity(shape_of(value)).index[dim]
    match guard_of(args[0]) if args else ():
        case [bound] if not (bound + at).terms:
            return bound.constant + 1
        case [bound] if not (bound - at).terms:
            return -bound.constant
    return None


class Loop(Trips):
    def __init__(
        self, outer: Builder, loop: graph.WhileOp, trips: int, lossy: bool, spatial: bool
    ) -> None:
        super().__init__(outer, loop, trips)
        self.inner, self.lossy, self.spatial = Builder(loop.body), lossy, spatial
        self.precise, self.is_scanned = accuracy.precise(loop.body), cache(self._is_scanned)

    def _is_scanned(self, value: SSAValue, depth: int = DEPTH) -> bool:
        """Whether it changes from trip to trip, but only with a counter."""
        op = value.owner
        if not (isinstance(op, graph.ViewOp | graph.MapOp) and depth) or self.is_fixed(value):
            return False
        if isinstance(op, graph.MapOp):
            return all(self.is_fixed(x) or self.is_scanned(x, depth - 1) for x in op.args)
        trip = identity((self.trips,)).index[0]
        counted = all(self.number(each, trip) is not None for each in op.indices)
        return counted and self.is_fixed(op.source)

    def _parts(self, value: SSAValue, dim: int, first: int = 0) -> list[tuple[SSAValue, range]]:
        length, cut = shape_of(value)[dim], _cut(value, dim)
        if cut is None or not 1 < cut < length - 1 or self.is_scanned(value):
            return [(value, range(first, first + length))]
        spans = range(cut), range(cut, length)
        pieces = ((_part(self.inner, value, dim, span), span.start) for span in spans)
        return [part for piece, start in pieces for part in self._parts(piece, dim, first + start)]

    def visit(self, op: Operation) -> SSAValue | None:
        if not isinstance(op, graph.ContractOp) or dtype_of(op.result) not in ("bf16", "f32"):
            return None
        side, shape = int(self.is_fixed(op.lhs)), shape_of(op.result)
        varying, matrix = op.operands[side], op.operands[1 - side]
        own, other = op.letters[side], op.letters[1 - side]
        rows = math.prod(n for c, n in zip(op.letters[2], shape, strict=True) if c not in other)
        if rows > ONE_BLOCK or self.trips * math.prod(shape) > MOST_ELEMENTS:
            return None
        if not (self.counters and op.summed and self.is_fixed(matrix)):
            return None
        letter = next((c for c in op.summed if _cut(varying, own.index(c))), next(iter(op.summed)))
        parts = self._parts(varying, own.index(letter))
        is_hoisted = any(self.is_scanned(part) for part, _ in parts)
        carried = [part in self.body.args for part, _ in parts]
        is_aligned = not any(span.start % TILE for _, span in parts)
        is_staged = self.spatial and is_aligned and any(carried) and not all(carried)
        if not (is_hoisted or is_staged):
            return None
        # A lossy product has no more bits than a bf16.
        narrow = self.lossy and op.result not in self.precise
        dtype = "bf16" if narrow else dtype_of(op.result) if len(parts) == 1 else "f32"
        total, build = None, self.inner
        for part, span in parts:
            factor = matrix if len(parts) == 1 else _part(build, matrix, other.index(letter), span)
            if self.is_scanned(part):
                term = build.convert(self._hoisted(op, side, part, factor, dtype), "f32")
            else:
                # Else each trip would move its rows.
                factor = self.outer.copy(self.outside(factor)) if span.start % TILE else factor
                operands = [factor, part] if side else [part, factor]
                term = build.add(graph.ContractOp, operands, shape, "f32", spec=op.spec)
                if not is_hoisted and part not in self.body.args:
                    term = build.convert(build.copy(build.convert(term, dtype)), "f32")
            total = term if total is None else build.map("add", total, term)
        assert total is not None
        if is_hoisted:
            remarks.add(op, "its product of what the loop scans is made for all trips at once")
        return build.convert(total, dtype_of(op.result))

    def _hoisted(
        self, op: graph.ContractOp, side: int, part: SSAValue, factor: SSAValue, dtype: str
    ) -> SSAValue:
        operands = (factor, part) if side else (part, factor)
        shape, every = shape_of(op.result), self.product(op, *operands, dtype)
        counter, start = next(iter(self.counters.items()))
        step = (of(Read(1, ())) - start).clamp(0, self.trips - 1)
        return self.inner.view(every, access_of(shape, lambda at: [step, *at]), None, [counter])


def _hoist(build: Builder, lossy: bool, spatial: bool, op: Operation) -> None:
    if isinstance(op, graph.WhileOp) and op.trips is not None and op.trips.data >= _LEAST_TRIPS:
        loop = Loop(build, op, op.trips.data, lossy, spatial)
        loop.inner.rewrite(loop.visit)


@dataclass(frozen=True)
class HoistProductsPass(ModulePass):
    name = "hoist-products"
    opt_level: int = 2
    precision: str = "default"
    fidelity: str = "hifi4"
    spatial: bool = True

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        lossy = accuracy.has_lossy_products(self.precision, self.fidelity)
        for block in blocks(program.main_block(op)) if self.opt_level else ():
            if any(isinstance(each, graph.WhileOp) for each in block.ops):
                build = Builder(block)
                build.rewrite(partial(_hoist, build, lossy, self.spatial and self.opt_level > 1))
