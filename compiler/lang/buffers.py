"""Tensors, circular buffers and cores, as a kernel sees them."""

import itertools
import math
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, ClassVar

from ttc.compiler.lang import blocks, indices
from ttc.compiler.lang.blocks import Block, checked_shape, computed_as, dtype_named
from ttc.compiler.lang.indices import Index, expr_of
from ttc.compiler.lang.statements import (
    ROLES,
    Named,
    Place,
    Require,
    Shape,
    Statement,
    current,
    tiles_of,
)
from ttc.dialects.index import Expr, linearize, unproven, var
from ttc.hardware.formats import TILE
from ttc.runtime.errors import InvalidInputError, UnsupportedError

MOVERS = ("reader", "writer")


def span(key: Any, limit: int, what: str) -> tuple[Expr, int]:
    """The start and the length of an index, a slice or a range, which must lie below `limit`."""
    if isinstance(key, slice | range):
        start = expr_of(0 if key.start is None else key.start, what)
        length = expr_of(limit if key.stop is None else key.stop, what) - start
        if length.terms or length.constant < 1 or key.step not in (None, 1):
            raise InvalidInputError(
                "a slice has no step, and a length of 1 or more that is known when the kernel is "
                "compiled, as in `i : i + 4`"
            )
        count = length.constant
    else:
        start, count = expr_of(key, what), 1
    if tests := unproven([start, limit - count - start]):
        shown = "{0}" if count == 1 else "{0} to {1}"
        message = f"{what} must be from 0 to {limit - 1}, not {shown}"
        Require(tests, message, (start, start + count - 1))
    return start, count


@dataclass(frozen=True)
class Region:
    """The tiles of a block in a tensor: the first one's number, and the step between rows."""

    tensor: "Tensor"
    first: Expr
    stride: int
    shape: Shape
    batch: tuple[tuple[int, int], ...] = ()
    """For each outer dimension, how many such matrices there are and the step between them."""

    def numbers(self, first: int) -> Iterator[int]:
        steps = [*self.batch, *zip(tiles_of(self.shape), (self.stride, 1), strict=True)]
        offsets = itertools.product(*(range(0, n * step, step) for n, step in steps))
        return (first + sum(each) for each in offsets)


@dataclass(eq=False)
class Push(Statement):
    buffer: "CircularBuffer"
    value: Block


@dataclass(eq=False)
class Write(Statement):
    region: Region
    value: Block


@dataclass(eq=False)
class Send(Statement):
    """Pushes to `buffer` on the rectangle of cores that has `size` and starts at `first`."""

    buffer: "CircularBuffer"
    value: Block
    first: tuple[Expr, Expr]
    size: tuple[int, int]
    includes_sender: bool | None = None


@dataclass(eq=False)
class Receive(Statement):
    buffer: "CircularBuffer"
    source: tuple[Expr, Expr]


@dataclass
class Declared:
    """The circular buffers of the kernel that is being recorded."""

    buffers: list["CircularBuffer"] = field(default_factory=list)
    unnamed: dict[str, "CircularBuffer"] = field(default_factory=dict)
    """Those behind a plain `push` and `pop`, by the role that pushes."""
    copies: list[tuple["Tensor | CircularBuffer", "Tensor | CircularBuffer", Place]] = field(
        default_factory=list
    )
    """Where tiles move bit for bit, so that both ends have one type."""
    lanes: Block | None = None


DECLARED: ContextVar[Declared] = ContextVar("declared")


