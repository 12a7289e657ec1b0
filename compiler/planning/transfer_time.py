"""What moving one tile takes of its RISC-V core, of a link and of a bank."""

import math
from functools import lru_cache

from ttc.compiler.codegen.bounds import everywhere
from ttc.compiler.codegen.nodes import Node
from ttc.compiler.codegen.transfers import (
    AT,
    IN_TILE,
    REPEATED,
    ROW,
    RUN,
    Transfer,
    in_page_order,
    joined_gap,
    staging_bytes,
)
from ttc.compiler.planning import banks, samples
from ttc.dialects import block, noc
from ttc.dialects.index import Clamp, Div, Expr, Mod, Read, of, variables
from ttc.hardware.cards import Card
from ttc.hardware.formats import TILE
from ttc.runtime import layout
from ttc.runtime.model import Tensor

# The instructions that generated kernels run around each call, fitted to their simulated times.
_TILE = 18
_STORE = 16
_L1_ADDRESS = 12
_DIVISION = 7  # By a constant that is no power of two.
_RUN = 13
_STACK = 9
_BAND = 13
_ROW = 10
_PIECE = 22
_TESTED_ROWS = 12  # Of those that are read at once.
_FILL = 2
_TEST = 2
_STRIP = 16
_STORED_ELEMENT = 34
_SEND = 25
_CUT_ELEMENT = 6
# Of code, as the verifier counts it.
_MOVE_BYTES = 2200
_GUARD_BYTES = 2950


def round_trip(card: Card, in_l1: bool = False) -> float:
    """Of a read. The request and the data together go once round the torus."""
    timing = card.timing
    hops = sum(card.floor_plan.size) * timing.hop
    return timing.read_latency + hops + (0 if in_l1 else timing.dram_read_latency)


@lru_cache(maxsize=4096)
def _indexing(transfer: Transfer, key: str) -> tuple[int, int]:
    """The instructions on indices, and the tests, that each step of `key` runs again."""
    exprs, count = (transfer.page, transfer.offset, *transfer.guard), 0
    for atom in {atom for expr in exprs for atom in expr.atoms() if key in variables([of(atom)])}:
        if isinstance(atom, Div | Mod):
            count += 3 * (1 + (atom.by.bit_count() > 1) + (atom.value.low < 0))
        count += 5 * isinstance(atom, Clamp) + 9 * isinstance(atom, Read)
    conditions = (*transfer.guard, *transfer.inside)
    return count, sum(c.low < 0 and key in variables([c]) for c in conditions)


