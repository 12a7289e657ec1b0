"""An image whose pixels are the rows of a matrix, and the graph ops that work on one."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass

from xdsl.ir import SSAValue

from ttc.compiler.graph.builder import Replacement
from ttc.compiler.graph.windows import Window
from ttc.dialects import graph
from ttc.dialects.graph import Shape
from ttc.dialects.index import Access, Expr, Var, linearize, of, unproven, within

MOST_TAPS = 9
_LETTERS = "stuvwxyzabdeghijklmnopq"

Place = Callable[..., tuple[Sequence[Expr], Sequence[Expr]]]
"""From a point of a view to its index and its guard."""
Taps = tuple[dict[Hashable, Expr], Expr, list[Expr]]
"""The value of each tap and of the channel, the feature, and a further guard."""


@dataclass(frozen=True)
class Flat:
    """A tensor as a matrix: its `dims`, each `pitches` long, make the rows."""

    matrix: SSAValue
    dims: tuple[int, ...]
    channel: int
    sizes: Shape
    pitches: Shape
    gaps: str | None = None
    """What the rows between the lines hold, if that is known."""
    stacked: int = 0
    """So many of the first `dims` are not among the rows, but number a stack of matrices."""
    per_row: int = 1
    """So many neighbours along the first dimension of the rows share one, side by side."""

    @property
    def channels(self) -> int:
        return graph.shape_of(self.matrix)[-1] // self.per_row

    def index(self, at: Sequence[Expr]) -> list[Expr]:
        """Where the matrix holds an element of the tensor."""
        parts = [at[dim] for dim in self.dims]
        first, *rest = parts[self.stacked :]
        row = linearize([first // self.per_row, *rest], self.pitches[self.stacked :])
        column = first % self.per_row * self.channels + at[self.channel]
        return [*parts[: self.stacked], row, column]


class Builder(Replacement):
    def gather(self, source: SSAValue, shape: Shape, place: Place, fill: str | None) -> SSAValue:
        domain = tuple(Var(f"d{dim}", size) for dim, size in enumerate(shape))
        index, guard = place(*map(of, domain))
        access = Access(domain, tuple(index), unproven(guard) if fill else ())
        dtype, fill = graph.dtype_of(source), fill if access.guard else None
        return self.add(graph.ViewOp, [source], shape, dtype, access=access, fill=fill)

    def map(self, fn: str, dtype: str, *args: SSAValue) -> SSAValue:
        return self.add(graph.MapOp, args, graph.shape_of(args[0]), dtype, fn=fn)

    def kernel(self, window: Window, shape: Shape, values: Callable[..., Taps]) -> SSAValue:
        """The convolution's right operand, whose taps, channel and feature `values` gives."""
        op = self.old
        assert isinstance(op, graph.ContractOp)
        left, right, out = op.letters
        domain = window.view.access.data.domain
        letters = {dim.key: letter for dim, letter in zip(domain, left, strict=True)}

        def place(*at: Expr) -> tuple[list[Expr], Sequence[Expr]]:
            known, feature, guard = values(*at)
            parts = {letters[key]: part for key, part in known.items()}
            index = [(parts | {out[window.result_channel]: feature}).get(c, Expr()) for c in right]
            return index, [*within(index, graph.shape_of(op.rhs)), *guard]

        kernel = self.gather(op.rhs, shape, place, "0")
        assert isinstance(kernel.owner, graph.ViewOp)
        access = kernel.owner.access.data
        plain = not access.guard and not isinstance(op.rhs.owner, graph.ViewOp)
        return kernel if plain or _is_constant(op.rhs) else self.copy(kernel)

    def plain_kernel(self, window: Window) -> SSAValue:
        """The right operand as [*taps, channels, features]."""
        summed = (*window.taps, window.channel)
        features = graph.shape_of(self.old.results[0])[window.result_channel]

        def values(*at: Expr) -> Taps:
            return {dim.key: part for dim, part in zip(summed, at, strict=False)}, at[-1], []

        return self.kernel(window, (*(dim.extent for dim in summed), features), values)

    def combine(self, windows: SSAValue, pixels: int, kernel: SSAValue | None) -> SSAValue:
        """The old op on `windows`, whose dimensions are `pixels`, then taps, then the channels."""
        op, shape = self.old, graph.shape_of(windows)
        dtype = graph.dtype_of(op.results[0])
        if kernel is None:
            assert isinstance(op, graph.ReduceOp)
            result, over = (*shape[:pixels], shape[-1]), list(range(pixels, len(shape) - 1))
            return self.add(graph.ReduceOp, [windows], result, dtype, fn=op.fn, over=over)
        rows, taps = _LETTERS[: pixels - 1] + "r", _LETTERS[-MOST_TAPS:][: len(shape) - pixels - 1]
        result, spec = (
            (*shape[:pixels], graph.shape_of(kernel)[-1]),
            f"{rows}{taps}c,{taps}cf->{rows}f",
        )
        return self.add(graph.ContractOp, [windows, kernel], result, dtype, spec=spec)


def _is_constant(kernel: SSAValue) -> bool:
    """Whether lay-out-weights will fold its views."""
    while isinstance(op := kernel.owner, graph.ViewOp):
        kernel = op.source
    return isinstance(kernel.owner, graph.WeightOp)
