"""The grid of nodes. Numbered in one dimension, they run down a column before the next."""

from typing import Any

from ttc.compiler.lang import buffers
from ttc.runtime.errors import InvalidInputError


def _fitted(dims: Any, pair: tuple[Any, Any], flat: Any, filler: int) -> Any:
    if not isinstance(dims, int) or dims < 1:
        raise InvalidInputError(f"dims is 1 or more, not {dims!r}")
    return flat if dims == 1 else (*pair, *[filler] * (dims - 2))


def grid_size(dims: int = 2) -> Any:
    columns, rows = grid = buffers.grid_size()
    return _fitted(dims, grid, columns * rows, 1)


def node(dims: int = 2) -> Any:
    x, y = here = buffers.core()
    return _fitted(dims, here, x * buffers.grid_size()[1] + y, 0)
