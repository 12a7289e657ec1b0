"""The statements of a kernel that holds blocks of its circular buffers, and releases them itself.

A held block is a `Block` whose op is "pop", from when it is waited for, or "reserve".
"""

from dataclasses import dataclass
from typing import Any

from ttc.compiler.lang.blocks import Block
from ttc.compiler.lang.buffers import Tensor
from ttc.compiler.lang.statements import Statement
from ttc.dialects.index import Expr


@dataclass(eq=False)
class Release(Statement):
    """Pops or pushes."""

    value: Block


@dataclass(eq=False)
class Use(Statement):
    """Says that compute reads or writes a held block here. It has no code."""

    value: Block
    writes: bool


@dataclass(eq=False)
class Store(Statement):
    target: Block
    value: Block
    is_last: bool = False
    """It repeats the last value just before the push. A plan keeps either these or the others."""

    @property
    def operands(self) -> tuple[Block, ...]:
        return self.target, self.value


@dataclass(frozen=True)
class Elements:
    """A part of a row-major tensor."""

    tensor: Tensor
    starts: tuple[Expr, ...]
    sizes: tuple[int, ...]


@dataclass(eq=False)
class Copy(Statement):
    """Starts a transfer. If no `Await` names it, it also waits for its end."""

    value: Block
    other: Any
    """A `Region`, `Elements`, or the end of a pipe."""
    fills: bool
    """Whether it goes to the block."""
    shape: tuple[int, ...]
    """Of the block, in its own units."""


@dataclass(eq=False)
class Await(Statement):
    copies: tuple[Copy, ...]
    blocks: tuple[Block, ...]
    """Those of their blocks that are in scope, which must be held until here."""

    @property
    def operands(self) -> tuple[Block, ...]:
        return self.blocks
