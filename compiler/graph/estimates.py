"""The cost model's figures applied to graph ops, for what is decided before there is a dispatch.

propagate-layouts has left each op's tile dims last, so its shape says how many tiles it has.
"""

import math
from collections.abc import Callable, Collection, Sequence

from xdsl.ir import SSAValue

from ttc.compiler.graph import copies, indexing, regroup, units
from ttc.compiler.graph.indexing import Index
from ttc.compiler.planning import cost_model
from ttc.dialects import elements, graph
from ttc.dialects.block import PAGE
from ttc.dialects.index import variables
from ttc.hardware.cards import Card
from ttc.hardware.formats import FACE, TILE

# A function and the copy of its operand into DST.
_MAP_CYCLES = 2 * cost_model.VECTOR_CYCLES
_FINISH_CYCLES = 4 * _MAP_CYCLES  # To reduce within a tile.
_TAIL_SHARE = 0.3
_PICK_CYCLES = 140  # To gather one element.
_FILL_CYCLES = 10  # To write one element of a tile's padding.
_ROW_CYCLES = 60  # A request, and its address.
CHEAP_FUNCTIONS = {
    "add",
    "sub",
    "mul",
    "neg",
    "abs",
    "max",
    "min",
    "and",
    "or",
    "xor",
    "shl",
    "shr",
}
CHEAP_FUNCTIONS |= {"select", "convert", "bitcast", *elements.COMPARISONS}
_LONGEST_PROLOGUE = 10
_RUNS_CYCLES = 1600  # For the reader and the writer to ask for a page between them.
# An element takes a RISC-V about half of what a tile takes the SFPU.
_SCALAR_CYCLES = PAGE * cost_model.VECTOR_CYCLES / 2


def tile_sizes(shape: Sequence[int]) -> list[int]:
    dims = [dim for dim, size in enumerate(shape) if size > 1][-2:]
    tile_size = PAGE if len(dims) == 1 else TILE
    return [tile_size if dim in dims else 1 for dim in range(len(shape))]


