"""A program that copies a tensor from any of TT-NN's ways to store it to any other.

Compiled programs read tiles that are interleaved. This takes tensors there and back, a tile at a
time: from rows or shards, between DRAM and L1, and between bfloat16 and the block formats.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp, i64
from xdsl.ir import Block, Region, SSAValue

from ttc.compiler.backend.assemble import build_programs
from ttc.compiler.codegen.allocate_l1 import AllocateL1Pass
from ttc.compiler.codegen.code import Code
from ttc.compiler.codegen.insert_inits import InsertInitsPass
from ttc.compiler.codegen.transfers import tile_position
from ttc.dialects import cb, noc, program
from ttc.dialects.calls import Arg
from ttc.dialects.index import Expr, delinearize
from ttc.hardware.cards import CARDS
from ttc.hardware.formats import FACE, FORMATS, TILE
from ttc.runtime.model import Options
from ttc.runtime.program import Program

COORDINATE = 256
"""A core is passed as its NoC x, plus this times its y."""


@dataclass(frozen=True)
class Stored:
    format: str
    stride: int
    """The bytes from one page to the next."""
    row_elements: int = 0
    """How much of a row is in a page, or 0 if a page is a tile."""
    cores: int = 0
    """How many cores hold it in L1, or 0 if it is in DRAM."""
    shard: tuple[int, int] | None = None
    """The pages down and across each core's shard. Without one, pages are dealt out in turn."""

    @property
    def element_bytes(self) -> int:
        return FORMATS[self.format].tile_bytes // TILE**2


