"""Ops that move elements: all are views, but for the two that write into a tensor."""

import math
from collections.abc import Sequence
from typing import Any

from ttc.compiler.frontend import builder, mlir, regions, values
from ttc.compiler.frontend.builder import Node, point, read
from ttc.compiler.frontend.ops import collectives
from ttc.compiler.frontend.ops.reduction import COMMUTATIVE, known_function, reduce
from ttc.compiler.frontend.ops.scattering import evaluated, scatter_windows
from ttc.compiler.frontend.rules import Function, Source, rule
from ttc.compiler.frontend.values import Value, compute, nodes_of, regrouped, where
from ttc.dialects import graph, index
from ttc.dialects.graph import REDUCTIONS
from ttc.dialects.index import Expr
from ttc.runtime.errors import UnsupportedError

_TILE_SPEEDUP = 32
"""The vector unit's lanes: roughly how many elements it handles while scalar code handles one."""
_LEAST_SORTED = 4096


@rule("reshape", "dynamic_reshape")
def _reshape(op: Source, x: Value, *_: Value) -> Value:
    return x.reshape(op.shape)


@rule("broadcast_in_dim")
@rule(
    "dynamic_broadcast_in_dim", harmless="known_expanding_dimensions known_nonexpanding_dimensions"
)
def _broadcast_in_dim(op: Source, x: Value, *_: Value) -> Value:
    return x.broadcast(op.shape, op.numbers("broadcast_dimensions"))


@rule("broadcast", harmless="broadcast_sizes")
def _broadcast(op: Source, x: Value) -> Value:
    return x.broadcast(op.shape)


@rule("transpose")
def _transpose(op: Source, x: Value) -> Value:
    return x.transpose(op.numbers("permutation"))


@rule("reverse")
def _reverse(op: Source, x: Value) -> Value:
    at = point(x.shape)
    for dim in op.numbers("dimensions"):
        at[dim] = x.shape[dim] - 1 - at[dim]
    return x.view(x.shape, at)


@rule("slice", harmless="limit_indices")
def _slice(op: Source, x: Value) -> Value:
    steps = zip(point(op.shape), op.numbers("strides"), op.numbers("start_indices"), strict=True)
    return x.view(op.shape, [i * stride + start for i, stride, start in steps])


@rule("concatenate")
def _concatenate(op: Source, *pieces: Value) -> Value:
    return values.concatenate(pieces, op.number("dimension"))


def _elements(vector: Value) -> list[Expr]:
    return [read(vector.as_index(), [Expr(n)]) for n in range(vector.size)]


def _known(vector: Value, what: str) -> list[int]:
    if any(element.terms for element in _elements(vector)):
        raise UnsupportedError(f"{what} must be constant")
    return [element.constant for element in _elements(vector)]


def _padded(
    op: Source, x: Value, fill: Value, lows: Sequence[Expr | int], gaps: list[int]
) -> Value:
    spread = [i - low for i, low in zip(point(op.shape), lows, strict=True)]
    at, guard = index.undilated(spread, x.shape, [gap + 1 for gap in gaps])
    return x.view(op.shape, at, guard, fill)


@rule("pad", harmless="edge_padding_high")
def _pad(op: Source, x: Value, fill: Value) -> Value:
    return _padded(op, x, fill, op.numbers("edge_padding_low"), op.numbers("interior_padding"))


@rule("dynamic_pad")
def _dynamic_pad(op: Source, x: Value, fill: Value, low: Value, _: Value, gaps: Value) -> Value:
    return _padded(op, x, fill, _elements(low), _known(gaps, "the interior padding"))


def _window(starts: Sequence[Expr], sizes: Sequence[int], shape: Sequence[int]) -> list[Expr]:
    """The indices of a window that is moved to lie inside `shape`."""
    dims = zip(point(sizes), starts, sizes, shape, strict=True)
    return [i + start.clamp(0, max(whole - size, 0)) for i, start, size, whole in dims]


@rule("dynamic_slice", harmless="slice_sizes")
def _dynamic_slice(op: Source, x: Value, *starts: Value) -> Value:
    at = _window([read(s.as_index(), ()) for s in starts], op.shape, x.shape)
    first = [place - i for place, i in zip(at, point(op.shape), strict=True)]
    return collectives.sliced(op, x, first, op.shape) or x.view(op.shape, at)