@dataclass(eq=False)
class Tensor:
    """Indices count tiles: `x[n]` in reading order, or `x[batch, row, column]`, with slices."""

    name: str
    shape: tuple[int, ...]
    storage: str | None
    limit: int | None = None
    argument: "Tensor | None" = None
    """The tensor that a `Buffer` is the first `limit` tiles of."""

    REPEATS: ClassVar = True
    """Whether a lone row or column is repeated all over its tiles, where zeros would be."""

    @property
    def whole(self) -> "Tensor":
        return self.argument or self

    @property
    def dtype(self) -> str:
        return blocks.NAMES[str(self.storage)]

    @property
    def tiles(self) -> tuple[int, ...]:
        """The shape, with its last two sizes in tiles."""
        *_, rows, columns = (1, 1, *self.shape)
        return *self.shape[:-2], *tiles_of((rows, columns))

    @property
    def n_tiles(self) -> int:
        return math.prod(self.tiles) if self.limit is None else self.limit

    def _region(self, key: Any) -> Region:
        current().expect("reading or writing a tensor", *MOVERS)
        if not isinstance(key, tuple):
            first, columns = span(key, self.n_tiles, f"a tile of {self.name}")
            rows = 1
        elif len(key) != len(self.tiles) or any(isinstance(part, slice) for part in key[:-2]):
            raise InvalidInputError(
                f"{self.name} has {' x '.join(map(str, self.tiles))} tiles: give one index, or "
                f"{len(self.tiles)} of which the last two may be slices"
            )
        else:
            spans = [
                span(part, size, f"index {axis} of {self.name}")
                for axis, (part, size) in enumerate(zip(key, self.tiles, strict=True))
            ]
            first = linearize([start for start, _ in spans], self.tiles)
            rows, columns = spans[-2][1], spans[-1][1]
        *_, height, width = (1, 1, *self.shape)
        if width == 1 and columns > 1:
            raise InvalidInputError(f"{self.name} has one column: slice it as [i : i + n, 0]")
        shape = (1 if height == 1 else rows * TILE, 1 if width == 1 else columns * TILE)
        return Region(self.whole, first, self.tiles[-1], shape)

    def __getitem__(self, key: Any) -> Block:
        region = self._region(key)
        return Block("tiles", (), region.shape, computed_as(str(self.storage)), region)

    def __setitem__(self, key: Any, block: Block) -> None:
        region = self._region(key)
        _moved(block, self.whole)
        fits = all(n in (1, room) for n, room in zip(block.shape, region.shape, strict=True))
        if not fits or block.tiles != tiles_of(region.shape):
            rows, columns = region.shape
            raise InvalidInputError(f"cannot write {block} to {rows} x {columns} of {self.name}")
        Write(region, in_l1(block))

    def __iter__(self) -> None:
        raise UnsupportedError(f"loop over range({self.name}.n_tiles) instead")


def Buffer(src: Any = None, dst: Any = None, n_tiles: int | None = None) -> Tensor:
    """The first `n_tiles` tiles of a tensor."""
    tensor = dst if src is None else src
    if (src is None) == (dst is None) or not isinstance(tensor, Tensor):
        raise InvalidInputError("a Buffer takes one of the kernel's tensors, as src= or as dst=")
    if n_tiles is not None and not 0 <= n_tiles <= tensor.n_tiles:
        raise InvalidInputError(f"{tensor.name} has {tensor.n_tiles} tiles, not {n_tiles}")
    return Tensor(tensor.name, tensor.shape, tensor.storage, n_tiles, tensor.whole)


def check_movable(block: Any) -> None:
    if not isinstance(block, Block) or block.op not in ("tiles", "pop", "variable"):
        raise InvalidInputError(
            "a reader or a writer moves what it takes from a tensor or pops: "
            "other values come from the @compute function"
        )
    if block.op == "variable":
        raise UnsupportedError(
            "a reader or a writer must pass a block on inside the loop or branch that chose it"
        )


def _moved(block: Any, target: "Tensor | CircularBuffer") -> None:
    check_movable(block)
    source = block.data.tensor if block.op == "tiles" else block.data
    DECLARED.get().copies.append((source, target, current().place))


def in_l1(block: Block) -> Block:
    return block if block.op == "pop" else Block("copy", (block,), block.shape, block.kind)


class CircularBuffer(Named):
    """A queue of `depth` blocks in each core's L1, from one of its functions to another.

    `shape` and `dtype` follow from what is pushed and where it is written, unless they are given.
    """

    def __init__(self, shape: Any = None, dtype: Any = None, depth: int = 2, name: str = ""):
        recording = current()
        if not isinstance(depth, int) or depth < 1:
            raise InvalidInputError(f"depth is a number of blocks, not {depth!r}")
        if recording.role is not None:
            raise InvalidInputError("make circular buffers outside @reader, @compute and @writer")
        self.shape = None if shape is None else checked_shape(shape)
        self.storage = None if dtype is None else dtype_named(dtype)
        self.kind = computed_as(self.storage) if self.storage else None
        self.depth, self.name, self.place = depth, name, recording.place
        self.declared = shape is not None
        self.ends: dict[str, str] = {}
        DECLARED.get().buffers.append(self)

    def __str__(self) -> str:
        return self.name or f"the circular buffer of line {self.place.line}"

    def _claim(self, end: str) -> str:
        role = current().expect(f"a {end}", *ROLES)
        if self.ends.setdefault(end, role) != role:
            raise InvalidInputError(
                f"only one function may {end} {self}, and the {self.ends[end]} does already"
            )
        return role

    def _takes(self, block: Block) -> None:
        self.shape = self.shape or block.shape
        self.kind = self.kind or ("i32" if block.kind == "i1" else block.kind)
        if block.shape != self.shape:
            raise InvalidInputError(
                f"{self} holds blocks of {self.shape[0]} x {self.shape[1]}, and this is {block}: "
                "use a CircularBuffer for each shape"
            )

    def push(self, block: Any) -> None:
        """Wait for room, and add `block`."""
        if self._claim("push") != "compute":
            _moved(block, self)
        elif self.declared or not isinstance(block, Block):
            block = blocks.broadcast(block, self.shape or (TILE, TILE))
        self._takes(block)
        Push(self, block)

    def pop(self) -> Block:
        """Wait for the oldest block, and take it."""
        self._claim("pop")
        if self.shape is None:
            raise InvalidInputError(
                f"nothing has been pushed to {self}. If its blocks come from a later function "
                "or another core, give it a shape: CircularBuffer(shape=(32, 32))"
            )
        self.kind = self.kind or "f32"
        return Block("pop", (), self.shape, self.kind, self)

    def send(self, block: Block, to: Any) -> None:
        """Push `block` on the core `to = (x, y)`, or with slices or ranges on all of a rectangle.

        Each of those cores, apart from this one, calls `receive`.
        """
        current().expect("send", *MOVERS)
        _moved(block, self)
        self._takes(block)
        (x, columns), (y, rows) = _cores(to)
        Send(self, block, (x, y), (columns, rows))

    def receive(self, source: Any) -> None:
        """Wait for room, and add the block that the core `source = (x, y)` sends."""
        current().expect("receive", *MOVERS)
        self._claim("push")
        (x, columns), (y, rows) = _cores(source)
        if columns * rows > 1:
            raise InvalidInputError("a block comes from one core")
        Receive(self, (x, y))


