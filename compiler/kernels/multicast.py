"""The handshake by which one core sends a block to the others of its row, column or rectangle."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from ttc.compiler.kernels.loops import Loops
from ttc.dialects.index import Expr


class Multicast:
    def __init__(self, loops: Loops, side: str, first_semaphore: int, first_argument: int) -> None:
        """The arguments from `first_argument` on are each column's NoC x, then each row's y."""
        code = self.code = loops.code
        x, y, (columns, rows) = loops.x, loops.y, loops.grid
        first, last = (Expr(), Expr()), (Expr(columns - 1), Expr(rows - 1))
        # Reads from DRAM come down the columns, so the senders stand on diagonals, a few in each.
        if 1 in loops.split.parts:
            sender, self.others = first, columns * rows - 1
        elif (side == "outer") == loops.outer_along_x:
            sender, self.others = (y % columns, y), columns - 1
            first, last = (first[0], y), (last[0], y)
        else:
            sender, self.others = (x, (x + 1) % rows), rows - 1
            first, last = (x, first[1]), (x, last[1])
        gaps = [
            code.let(own - other, f"{side}_gap") for own, other in zip((x, y), sender, strict=True)
        ]
        self.is_sender = [bound for gap in gaps for bound in (gap, -gap)]

        def coordinates(name: str, core: tuple[Expr, Expr]) -> list[Expr]:
            places = {"x": core[0] + first_argument, "y": core[1] + first_argument + columns}
            ask = code.ask
            return [
                ask("get_common_arg_val", at, hint=f"{side}_{name}_{n}") for n, at in places.items()
            ]

        self.sender = coordinates("sender", sender)
        self.corners = coordinates("first", first) + coordinates("last", last)
        self.ready = code.ask("get_semaphore", first_semaphore, hint=f"{side}_ready")
        self.valid = code.ask("get_semaphore", first_semaphore + 1, hint=f"{side}_valid")

    def ask(self) -> None:
        """Tell the sender that there is room."""
        code = self.code
        with code.when(self.is_sender, holds=False):
            code.call("noc_semaphore_set", self.valid, 0)
            sender = code.ask("get_noc_addr", *self.sender, self.ready, hint="sender")
            code.call("noc_semaphore_inc", sender, 1)

    @contextmanager
    def send(self, blocks: Sequence[tuple[Expr, int]]) -> Iterator[None]:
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

    def wait(self) -> None:
        self.code.call("noc_semaphore_wait", self.valid, 1)