@rule("real_dynamic_slice")
def _real_dynamic_slice(op: Source, x: Value, starts: Value, _: Value, strides: Value) -> Value:
    steps = _known(strides, "the strides")
    spans = [max((n - 1) * step + 1, 0) for n, step in zip(op.shape, steps, strict=True)]
    window = x.view(spans, _window(_elements(starts), spans, x.shape))
    return window.view(op.shape, [i * step for i, step in zip(point(op.shape), steps, strict=True)])


@rule("dynamic_update_slice")
def _dynamic_update_slice(op: Source, x: Value, update: Value, *starts: Value) -> list[Value]:
    at = _window([read(start.as_index(), ()) for start in starts], update.shape, x.shape)
    return scatter([x], [update], at)


def _split(
    at: Sequence[Expr], window_dims: Sequence[int], skipped: Sequence[int], rank: int
) -> tuple[list[Expr], list[Expr]]:
    """Split a gather's or scatter's point into its batch, and its offset in the operand."""
    window = iter(at[dim] for dim in window_dims)
    offsets = [Expr() if dim in skipped else next(window) for dim in range(rank)]
    return [i for dim, i in enumerate(at) if dim not in window_dims], offsets


def _starts(
    indices: Value, batch: list[Expr], vector_dim: int, dims: Sequence[int]
) -> dict[int, Expr]:
    """Where the window of `batch` starts in each of the operand's `dims`."""
    table = indices.as_index()
    return {
        dim: read(table, [*batch[:vector_dim], Expr(n), *batch[vector_dim:]][: indices.rank])
        for n, dim in enumerate(dims)
    }


@rule("gather", "dynamic_gather", harmless="slice_sizes indices_are_sorted")
def _gather(op: Source, x: Value, indices: Value, *_: Value) -> Value:
    dims: Any = mlir.stablehlo.GatherDimensionNumbers(op["dimension_numbers"])
    skipped = dims.collapsed_slice_dims + dims.operand_batching_dims
    batch, at = _split(point(op.shape), dims.offset_dims, skipped, x.rank)
    for dim, start in _starts(indices, batch, dims.index_vector_dim, dims.start_index_map).items():
        at[dim] += start.clamp(0, max(x.shape[dim] - 1 - at[dim].high, 0))
    for dim, paired in zip(
        dims.operand_batching_dims, dims.start_indices_batching_dims, strict=True
    ):
        at[dim] = batch[paired - (paired > dims.index_vector_dim)]
    return x.view(op.shape, at)


@rule("torch_index_select")
def _torch_index_select(op: Source, x: Value, indices: Value) -> Value:
    dim, shared = op.number("dim") % x.rank, op.number("batch_dims")
    shared += indices.rank if shared < 0 else 0
    at, end = point(op.shape), dim + indices.rank - shared
    chosen = read(indices.as_index(), at[:shared] + at[dim:end]).clamp(0, x.shape[dim] - 1)
    return x.view(op.shape, [*at[:dim], chosen, *at[end:]])


@rule("scatter", harmless="indices_are_sorted unique_indices")
def _scatter(op: Source, *args: Value) -> list[Value]:
    types, indices = [dtype for _, dtype in op.types], args[len(op.types)]
    targets, updates = (
        [x.to(dtype) for x, dtype in zip(group, types, strict=True)]
        for group in (args[: len(types)], args[len(types) + 1 :])
    )
    dims: Any = mlir.stablehlo.ScatterDimensionNumbers(op["scatter_dimension_numbers"])
    shape, vector_dim, fn = targets[0].shape, dims.index_vector_dim, known_function(op)
    skipped = dims.inserted_window_dims + dims.input_batching_dims
    batch, at = _split(point(updates[0].shape), dims.update_window_dims, skipped, len(shape))
    for dim, own in zip(dims.input_batching_dims, dims.scatter_indices_batching_dims, strict=True):
        at[dim] = batch[own - (own > vector_dim)]
    starts = _starts(indices, batch, vector_dim, dims.scattered_dims_to_operand_dims)
    if not (targets[0].size and updates[0].size):
        return targets
    if fn and (total := _scatter_densely(fn, targets[0], updates[0], at, starts)):
        return [total]
    # As in XLA, a window that lies partly outside is dropped whole.
    guard = [g for d, i in starts.items() for g in (i, shape[d] - 1 - at[d].high - i)]
    is_aligned = not any(at[dim].terms for dim in starts)
    at = [i + starts.get(dim, 0) for dim, i in enumerate(at)]
    if fn in (*COMMUTATIVE, "second") and is_aligned and _are_many(updates[0], batch, at):
        return [scatter_windows(fn, targets[0], updates[0], dims.update_window_dims, at, guard)]
    combine = None if fn == "second" else op.elementwise()
    if combine and not any(i.terms for i in batch):
        # One window meets no element twice, so it can be combined before it is written.
        olds = [target.view(updates[0].shape, at, guard) for target in targets]
        return scatter(targets, combine(*olds, *updates), at, guard)
    return scatter(targets, updates, at, guard, combine)


