"""The handshake by which one core sends a block to the others of its row, column or rectangle."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from ttc.compiler.kernels.loops import Loops
from ttc.dialects.index import Expr

SEMAPHORES = 2
"""For each kernel that multicasts."""


class Multicast:
    def __init__(self, loops: Loops, role: str, side: str, first_coordinate: int) -> None:
        """The arguments from `first_coordinate` on are each column's NoC x, then each row's y."""
        code = self.code = loops.code
        columns, rows = loops.grid
        whole = 1 in loops.split.parts
        along_x = whole or (side == "outer") == loops.outer_along_x
        along_y = whole or not along_x
        self.others = (columns if along_x else 1) * (rows if along_y else 1) - 1
        # The sender is the first core, and conditions hold when they are not negative.
        self.is_sender = [-loops.x] * along_x + [-loops.y] * along_y
        xs = (Expr(), Expr(columns - 1)) if along_x else (loops.x, loops.x)
        ys = (Expr(), Expr(rows - 1)) if along_y else (loops.y, loops.y)
        corners = [
            [
                code.ask("get_common_arg_val", x + first_coordinate, hint=f"{name}_x"),
                code.ask("get_common_arg_val", y + first_coordinate + columns, hint=f"{name}_y"),
            ]
            for name, x, y in zip(("first", "last"), xs, ys, strict=True)
        ]
        self.sender = corners[0]
        # NoC 1 runs the other way, and takes the far corner first.
        self.corners = corners[0] + corners[1] if role == "reader" else corners[1] + corners[0]
        first = SEMAPHORES * (role == "writer")
        self.ready = code.ask("get_semaphore", first, hint="ready")
        self.valid = code.ask("get_semaphore", first + 1, hint="valid")

    @contextmanager
    def share(self, blocks: Sequence[tuple[Expr, int]]) -> Iterator[None]:
        """What is built inside runs on the sender, and fills `blocks`: addresses and sizes."""
        code = self.code
        with code.when(self.is_sender):
            yield
            code.call("noc_semaphore_wait", self.ready, self.others)
            code.call("noc_semaphore_set", self.ready, 0)
            for address, size in blocks:
                target = code.ask("get_noc_multicast_addr", *self.corners, address, hint="others")
                code.call("noc_async_write_multicast", address, target, size, self.others)
            code.call("noc_async_writes_flushed")
            code.call("noc_semaphore_set", self.valid, 1)
            flags = code.ask("get_noc_multicast_addr", *self.corners, self.valid, hint="flags")
            code.call("noc_semaphore_set_multicast", self.valid, flags, self.others)
            code.call("noc_async_writes_flushed")
        with code.when(self.is_sender, holds=False):
            code.call("noc_semaphore_set", self.valid, 0)
            sender = code.ask("get_noc_addr", *self.sender, self.ready, hint="sender")
            code.call("noc_semaphore_inc", sender, 1)
            code.call("noc_semaphore_wait", self.valid, 1)
