"""Rough times of graph ops, for the decisions that come before there is a nest to cost."""

import math
from collections.abc import Collection, Sequence

from xdsl.ir import Operation, SSAValue

from ttc.compiler.analysis.indexing import Index
from ttc.dialects import elements, graph
from ttc.dialects.index import variables
from ttc.hardware.cards import Card
from ttc.hardware.formats import TILE

LAUNCH_CYCLES = 5000
_VECTOR_CYCLES = 400
_PRODUCT_CYCLES = 48


def steps(shape: Sequence[int]) -> list[int]:
    """The tiles along each dimension, were the last two long ones a tile's rows and columns."""
    lanes = [dim for dim, size in enumerate(shape) if size > 1][-2:]
    return [-(-size // TILE) if dim in lanes else size for dim, size in enumerate(shape)]


def tiles(value: SSAValue) -> int:
    return math.prod(steps(graph.shape_of(value)))


def work_cycles(op: Operation) -> int:
    """The time of a reduction or a contraction on one core."""
    if isinstance(op, graph.ContractOp):
        return tiles(op.result) * -(-math.prod(op.summed.values()) // TILE) * _PRODUCT_CYCLES
    return tiles(op.operands[0]) * _VECTOR_CYCLES


def parallel_tiles(op: Operation) -> int:
    """Over how many cores a reduction or a contraction can be spread."""
    if isinstance(op, graph.ReduceOp):
        counts = steps(graph.shape_of(op.source))
        return math.prod(count for dim, count in enumerate(counts) if dim not in op.dims)
    return tiles(op.results[0])


def spread(cycles: float, parts: int, card: Card) -> float:
    cores = card.grid[0] * card.grid[1]
    return cycles / parts * -(-parts // cores)


def memory_cycles(value: SSAValue, card: Card) -> float:
    size = math.prod(graph.shape_of(value)) * elements.BYTES[graph.dtype_of(value)]
    return size / (card.dram_banks * card.dram_bank_bytes_per_cycle)


def fusion_pays(op: Operation, index: Index, parallel: Collection[str], card: Card) -> bool:
    """Whether `op` should join a program over `index` and leave it only the `parallel` axes."""
    extents = variables(index)
    counts = dict(zip(extents, steps(list(extents.values())), strict=True))
    parts = math.prod(count for key, count in counts.items() if key in parallel)
    all_parts = math.prod(counts.values())
    own, other = work_cycles(op), all_parts * _VECTOR_CYCLES
    saved = 2 * memory_cycles(op.results[0], card)
    if isinstance(op, graph.ReduceOp):
        # Its operand, and the work that makes it, is usually shared with the program.
        saved += memory_cycles(op.source, card) + spread(own, parallel_tiles(op), card)
    apart = spread(own, parallel_tiles(op), card) + spread(other, all_parts, card)
    return spread(own + other, parts, card) <= apart + saved + LAUNCH_CYCLES
