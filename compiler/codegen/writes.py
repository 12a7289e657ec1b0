"""Lowers `cb.write`."""

from ttc.compiler.codegen.bounds import somewhere
from ttc.compiler.codegen.dataflow import Move
from ttc.compiler.codegen.memory import Memory
from ttc.compiler.codegen.transfers import AT, IN_TILE, L1_ALIGNMENT, ROW, RUN, Transfer
from ttc.compiler.planning.placement import tensor_of
from ttc.dialects import block, cb
from ttc.dialects.index import Expr, linearize, var
from ttc.dialects.syntax import require
from ttc.hardware.formats import FACE

_BLOCKS = block.PAGE // FACE
"""A tile in block float starts with a byte of exponent for each."""


class WriteTiles(Move):
    def __init__(self, op: cb.WriteOp, memory: Memory) -> None:
        super().__init__(op, memory, "store" if op.in_place is None else "update")
        self.waits, self.exponents = op.waits is not None, None
        self.place = op.numbers[len(self.sizes) :]
        if tensor_of(self.tensor).block_format and self.transfer.mode != "tile":
            is_possible = self.transfer.mode == "runs" and self.transfer.counts[2] == FACE
            require(is_possible and self.element_bytes == 1, "it would write a part of a block")
            self.exponents = memory.reserve(_BLOCKS * L1_ALIGNMENT)

    def write(self) -> None:
        """Each tile leaves as soon as it is there, and all are in flight together."""
        code, [base] = self.code, self.place or [self.pointer("get_read_ptr")]
        with code.tiles(self.sizes) as point:
            number = linearize([*point.values()], [*self.sizes.values()])
            if self.waits:
                code.call("cb_wait_front", self.buffer, number + 1)
            tile, address = self.tile_at(point), base + number * self.tile_bytes
            with code.when(somewhere(tile.guard + tile.inside, IN_TILE)):
                if tile.mode == "tile":
                    size = tile.run_bytes or self.tile_bytes
                    code.call("noc_async_write", address, self.address(tile.page), size)
                elif self.exponents is not None:
                    self._blocks(tile, address, self.exponents)
                elif tile.span != (1, 1):
                    self._stacks(tile, address)
                else:
                    self._pieces(tile, address)
        if self.transfer.mode != "elements":
            code.call("noc_async_writes_flushed")

    def _blocks(self, tile: Transfer, address: Expr, slots: Expr) -> None:
        """Each run is a block. Its exponent goes by way of a slot in line with its place."""
        code, memory = self.code, self.memory
        with self.in_tile(tile, (ROW, RUN)) as (run, _):
            run = run.at({AT: Expr()})
            with code.when(run.guard + run.inside):
                own, place = run.position // FACE, code.let(run.offset // FACE, "block")
                slot = slots + own * L1_ALIGNMENT + place % L1_ALIGNMENT
                memory.put(slot, memory.get(address + own, 1), 1)
                memory.settle(slot, 1)
                code.call("noc_async_write", slot, self.address(run.page, place), 1)
                target = self.address(run.page, _BLOCKS + place * FACE)
                code.call("noc_async_write", address + _BLOCKS + run.position, target, FACE)
        code.call("noc_async_writes_flushed")

    def _stacks(self, tile: Transfer, address: Expr) -> None:
        code, (rows, runs), size = self.code, tile.span, self.element_bytes
        with (
            code.loop(tile.counts[0] // rows, "stack") as stack,
            code.loop(tile.counts[1] // runs, "run") as run,
        ):
            first = tile.at({ROW: stack * rows, RUN: run, AT: Expr()}, self.read)
            with code.when(first.guard + first.inside):
                target = self.address(first.page, first.offset * size)
                code.call(
                    "noc_async_write", address + first.position * size, target, tile.run_bytes
                )

    def _pieces(self, tile: Transfer, address: Expr) -> None:
        code, size = self.code, self.element_bytes
        with self.in_tile(tile, IN_TILE if tile.mode == "elements" else (ROW, RUN)) as (piece, _):
            start = piece.at({AT: Expr()})
            with code.when(start.guard + start.inside):
                source = address + start.position * size
                if tile.mode == "elements":
                    value = self.memory.get(source, size)
                    self.memory.store(self.tensor, start.page, start.offset, value)
                    return
                longest = tile.counts[2]
                count, at = Expr(longest), var(AT, longest).atom
                for bound, first in zip(piece.inside, start.inside, strict=True):
                    if at in bound.terms and not (first + 1).is_multiple_of(longest):
                        count = (first + 1).clamp(1, longest)
                target = self.address(start.page, start.offset * size)
                code.call("noc_async_write", source, target, count * size)
