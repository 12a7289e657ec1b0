"""Writes the stores of a schedule, which are in the writer kernel."""

from collections.abc import Mapping

from xdsl.dialects.builtin import i32
from xdsl.ir import SSAValue

from ttc.compiler.codegen.dataflow import Dataflow
from ttc.compiler.codegen.loops import Loops
from ttc.compiler.codegen.memory import Memory
from ttc.compiler.codegen.schedule import Node, Scope
from ttc.compiler.codegen.transfers import AT, IN_TILE, ROW, RUN, Transfer, somewhere
from ttc.dialects import cb
from ttc.dialects.index import Expr, var


class Storer(Dataflow):
    def __init__(
        self, loops: Loops, memory: Memory, buffers: Mapping[Node, SSAValue], root: Scope
    ) -> None:
        super().__init__(loops, memory, buffers)
        self.nodes = [node for scope in root.walk() for node in scope.stores]
        memory.open(tensor for node in self.nodes for tensor in node.cached_tensors)

    def store(self, scope: Scope) -> None:
        for node in scope.stores:
            self._store(node)

    def finish(self) -> None:
        by_element = [n for n in self.nodes if n.transfer and n.transfer.mode == "elements"]
        self.memory.flush(node.op.operands[0] for node in by_element)
        self.code.call("noc_async_write_barrier")

    def _store(self, node: Node) -> None:
        """Each tile leaves as soon as it is there, and a chunk's writes are in flight together."""
        assert node.transfer is not None
        code, buffer, chunk = self.code, self.buffers[node], node.chunk(self.plan)
        cut = 0 if chunk == node.tiles(self.plan) else len(node.axes) - 1
        with self.loops.tiles(node.axes[:cut]) as row:
            base = self.pointer("get_read_ptr", node)
            with self.loops.tiles(node.axes[cut:]) as point:
                number = self.loops.position(node, point)
                steps, read = (
                    self.loops.steps({**row, **point}),
                    self.memory.reader(node.op.operands),
                )
                code.call("cb_wait_front", buffer, number + 1)
                self._store_tile(
                    node, node.transfer.at(steps, read), base + number * node.tile_bytes
                )
            if node.transfer.mode != "elements":
                code.call("noc_async_writes_flushed")
            code.call("cb_pop_front", buffer, chunk)

    def _store_tile(self, node: Node, tile: Transfer, address: Expr) -> None:
        with self.code.when(somewhere(tile.guard + tile.inside, IN_TILE)):
            if tile.mode == "tile":
                target = self.address(node, tile.page)
                self.code.call("noc_async_write", address, target, node.tile_bytes)
            else:
                self._store_pieces(node, tile, address)

    def _store_pieces(self, node: Node, tile: Transfer, address: Expr) -> None:
        code, size = self.code, node.element_bytes
        with self.in_tile(node, tile, IN_TILE if tile.mode == "elements" else (ROW, RUN)) as (
            piece,
            _,
        ):
            start = piece.at({AT: Expr()})
            with code.when(start.guard + start.inside):
                source = address + start.position * size
                if tile.mode == "elements":
                    value = code.pure(cb.LoadOp, [source], i32, "value", f"uint{8 * size}_t")
                    self.memory.store(node.op.operands[0], start.page, start.offset, value)
                    return
                longest = tile.counts[2]
                count, at = Expr(longest), var(AT, longest).atom
                for bound, first in zip(piece.inside, start.inside, strict=True):
                    if at in bound.terms and not (first + 1).is_multiple_of(longest):
                        count = (first + 1).clamp(1, longest)
                target = self.address(node, start.page) + start.offset * size
                code.call("noc_async_write", source, target, count * size)
