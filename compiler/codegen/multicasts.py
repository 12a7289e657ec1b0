"""The channels of a reader or a writer, through which one core gives a block to many."""

from collections.abc import Sequence

from xdsl.ir import SSAValue

from ttc.compiler.codegen.code import Code
from ttc.dialects import cb, noc
from ttc.dialects.index import Expr, delinearize, linearize
from ttc.dialects.program import Role


class Multicast:
    """One core's part in the multicasts to a row, a column or the whole grid."""

    def __init__(
        self, code: Code, read: cb.ReadOp, role: Role, place: Sequence[Expr], grid: Sequence[int]
    ) -> None:
        assert read.multicast is not None
        cores, self.code = read.multicast.data, code
        along = (cores is not cb.Multicast.COLUMN, cores is not cb.Multicast.ROW)
        self.size = [n if spans else 1 for n, spans in zip(grid, along, strict=True)]
        self.first = [Expr() if spans else at for at, spans in zip(place, along, strict=True)]
        steps = [at - first for at, first in zip(place, self.first, strict=True)]
        self.position = linearize(steps[::-1], self.size[::-1])
        """Of this core among them, in reading order."""
        self.number = 2 * list(cb.Multicast).index(cores) + (role is Role.WRITER)
        self.senders = read.senders.data if read.senders else 1
        # A single sender is the corner at which its NoC enters the rectangle: NoC 1 runs backwards.
        self.corner = Expr((self.size[0] * self.size[1] - 1) * (role is Role.WRITER))
        loopback = self.senders > 1
        self.sending = self._open(
            self.first, self.size, loopback=loopback, includes_self=not loopback
        )
        self._fixed = None if loopback else self._from(self.corner)

    def _open(self, first: Sequence[Expr], size: Sequence[int], **flags: bool) -> SSAValue:
        op = noc.ChannelOp.make(first, [noc.ChannelType()], number=self.number, size=size)
        op.set(**flags)
        self.code.add(op)
        return op.results[0]

    def _sender(self, trip: Expr) -> Expr:
        return trip % self.senders if self.senders > 1 else self.corner

    def is_sender(self, trip: Expr) -> list[Expr]:
        return [self.position - self._sender(trip), self._sender(trip) - self.position]

    def receiving(self, trip: Expr) -> SSAValue:
        """The end at which the block of that trip arrives."""
        return self._fixed or self._from(self._sender(trip))

    def _from(self, sender: Expr) -> SSAValue:
        steps = delinearize(sender, self.size[::-1])[::-1]
        return self._open([a + b for a, b in zip(self.first, steps, strict=True)], [1, 1])
