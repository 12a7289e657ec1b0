"""Finds where to split each dimension so that the reshapes between ops become permutations."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from functools import lru_cache
from itertools import pairwise

from xdsl.ir import Block, Operation

from ttc.compiler.graph.regroup import Compute, Digit, Group, space_of
from ttc.dialects import graph
from ttc.dialects.graph import Shape, shape_of
from ttc.dialects.index import Access, Div, Mod, Var, linearize, var

Strides = frozenset[int]
"""Those of a dimension's digits, but for the innermost. Each divides the next."""
_MOST_STRIDES = 3
_MOST_DIGITS = 12


def digits(dim: int, extent: int, strides: Iterable[int]) -> Group:
    bounds = sorted({1, *strides, extent}, reverse=True)
    return tuple(Digit(dim, low, high // low) for high, low in pairwise(bounds))


@lru_cache(maxsize=4096)
def _implied(
    access: Access, shape: Shape, known: tuple[Strides, ...]
) -> tuple[tuple[int, int], ...]:
    """Further strides of the view's dimensions, and then its source's, given the `known` ones."""
    point, rank, found = [], len(access.domain), []
    for dim, (each, strides) in enumerate(zip(access.domain, known, strict=False)):
        own = digits(dim, each.extent, strides)
        point.append(linearize([var(d, d.extent) for d in own], [d.extent for d in own]))
    for dim, part in enumerate(access.at(point)[0], rank):
        for atom in (atom for step in (1, *known[dim]) for atom in (part // step).atoms()):
            if isinstance(atom, Div | Mod) and isinstance(whole := atom.value.atom, Var):
                assert isinstance(whole.key, Digit)
                found.append((whole.key.dim, whole.key.stride * atom.by))
        for step in part.terms.values():
            # A reshape, and not a window or a strided slice.
            lower = part - part // step * step if step > 1 else None
            if lower and lower.terms and (lower.low, lower.high) == (0, step - 1):
                found.append((dim, step))
    sizes = (*(each.extent for each in access.domain), *shape)
    return tuple((dim, step) for dim, step in found if step < sizes[dim] and not sizes[dim] % step)


class Splits:
    """Dimensions that ops or views pair up are split alike."""

    def __init__(self, block: Block) -> None:
        self._parents: dict[Hashable, Hashable] = {}
        self._strides: dict[Hashable, Strides] = defaultdict(frozenset)
        views = [op for op in block.ops if not self._pair(op) and isinstance(op, graph.ViewOp)]
        while sum(self._refine(view) for view in (*views, *reversed(views))):
            pass

    def _root(self, key: Hashable) -> Hashable:
        while (parent := self._parents.get(key, key)) != key:
            self._parents[key] = self._parents.get(parent, parent)
            key = parent
        return key

    def _join(self, key: Hashable, other: Hashable) -> None:
        self._parents[self._root(key)] = self._root(other)

    def _pair(self, op: Operation) -> bool:
        """Return whether that accounts for all of the op's dimensions."""
        if isinstance(op, Compute):
            space = space_of(op)
            for value, dims in zip(
                (*op.operands, op.result), (*space.operands, space.result), strict=True
            ):
                if not isinstance(value.owner, graph.ConstantOp):
                    for position, dim in enumerate(dims):
                        self._join((op, dim), (value, position))
        if not isinstance(op, graph.ViewOp):
            return True
        access, rest = op.access.data, False
        for dim, (part, size) in enumerate(zip(access.index, shape_of(op.source), strict=True)):
            if isinstance(whole := part.atom, Var) and whole.extent == size:
                self._join((op.result, access.domain.index(whole)), (op.source, dim))
            else:
                rest |= bool(part.terms)
        return not rest

    def _refine(self, op: graph.ViewOp) -> bool:
        values, refined = (op.result, op.source), False
        keys = [self._root((v, dim)) for v in values for dim in range(len(shape_of(v)))]
        known = tuple(self._strides[key] for key in keys)
        for dim, step in _implied(op.access.data, shape_of(op.source), known):
            others = self._strides[keys[dim]]
            nests = all(step % other == 0 or other % step == 0 for other in others)
            if nests and step not in others and len(others) < _MOST_STRIDES:
                self._strides[keys[dim]], refined = others | {step}, True
        return refined

    def of(self, op: Compute) -> Iterator[Digit]:
        shape = space_of(op).shape
        strides = [self._strides[self._root((op, dim))] for dim in range(len(shape))]
        few = len(shape) + sum(map(len, strides)) <= _MOST_DIGITS
        for dim, extent in enumerate(shape):
            yield from digits(dim, extent, strides[dim] if few else ())