def tile_counts(shape: Sequence[int]) -> list[int]:
    return [-(-size // tile_size) for size, tile_size in zip(shape, tile_sizes(shape), strict=True)]


def _parallel_counts(op: graph.ReduceOp | graph.ContractOp) -> list[int]:
    """Into how many parts each dimension of the result can be divided."""
    shape = graph.shape_of(op.result)
    if units.is_scalar(op):
        return list(shape)
    if isinstance(op, graph.ReduceOp):
        product = _product_before(op.source)
        counts = _parallel_counts(product) if product else tile_counts(graph.shape_of(op.source))
        return [counts[dim] for dim in regroup.space_of(op).result]
    # A vector that a contraction gives takes only one row of each tile.
    left, right, out = op.letters
    dims = zip(out, shape, tile_counts([2, *shape])[1:], strict=True)
    return [size if c in left and c in right else count for c, size, count in dims]


def _product_before(value: SSAValue) -> graph.ContractOp | None:
    """A batched one that only maps part from `value`, which then has its tiles."""
    todo = [value]
    for each in todo:
        if isinstance(op := each.owner, graph.ContractOp) and _is_batched(op):
            return op
        if isinstance(op, graph.MapOp) and len(todo) < 2 * _LONGEST_PROLOGUE:
            todo += op.args
    return None


def parallel_tiles(op: graph.ReduceOp | graph.ContractOp) -> int:
    return math.prod(_parallel_counts(op))


def _work_cycles(op: graph.ReduceOp | graph.ContractOp, card: Card) -> float:
    """On one core. A product takes about as long as its operands' tiles take to unpack."""
    if isinstance(op, graph.ContractOp):
        products = parallel_tiles(op) * -(-math.prod(op.summed.values()) // TILE)
        return products * 2 * PAGE / card.timing.unpack_joint_bytes
    tiles = math.prod(tile_counts(graph.shape_of(op.source)))
    return tiles * (_SCALAR_CYCLES if units.is_scalar(op) else _MAP_CYCLES)


def is_brief(op: graph.ReduceOp | graph.ContractOp, card: Card) -> bool:
    """Whether every core may as well repeat it, to spare a launch."""
    is_vector = isinstance(op, graph.ReduceOp) and not units.is_scalar(op)
    return is_vector and _work_cycles(op, card) <= launch_cycles(card)


def is_quick(maps: Sequence[graph.MapOp], copies: int, card: Card) -> bool:
    """Whether so many programs, each on all cores, repeat those maps in less than a launch."""
    tiles = math.prod(tile_counts(graph.shape_of(maps[0].result)))
    cycles = sum(_MAP_CYCLES * (1 if op.fn.data in CHEAP_FUNCTIONS else 3) for op in maps)
    is_wide = 2 * tiles >= math.prod(card.grid)
    return is_wide and _spread(cycles * tiles, tiles, card) * (copies - 1) <= launch_cycles(card)


def _shared_by(op: graph.ReduceOp | graph.ContractOp, at: Index, parallel: Collection[str]) -> int:
    """Into how many parts those axes divide `op`, which is read `at` that index."""
    counts = zip(at, _parallel_counts(op), strict=True)
    return math.prod(n for part, n in counts if set(indexing.names([part])) & set(parallel))


def spares_launch(
    op: graph.ReduceOp | graph.ContractOp, at: Index, parallel: Collection[str], card: Card
) -> bool:
    """Whether it is brief in a program with those `parallel` axes, with all that it brings."""
    tiles = parallel_tiles(op)
    whole = _work_cycles(op, card) + _prologue_cycles(op) + tiles * _FINISH_CYCLES
    fused, alone = (_spread(whole, parts, card) for parts in (_shared_by(op, at, parallel), tiles))
    return fused <= alone + launch_cycles(card)


def _widens_weights(op: graph.ReduceOp | graph.ContractOp) -> bool:
    """Whether it is a product that reads its larger operand once, and makes that of integers."""
    if not isinstance(op, graph.ContractOp):
        return False
    todo = [max(op.operands, key=_bytes)]
    products = math.prod((*graph.shape_of(op.result), *op.summed.values()))
    if products > indexing.ONE_BLOCK * math.prod(graph.shape_of(todo[0])):
        return False
    for value in todo:
        if isinstance(value.owner, graph.MapOp) and len(todo) < _LONGEST_PROLOGUE:
            todo += value.owner.args
    return any(graph.dtype_of(value) in elements.INTEGERS for value in todo)


def _prologue_cycles(op: graph.ReduceOp | graph.ContractOp) -> float:
    """On one core, for the maps that its program will take in."""
    source = max(op.operands, key=_bytes)
    if isinstance(op, graph.ContractOp) and not _widens_weights(op):
        source = min(op.operands, key=_bytes)
        if not _is_batched(op) or not isinstance(source.owner, graph.MapOp):
            return 0
    todo, cycles = [source], cost_model.VECTOR_CYCLES if _widens_weights(op) else 0.0
    for value in todo:
        inner = value.owner
        if isinstance(inner, graph.MapOp) and len(todo) < _LONGEST_PROLOGUE:
            cycles += cost_model.VECTOR_CYCLES * (1 if inner.fn.data in CHEAP_FUNCTIONS else 5)
            todo += [arg for arg in dict.fromkeys(inner.args) if arg not in todo]
    return cycles * math.prod(tile_counts(graph.shape_of(source)))


def _spread(cycles: float, parts: int, card: Card) -> float:
    return cycles / parts * -(-parts // math.prod(card.grid))


def _stored_bytes(value: SSAValue) -> int:
    followed = graph.ViewOp | graph.MapOp | graph.CopyOp
    while isinstance(op := value.owner, followed) and len(op.operands) == 1:
        if _bytes(op.operands[0]) > _bytes(value):
            break
        value = op.operands[0]
    return _bytes(value)


def _bytes(value: SSAValue) -> int:
    return math.prod(graph.shape_of(value)) * elements.BYTES[graph.dtype_of(value)]


def memory_cycles(value: SSAValue, card: Card) -> float:
    return _stored_bytes(value) / card.dram_bytes_per_cycle


def _streaming_cycles(value: SSAValue, card: Card) -> float:
    """For one core to read all of it, over links that it shares with a neighbour."""
    return 2 * _stored_bytes(value) / card.noc_bytes_per_cycle


def timer(op: graph.ReduceOp | graph.ContractOp, card: Card) -> Callable[[int], float]:
    """The time of `op` by the parts that it is divided into."""
    # With rows for half of the cores, it gains more from sharing a program with those maps.
    is_narrow = 2 * parallel_tiles(op) < math.prod(card.grid) or _widens_weights(op)
    work = _work_cycles(op, card) + (_prologue_cycles(op) if is_narrow else 0)
    alone = max(work, sum(_streaming_cycles(v, card) for v in op.operands))
    memory = sum(memory_cycles(operand, card) for operand in op.operands)
    memory /= 2 if _widens_weights(op) else 1  # They are likely to be bytes.
    windows = 0.0
    if isinstance(op, graph.ContractOp) and any(
        _is_window(value) and letters[-2] in op.summed
        for value, letters in zip(op.operands, op.letters, strict=False)
    ):
        # However few results a core has, it goes through every row of its part of the sum.
        windows = parallel_tiles(op) * math.prod(op.summed.values()) * _ROW_CYCLES
    own, cores = parallel_tiles(op), math.prod(card.grid)
    readers = _readers(op) if isinstance(op, graph.ContractOp) else []

    def cycles(parts: int) -> float:
        asking = (total / min(cores, count * parts / own) for total, count in readers)
        busiest = _spread(alone, parts, card)
        # Of a reduction, the last tiles are still to be computed when all have been read.
        tail = _TAIL_SHARE * min(busiest, memory) if isinstance(op, graph.ReduceOp) else 0
        return max(busiest, memory, windows / parts, *asking) + tail

    return cycles


def _readers(op: graph.ContractOp) -> list[tuple[float, int]]:
    """For each operand, the cycles to ask for it and pad it, and how many cores can share those."""
    found = []
    for value, letters in zip(op.operands, op.letters, strict=False):
        shape, view = graph.shape_of(value), value.owner
        cycles = copies.issue_cycles(view) if isinstance(view, graph.ViewOp) else 0.0
        counts = dict(zip(letters, tile_counts(shape), strict=True))
        for letter, size, tile_size in zip(letters, shape, tile_sizes(shape), strict=True):
            if letter in op.summed and tile_size == TILE:
                tiles = math.prod(counts.values()) // counts[letter]
                cycles += tiles * (-size % FACE + (-size % TILE >= FACE) * 4) * TILE * _FILL_CYCLES
        own = (c for n, c in enumerate(letters) if c not in op.summed and not cuts_rows(value, n))
        found.append((cycles, math.prod(counts[c] for c in own)))
    return found


def cuts_rows(value: SSAValue, dim: int) -> bool:
    """Whether parts along `dim` would take as many requests each, for shorter rows."""
    view, is_last = value.owner, dim == len(graph.shape_of(value)) - 1
    return is_last and isinstance(view, graph.ViewOp) and copies.is_row_major(view.source.owner)


def _is_window(value: SSAValue) -> bool:
    """Whether it is a view whose tiles start at any row of its source."""
    if not isinstance(view := value.owner, graph.ViewOp):
        return False
    *_, rows, _ = (None, None, *view.access.data.domain)
    parts = (part for part in view.access.data.index if rows and rows.key in variables([part]))
    return any(map(indexing.overlaps, parts))


def by_rows(op: graph.ReduceOp | graph.ContractOp, card: Card) -> float:
    """The time of a reduction of rows if each core takes its own, in runs that fill whole pages."""
    *rows, length = shape = graph.shape_of(op.operands[0])
    if not isinstance(op, graph.ReduceOp) or op.dims != [len(rows)] or units.is_scalar(op):
        return math.inf
    each = (_work_cycles(op, card) + _prologue_cycles(op)) / math.prod(tile_counts(shape))
    row = -(-length // PAGE) * (each + _RUNS_CYCLES) + _FINISH_CYCLES
    requests = math.prod(shape) / FACE * card.timing.dram_request / card.dram_banks
    return _spread(row * math.prod(rows), math.prod(rows), card) + requests


def fusion_pays(
    op: graph.ReduceOp | graph.ContractOp,
    at: Index,
    index: Index,
    parallel: Collection[str],
    card: Card,
    others: Sequence[graph.ReduceOp] = (),
) -> bool:
    """Whether `op`, read `at` that index, should join a program over `index`.

    That leaves the program only its `parallel` axes to divide, and so slows its `others` too.
    """
    parts = _shared_by(op, at, parallel)
    shape = list(variables(index).values())
    all_parts = math.prod(shape if units.is_scalar(op) else tile_counts([2, *shape])[1:])
    own, other = _work_cycles(op, card), math.prod(tile_counts(shape)) * _MAP_CYCLES
    if isinstance(op, graph.ReduceOp) and set(indexing.names(at)) - set(indexing.names(index)):
        # Its results are reduced in turn, so the maps before it lose their cores too.
        own += _prologue_cycles(op) + parallel_tiles(op) * _FINISH_CYCLES
    # Cores that divide the other axes would repeat a short one, and lose no more than that.
    others = others if _spread(own, parts, card) > launch_cycles(card) else ()
    alone = min(_spread(own, parallel_tiles(op), card), by_rows(op, card))
    saved = 2 * memory_cycles(op.result, card)
    if isinstance(op, graph.ReduceOp):
        # Its operand, and the work that makes it, is usually shared with the program.
        is_shared = parallel_tiles(op) <= 2 * parts and not others
        saved += memory_cycles(op.source, card) + alone if is_shared else 0
    elif parts < max(all_parts, parallel_tiles(op)) and not _is_batched(op):
        # A core that takes whole rows of a product must stream all of the other operand for each.
        own += parts * _streaming_cycles(op.rhs, card)
    apart = alone + _spread(other, all_parts, card) + launch_cycles(card)
    for each in others:
        work = _work_cycles(each, card) + _prologue_cycles(each)
        own += work
        apart += _spread(work, parallel_tiles(each), card)
    return _spread(own + other, parts, card) <= apart + saved


def picking_pays(count: int, results: int, card: Card) -> bool:
    """Whether a program that divides only its `results` over cores should gather so many."""
    cores = math.prod(card.grid)
    own, apart = (count / min(cores, -(-n // TILE)) for n in (results, count))
    return (own - apart) * _PICK_CYCLES <= 2 * launch_cycles(card)


def launch_cycles(card: Card) -> float:
    """With the time that a small program takes to fill and drain its circular buffers."""
    return 1.4 * cost_model.launch_cycles(card)


def _is_batched(op: graph.ContractOp) -> bool:
    left, right, out = op.letters
    return any(letter in left and letter in right for letter in out)
