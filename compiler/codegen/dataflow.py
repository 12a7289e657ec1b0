"""What the reader and the writer of a schedule have in common: walking a block's transfers."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager

from xdsl.dialects.builtin import i64
from xdsl.ir import SSAValue

from ttc.compiler.codegen.loops import Loops
from ttc.compiler.codegen.memory import Memory
from ttc.compiler.codegen.schedule import Node
from ttc.compiler.codegen.transfers import IN_TILE, Transfer
from ttc.dialects import noc
from ttc.dialects.index import Expr, var


class Dataflow:
    def __init__(self, loops: Loops, memory: Memory, buffers: Mapping[Node, SSAValue]) -> None:
        self.loops, self.code, self.plan = loops, loops.code, loops.plan
        self.memory, self.buffers = memory, buffers

    def signal(self, call: str, node: Node) -> None:
        self.code.call(call, self.buffers[node], node.tiles(self.plan))

    def pointer(self, call: str, node: Node) -> Expr:
        return self.code.ask(call, self.buffers[node], hint=f"{self.buffers[node].name_hint}_l1")

    @contextmanager
    def in_tile(
        self, node: Node, transfer: Transfer, keys: Sequence[str]
    ) -> Iterator[tuple[Transfer, list[Expr]]]:
        with ExitStack() as stack:
            steps = []
            for key in keys:
                loop = self.code.loop(transfer.counts[IN_TILE.index(key)], key)
                steps.append(stack.enter_context(loop))
                transfer = transfer.at({key: steps[-1]}, self.memory.reader(node.op.operands))
            yield transfer, steps

    def address(self, node: Node, page: Expr) -> Expr:
        tensor = self.memory.tensors[node.op.operands[0]]
        return var(self.code.pure(noc.AddressOp, [tensor, page, 0], i64, "page"))
