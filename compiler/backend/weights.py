"""Lays a weight's data out as its op says."""

from collections.abc import Mapping

import ml_dtypes
import numpy as np

from ttc.compiler.analysis.placement import tensor_of
from ttc.dialects import graph
from ttc.dialects.index import Clamp, Div, Expr, Mod, Var
from ttc.runtime import blocks, layout
from ttc.runtime.layout import Array
from ttc.runtime.program import Pages

_TILES_AT_ONCE = 256


def _evaluate(expr: Expr, values: Mapping[object, Array]) -> Array:
    total = np.asarray(expr.constant)
    for atom, factor in expr.terms.items():
        match atom:
            case Var():
                term = values[atom.key]
            case Div():
                term = _evaluate(atom.value, values) // atom.by
            case Mod():
                term = _evaluate(atom.value, values) % atom.by
            case Clamp():
                term = _evaluate(atom.value, values).clip(atom.low, atom.high)
        total = total + term * factor
    return total


def pages_of(op: graph.WeightOp, data: Array) -> Pages:
    tensor = tensor_of(op.result)
    if op.access is not None:
        access = op.access.data
        grid = dict(
            zip(
                (dim.key for dim in access.domain),
                np.indices(tensor.shape, sparse=True),
                strict=True,
            )
        )
        index = tuple(_evaluate(part, grid) for part in access.index)
        data = np.broadcast_to(data[index], tensor.shape)
    if tensor.block_format:
        tiles = layout.to_pages(tensor, data).view(data.dtype)
        # Encoding takes 30 bytes an element, which for a large vocabulary would be gigabytes.
        parts = np.array_split(tiles, -(-len(tiles) // _TILES_AT_ONCE))
        encoded = [blocks.encode(part.astype(np.float32), tensor.block_format) for part in parts]
        return np.concatenate(encoded).view(np.uint32)
    if op.bits is not None:
        fractions, exponents = np.frexp(data)
        with np.errstate(over="ignore"):
            rounded = np.ldexp(np.rint(fractions * 2**op.bits.data), exponents - op.bits.data)
        data = np.where(np.isfinite(rounded), rounded, data)
    if tensor.dtype == "bf16":
        return layout.to_pages(tensor, data.astype(ml_dtypes.bfloat16, copy=False).view(np.uint16))
    return layout.to_pages(tensor, data.astype(layout.HOST_TYPES[tensor.dtype], copy=False))
