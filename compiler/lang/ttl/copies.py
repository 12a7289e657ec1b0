"""`ttl.copy`, and the handles of transfers."""

import math
from dataclasses import dataclass
from typing import Any, Self

from ttc.compiler.lang.blocks import NAMES
from ttc.compiler.lang.buffers import MOVERS
from ttc.compiler.lang.held import Await, Copy
from ttc.compiler.lang.merging import Handle
from ttc.compiler.lang.statements import current
from ttc.compiler.lang.ttl.buffers import Held
from ttc.compiler.lang.ttl.pipes import End, Pipe
from ttc.compiler.lang.ttl.tensors import Argument, Slice
from ttc.runtime.errors import InvalidInputError


@dataclass(eq=False)
class Transfer(Handle):
    copies: tuple[Copy, ...] = ()

    def wait(self) -> None:
        """A pipe's semaphores are known only where its copy is, so elsewhere that has waited."""
        recording = current()
        recording.expect("wait()", *MOVERS)
        copies = (
            c for c in self.copies if not isinstance(c.other, End) or recording.is_open(c.body)
        )
        held = (each.value for each in self.copies if recording.is_open(each.value.body))
        Await(tuple(copies), tuple(held))

    def either(self, other: Self) -> Self:
        return type(self)(self.copies + other.copies)


class GroupTransfer:
    def __init__(self) -> None:
        self._all, self._has_waited = Transfer(), False

    def _check(self) -> None:
        if self._has_waited:
            raise InvalidInputError("a GroupTransfer cannot be used after wait_all()")

    def add(self, xf: Transfer) -> None:
        self._check()
        if not isinstance(xf, Transfer):
            raise InvalidInputError(f"add() takes what ttl.copy returns, not {type(xf).__name__}")
        self._all = self._all.either(xf)

    def wait_all(self) -> None:
        self._check()
        self._all.wait()
        self._has_waited = True


def _check_fit(block: Held, part: Slice) -> None:
    tensor, dfb = part.tensor, block.dfb
    if tensor.tiled != dfb.tiled:
        raise InvalidInputError(
            f"of {tensor.name} and {dfb.buffer}, one is row-major and one tiled"
        )
    if tensor.storage != dfb.buffer.storage:
        ours, theirs = (NAMES[str(each.storage)] for each in (tensor, dfb.buffer))
        raise InvalidInputError(
            f"a copy does not convert: {tensor.name} holds {ours} and {dfb.buffer} {theirs}"
        )
    long = [[n for n in shape if n > 1] for shape in (part.shape, block.shape)]
    if math.prod(part.shape) != len(block) or not (tensor.tiled or long[0] == long[1]):
        raise InvalidInputError(f"a slice of shape {part.shape} does not fit {block}")


def copy(src: Any, dst: Any) -> Transfer:
    """Start a transfer between a block, and a slice of a tensor or a pipe."""
    recording, fills = current(), isinstance(dst, Held)
    recording.expect("ttl.copy", *MOVERS)
    block, other = (dst, src) if fills else (src, dst)
    if isinstance(other, Argument):
        other = other[(slice(None),) * len(other.tiles)]
    if isinstance(other, Pipe):
        other = other._end(sends=not fills)
    if not isinstance(block, Held) or not isinstance(other, Slice | End):
        raise InvalidInputError(
            "ttl.copy goes between a block of a dataflow buffer, and a pipe or a slice of one of "
            f"the operation's tensors, not from {type(src).__name__} to {type(dst).__name__}"
        )
    if isinstance(other, Slice):
        _check_fit(block, other)
        return Transfer((Copy(block.block, other.part(), fills, block.shape),))
    if other.sends == fills or not recording.is_open(other.body):
        raise InvalidInputError("a pipe is written inside if_src, and read inside if_dst")
    return Transfer((Copy(block.block, other, fills, block.shape),))
