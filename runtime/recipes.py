"""Makes a constant's pages from external parameters, a slab at a time.

Each operation is asked only for the elements that the slab needs, so a parameter is never whole in
memory.
"""

import ast
import math
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import Any, Protocol

import numpy as np

from ttc.runtime import blocks, layout, specs
from ttc.runtime.layout import PAGE, TILE, Array
from ttc.runtime.model import Operation, Recipe, Tensor
from ttc.runtime.program import Pages

FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in ("add", "abs", "sqrt", "exp", "log", "tanh")},
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "neg": np.negative,
    "max": np.maximum,
    "min": np.minimum,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "select": np.where,
    "convert": lambda x: x,
}
TYPES = {"bf16": "bfloat16", "f32": "float32", "i1": "bool"}
_ARITHMETIC: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
}
_SLAB = 1 << 20


class Source(Protocol):
    """An array, or what reads a part of one when it is sliced."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def __getitem__(self, window: tuple[slice, ...], /) -> Any: ...


@cache
def _parsed(text: str) -> ast.expr:
    try:
        return ast.parse(text, mode="eval").body
    except SyntaxError:
        raise ValueError(f"{text[:40]!r} is no index") from None


def index(text: str, at: Sequence[Array]) -> Array:
    """An expression of integers and of `d0`, `d1` and so on, in Python's syntax."""
    names = {f"d{number}": each for number, each in enumerate(at)}

    def value(node: ast.expr) -> Any:
        match node:
            case ast.Constant(value=int(number)):
                return number
            case ast.Name(id=name) if name in names:
                return names[name]
            case ast.BinOp(op=op) if type(op) in _ARITHMETIC:
                return _ARITHMETIC[type(op)](value(node.left), value(node.right))
        raise ValueError(f"{text[:40]!r} is no index")

    return np.asarray(value(_parsed(text)))


