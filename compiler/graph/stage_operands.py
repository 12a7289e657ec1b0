"""Gathers an awkward operand of a matrix product into tiles first, on all cores.

Expects `@main` in the graph dialect. Only as many cores read an operand as it has rows of tiles.
Where they would spend longer on its pieces than a launch takes, this leaves a copy before them.

    %0 = graph.view(%images) : 8x2352           %0 = graph.view(%images) : 8x2352
    %1 = graph.contract "ik,kj->ij"(%0, %w) =>  %c = graph.copy(%0)
                                                %1 = graph.contract "ik,kj->ij"(%c, %w)
"""

import itertools
import math
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue
from xdsl.passes import ModulePass

from ttc.compiler import remarks
from ttc.compiler.codegen import transfers
from ttc.compiler.graph import indexing
from ttc.compiler.graph.builder import Replacement
from ttc.compiler.planning import cost_model, placement, roofline
from ttc.dialects import graph, program
from ttc.dialects.index import Access, var
from ttc.hardware.cards import CARDS, Card
from ttc.hardware.formats import TILE
from ttc.runtime.layout import default_layout

# Beyond this it is a window or a broadcast, whose copy would be too large.
_MOST_GROWTH = 2


@dataclass(frozen=True, order=True)
class Gather:
    """A way to read the operand as tiles."""

    cycles: float
    tiles: int
    readers: int
    dims: tuple[str, str]


def _cheapest(op: graph.ContractOp, side: int) -> Gather | None:
    source: SSAValue = op.operands[side]
    sizes = dict(zip(op.letters[side], graph.shape_of(source), strict=True))
    index = tuple(var(letter, size) for letter, size in sizes.items())
    while isinstance(view := source.owner, graph.ViewOp):
        index, source = indexing.follow(view, index)[0], view.source
        if not indexing.is_manageable(index):
            return None
    if source is op.operands[side] or isinstance(source.owner, indexing.FREE_OPS):
        return None
    if math.prod(sizes.values()) > _MOST_GROWTH * math.prod(graph.shape_of(source)):
        return None
    long = [letter for letter, size in sizes.items() if size > 1]
    free = [letter for letter in long if letter not in op.letters[1 - side]]
    options = []
    for pair in itertools.product(free, (letter for letter in long if letter in op.summed)):
        tiling = {c: (sizes[c], TILE if c in pair else 1) for c in long}
        steps = {c: -(-extent // tile_size) for c, (extent, tile_size) in tiling.items()}
        tiles = math.prod(steps.values())
        readers = math.prod(count for c, count in steps.items() if c not in op.summed)
        for dims in (pair, pair[::-1]):
            transfer = transfers.plan(Access.over(index), placement.in_dram(source), dims, tiling)
            # One request for a tile is what the copy takes too.
            cycles = tiles * cost_model.issue_cycles(transfer) * (transfer.requests > 2)
            options.append(Gather(cycles, tiles, readers, dims))
    return min(options, default=None)


def _stage(op: graph.ContractOp, side: int, card: Card) -> None:
    gather, cores = _cheapest(op, side), math.prod(card.grid)
    if gather is None:
        return
    direct, copied = (gather.cycles / min(n, cores) for n in (gather.readers, gather.tiles))
    letters, shape = op.letters[side], graph.shape_of(op.operands[side])
    order = [c for c in letters if c not in gather.dims] + [*gather.dims]
    turned = tuple(shape[letters.index(c)] for c in order)
    if direct <= copied + 2 * roofline.LAUNCH_CYCLES or default_layout(turned) != "tiled":
        return
    new = Replacement(op)
    copy = new.view(op.operands[side], turned, lambda at: [at[order.index(c)] for c in letters])
    op.operands[side] = new.view(
        new.copy(copy), shape, lambda at: [at[letters.index(c)] for c in order]
    )
    remarks.add(op, "an operand is first gathered into tiles, because few cores would read it")


@dataclass(frozen=True)
class StageOperandsPass(ModulePass):
    name = "stage-operands"
    target: str = "p150"
    opt_level: int = 2

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for inner in list(program.main_block(op).walk()) if self.opt_level else ():
            if isinstance(inner, graph.ContractOp):
                for side in range(2):
                    _stage(inner, side, CARDS[self.target])
