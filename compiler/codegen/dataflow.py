"""What reading a block and writing one have in common: walking its transfers."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Literal

from xdsl.dialects.builtin import TensorType, i64

from ttc.compiler.codegen import transfers
from ttc.compiler.codegen.memory import Memory
from ttc.compiler.codegen.transfers import IN_TILE, RUN, Transfer
from ttc.compiler.planning.placement import tensor_of
from ttc.dialects import block, cb, elements, noc
from ttc.dialects.index import Expr, var
from ttc.dialects.syntax import require


class Move:
    def __init__(
        self, op: cb.MoveOp, memory: Memory, kind: Literal["index", "load", "store", "update"]
    ) -> None:
        self.code, self.memory, self.read = memory.code, memory, memory.reader(op.subjects)
        self.buffer, self.tile_bytes = op.buffer.result, op.buffer.page_bytes
        self.element_bytes = self.tile_bytes // block.PAGE
        shape, access, self.tensor = op.shape.data, op.access.data, op.subjects[0]
        self.sizes, self.origins = shape.sizes, dict(zip(shape.axes, op.numbers, strict=False))
        require(self.sizes.keys().isdisjoint(IN_TILE), f"no axis may be named one of {IN_TILE}")
        # The access knows the extents.
        tiling = {axis: (n, n) for axis, n in zip(shape.axes, shape.tile_sizes, strict=True)}
        tensor = None if kind == "index" else tensor_of(self.tensor)
        dims, kind = op.tiles.data.dims, "load" if kind == "index" else kind
        self.transfer = transfers.plan(access, tensor, dims, tiling, kind, op.rows is not None)
        require(not op.rows or self.transfer.mode == "rows", "its rows do not lie together")
        tensors = [value for value in op.subjects if isinstance(value.type, TensorType)]
        memory.open(tensors[:1] if self.transfer.is_cached else [], "short_lines" in op.properties)
        memory.open(tensors[1:], short_lines=True)

    def tile_at(self, point: Mapping[str, Expr]) -> Transfer:
        steps = self.origins.items()
        return self.transfer.at({axis: first + point[axis] for axis, first in steps}, self.read)

    def fill_word(self, op: cb.ReadOp) -> int | None:
        """The fill of a guarded load, repeated to make 32 bits."""
        if not (op.fill and op.access.data.guard):
            return None
        bits = elements.to_bits(op.fill.data, op.tiles.data.dtype)
        return int(bits * (0xFFFFFFFF // (256**self.element_bytes - 1)))

    def pointer(self, call: str) -> Expr:
        return self.code.ask(call, self.buffer, hint=f"{self.buffer.name_hint}_l1")

    @contextmanager
    def in_tile(
        self, transfer: Transfer, keys: Sequence[str]
    ) -> Iterator[tuple[Transfer, list[Expr]]]:
        with ExitStack() as stack:
            steps = []
            for key in keys:
                count = transfer.counts[IN_TILE.index(key)]
                loop = self.code.loop(
                    count, key, key == RUN and count == 2 and transfer.mode == "runs"
                )
                steps.append(stack.enter_context(loop))
                transfer = transfer.at({key: steps[-1]}, self.read)
            yield transfer, steps

    def address(self, page: Expr, byte: Expr | int = 0) -> Expr:
        return var(self.code.pure(noc.AddressOp, [self.tensor, page, byte], i64, "page"))
