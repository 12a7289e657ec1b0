"""Brings equal computations to one form.

Expects `@main` in the graph dialect. Leaves each map, reduction and contraction with no dimension
of size 1, none that it only repeats along, and the others split wherever a reshape splits them.
Views are composed, and those that only reorder or repeat come after the op. A contraction of which
only slices are read computes just those, as does a map of which little is gathered. The other
rewrites are in `algebra.py`, `affine.py`, `bands.py`, `im2col.py`, `quantized.py`, `softmax.py`,
`gradients.py`, `attention.py` and `lengths.py`.

    %0 = graph.view(%x : 4x8x64) : 32x64            %1 = graph.map "exp"(%x) : 4x8x64
    %1 = graph.map "exp"(%0)                   =>   %2 = graph.view(%1) : 64x32
    %2 = graph.view(%1) : 64x32
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache, partial

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.passes import ModulePass

from ttc.compiler.graph import (
    accuracy,
    algebra,
    bands,
    im2col,
    indexing,
    lengths,
    quantized,
    regroup,
    softmax,
)
from ttc.compiler.graph.affine import Affine
from ttc.compiler.graph.attention import Attention
from ttc.compiler.graph.builder import Builder, access_of, blocks, composed, identity
from ttc.compiler.graph.gradients import Gradients
from ttc.compiler.graph.regroup import Compute, Digit, Group, Groups, space_of
from ttc.compiler.graph.split_dims import Splits
from ttc.dialects import graph, program
from ttc.dialects.graph import dtype_of, shape_of
from ttc.dialects.index import Access, of, variables
from ttc.hardware.formats import TILE

Box = tuple[tuple[int, int], ...]
"""The first index and the extent along each dimension."""
# Each reads the other operand again, unless they share a program.
_MOST_SLICES = 4
_MOST_MAPS = 3  # Each may double the tensors that are gathered from.


@lru_cache(maxsize=4096)
def _read_digits(access: Access, digits: Group, dims: tuple[int, ...]) -> tuple[Group, bool]:
    """The digits that `access` depends on, in its source's order, and whether they are its own."""
    own = tuple(digit for digit in digits if digit.dim in dims)
    split = regroup.to_groups(regroup.projected(tuple(zip(own)), dims), len(dims))
    if (both := composed(split, access)) is None:
        return own, False
    named = {each.key: digit for each, digit in zip(both.domain, own, strict=True)}
    terms = [sorted(part.terms.items(), key=lambda term: -abs(term[1])) for part in both.exprs]
    order = variables(of(atom) for part in terms for atom, _ in part)
    return tuple(named[key] for key in order), not both.guard and indexing.is_plain(both.index)


def _read(
    value: SSAValue, digits: Group, dims: tuple[int, ...], block: Block
) -> tuple[Group, bool]:
    op = value.owner
    if isinstance(op, graph.ConstantOp):
        return (), False
    if isinstance(op, graph.ViewOp | graph.IotaOp) and op.parent is block:
        found, is_plain = _read_digits(op.access.data, digits, dims)
        has_order = isinstance(op, graph.ViewOp) and not op.indices and shape_of(op.source)
        return (found, is_plain) if has_order else (tuple(d for d in digits if d in found), False)
    return _read_digits(identity(shape_of(value)), digits, dims)


def _sink_views(build: Builder, splits: Splits | None, op: Operation) -> SSAValue | None:
    """With `splits`, only of the ops that they divide."""
    if isinstance(op, graph.ViewOp):
        composes = isinstance(op.source.owner, indexing.FREE_OPS)
        return build.view_like(op, op.source) if composes or not splits else None
    if not isinstance(op, Compute) or 0 in (space := space_of(op)).shape:
        return None
    digits = tuple(splits.of(op)) if splits else sum(regroup.plain(space.shape), ())
    if len(digits) == len(space.shape) and (splits or _is_canonical(op)):
        return None
    pairs = list(zip(op.operands, space.operands, strict=True))
    reads = [_read(value, digits, dims, build.block) for value, dims in pairs]
    reduced = [digit for digit in digits if digit.dim not in space.result]
    if isinstance(op, graph.ContractOp):
        left, right = sides = [_completed(found, reduced) for found, _ in reads]
        kept = sorted({*left, *right}.difference(reduced), key=[*left, *right].index)
        order = sorted(kept, key=lambda digit: not (digit in left and digit in right))
    else:
        used = {digit for found, _ in reads for digit in found}
        ranked = sorted(reads, key=lambda read: not read[1])
        leads = (found for found, _ in ranked if len(found) == len(used))
        order = _completed(next(leads, [digit for digit in digits if digit in used]), reduced)
        sides = [order] * len(pairs)
    given: list[Groups] = [tuple(zip(side)) for side in sides]
    if len(digits) == len(space.shape) and all(
        [digit.dim for digit in side] == [*dims]
        for side, dims in zip((*sides, order), (*space.operands, space.result), strict=True)
    ):
        return None
    operands = [
        regroup.regrouped(build, v, g, dims) for (v, dims), g in zip(pairs, given, strict=True)
    ]
    return regroup.recomputed(build, op, operands, given, tuple(zip(order)))