class _Evaluation:
    def __init__(
        self, recipe: Recipe, sources: Sequence[Source], starts: Sequence[tuple[int, ...]]
    ) -> None:
        self.operations, self.sources, self.starts = recipe.operations, sources, starts
        self.sums: dict[Operation, Array] = {}

    def at(self, number: int, at: Sequence[Array]) -> Array:
        """Elements of an operation's result. The indices and the answer may need broadcasting."""
        op = self.operations[number]
        with np.errstate(all="ignore"):
            return np.asarray(self._at(op, at)).astype(specs.host_type(TYPES[op.dtype]), copy=False)

    def _at(self, op: Operation, at: Sequence[Array]) -> Any:
        if op.kind == "parameter":
            return _read(self.sources[op.numbers[0]], self.starts[op.numbers[0]], at)
        if op.kind == "data":
            data = np.frombuffer(op.data, specs.host_type(TYPES[op.dtype]))
            return data[0] if len(data) == 1 else data.reshape(op.shape)[tuple(at)]
        if op.kind == "map":
            return FUNCTIONS[op.text](*(_wide(self.at(each, at)) for each in op.operands))
        if op.kind == "view":
            source, fill = op.operands
            passes = np.asarray(True)
            for bound in op.guard:
                passes = passes & (index(bound, at) >= 0)
            if not passes.any():
                return self.at(fill, [])
            pairs = zip(op.index, self.operations[source].shape, strict=True)
            taken = self.at(source, [index(text, at).clip(0, size - 1) for text, size in pairs])
            return taken if passes.all() else np.where(passes, taken, self.at(fill, []))
        if op not in self.sums:
            self.sums[op] = self._summed(op)
        return self.sums[op][tuple(at)]

    def _summed(self, op: Operation) -> Array:
        """In slabs along the first dimension of its largest operand."""
        given, _, kept = op.text.partition("->")
        shapes = [self.operations[number].shape for number in op.operands]
        sides = list(zip(op.operands, given.split(","), shapes, strict=True))
        _, letters, largest = max(sides, key=lambda side: math.prod(side[2]))
        total, step = np.zeros(op.shape, np.float32), max(1, _SLAB // math.prod(largest[1:]))
        for first in range(0, math.prod(largest[:1]), step):
            spans = {c: slice(first, first + step) for c in letters[:1]}
            parts = []
            for number, own, shape in sides:
                pairs = zip(own, shape, strict=True)
                at = np.ix_(*(np.arange(size)[spans.get(c, slice(None))] for c, size in pairs))
                parts.append(np.broadcast_to(_wide(self.at(number, at)), [x.size for x in at]))
            window = tuple(spans.get(c, slice(None)) for c in kept)
            total[window] += np.einsum(op.text, *parts, optimize=True)
        return total


def _wide(x: Array) -> Array:
    return x if x.dtype == bool else x.astype(np.float32, copy=False)


def _take(box: Array, at: Sequence[Array]) -> Array:
    """A slab is usually all of the box, or its transpose, which needs no gathering."""
    for order in (1, -1) if box.ndim == 2 else ():
        whole = np.indices(box.shape[::order], sparse=True)[::order]
        if all(map(np.array_equal, at, whole)):
            return box if order == 1 else box.T
    return np.asarray(box[tuple(at)])


def _read(source: Source, start: tuple[int, ...], at: Sequence[Array]) -> Array:
    """The last shard may reach past the end, and has zeros there."""
    at = [each + first for each, first in zip(at, start[len(start) - len(at) :], strict=True)]
    at = [*map(np.asarray, start[: len(start) - len(at)]), *at]
    inside = [np.minimum(each, size - 1) for each, size in zip(at, source.shape, strict=True)]
    window = tuple(slice(int(i.min()), int(i.max()) + 1) for i in inside)
    box = specs.as_array("a weight", source[window])
    taken = _take(box, [each - each.min() for each in inside])
    for given, used in zip(at, inside, strict=True):
        taken = (
            taken if (given == used).all() else np.where(given == used, taken, box.dtype.type(0))
        )
    return taken


def _matrix(tensor: Tensor) -> tuple[tuple[int, ...], int]:
    """The sizes before its last, after two of 1, and its last."""
    shape = layout.squeezed(tensor.shape) or (1,)
    return (1, 1, *shape[:-1]), shape[-1]


def _slabs(tensor: Tensor) -> Iterator[tuple[range, Tensor]]:
    """Runs of rows, numbered through all matrices, each of which fills pages of its own."""
    others, columns = _matrix(tensor)
    rows, every = others[-1], math.prod(others)
    if tensor.layout == "row_major":
        rows, least = every, PAGE // math.gcd(PAGE, columns)
    else:
        least = TILE
    step = max(1, _SLAB // (least * columns)) * least
    group = max(1, step // rows) * rows
    for first in range(0, every, group):
        end = min(first + group, every)
        if rows <= step:
            yield range(first, end), replace(tensor, shape=((end - first) // rows, rows, columns))
            continue
        for top in range(first, end, step):
            count = min(step, end - top)
            yield range(top, top + count), replace(tensor, shape=(1, count, columns))


def packed(
    tensor: Tensor, recipe: Recipe, sources: Sequence[Source], starts: Sequence[tuple[int, ...]]
) -> Pages:
    """`starts` has the first index of each parameter's shard."""
    evaluation, last = _Evaluation(recipe, sources, starts), len(recipe.operations) - 1
    pages = np.empty((layout.page_count(tensor), layout.page_bytes(tensor) // 4), np.uint32)
    others, columns = _matrix(tensor)
    done = 0
    for rows, slab in _slabs(tensor):
        places = [part[:, None] for part in np.unravel_index(np.asarray(rows), others)]
        moving = iter([*places, np.arange(columns)[None]][2:])
        at = [next(moving) if size > 1 else np.asarray(0) for size in tensor.shape]
        data = np.broadcast_to(evaluation.at(last, at), (len(rows), columns)).reshape(slab.shape)
        if tensor.layout == "tiled" and slab.shape[1] == 1:
            data = np.pad(data, ((0, 0), (0, 1), (0, 0)))
        part = blocks.pack(replace(slab, shape=data.shape), data, recipe.bits)
        pages[done : done + len(part)], done = part, done + len(part)
    return pages


def identity(
    recipe: Recipe, sources: Sequence[Source], starts: Sequence[tuple[int, ...]]
) -> tuple[object, ...]:
    """Equal for recipes that make the same elements, whichever models they belong to."""

    def named(op: Operation) -> object:
        if op.kind != "parameter":
            return op
        return id(sources[op.numbers[0]]), starts[op.numbers[0]], op.dtype, op.shape

    return recipe.bits, *map(named, recipe.operations)


def check(recipe: Recipe, shapes: Mapping[int, tuple[int, ...]]) -> None:
    """Raise ValueError unless it can be followed. `shapes` are those of the parameters' shards."""
    operations = recipe.operations
    for number, op in enumerate(operations):
        given = [operations[n] for n in op.operands if n < number]
        fits = op.dtype in TYPES and len(given) == len(op.operands) and 0 not in op.shape
        if op.kind == "parameter":
            fits &= len(op.numbers) == 1 and shapes.get(op.numbers[0]) == op.shape
        elif op.kind == "data" and fits:
            size = specs.host_type(TYPES[op.dtype]).itemsize
            fits = len(op.data) in (size, size * math.prod(op.shape))
        elif op.kind == "map":
            count = getattr(FUNCTIONS.get(op.text), "nin", 3 if op.text == "select" else 1)
            fits &= op.text in FUNCTIONS and [each.shape for each in given] == [op.shape] * count
        elif op.kind == "view":
            fits &= [len(each.shape) for each in given] == [len(op.index), 0]
            for text in (*op.index, *op.guard):
                with np.errstate(all="ignore"):
                    index(text, [np.asarray(0)] * len(op.shape))
        elif fits:
            sides, _, result = op.text.partition("->")
            pairs = zip(sides.split(","), given, strict=True)
            sizes = {(c, n) for side, x in pairs for c, n in zip(side, x.shape, strict=True)}
            fits = len(sizes) == len(dict(sizes)) and {*zip(result, op.shape, strict=True)} <= sizes
        if not fits:
            raise ValueError(f"operation {number} of the recipe of {recipe.tensor} is impossible")
