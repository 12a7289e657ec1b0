"""Products of a batch of matrices that are too small to have a tile each.

A row of a tile holds one or several whole matrices, as they lie in memory. For each step of the
sum, a product with zeros and ones moves each operand's elements to the results that need them.
"""

import math
from collections.abc import Sequence

import numpy as np

from ttc.compiler.frontend import builder
from ttc.compiler.frontend.builder import Node, point
from ttc.compiler.frontend.dtypes import NUMPY
from ttc.compiler.frontend.values import Value
from ttc.dialects import index
from ttc.hardware.formats import TILE
from ttc.runtime.layout import default_layout

# Cycles, fitted to predicted times on p150.
_MATRIX_CYCLES = 2000  # To gather one into tiles of its own, and to write its result.
_PRODUCT_CYCLES = 64
_TERM_CYCLES = 900
_LEAST_MATRICES = 1024
_MOST_SELECTION_TILES = 512


def _selection(letters: str, summed: str, out: str, sizes: dict[str, int], count: int) -> Node:
    """For each step, which element of a row of `count` operands each result takes."""
    order = summed + out
    which, *at = np.indices([count, *(sizes[c] for c in order)])
    place = dict(zip(order, at, strict=True))
    source, target = (
        np.ravel_multi_index([which, *(place[c] for c in side)], [count, *(sizes[c] for c in side)])
        for side in (letters, out)
    )
    step = np.ravel_multi_index([place[c] for c in summed], [sizes[c] for c in summed])
    ones = np.zeros((step.max() + 1, source.max() + 1, target.max() + 1), NUMPY["bf16"])
    ones[step, source, target] = 1
    return builder.constant(ones, "bf16")


def product(letters: Sequence[str], sizes: dict[str, int], x: Node, y: Node) -> Node | None:
    """As f32, if the batch comes first and this way is the quicker."""
    batch = "".join(c for c in letters[2] if c in letters[0] and c in letters[1])
    if not all(side.startswith(batch) for side in letters):
        return None
    left, right, out = (side.removeprefix(batch) for side in letters)
    summed = "".join(c for c in left if c not in out)
    matrices, steps, *widths = (
        math.prod(sizes[c] for c in side) for side in (batch, summed, left, right, out)
    )
    larger = max(x.shape, y.shape, key=math.prod)
    if matrices < _LEAST_MATRICES or widths[2] == 1 or default_layout(larger) != "row_major":
        return None
    count = TILE // math.gcd(TILE, *widths)
    *operands, results = (count * width // TILE for width in widths)
    ones = steps * results * sum(operands)
    cycles = ones * _PRODUCT_CYCLES + steps * results * _TERM_CYCLES
    if ones > _MOST_SELECTION_TILES or cycles > count * TILE * _MATRIX_CYCLES:
        return None
    rows = -(-matrices // count)

    def spread(node: Node, own: str, width: int) -> Node:
        flat = index.linearize(point(shape := (rows, count * width)), shape)
        at, inside = index.delinearize(flat, node.shape), math.prod(node.shape) - 1 - flat
        chosen = _selection(own, summed, out, sizes, count).to(node.dtype)
        lines = Value.of(node).view(shape, at, [inside]).node
        return builder.contract(
            "ri,kio->kro", lines, chosen, (steps, rows, count * widths[2]), "f32"
        )

    total = builder.reduce("add", spread(x, left, widths[0]) * spread(y, right, widths[1]), [0])
    flat = index.linearize(point(shape := tuple(sizes[c] for c in letters[2])), shape)
    return builder.view(total, shape, index.delinearize(flat, total.shape))
