"""StableHLO's collectives, as movement between partitions with ordinary ops around it.

A device's number is `replica * partitions + partition`. Beyond the frontend it is its partition.
"""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxlib.mlir import ir

from ttc.compiler.collectives.reductions import scatters_first
from ttc.compiler.frontend import builder, values
from ttc.compiler.frontend.builder import Node, point
from ttc.compiler.frontend.ops import reduction
from ttc.compiler.frontend.rules import Source, rule
from ttc.compiler.frontend.values import Value, where
from ttc.dialects import index
from ttc.dialects.graph import Collective, Shape
from ttc.dialects.index import Expr
from ttc.hardware.systems import SYSTEMS
from ttc.runtime import layout
from ttc.runtime.errors import InvalidInputError, UnsupportedError
from ttc.runtime.model import Tensor

Groups = tuple[tuple[int, ...], ...]
Reducer = Callable[[Value], Value]
"""Combines the pieces along the first dimension."""


def _numbers(op: Source, key: str) -> list[list[int]]:
    """The rows of a table of devices, without the -1 that pad them."""
    if hasattr(op[key], "is_splat"):
        return [[n for n in row if n >= 0] for row in np.asarray(op[key]).tolist()]
    return _along_axes(op, str(op[key]))


def _along_axes(op: Source, text: str) -> list[list[int]]:
    """The groups of a `replica_group_mesh_axes`: the devices that differ only on its axes."""
    if math.prod(builder.current().devices) == 1:
        return [[0]]
    mesh, _, chosen = text.rpartition(", axes = ")
    if named := re.search(r"mesh = @([\w.$]+)", mesh):
        mesh = str(ir.SymbolTable(_module_of(op.mlir))[named[1]].attributes["mesh"])
    axes = re.findall(r'"([^"]*)"(?:=|, size = )(\d+)', mesh)
    if not (sizes := {name: int(size) for name, size in axes}):
        raise UnsupportedError(f"ttc cannot read the groups {text}")
    listed = re.search(r"device_ids ?= ?(?:dense<)?\[([\d, ]+)\]", mesh)
    ids = np.array(listed[1].split(","), int) if listed else np.arange(math.prod(sizes.values()))
    # An axis, or a part of one, is a digit of a device's place in the mesh.
    first, offsets = np.arange(len(ids)), np.zeros(1, int)
    for name, before, part in re.findall(r'"([^"]*)"(?:, sub_axis_info = \((\d+)\)(\d+))?', chosen):
        size = int(part or sizes[name])
        stride = math.prod([*sizes.values()][[*sizes].index(name) :]) // (int(before or 1) * size)
        first = first[first // stride % size == 0]
        offsets = np.add.outer(offsets, stride * np.arange(size)).ravel()
    groups: list[list[int]] = ids[np.add.outer(first, offsets)].tolist()
    return groups


def _module_of(op: Any) -> Any:
    return op if op.name == "builtin.module" else _module_of(op.parent)


def _groups(op: Source, key: str = "replica_groups") -> Groups:
    """Of devices, as the specification's four ways to form process groups give them."""
    replicas, partitions = builder.current().devices
    grid = np.arange(replicas * partitions).reshape(replicas, partitions)
    channel = re.search(r"handle = (\d+)", str(op.get("channel_handle", "")))
    if op.get("use_global_device_ids") is not None:
        tables = grid.reshape(1, -1, 1)
    elif not (channel and int(channel[1])):
        tables = grid.T[:, :, None]
    elif re.search("all_gather|all_reduce|reduce_scatter", op.name):
        tables = grid[None]
    else:
        tables = grid[:, :, None]
    count, rows = tables.shape[1], [row for row in _numbers(op, key) if row]
    if (most := max(map(max, rows), default=0)) >= count:
        raise InvalidInputError(f"{op.name} names device {most}, but the module has only {count}")
    if not rows and key == "replica_groups":
        rows = [list(range(count))]
    return tuple(tuple(table[row].T.ravel().tolist()) for table in tables for row in rows)


def _among(devices: Sequence[int], x: Value, otherwise: Value | float = 0) -> Value:
    """`x` on these devices."""
    every = np.arange(math.prod(builder.current().devices))
    return where(Value.of(builder.by_partition(np.isin(every, devices), "i1")), x, otherwise)


def _moved(
    x: Value, groups: Groups, split: int | None, concat: int | None = None, length: int = 0
) -> Value:
    """Each member gets a piece of every member's `x`: its own along `split`, or else all of it.

    They are joined along `concat`, or else along a new first dimension. With a `length` of their
    own, they are padded. No view is made of a tensor whose pages are in order already.
    """
    count, piece = len(groups[0]), x.shape
    kind = Collective.ALL_GATHER if split is None else Collective.ALL_TO_ALL
    if split is not None:
        piece = _resized(piece, split, length or piece[split] // count)

    def move(source: Value, shape: Shape) -> Value:
        return source.each(lambda node: builder.collective(kind, node, groups, shape))

    def stacked() -> Value:
        return x if split is None else _split(x, split, count, piece[split])

    if not x.size or count == 1:
        shape = (count, *piece)
        return _joined(x.reshape(shape) if x.size else values.full(shape, 0, x.dtype), concat)
    stacks = layout.joins_by_pages((1, *piece), 0, count)
    is_cut = split is None or (
        count * piece[split] == x.shape[split] and layout.joins_by_pages(piece, split, count)
    )
    if is_cut or stacks:
        source = x if is_cut else stacked()
        if concat is not None and layout.joins_by_pages(piece, concat, count):
            return move(source, _resized(piece, concat, count * piece[concat]))
        if stacks:
            return _joined(move(source, (count, *piece)), concat)
    size = math.prod(piece)
    padded = size + -size % layout.PAGE
    if is_cut and layout.default_layout(piece) == "row_major":
        flat = x
    elif split is None:
        flat = x.reshape([size])
    else:
        [at] = point([count * padded])
        inside, rows = [size - 1 - at % padded], stacked().reshape([count, size])
        flat = rows.view([count * padded], [at // padded, at % padded], inside)
    member, *within = point([count, *piece])
    at = member * padded + index.linearize(within, piece)
    return _joined(move(flat, (count * padded,)).view([count, *piece], [at]), concat)


def _resized(shape: Shape, dim: int, size: int) -> Shape:
    return *shape[:dim], size, *shape[dim + 1 :]


def _split(x: Value, dim: int, count: int, length: int) -> Value:
    shape = [count, *x.shape[:dim], length, *x.shape[dim + 1 :]]
    piece, *at = point(shape)
    at[dim] += piece * length
    return x.view(shape, at, [x.shape[dim] - 1 - at[dim]])


def _joined(pieces: Value, dim: int | None) -> Value:
    if dim is None:
        return pieces
    count, *shape = pieces.shape
    shape[dim] *= count
    return pieces.move(0, dim).reshape(shape)


def _reducer(op: Source) -> Reducer:
    return lambda pieces: reduction.combined(op, [pieces], [0])[0]


def _division(shape: Shape, count: int) -> tuple[int, int]:
    """The dimension and the length of the pieces that cut no tile, and take the fewest pages."""
    sized = [dim for dim, size in enumerate(shape) if size > 1]
    unit = dict.fromkeys(sized[-2:], layout.TILE if len(sized) > 1 else layout.PAGE)
    lengths = {d: -(-shape[d] // (count * unit.get(d, 1))) * unit.get(d, 1) for d in sized}
    dim = min(sized, key=lambda d: lengths[d] / (shape[d] + -shape[d] % unit.get(d, 1)))
    return dim, lengths[dim]


def _all_reduced(x: Value, groups: Groups, reducer: Reducer) -> Value:
    """Each member reduces all of a small tensor, or one piece of a large one."""
    if x.size < 2:
        return reducer(_moved(x, groups, None))
    (dim, length), emitter = _division(x.shape, len(groups[0])), builder.current()
    whole, piece = (
        Tensor(x.dtype.storage_type, shape, layout.default_layout(shape))
        for shape in (x.shape, _resized(x.shape, dim, length))
    )
    chips = tuple(tuple(emitter.chips[n] for n in group) for group in groups)
    sizes = layout.page_count(whole), layout.page_count(piece), layout.page_bytes(whole)
    if not scatters_first(SYSTEMS[emitter.target], chips, *sizes):
        return reducer(_moved(x, groups, None))
    own = reducer(_moved(x, groups, dim, length=length))
    return _moved(own, groups, None, dim).slice(dim, 0, x.shape[dim])


@dataclass(frozen=True)
class _AllReduce:
    source: Value
    groups: Groups
    reducer: Reducer
    block: object
    """All members reach this block, but perhaps not those inside it."""


def sliced(op: Source, x: Value, starts: Sequence[Expr], shape: Shape) -> Value | None:
    """A window that depends on the partition, where XLA leaves a better form to its backends.

    That of a constant is a sharded weight. That of an all-reduce is a reduce-scatter, if each
    member takes a piece of its own.
    """
    made = builder.current().origins.get(x.parts) if x.size else None
    places = builder.on_each_partition(starts)
    cut = [dim for dim, size in enumerate(shape) if size != x.shape[dim]]
    if places is None or 0 in shape:
        return None
    if math.prod(shape) > 1 and all(n.data is not None and n.splat is None for n in x.parts):
        return x.each(lambda node: builder.sharded_window(node, places, shape))
    if not isinstance(made, _AllReduce) or made.block is not builder.current().block:
        return None
    if len(list(op.mlir.operands[0].uses)) > 1:
        return None
    count = len(made.groups[0])
    for dim in cut:
        groups = tuple(tuple(sorted(g, key=lambda n: places[n][dim])) for g in made.groups)
        others = [d for d in cut if d != dim]
        if count * shape[dim] == x.shape[dim] and all(
            places[member][dim] == n * shape[dim]
            and all(places[member][d] == places[group[0]][d] for d in others)
            for group in groups
            for n, member in enumerate(group)
        ):
            source = made.source
            for other in others:
                source = source.slice(other, starts[other], shape[other])
            # Widening a narrow type keeps its tensor, so `x` may have another type than the sum.
            return made.reducer(_moved(source, groups, dim)).to(x.dtype)
    return None


def _even_groups(op: Source, before: int, after: int) -> Groups:
    """Those of an op that turns `before` elements along a dimension into `after`, or back."""
    groups = _groups(op)
    if any(min(before, after) * len(group) != max(before, after) for group in groups):
        sizes = " or ".join(map(str, sorted({len(group) for group in groups})))
        raise InvalidInputError(f"the shapes of {op.name} do not fit groups of {sizes}")
    if missing := set(range(math.prod(builder.current().devices))).difference(*groups):
        raise InvalidInputError(f"{op.name} leaves device {min(missing)} out of its groups")
    return groups


@rule("replica_id", "partition_id")
def _device_number(op: Source) -> Value:
    replicas, partitions = builder.current().devices
    numbers = np.divmod(np.arange(replicas * partitions), partitions)
    return Value.of(builder.by_partition(numbers[op.name.endswith("partition_id")], "ui32"))


@rule("all_reduce", "cross-replica-sum", "collective_reduce")
def _all_reduce(op: Source, *xs: Value) -> list[Value]:
    groups, results = _groups(op), []
    sums = not len(op.mlir.regions)
    reducer: Reducer = (lambda x: reduction.reduce("add", x, [0])) if sums else _reducer(op)
    for given, (_, dtype) in zip(xs, op.types, strict=False):
        x = result = given.to(dtype)
        for size in sorted({len(group) for group in groups} - {1}):
            own = tuple(group for group in groups if len(group) == size)
            result = _among(np.ravel(own).tolist(), _all_reduced(x, own, reducer), result)
            if own == groups:
                emitter = builder.current()
                emitter.origins[result.parts] = _AllReduce(x, groups, reducer, emitter.block)
        results.append(result)
    return results


@rule("all_gather")
def _all_gather(op: Source, *xs: Value) -> list[Value]:
    dim = op.number("all_gather_dim")
    return [
        _moved(x, _even_groups(op, x.shape[dim], shape[dim]), None, dim)
        for x, (shape, _) in zip(xs, op.types, strict=True)
    ]


@rule("reduce_scatter")
def _reduce_scatter(op: Source, x: Value) -> Value:
    dim = op.number("scatter_dimension")
    groups = _even_groups(op, x.shape[dim], op.shape[dim])
    return _reducer(op)(_moved(x.to(op.dtype), groups, dim))


@rule("all_to_all")
def _all_to_all(op: Source, *xs: Value) -> list[Value]:
    split, concat, count = map(op.number, ("split_dimension", "concat_dimension", "split_count"))
    groups = _even_groups(op, 1, count)
    return [_moved(x, groups, split, concat) for x in xs]


def _sent(kind: Collective, x: Value, groups: Groups) -> Value:
    """Any tensor is whole pages when it is the only piece."""

    def send(node: Node) -> Node:
        return builder.collective(kind, node, groups, node.shape)

    return x.each(send) if x.size and any(len(set(group)) > 1 for group in groups) else x


@rule("collective_broadcast")
def _collective_broadcast(op: Source, *xs: Value) -> list[Value]:
    groups, results = _groups(op), [values.full(x.shape, 0, x.dtype) for x in xs]
    for size in sorted({len(group) for group in groups}):
        own = tuple(group for group in groups if len(group) == size)
        sent = (_sent(Collective.BROADCAST, x, own) for x in xs)
        members = np.ravel(own).tolist()
        results = [_among(members, *pair) for pair in zip(sent, results, strict=True)]
    return results


@rule("collective_permute")
def _collective_permute(op: Source, x: Value) -> Value:
    pairs = _groups(op, "source_target_pairs")
    return _among([target for _, target in pairs], _sent(Collective.PERMUTE, x, pairs))
