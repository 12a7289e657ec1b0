"""Convolutions."""

from dataclasses import replace
from string import ascii_letters
from typing import Any

import numpy as np

from ttc.compiler.frontend import mlir
from ttc.compiler.frontend.builder import point
from ttc.compiler.frontend.ops.contraction import einsum, is_exact
from ttc.compiler.frontend.ops.reduction import WindowDims
from ttc.compiler.frontend.rules import Source, rule
from ttc.compiler.frontend.values import Value
from ttc.dialects.index import Expr
from ttc.runtime.errors import UnsupportedError


@rule("convolution", "dynamic_conv")
def _convolution(op: Source, x: Value, kernel: Value, padding: Value | None = None) -> Value:
    """Contract a view of every window with the kernel. Groups are a batch dimension.

    Of a dilated input, each phase of the result meets only some of the taps. The phases then share
    one short window of the input as it is, and become more features.
    """
    dims: Any = mlir.stablehlo.ConvDimensionNumbers(op["dimension_numbers"])
    rank = x.rank - 2
    ones = [1] * rank
    given = WindowDims(
        [kernel.shape[dim] for dim in dims.kernel_spatial_dimensions],
        op.numbers("window_strides", ones),
        op.padding(rank) if padding is None else _constant_padding(padding),
        op.numbers("lhs_dilation", ones),
        op.numbers("rhs_dilation", ones),
    )
    feature_groups, batch_groups = op.number("feature_group_count"), op.number("batch_group_count")
    groups = feature_groups * batch_groups
    sizes = {
        "g": groups,
        "n": op.shape[dims.output_batch_dimension],
        "c": kernel.shape[dims.kernel_input_feature_dimension],
        "f": op.shape[dims.output_feature_dimension] // groups,
    }
    # With one channel in and out of each group, the matrix unit would use 1 / 1,024 of a tile.
    exact = is_exact(op) or (groups > 1 and sizes["c"] == sizes["f"] == 1)
    counts = _phases(given, exact) if 0 not in op.shape else ones
    window = _undilated(given, counts)
    places, taps, phases = (ascii_letters[first : first + rank] for first in (26, 15, 39))
    lengths = [op.shape[dim] for dim in dims.output_spatial_dimensions]
    for n, count in enumerate(counts):
        sizes |= {places[n]: -(-lengths[n] // count), taps[n]: window.sizes[n], phases[n]: count}
    group, phase = "g" if groups > 1 else "", "".join(c for c in phases if sizes[c] > 1)
    left, right = f"n{places}{taps}{group}c", f"{taps}c{group}{phase}f"

    def domain(letters: str) -> tuple[list[int], dict[str, Any]]:
        shape = [sizes[letter] for letter in letters]
        return shape, dict.fromkeys(sizes, 0) | dict(zip(letters, point(shape), strict=True))

    shape, at = domain(left)
    extents = [x.shape[dim] for dim in dims.input_spatial_dimensions]
    spatial, guard = window.source([at[c] for c in places], [at[c] for c in taps], extents)
    source = dict(zip(dims.input_spatial_dimensions, spatial, strict=True))
    grouped = "n" if batch_groups > 1 else "c"
    at[grouped] += at["g"] * sizes[grouped]
    source |= {dims.input_batch_dimension: at["n"], dims.input_feature_dimension: at["c"]}
    windows = x.view(shape, [source[dim] for dim in range(x.rank)], guard)

    shape, at = domain(right)
    each = zip(taps, phases, given.padding, strict=True)
    met = [at[t] * sizes[r] - at[r] + low % sizes[r] for t, r, (low, _) in each]
    remaining = [size - 1 - tap for size, tap in zip(given.sizes, met, strict=True)]
    flips = op.numbers("window_reversal", [0] * rank)
    spatial = [(remaining if flipped else met)[n] for n, flipped in enumerate(flips)]
    source = dict(zip(dims.kernel_spatial_dimensions, spatial, strict=True))
    source[dims.kernel_input_feature_dimension] = at["c"]
    source[dims.kernel_output_feature_dimension] = at["f"] + at["g"] * sizes["f"]
    weights = kernel.view(shape, [source[dim] for dim in range(x.rank)], met + remaining)

    out = dict(zip(dims.output_spatial_dimensions, places, strict=True))
    out |= {dims.output_batch_dimension: "n", dims.output_feature_dimension: f"{group}{phase}f"}
    letters = "".join(out[dim] for dim in range(x.rank))
    product = einsum(f"{left},{right}->{letters}", windows, weights, op.dtype, exact)
    if not phase:
        return product.reshape(op.shape)
    whole = point(op.shape)
    feature = whole[dims.output_feature_dimension]
    index: dict[str, Expr] = {"n": whole[dims.output_batch_dimension]}
    index |= {"g": feature // sizes["f"], "f": feature % sizes["f"]}
    for n, dim in enumerate(dims.output_spatial_dimensions):
        index |= {places[n]: whole[dim] // counts[n], phases[n]: whole[dim] % counts[n]}
    return product.view(op.shape, [index[letter] for letter in letters])


def _phases(window: WindowDims, exact: bool) -> list[int]:
    """Along each dimension. Their taps are padded with zeros, through which a NaN would spread."""
    shared, counts = _undilated(window, window.base_dilations), []
    for n, count in enumerate(window.base_dilations):
        size, is_dense = window.sizes[n], window.strides[n] == window.dilations[n] == 1
        is_padded = shared.sizes[n] * count > size
        counts.append(count if is_dense and size >= count and not (exact and is_padded) else 1)
    return counts


def _undilated(window: WindowDims, counts: list[int]) -> WindowDims:
    """The window that so many phases share."""
    each = list(zip(window.sizes, window.padding, counts, strict=True))
    return replace(
        window,
        sizes=[(size + n - 2 - low % n) // n + 1 for size, (low, _), n in each],
        padding=[(low // n, 0) for _, (low, _), n in each],
        base_dilations=[d // n for d, n in zip(window.base_dilations, counts, strict=True)],
    )


def _constant_padding(padding: Value) -> list[tuple[int, int]]:
    if padding.node.data is None:
        raise UnsupportedError("the padding must be constant")
    return [(low, high) for low, high in np.broadcast_to(padding.node.data, padding.shape).tolist()]
