"""Computes a map, a reduction or a contraction over other dimensions: split, joined or reordered.

An index is read as digits, as a number is. Each new dimension is a group of those digits.
"""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import lru_cache
from string import ascii_letters
from typing import NamedTuple

from xdsl.ir import SSAValue

from ttc.compiler.graph.builder import Builder, access_of
from ttc.dialects import graph
from ttc.dialects.graph import Shape, dtype_of, shape_of
from ttc.dialects.index import Access, Expr, delinearize, linearize

Compute = graph.MapOp | graph.ReduceOp | graph.ContractOp


class Digit(NamedTuple):
    """`index[dim] // stride % extent`."""

    dim: int
    stride: int
    extent: int


Group = tuple[Digit, ...]
"""From the outermost digit to the innermost."""
Groups = tuple[Group, ...]


@dataclass(frozen=True)
class Space:
    """The dimensions that an op iterates over, and those of them that each of its tensors has."""

    shape: Shape
    operands: tuple[tuple[int, ...], ...]
    result: tuple[int, ...]


def space_of(op: Compute) -> Space:
    shapes = shape_of(op.operands[0]), shape_of(op.results[0])
    if isinstance(op, graph.ContractOp):
        return _of_spec(*op.letters, *shapes)
    reduced = tuple(op.dims) if isinstance(op, graph.ReduceOp) else ()
    return _of_shape(shapes[0], len(op.operands), reduced)


@lru_cache(maxsize=4096)
def _of_spec(left: str, right: str, out: str, lhs: Shape, result: Shape) -> Space:
    sizes = dict(zip(out + left, result + lhs, strict=True))
    *operands, kept = (tuple(map([*sizes].index, side)) for side in (left, right, out))
    return Space(tuple(sizes.values()), tuple(operands), kept)


@lru_cache(maxsize=4096)
def _of_shape(shape: Shape, operands: int, reduced: tuple[int, ...]) -> Space:
    dims = tuple(range(len(shape)))
    return Space(shape, (dims,) * operands, tuple(dim for dim in dims if dim not in reduced))


def size(group: Group) -> int:
    return math.prod(digit.extent for digit in group)


@lru_cache(maxsize=4096)
def plain(shape: Shape) -> Groups:
    return tuple((Digit(dim, 1, extent),) for dim, extent in enumerate(shape) if extent != 1)


@lru_cache(maxsize=4096)
def projected(groups: Groups, dims: tuple[int, ...]) -> Groups:
    """The groups of a tensor that has only `dims`, in that tensor's numbers. Some may be empty."""
    return tuple(
        tuple(digit._replace(dim=dims.index(digit.dim)) for digit in group if digit.dim in dims)
        for group in groups
    )


def index_at(groups: Groups, point: Sequence[Expr], rank: int) -> list[Expr]:
    """The old index of the element at `point`. Missing digits are 0."""
    index = [Expr()] * rank
    for group, part in zip(groups, point, strict=True):
        values = delinearize(part, [digit.extent for digit in group])
        for digit, value in zip(group, values, strict=True):
            index[digit.dim] += value * digit.stride
    return [part.recombined() for part in index]


def point_at(groups: Groups, index: Sequence[Expr], shape: Shape) -> list[Expr]:
    """The inverse of `index_at`."""

    def value(digit: Digit) -> Expr:
        part = index[digit.dim] // digit.stride if digit.stride > 1 else index[digit.dim]
        return part if digit.stride * digit.extent >= shape[digit.dim] else part % digit.extent

    return [linearize([*map(value, group)], [d.extent for d in group]) for group in groups]


@lru_cache(maxsize=4096)
def to_groups(groups: Groups, rank: int) -> Access:
    groups = tuple(filter(None, groups))
    return access_of(tuple(map(size, groups)), lambda at: index_at(groups, at, rank))


@lru_cache(maxsize=4096)
def from_groups(groups: Groups, shape: Shape) -> Access:
    return access_of(shape, lambda at: point_at(tuple(filter(None, groups)), at, shape))


def regrouped(build: Builder, value: SSAValue, groups: Groups, dims: tuple[int, ...]) -> SSAValue:
    return build.view(value, to_groups(projected(groups, dims), len(dims)))


def _within(groups: Groups, dims: Collection[int]) -> list[Group]:
    return [group for group in groups if group and group[0].dim in dims]


def recomputed(
    build: Builder,
    op: Compute,
    operands: Sequence[SSAValue],
    given: Sequence[Groups],
    groups: Groups,
) -> SSAValue:
    """`op` on operands that have the groups `given`, as a view with the shape that it had.

    A contraction's result has `groups`. The others keep the order of their operands.
    """
    space, dtype = space_of(op), dtype_of(op.result)
    if isinstance(op, graph.ContractOp):
        sides = [*map(_within, given, space.operands), _within(groups, space.result)]
        columns = next((group for group in sides[2][-1:] if group not in sides[1]), None)
        if columns and sides[2][-2:-1] and sides[2][-2] not in sides[0]:
            # The left operand is the one that has the result's rows.
            operands, sides[:2] = operands[::-1], sides[1::-1]
        letters = dict(zip(dict.fromkeys(sides[0] + sides[1]), ascii_letters, strict=False))
        spec = "{},{}->{}".format(*("".join(map(letters.__getitem__, side)) for side in sides))
        new = build.add(type(op), operands, tuple(map(size, sides[2])), dtype, spec=spec)
    elif isinstance(op, graph.ReduceOp):
        new = _reduced(build, op, operands[0], tuple(filter(None, groups)))
    else:
        new = build.add(type(op), operands, shape_of(operands[0]), dtype, **op.properties)
    return build.view(new, from_groups(projected(groups, space.result), shape_of(op.result)))


def _reduced(build: Builder, op: graph.ReduceOp, source: SSAValue, groups: Groups) -> SSAValue:
    """Groups that are only partly reduced are taken apart after the others, in a second step."""
    fn, dims, rank = op.fn.data, op.dims, len(shape_of(op.source))
    whole = [n for n, group in enumerate(groups) if all(digit.dim in dims for digit in group)]
    rest = tuple(group for n, group in enumerate(groups) if n not in whole)
    late = tuple((digit,) for group in rest for digit in group if digit.dim in dims)
    if not late:
        return build.reduce(fn, source, whole)
    kept = tuple(tuple(digit for digit in group if digit.dim not in dims) for group in rest)
    wide = build.convert(source, "f32") if dtype_of(source) == "bf16" else source
    partial = build.view(build.reduce(fn, wide, whole), from_groups(rest, shape_of(op.source)))
    total = build.reduce(fn, build.view(partial, to_groups(late + kept, rank)), range(len(late)))
    return build.convert(total, dtype_of(source))