def _scatter_densely(
    fn: str, target: Value, update: Value, at: list[Expr], starts: dict[int, Expr]
) -> Value | None:
    """Offer every update to every place that it could go to, if that is not much more work.

    This keeps segment sums and the gradient of picking a label on the tile units.
    """
    if fn not in REDUCTIONS or target.dtype.kind not in ("int", "uint", "float"):
        return None
    spans = [1 if dim in starts else size for dim, size in enumerate(target.shape)]
    if [i.high + 1 for i in at] != spans or not index.reads(starts.values()):
        return None
    own = point(update.shape)
    free = [dim for dim, i in enumerate(own) if i.terms and i not in at]
    shape = (*(update.shape[dim] for dim in free), *target.shape)
    is_blank = target.node.splat is not None and math.prod(shape) <= 4 * target.size
    if not is_blank and math.prod(shape) > _TILE_SPEEDUP * update.size:
        return None
    offers, places = point(shape)[: len(free)], point(shape)[len(free) :]
    source = [
        offers[free.index(dim)] if dim in free else places[at.index(i)] if i.terms else i
        for dim, i in enumerate(own)
    ]
    renamed = {key: source[own.index(index.var(key, n))] for key, n in index.variables(own).items()}
    offered = update.view(shape, source).widened()
    nothing = Value.of(builder.identity(fn, offered.dtype.storage_type))
    for dim, start in starts.items():
        chosen = evaluated(start.substitute(renamed), shape)
        offered = where(chosen.eq(values.iota(shape, len(free) + dim)), offered, nothing)
    return compute(fn, target.widened(), reduce(fn, offered, range(len(free)))).to(target.dtype)


def _are_many(update: Value, batch: Sequence[Expr], at: Sequence[Expr]) -> bool:
    """Whether so many windows may meet that sorting them is quicker than taking them in turn."""
    apart = graph.distinct(at)
    turns = math.prod(n for key, n in index.variables(batch).items() if key not in apart)
    return turns > 1 and update.size >= _LEAST_SORTED and update.dtype.real.bits <= 32


def scatter(
    targets: Sequence[Value],
    updates: Sequence[Value],
    at: Sequence[Expr],
    guard: Sequence[Expr] = (),
    combine: Function | None = None,
    unique: bool = False,
) -> list[Value]:
    if combine is None:
        pairs = zip(nodes_of(targets), nodes_of(updates), strict=True)
        written = [regions.scatter([x], [new], at, guard, unique=unique)[0] for x, new in pairs]
        return regrouped(written, targets)

    def body(nodes: list[Node]) -> list[Node]:
        return nodes_of(combine(*regrouped(nodes, [*targets, *updates])))

    return regrouped(
        regions.scatter(nodes_of(targets), nodes_of(updates), at, guard, body), targets
    )


@rule("get_dimension_size")
def _get_dimension_size(op: Source, x: Value) -> Value:
    return values.full((), x.shape[op.number("dimension")], op.dtype)


@rule("set_dimension_size")
def _set_dimension_size(op: Source, x: Value, size: Value) -> Value:
    if size.node.splat is None:
        raise UnsupportedError("the size must be constant")
    return x.slice(op.number("dimension"), 0, int(size.node.splat))
