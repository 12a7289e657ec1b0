"""Dataflow buffers, and the blocks that a kernel holds of them."""

import math
from dataclasses import replace
from typing import Any, Self

from ttc.compiler.lang import blocks
from ttc.compiler.lang.blocks import Block
from ttc.compiler.lang.buffers import CircularBuffer
from ttc.compiler.lang.held import Release, Store, Use
from ttc.compiler.lang.merging import Cell, Unknown
from ttc.compiler.lang.statements import ROLES, Named, Shape, current
from ttc.compiler.lang.ttl.tensors import Argument
from ttc.compiler.lang.ttl.values import (
    Expression,
    Operand,
    checked_sizes,
    elements_of,
    matrix_of,
    value_of,
)
from ttc.runtime.errors import InvalidInputError, UnsupportedError


class DataflowBuffer(Named):
    def __init__(self, likeness_tensor: Any, shape: Any, block_count: int = 2) -> None:
        if not isinstance(likeness_tensor, Argument):
            raise InvalidInputError(
                "a dataflow buffer is made like one of the operation's tensors, "
                f"not like {type(likeness_tensor).__name__}"
            )
        if current().role is not None:
            raise InvalidInputError("make dataflow buffers in the operation's own body")
        if not isinstance(block_count, int) or block_count < 1:
            raise InvalidInputError(f"block_count is 1 or more, not {block_count!r}")
        self.likeness_tensor, self.block_count = likeness_tensor, block_count
        self.tensor, self.dtype = likeness_tensor, likeness_tensor.dtype
        self.shape, self.tiled = checked_sizes(shape), likeness_tensor.tiled
        dtype = blocks.NAMES[str(likeness_tensor.storage)]
        self.buffer = CircularBuffer(matrix_of(self.shape, self.tiled), dtype, block_count)

    @property
    def name(self) -> str:
        return self.buffer.name

    @name.setter
    def name(self, name: str) -> None:
        self.buffer.name = name

    def __str__(self) -> str:
        return f"{self.buffer}: {self.block_count} blocks of shape {self.shape}"

    def reserve(self, name: str | None = None) -> "Held":
        """Wait for room for a block."""
        return Held(self, "reserve")

    def wait(self, name: str | None = None) -> "Held":
        """Wait for the oldest block."""
        return Held(self, "pop")


class Held(Operand, Cell):
    """In compute, its cell has the last value that was stored in it."""

    def __init__(self, dfb: DataflowBuffer, op: str) -> None:
        recording, buffer = current(), dfb.buffer
        role = recording.expect("reserve()" if op == "reserve" else "wait()", *ROLES)
        assert buffer.shape and buffer.kind
        self.dfb, self.shape = dfb, dfb.shape
        self.block = Block(op, (), buffer.shape, buffer.kind, buffer)
        if role == "compute":
            first = self.block if op == "pop" else blocks.converted(0, buffer.kind)
            recording.cells[self] = Expression(first, dfb.shape, dfb.tiled)

    @property
    def value(self) -> Expression:
        Use(self.block, writes=False)
        return self._content()

    def shown(self) -> tuple[Block, Shape]:
        if current().role == "compute":
            return self.value.shown()
        return self.block, elements_of(self.shape, self.dfb.tiled)

    def _content(self) -> Expression:
        value: Expression | Unknown = current().cells[self]
        if isinstance(value, Unknown):
            raise UnsupportedError(f"this block {value.reason}")
        return value

    def store(self, expr: Any) -> None:
        value = value_of(expr, "store()")
        if value.block.op == "constant" and not value.reduced:
            value = replace(value, tiled=self.dfb.tiled)
        if value.tiled != self.dfb.tiled:
            raise InvalidInputError("store() does not convert between tiles and row-major blocks")
        if value.shape != self.shape:
            if not value.tiled or math.prod(value.shape) != len(self):
                raise InvalidInputError(f"cannot store {value} in {self}")
            value = value.reshaped(self.shape)
        if value.kind != self.block.kind:
            value = Expression(
                blocks.converted(value.read(), self.block.kind), self.shape, value.tiled
            )
        Use(self.block, writes=True)
        current().cells[self] = value
        if self.block.op == "reserve":
            Store(self.block, value.read())

    def add(self, other: Any) -> Any:
        """A reserved block adds up, from zero."""
        if self.block.op == "pop":
            return self + other
        value_of(other, "+=")
        Use(self.block, writes=True)
        self.store(self + other)
        return self

    __iadd__: Any = add

    def _release(self, op: str, verb: str, after: str) -> None:
        if self.block.op != op:
            raise InvalidInputError(f"{verb}() is for a block from {after}()")
        if op == "reserve" and current().role == "compute":
            Store(self.block, self._content().read(), is_last=True)
        Release(self.block)
        self.has_ended = True

    def push(self) -> None:
        self._release("reserve", "push", "reserve")

    def pop(self) -> None:
        self._release("pop", "pop", "wait")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        if kind is None:
            self.pop() if self.block.op == "pop" else self.push()
