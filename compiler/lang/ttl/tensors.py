"""An operation's tensors, and their slices."""

import math
from dataclasses import dataclass
from typing import Any, ClassVar, NoReturn

from ttc.compiler.lang.buffers import MOVERS, Region, Tensor, span
from ttc.compiler.lang.held import Elements
from ttc.compiler.lang.statements import current
from ttc.dialects.index import Expr, linearize
from ttc.hardware.formats import TILE
from ttc.runtime.errors import InvalidInputError


@dataclass(eq=False)
class Argument(Tensor):
    """It has the attributes of `like`, which has the caller's tensor's, and none of its data."""

    like: Any = None
    tiled: bool = True

    REPEATS: ClassVar = False

    @property
    def dtype(self) -> Any:
        return self.like.dtype

    def __getattr__(self, name: str) -> Any:
        return getattr(self.like, name)

    def __getitem__(self, key: Any) -> "Slice":  # type: ignore[override]
        current().expect("a slice of a tensor", *MOVERS)
        parts = key if isinstance(key, tuple) else (key,)
        sizes = self.tiles if self.tiled else (1, 1, *self.shape)[-len(self.tiles) :]
        if len(parts) not in (len(self.shape), len(sizes)):
            raise InvalidInputError(
                f"{self.name} has {len(self.shape)} dimensions, and this slice has {len(parts)}"
            )
        unit, extra = "tile" if self.tiled else "index", len(sizes) - len(parts)
        spans = [
            span(part, size, f"the {unit} in dimension {dim} of {self.name}")
            for dim, (part, size) in enumerate(
                zip((0,) * extra + parts, sizes, strict=True), -extra
            )
        ]
        return Slice(self, *zip(*spans, strict=True))

    def __setitem__(self, key: Any, block: Any) -> NoReturn:
        raise InvalidInputError("a tensor is written by ttl.copy(block, tensor[...])")


@dataclass(frozen=True)
class Slice:
    tensor: Argument
    starts: tuple[Expr, ...]
    shape: tuple[int, ...]

    def part(self) -> Region | Elements:
        tensor, (*batch, rows, columns) = self.tensor, self.shape
        if not tensor.tiled:
            return Elements(tensor, self.starts, self.shape)
        steps = ((n, math.prod(tensor.tiles[dim + 1 :])) for dim, n in enumerate(batch) if n > 1)
        first = linearize(self.starts, tensor.tiles)
        return Region(tensor, first, tensor.tiles[-1], (rows * TILE, columns * TILE), tuple(steps))
