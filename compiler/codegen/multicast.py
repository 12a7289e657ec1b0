"""The handshake by which one core sends a block to the others of its row, column or rectangle."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from ttc.compiler.codegen.loops import Loops
from ttc.dialects.block import Side
from ttc.dialects.index import Expr

SEMAPHORES = {"reader": 2, "writer": 4}
"""How many a program needs if that kernel multicasts."""


def role_of(loops: Loops, side: Side | None) -> str:
    return "writer" if loops.plan.writer_sends(side, loops.grid) else "reader"


class Multicast:
    def __init__(self, loops: Loops, side: Side, first_argument: int) -> None:
        """The arguments from `first_argument` on are each column's NoC x, then each row's y."""
        code = self.code = loops.code
        x, y, (columns, rows), role = loops.x, loops.y, loops.grid, role_of(loops, side)
        # The sender is the corner at which its NoC enters the rectangle: NoC 1 runs backwards.
        whole = 1 in loops.plan.work_grid
        along_x, along_y = whole or role == "writer", whole or role == "reader"
        first = (Expr() if along_x else x, Expr() if along_y else y)
        last = (Expr(columns - 1) if along_x else x, Expr(rows - 1) if along_y else y)
        first, last = (first, last) if role == "reader" else (last, first)
        self.others = (columns if along_x else 1) * (rows if along_y else 1) - 1
        self.is_sender = [gap for a, b in zip((x, y), first, strict=True) for gap in (a - b, b - a)]

        def coordinates(name: str, core: tuple[Expr, Expr]) -> list[Expr]:
            places = {"x": core[0] + first_argument, "y": core[1] + first_argument + columns}
            return [
                code.ask("get_common_arg_val", at, hint=f"{name}_{n}") for n, at in places.items()
            ]

        self.sender = coordinates("sender", first)
        self.corners = self.sender + coordinates("last", last)
        self.ready = code.ask("get_semaphore", SEMAPHORES[role] - 2, hint="ready")
        self.valid = code.ask("get_semaphore", SEMAPHORES[role] - 1, hint="valid")

    @contextmanager
    def send(self, blocks: Sequence[tuple[Expr, int]]) -> Iterator[None]:
        """What is built inside runs on the sender, and fills `blocks`: addresses and sizes."""
        code = self.code
        with code.when(self.is_sender, holds=False):
            code.call("noc_semaphore_set", self.valid, 0)
            sender = code.ask("get_noc_addr", *self.sender, self.ready, hint="sender")
            code.call("noc_semaphore_inc", sender, 1)
        with code.when(self.is_sender):
            yield
            code.call("noc_semaphore_wait", self.ready, self.others)
            code.call("noc_semaphore_set", self.ready, 0)
            # The last argument links the packets, so that they and the flag reserve one path.
            for address, size in blocks:
                target = code.ask("get_noc_multicast_addr", *self.corners, address, hint="others")
                code.call("noc_async_write_multicast", address, target, size, self.others, 1)
            code.call("noc_async_writes_flushed")
            code.call("noc_semaphore_set", self.valid, 1)
            flags = code.ask("get_noc_multicast_addr", *self.corners, self.valid, hint="flags")
            code.call("noc_semaphore_set_multicast", self.valid, flags, self.others)

    def wait(self) -> None:
        self.code.call("noc_semaphore_wait", self.valid, 1)