class CopyKernel:
    """The arguments are both addresses, then the cores of the source, then those of the target."""

    def __init__(self, shape: tuple[int, int, int], grid: tuple[int, int]) -> None:
        self.code, self.shape, self.grid = Code(), shape, grid
        self.tiles = (shape[0], -(-shape[1] // TILE), -(-shape[2] // TILE))

    @contextmanager
    def each_tile(self) -> Iterator[Expr]:
        code, (columns, rows), count = self.code, self.grid, math.prod(self.tiles)
        x, y = code.core(self.grid)
        with code.loop(-(-count // (columns * rows)), "trip") as trip:
            tile = code.let((trip * rows + y) * columns + x, "tile")
            with code.when([count - 1 - tile]):
                yield tile

    def address(self, side: Stored, base: Expr, first: int, page: Expr, byte: Expr | int) -> Arg:
        code = self.code
        if not side.cores:
            return code.pure(noc.InterleavedOp, [base, side.stride, page, byte], i64, "at")
        owner, slot = page % side.cores, page // side.cores
        if side.shard:
            (high, wide), across = side.shard, -(-self.shape[2] // (side.row_elements or TILE))
            row, column = page // across, page % across
            owner = row // high * -(-across // wide) + column // wide
            slot = row % high * wide + column % wide
        core = code.ask("get_common_arg_val", owner + first, hint="core")
        place = base + slot * side.stride + byte
        return code.ask("get_noc_addr", core % COORDINATE, core // COORDINATE, place, hint="at")

    @contextmanager
    def each_row(self, side: Stored, tile: Expr) -> Iterator[tuple[Expr, Expr, Expr, Expr]]:
        """A row of the tile, its page, its first byte there, and the elements from there on."""
        code, (_, height, width) = self.code, self.shape
        batch, down, across = delinearize(tile, self.tiles)
        column, top = code.let(across * TILE, "column"), code.let(down * TILE, "top")
        with code.loop(min(TILE, height), "row") as row, code.when([height - 1 - top - row]):
            pages = -(-width // side.row_elements)
            page = (batch * height + top + row) * pages + column // side.row_elements
            yield row, page, column % side.row_elements * side.element_bytes, width - column

    @contextmanager
    def each_run(self, left: Expr, size: int) -> Iterator[tuple[Expr, Expr]]:
        """The first column and the bytes of a row's part in each face."""
        with self.code.loop(TILE // FACE, "face") as face, self.code.when([left - face * FACE - 1]):
            yield face * FACE, (left - face * FACE).clamp(1, FACE) * size

    def read(self, side: Stored, buffer: SSAValue, staging: SSAValue) -> None:
        code, size, tile_bytes = self.code, side.element_bytes, FORMATS[side.format].tile_bytes
        base = code.ask("get_common_arg_val", 0, hint="source")
        with self.each_tile() as tile:
            code.call("cb_reserve_back", buffer, 1)
            here = code.ask("get_write_ptr", buffer, hint="l1")
            if not side.row_elements:
                code.call("noc_async_read", self.address(side, base, 2, tile, 0), here, tile_bytes)
            else:
                # A read from DRAM must be in line with its source modulo 64, which half a row of
                # 16-bit values is not. So whole rows come first, and are then cut within L1.
                rows = code.ask("get_write_ptr", staging, hint="rows")
                with self.each_row(side, tile) as (row, page, byte, left):
                    there, count = self.address(side, base, 2, page, byte), left.clamp(1, TILE)
                    code.call("noc_async_read", there, rows + row * TILE * size, count * size)
                self._clear_if_partial(tile, here, tile_bytes)
                code.call("noc_async_read_barrier")
                with (
                    self.each_row(side, tile) as (row, _, _, left),
                    self.each_run(left, size) as (column, count),
                ):
                    own = code.ask("get_noc_addr", rows + (row * TILE + column) * size, hint="own")
                    code.call(
                        "noc_async_read", own, here + tile_position(row, column) * size, count
                    )
            code.call("noc_async_read_barrier")
            code.call("cb_push_back", buffer, 1)

    def _clear_if_partial(self, tile: Expr, here: Expr, tile_bytes: int) -> None:
        _, down, across = delinearize(tile, self.tiles)
        whole = [self.shape[1] - (down + 1) * TILE, self.shape[2] - (across + 1) * TILE]
        with self.code.when(whole, holds=False), self.code.loop(tile_bytes // 32, "word") as step:
            for word in range(8):
                self.code.add(
                    cb.StoreOp.make([here + step * 32 + word * 4, 0], template="uint32_t")
                )

    def convert(self, source: SSAValue, target: SSAValue) -> None:
        call = self.code.call
        with self.each_tile():
            call("cb_wait_front", source, 1)
            call("cb_reserve_back", target, 1)
            call("tile_regs_acquire")
            call("copy_tile", source, 0, 0)
            call("tile_regs_commit")
            call("tile_regs_wait")
            call("pack_tile", 0, target, 0, template="true")
            call("tile_regs_release")
            call("cb_push_back", target, 1)
            call("cb_pop_front", source, 1)

    def write(self, side: Stored, buffer: SSAValue, first: int) -> None:
        code, size = self.code, side.element_bytes
        base = code.ask("get_common_arg_val", 1, hint="target")
        with self.each_tile() as tile:
            code.call("cb_wait_front", buffer, 1)
            here = code.ask("get_read_ptr", buffer, hint="l1")
            if not side.row_elements:
                there = self.address(side, base, first, tile, 0)
                code.call("noc_async_write", here, there, FORMATS[side.format].tile_bytes)
            else:
                with (
                    self.each_row(side, tile) as (row, page, byte, left),
                    self.each_run(left, size) as (column, count),
                ):
                    there = self.address(side, base, first, page, byte + column * size)
                    code.call(
                        "noc_async_write", here + tile_position(row, column) * size, there, count
                    )
            code.call("noc_async_writes_flushed")
            code.call("cb_pop_front", buffer, 1)
        code.call("noc_async_write_barrier")


def build_move(
    name: str, shape: tuple[int, ...], source: Stored, target: Stored, card: str
) -> Program:
    *batch, height, width = (1, 1, *shape)
    matrices, (columns, rows) = (math.prod(batch), height, width), CARDS[card].grid
    count = matrices[0] * -(-height // TILE) * -(-width // TILE)
    grid, body = (min(count, columns), min(-(-count // columns), rows)), Block()

    def buffer(label: str, side: Stored, pages: int) -> SSAValue:
        body.add_op(op := cb.BufferOp.named(label, side.format, pages))
        return op.result

    kernels = {"reader": CopyKernel(matrices, grid), "writer": CopyKernel(matrices, grid)}
    arrived = leaving = buffer("cb_in", source, 2)
    staging = buffer("cb_rows", source, 1) if source.row_elements else arrived
    kernels["reader"].read(source, arrived, staging)
    if source.format != target.format:
        leaving, kernels["compute"] = buffer("cb_out", target, 2), CopyKernel(matrices, grid)
        kernels["compute"].convert(arrived, leaving)
    kernels["writer"].write(target, leaving, 2 + source.cores)
    body.add_ops(kernel.code.finish(role) for role, kernel in kernels.items())
    definition = program.KernelsOp.make(
        regions=[Region(body)], sym_name=name, grid=grid, semaphores=0, checked=True
    )
    module = ModuleOp([definition])
    for finish in (InsertInitsPass(), AllocateL1Pass()):
        finish.apply(Context(), module)
    [built] = build_programs(module, Options(card))
    return built
