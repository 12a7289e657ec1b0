"""The `noc` dialect: Metalium's data movement calls, channels, and single elements of tensors."""

from xdsl.dialects.builtin import ArrayAttr, IntAttr, TensorType, UnitAttr, i64
from xdsl.ir import Attribute, Dialect, Operation, ParametrizedAttribute, TypeAttribute
from xdsl.irdl import irdl_attr_definition, irdl_op_definition, opt_prop_def, prop_def

from ttc.dialects.calls import ExprOp, as_value, op_classes
from ttc.dialects.syntax import require

CACHE_PAGES = 7
"""A prime, so that a walk with a regular stride uses every line."""
STAGING_BYTES = 1024
SHORT_LINE = 128


@irdl_attr_definition
class CacheType(ParametrizedAttribute, TypeAttribute):
    name = "noc.cache"


@irdl_attr_definition
class ChannelType(ParametrizedAttribute, TypeAttribute):
    name = "noc.channel"


def _verify(op: ExprOp, first: type[Attribute], count: int, results: int) -> None:
    require(len(op.args) == count, f"{op.name} takes {count} arguments")
    require(len(op.results) == results, f"{op.name} has {results} results")
    subject = as_value(op.args[0])
    is_right = subject is not None and isinstance(subject.type, first)
    require(is_right, f"the first argument of {op.name} must be a {first.name}")


@irdl_op_definition
class AddressOp(ExprOp):
    """`noc.address(tensor, page, byte)` is where that byte is on the NoC."""

    name = "noc.address"

    def verify_(self) -> None:
        _verify(self, TensorType, 3, 1)
        require(self.result_types == (i64,), "an address is an i64")


@irdl_op_definition
class InterleavedOp(ExprOp):
    """`noc.interleaved(base, page_bytes, page, byte)` is the same for any buffer in DRAM."""

    name = "noc.interleaved"

    def verify_(self) -> None:
        require(len(self.args) == 4 and self.result_types == (i64,), "4 numbers give an i64")


@irdl_op_definition
class CacheOp(ExprOp):
    """`noc.cache(tensor, address)` keeps some of a tensor's pages in L1, from that address.

    It takes `STAGING_BYTES`, then `CACHE_PAGES` pages or as many as the tensor has. With
    `short_lines`, it is only for reading single elements and runs, and fetches `SHORT_LINE`
    elements at a time. That serves vectors, of which each core reads a few and all the same page.
    """

    name = "noc.cache"
    short_lines = opt_prop_def(UnitAttr)

    def verify_(self) -> None:
        _verify(self, TensorType, 2, 1)


@irdl_op_definition
class LoadOp(ExprOp):
    """`noc.load(cache, page, element)`. Outside the tensor, the value is unspecified."""

    name = "noc.load"

    def verify_(self) -> None:
        _verify(self, CacheType, 3, 1)


@irdl_op_definition
class LineOp(ExprOp):
    """`noc.line(cache, page)` is where that page now is in L1, for the NoC to copy from.

    With a third argument, it is where that element is.
    """

    name = "noc.line"

    def verify_(self) -> None:
        _verify(self, CacheType, 3 if len(self.args) > 2 else 2, 1)


@irdl_op_definition
class StoreOp(ExprOp):
    """`noc.store(cache, page, element, value)` changes that element alone."""

    name = "noc.store"

    def verify_(self) -> None:
        _verify(self, CacheType, 4, 0)


@irdl_op_definition
class FlushOp(ExprOp):
    """`noc.flush(cache)` waits until every store has reached the tensor."""

    name = "noc.flush"

    def verify_(self) -> None:
        _verify(self, CacheType, 1, 0)


@irdl_op_definition
class ChannelOp(ExprOp):
    """`noc.channel(x, y)` is this core's end of the channel `number`.

    At the other end is the rectangle of cores that starts there and has `size`: one core, if this
    end receives. Two more arguments may give the addresses of its own semaphores: the sender's,
    and the receivers'.
    """

    name = "noc.channel"
    number = prop_def(IntAttr)
    size = prop_def(ArrayAttr[IntAttr])
    includes_self = opt_prop_def(UnitAttr)
    loopback = opt_prop_def(UnitAttr)
    """This core receives its own blocks too. Each has a target address after its size."""
    addressed = opt_prop_def(UnitAttr)
    """The receivers say where they want a block. Otherwise it lands where the sender has it."""

    def verify_(self) -> None:
        require(len(self.args) in (2, 4) and len(self.size) == 2, "a rectangle has two sides")
        require(self.result_types == (ChannelType(),), "it gives a channel")


@irdl_op_definition
class SendOp(ExprOp):
    """`noc.send(channel, address, bytes, ...)` sends blocks once all receivers are ready."""

    name = "noc.send"

    def verify_(self) -> None:
        channel = self.operands[0].owner if self.operands else None
        each = 3 if isinstance(channel, ChannelOp) and channel.loopback else 2
        _verify(self, ChannelType, 1 + each * max(1, len(self.args) // each), 0)


@irdl_op_definition
class ReceiveOp(ExprOp):
    """`noc.receive(channel, address)` tells the sender that there is room for a block."""

    name = "noc.receive"

    def verify_(self) -> None:
        _verify(self, ChannelType, 2, 0)


@irdl_op_definition
class WaitOp(ExprOp):
    """`noc.wait(channel)` waits for what the last `noc.receive` has asked for."""

    name = "noc.wait"

    def verify_(self) -> None:
        _verify(self, ChannelType, 1, 0)


def dialect() -> Dialect:
    ops: list[type[Operation]] = [
        AddressOp,
        InterleavedOp,
        CacheOp,
        LoadOp,
        LineOp,
        StoreOp,
        FlushOp,
        ChannelOp,
        SendOp,
        ReceiveOp,
        WaitOp,
        *op_classes("noc"),
    ]
    return Dialect("noc", ops, [CacheType, ChannelType])