def _cores(key: Any) -> list[tuple[Expr, int]]:
    if not isinstance(key, tuple) or len(key) != 2:
        raise InvalidInputError(f"a core is a pair (x, y), not {key!r}")
    sides = zip(key, current().grid, "xy", strict=True)
    return [span(part, limit, f"a core's {axis}") for part, limit, axis in sides]


def _unnamed(producer: str) -> CircularBuffer:
    recording, unnamed = current(), DECLARED.get().unnamed
    if producer not in unnamed:
        role, recording.role = recording.role, None
        unnamed[producer] = CircularBuffer(name=f"from_{producer}")
        recording.role = role
    return unnamed[producer]


def push(block: Any) -> None:
    """Pass `block` from the reader to compute, or from compute to the writer."""
    _unnamed(current().expect("a plain push()", "reader", "compute")).push(block)


def pop() -> Block:
    """Take the oldest block that the function before this one has pushed."""
    recording = current()
    role = recording.expect("a plain pop()", "compute", "writer")
    return _unnamed(
        "compute" if role == "writer" and "compute" in recording.kernels else "reader"
    ).pop()


def core() -> tuple[Index | int, Index | int]:
    """This core's column and row."""
    columns, rows = current().grid
    return indices.number(var("x", columns)), indices.number(var("y", rows))


def grid_size() -> tuple[int, int]:
    return current().grid


def iota(shape: Any, axis: int) -> Block:
    """An int32 block of each element's row (`axis=0`) or column (`axis=1`)."""
    recording, shape = current(), checked_shape(shape)
    recording.expect("iota", "compute")
    if axis not in (0, 1):
        raise InvalidInputError(f"a block has the axes 0 and 1, not {axis}")
    if shape[axis] == 1:
        return blocks.zeros(shape, "int32")
    if (declared := DECLARED.get()).lanes is None:
        # The writer has nothing to do at first, so it writes one tile of column numbers.
        buffer, body = _unnamed("iota"), recording.kernels["compute"]
        buffer.shape, buffer.storage, buffer.depth = (TILE, TILE), "i32", 1
        with recording.inside(recording.kernels.setdefault("writer", []), 1):
            Push(buffer, Block("lanes", (), buffer.shape, "i32"))
        with recording.inside(body, 1):
            declared.lanes = Block("pop", (), buffer.shape, "i32", buffer)
        body.insert(0, body.pop())
    lanes = declared.lanes if axis else declared.lanes.T
    return Block("add", (lanes, Block("origin", (), shape, "i32", axis)), shape, "i32")


def reader(function: Any) -> Any:
    """Runs on the processor that usually brings tiles in."""
    return register("reader", function)


def compute(function: Any) -> Any:
    """Runs on the matrix and vector units."""
    return register("compute", function)


def writer(function: Any) -> Any:
    """Runs on the processor that usually sends tiles out."""
    return register("writer", function)


def register(role: str, function: Any) -> Any:
    recording = current()
    if recording.role is not None or role in recording.functions:
        raise InvalidInputError(f"a kernel has one @{role} function, defined in its own body")
    recording.functions[role] = function
    return function
