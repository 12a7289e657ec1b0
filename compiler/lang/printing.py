"""A kernel's `print`, and its f-strings."""

from dataclasses import dataclass
from typing import Any, ClassVar

from ttc.compiler.lang import buffers
from ttc.compiler.lang.blocks import Block, computed_as
from ttc.compiler.lang.indices import Index
from ttc.compiler.lang.merging import Cell, Wrapped
from ttc.compiler.lang.scalars import Scalar
from ttc.compiler.lang.statements import Loop, LoopCounter, Print, Shape, Statement, current
from ttc.dialects.index import Expr, var
from ttc.hardware.formats import TILE
from ttc.runtime.errors import InvalidInputError, UnsupportedError

CHANGING = Index | Scalar
_OPTIONS = {"thread", "end", "file", "flush"}
"""They change nothing: a kernel's lines reach the standard output once, when its launch ends."""


@dataclass(frozen=True)
class Text:
    """An f-string with numbers that change as the kernel runs."""

    parts: tuple[Any, ...]

    @property
    def pattern(self) -> str:
        def text(part: Any) -> str:
            return str(part).replace("{", "{{").replace("}", "}}")

        return "".join("{}" if isinstance(part, CHANGING) else text(part) for part in self.parts)

    @property
    def shown(self) -> tuple[Expr, ...]:
        return tuple(part.expr for part in self.parts if isinstance(part, CHANGING))

    @staticmethod
    def of(*values: Any) -> "Text":
        return Text(tuple(p for v in values for p in (v.parts if isinstance(v, Text) else [v])))


@dataclass(eq=False)
class Show(Statement):
    """Prints the first rows and columns of a block."""

    value: Block
    size: Shape
    op: ClassVar = "show"


def _say(*parts: Any) -> None:
    text = Text.of(*parts)
    Print(text.pattern.encode("ascii", "backslashreplace").decode(), text.shown)


def _show_pages(tensor: buffers.Tensor, count: Any) -> None:
    recording, counter, body = current(), LoopCounter("page"), list[Statement]()
    recording.expect("printing a tensor", *buffers.MOVERS)
    if not isinstance(count, int) or count < 1:
        raise InvalidInputError(f"num_pages is a constant of 1 or more, not {count!r}")
    count, tile = min(count, tensor.n_tiles), (TILE, TILE)
    with recording.inside(body):
        _say("page ", Index(page := var(counter, count)), f" of {tensor.name}")
        region = buffers.Region(tensor.whole, page, 1, tile)
        tiles = Block("tiles", (), tile, computed_as(str(tensor.storage)), region)
        Show(buffers.in_l1(tiles), tile)
    Loop(counter, Expr(count), body)


def _show(value: Block | Wrapped | Cell) -> None:
    if not isinstance(value, Block):
        Show(*value.shown())
    elif current().role == "compute":
        Show(value.astype("int32") if value.kind == "i1" else value, value.shape)
    else:
        buffers.check_movable(value)
        Show(buffers.in_l1(value), value.shape)


def kernel_print(*values: Any, sep: str = " ", num_pages: Any = 1, **options: Any) -> None:
    """The text is one line, and the elements of any blocks and tensors follow it."""
    if current().role is None:
        print(*values, sep=sep, **options)
        return
    for name in sorted(options.keys() - _OPTIONS):
        raise UnsupportedError(f"print's argument {name} is not supported")
    is_large = [isinstance(value, Block | Wrapped | Cell | buffers.Tensor) for value in values]
    words = [value for value, large in zip(values, is_large, strict=True) if not large]
    if words or not values:
        _say(*[part for value in words for part in (sep, value)][1:])
    for value in (value for value, large in zip(values, is_large, strict=True) if large):
        if isinstance(value, buffers.Tensor):
            _show_pages(value, num_pages)
        else:
            _show(value)