class MoveTime:
    """A load or a store. An index has no `tensor`. The figures are cycles for an average tile."""

    def __init__(self, node: Node, tensor: Tensor | None, card: Card, width: int = 1) -> None:
        assert node.transfer is not None
        self.width, self.tensor = width, tensor
        self.node, self.transfer, self.timing = node, node.transfer, card.timing
        transfer, timing = self.transfer, self.timing
        self.is_load = not isinstance(node.op, block.StoreOp)
        dims = len(block.tiles_of(node.op.results[0]).dims) if self.is_load else 0
        self.is_sharable = dims == 2 and tensor is not None
        self.code_bytes = _MOVE_BYTES + _GUARD_BYTES * bool(transfer.guard)
        self.staging = self.shard = 0
        self.link = self.own_link = self.misses = 0.0
        if tensor is None:
            self.issue = self._elements(1)
            if transfer.is_copied_down:
                self.issue *= REPEATED / block.PAGE
                self.issue += 2 * block.PAGE / REPEATED * (timing.read_issue + _RUN)
            return
        self.pages, self.holders = layout.page_count(tensor), card.dram_banks
        if tensor.l1_grid:
            self.shard = tensor.l1_shard
            self.holders = min(math.prod(tensor.l1_grid), -(-self.pages // self.shard))
        if self.is_load:
            self.staging = staging_bytes(transfer, tensor, node.tile_bytes, card)
        axes = in_page_order(transfer, node.axes) if self.is_load else node.axes
        self.strides, steps = banks.strides_of(transfer, axes), variables(transfer.inside)
        self.tile_counts = [(axis, steps[axis]) for axis in node.axes if axis in steps]
        self.pages_in_tile = samples.pages_in_tile(transfer)
        divisors: tuple[int, ...] = (self.shard, *card.grid) if self.shard else (card.dram_banks,)
        if across := tensor.l1_shard_width:
            divisors = layout.tile_columns(tensor), self.shard // across, across
        address = _L1_ADDRESS * bool(self.shard) + _DIVISION * sum(
            n.bit_count() > 1 for n in divisors
        )
        requests, issue = self._requests(address)
        # Each staged piece is asked for twice: from DRAM, and from where it landed.
        gap = joined_gap(transfer, node.element_bytes, card) if self.staging else 0
        issue *= 1.5 if gap else 2 if self.staging else 1
        self.issue = issue + _TILE + (self._patch() if self.is_load else _STORE)
        size: float = transfer.run_bytes or node.element_bytes * transfer.is_picked
        size = size or node.tile_bytes * samples.guarded(transfer).tiles / (requests or 1)
        if gap:
            requests, size = requests / 2, size + gap
        if transfer.mode == "rows":
            size *= transfer.counts[0] / TILE
        if transfer.is_cached and self.is_load:
            by_element = transfer.mode == "elements"
            self.misses = requests if by_element else math.prod(transfer.counts) / block.PAGE
            # From here on, the figures are for each page that the cache fetches.
            requests, size = 1, layout.page_bytes(tensor)
        self.link = requests * (packet := size / timing.link_bytes + 1)
        self.own_link = requests * max(packet, timing.packet_least)
        self.bank = requests * max(size / timing.dram_bytes, timing.dram_request)
        self.bank /= min(card.dram_banks, self.pages)

    def _step(self, key: str) -> float:
        instructions, tests = _indexing(self.transfer, key)
        return instructions + _TEST * tests

    def _elements(self, each: float) -> float:
        (key, length), (rows, runs, count) = self.transfer.strip, self.transfer.counts
        strip = _STRIP + _indexing(self.transfer, AT if key == ROW or length == 1 else RUN)[0]
        return rows * runs * count * (each + strip / length)

    def _requests(self, address: float) -> tuple[float, float]:
        """How many it makes, and what making them takes."""
        transfer, timing, guarded = self.transfer, self.timing, samples.guarded(self.transfer)
        call = timing.read_issue if self.is_load else timing.write_issue
        tests = _TEST * len(transfer.guard)
        if transfer.mode == "tile":
            return guarded.tiles, guarded.tiles * (call + address)
        if transfer.mode == "rows":
            requests = transfer.row_requests(self.width)
            tested = _TESTED_ROWS if ROW in variables(transfer.guard) else 1
            rows = (
                tested if transfer.pitch == self.width * TILE else transfer.counts[0]
            ) / self.width
            return requests, requests * (call + address + _PIECE) + rows * (_ROW + self._step(ROW))
        if transfer.mode == "bands":
            whole, cut = guarded.tiles * guarded.aligned, guarded.tiles * (1 - guarded.aligned)
            requests = whole + cut * transfer.requests
            return requests, requests * (call + _BAND + tests / 2) + 4 * cut * address
        if transfer.repeats and self.is_load:
            return 1, REPEATED * timing.l1_store + block.PAGE // REPEATED * call
        if transfer.is_picked:
            requests = transfer.requests * guarded.runs
            return requests, requests * ((call + address) / 2 + _RUN + self._step(AT) / 2)
        if transfer.mode == "elements":
            requests = samples.requests(transfer, self.pages, self.is_load) * guarded.runs
            if self.is_load:
                return requests, guarded.runs * self._elements(timing.l1_load + 1)
            return requests, self._elements(_STORED_ELEMENT - _STRIP) + requests * (
                call + address + _SEND
            )
        runs, requests = transfer.counts[1] // transfer.span[1], transfer.requests * guarded.runs
        each = call + tests + self._step(RUN) * (runs > 1) + self._step(ROW) / runs
        if not transfer.is_cached:
            each += address / (1 if RUN in variables([transfer.page]) else runs)
        if transfer.span == (1, 1):
            return requests, requests * (each + _RUN)
        # A stack that fails its guard is filled by a request of its own.
        return requests, transfer.requests * (each + _STACK)

    def _patch(self) -> float:
        """Writing the fill wherever the guard fails in only a part of a tile."""
        transfer, guarded = self.transfer, samples.guarded(self.transfer)
        if not (transfer.guard and transfer.is_cut):
            return 0
        elements = math.prod(transfer.counts)
        words = (guarded.tiles - guarded.runs) * elements * self.node.element_bytes / 4
        # A guard that is not linear is tested in every row of every tile.
        cut = guarded.tiles if Expr(-1) in everywhere(transfer.guard, IN_TILE) else guarded.cut
        rows = cut * transfer.counts[0] * (ROW in variables(transfer.guard))
        cycles = rows * self._step(ROW) + guarded.cut_runs * elements * _CUT_ELEMENT
        return cycles + words * (_FILL if self.timing.coalesces_stores else self.timing.l1_store)

    def fetches(self, tiles: float) -> float:
        """The pages that its cache reads for a block."""
        count = max(1, tiles * self.misses)
        return min(count, self.pages) if self.pages <= noc.CACHE_PAGES else count
