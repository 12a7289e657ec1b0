"""Rough times of graph ops, for the decisions that come before there is a dispatch to cost."""

import math
from collections.abc import Callable, Collection, Sequence

from xdsl.ir import Operation, SSAValue

from ttc.compiler.graph import units
from ttc.compiler.graph.indexing import Index
from ttc.dialects import elements, graph
from ttc.dialects.block import PAGE
from ttc.dialects.index import variables
from ttc.hardware.cards import Card
from ttc.hardware.formats import TILE

LAUNCH_CYCLES = 5000
_VECTOR_CYCLES = 400
_SCALAR_CYCLES = 100 * PAGE
_PRODUCT_CYCLES = 48
_CORE_SHARE_OF_LINK = 0.5


def tile_sizes(shape: Sequence[int]) -> list[int]:
    """Along each dimension, were the last two long ones those of the tiles."""
    dims = [dim for dim, size in enumerate(shape) if size > 1][-2:]
    tile_size = PAGE if len(dims) == 1 else TILE
    return [tile_size if dim in dims else 1 for dim in range(len(shape))]


def tile_counts(shape: Sequence[int]) -> list[int]:
    return [-(-size // tile_size) for size, tile_size in zip(shape, tile_sizes(shape), strict=True)]


def tiles(value: SSAValue) -> int:
    return math.prod(tile_counts(graph.shape_of(value)))


def _result_tiles(shape: Sequence[int]) -> int:
    """A vector that a reduction gives takes only one row of each tile."""
    return math.prod(tile_counts([2, *shape] if PAGE in tile_sizes(shape) else shape))


def work_cycles(op: Operation) -> int:
    """The time of a reduction or a contraction on one core."""
    if isinstance(op, graph.ContractOp):
        return parallel_tiles(op) * -(-math.prod(op.summed.values()) // TILE) * _PRODUCT_CYCLES
    return tiles(op.operands[0]) * (_SCALAR_CYCLES if units.is_scalar(op) else _VECTOR_CYCLES)


def parallel_tiles(op: Operation) -> int:
    """Over how many cores a reduction or a contraction can be spread."""
    if units.is_scalar(op):
        return math.prod(graph.shape_of(op.results[0]))
    if isinstance(op, graph.ReduceOp):
        counts = tile_counts(graph.shape_of(op.source))
        return math.prod(count for dim, count in enumerate(counts) if dim not in op.dims)
    return _result_tiles(graph.shape_of(op.results[0]))


def spread(cycles: float, parts: int, card: Card) -> float:
    return cycles / parts * -(-parts // math.prod(card.grid))


def _stored_bytes(value: SSAValue) -> int:
    while (
        isinstance(op := value.owner, graph.ViewOp | graph.MapOp | graph.CopyOp)
        and len(op.operands) == 1
    ):
        if _bytes(op.operands[0]) > _bytes(value):
            break
        value = op.operands[0]
    return _bytes(value)


def _bytes(value: SSAValue) -> int:
    return math.prod(graph.shape_of(value)) * elements.BYTES[graph.dtype_of(value)]


def memory_cycles(value: SSAValue, card: Card) -> float:
    return _stored_bytes(value) / (card.dram_banks * card.dram_bank_bytes_per_cycle)


def timer(op: Operation, card: Card) -> Callable[[int], float]:
    """The time of a reduction or a contraction by the parts that it is divided into."""
    streaming = sum(map(_stored_bytes, op.operands)) / (
        _CORE_SHARE_OF_LINK * card.noc_bytes_per_cycle
    )
    memory = sum(memory_cycles(operand, card) for operand in op.operands)
    alone = max(work_cycles(op), streaming)
    return lambda parts: max(spread(alone, parts, card), memory)


def _is_batched(op: graph.ContractOp) -> bool:
    left, right, out = op.letters
    return any(letter in left and letter in right for letter in out)


def fusion_pays(op: Operation, index: Index, parallel: Collection[str], card: Card) -> bool:
    """Whether `op` should join a program over `index` and leave it only the `parallel` axes."""
    extents = variables(index)
    shape = list(extents.values())
    counts = dict(
        zip(
            extents,
            tile_counts([2, *shape])[1:] if len(shape) == 1 else tile_counts(shape),
            strict=True,
        )
    )
    if units.is_scalar(op):
        counts = extents
    parts = math.prod(count for key, count in counts.items() if key in parallel)
    all_parts = math.prod(counts.values())
    own, other = work_cycles(op), math.prod(tile_counts(shape)) * _VECTOR_CYCLES
    saved = 2 * memory_cycles(op.results[0], card)
    if isinstance(op, graph.ReduceOp) and parallel_tiles(op) <= 2 * parts:
        # Its operand, and the work that makes it, is usually shared with the program.
        saved += memory_cycles(op.source, card) + spread(own, parallel_tiles(op), card)
    apart = spread(own, parallel_tiles(op), card) + spread(other, all_parts, card)
    if isinstance(op, graph.ContractOp) and parts < all_parts and not _is_batched(op):
        # A core that takes whole rows of a product must stream all of the other operand for each.
        own += parts * _stored_bytes(op.rhs) // int(_CORE_SHARE_OF_LINK * card.noc_bytes_per_cycle)
    return spread(own + other, parts, card) <= apart + saved + LAUNCH_CYCLES