def _is_canonical(op: Compute) -> bool:
    """Whether it is a map or a reduction of what is neither a view nor constant."""
    owners = [value.owner for value in op.operands if not isinstance(value.owner, graph.ConstantOp)]
    free = any(isinstance(owner, indexing.FREE_OPS) for owner in owners)
    return bool(owners) and not free and not isinstance(op, graph.ContractOp)


def _completed(found: Sequence[Digit], reduced: Sequence[Digit]) -> list[Digit]:
    return [*(digit for digit in reduced if digit not in found), *found]


def _box(use: Operation, value: SSAValue) -> Box | None:
    """The part of `value` that `use` reads, if it is whole tiles or one place of a dimension."""
    if not isinstance(use, graph.ViewOp) or use.indices or use.parent is not value.owner.parent:
        return None
    box = []
    for part, size in zip(use.access.data.index, shape_of(value), strict=True):
        first, extent = part.low, part.high + 1 - part.low
        if first < 0 or part.high >= size or (1 < extent < size and math.gcd(first, extent) % TILE):
            return None
        box.append((first, extent))
    return tuple(box)


def _hoist_slices(build: Builder, costly: set[Operation], op: Operation) -> SSAValue | None:
    if op not in costly or not isinstance(op, graph.MapOp | graph.ContractOp):
        return None
    boxes = {use.operation: _box(use.operation, op.result) for use in op.result.uses}
    sizes = [math.prod(n for _, n in box) if box else math.inf for box in set(boxes.values())]
    if (
        max(sizes) >= (size := math.prod(shape_of(op.result)))
        or sum(sizes) > size
        or len(sizes) > _MOST_SLICES
    ):
        return None
    space = space_of(op)
    for use, box in boxes.items():
        assert isinstance(use, graph.ViewOp) and box
        spans = dict(enumerate((0, n) for n in space.shape)) | dict(
            zip(space.result, box, strict=True)
        )
        operands = [
            build.view(value, _slice(tuple(spans[dim] for dim in dims)))
            for value, dims in zip(op.operands, space.operands, strict=True)
        ]
        shape, access = tuple(n for _, n in box), use.access.data
        use.operands[0] = build.add(type(op), operands, shape, dtype_of(op.result), **op.properties)
        index = tuple(part - first for part, (first, _) in zip(access.index, box, strict=True))
        use.set(access=Access(access.domain, index, access.guard))
    build.block.erase_op(op)
    return None


def _hoist_gathers(build: Builder, op: Operation) -> SSAValue | None:
    """A few elements of a map that nothing else reads are that map of a few elements."""
    if not isinstance(op, graph.ViewOp) or op.access.data.guard:
        return None
    if not indexing.gathers_few(op.access.data.index, math.prod(shape_of(op.source))):
        return None

    def gathered(value: SSAValue, depth: int) -> SSAValue:
        inner = value.owner
        if not (isinstance(inner, graph.MapOp) and inner.parent is build.block and depth):
            return build.view_like(op, value)
        args = [gathered(arg, depth - 1) for arg in inner.args]
        return build.add(
            type(inner), args, shape_of(op.result), dtype_of(value), **inner.properties
        )

    is_alone = isinstance(op.source.owner, graph.MapOp) and op.source.has_one_use()
    return gathered(op.source, _MOST_MAPS) if is_alone else None


def _slice(box: Box) -> Access:
    return access_of(
        tuple(n for _, n in box), lambda at: [i + b[0] for i, b in zip(at, box, strict=True)]
    )


def _costly(block: Block) -> set[Operation]:
    """The contractions and the concatenations, and the maps that only maps part from one."""
    found: set[Operation] = set()
    for op in block.ops:
        if isinstance(op, graph.ContractOp) or (
            isinstance(op, graph.MapOp)
            and any(v.owner in found or algebra.guard_of(v) for v in op.operands)
        ):
            found.add(op)
    return found


def _canonicalize(block: Block, precision: str, lossy: bool) -> None:
    build = Builder(block)
    sink, simplify = partial(_sink_views, build, None), partial(algebra.simplified, build)
    folds = precision != "highest" and any(isinstance(op, indexing.HEAVY_OPS) for op in block.ops)

    def fold() -> None:
        if folds and Affine(build).fold():
            build.rewrite(sink)

    build.rewrite(sink)
    fold()
    if folds:
        build.rewrite(partial(quantized.scaled_after, build))
    build.rewrite(lambda op: im2col.gathered(build, op) or bands.banded(build, op) or simplify(op))
    build.rewrite(partial(_sink_views, build, Splits(block)))
    build.rewrite(partial(_hoist_slices, build, _costly(block)), back=True)
    build.rewrite(partial(_hoist_gathers, build))
    build.rewrite(sink)
    build.rewrite(lambda op: simplify(op) or softmax.as_quotient(build, op))
    build.rewrite(Gradients(build, precision == "highest", lossy).visit)
    build.rewrite(Attention(build, precision == "fast", lossy).visit)
    fold()
    build.rewrite(partial(lengths.masked, build))
    if precision == "fast":
        build.rewrite(Attention(build, True, lossy).biased)


@dataclass(frozen=True)
class CanonicalizePass(ModulePass):
    name = "canonicalize"
    opt_level: int = 2
    precision: str = "default"
    fidelity: str = "hifi4"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        lossy = accuracy.has_lossy_products(self.precision, self.fidelity)
        for block in blocks(program.main_block(op)) if self.opt_level else ():
            _canonicalize(block, self.precision, lossy)
