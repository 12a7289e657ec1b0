"""Keeps the images of a convolutional net as matrices, with a row for each pixel.

Expects `@main` in the graph dialect. Leaves convolutions, poolings and the elementwise ops between
them on [pixels, channels], whatever the order of their dimensions was, so that no tile is wasted on
a narrow image. `images/` has the two orders of the pixels, `batches` and `lines`.

    %0 = graph.view(%x) {(n, y, x, i, j, c) -> (n, c, y + i - 1, x + j - 1)}  // 7 x 7 pixels
      =>   %0 = graph.view(%flat) {(r, i, j, c) -> (r + i * 8 + j - 9, c)}
"""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass

from ttc.compiler import remarks
from ttc.compiler.graph import indexing, windows
from ttc.compiler.graph.images import batches
from ttc.compiler.graph.images.flat import MOST_TAPS, Builder, Flat
from ttc.compiler.graph.images.lines import Lines
from ttc.compiler.graph.windows import Window
from ttc.dialects import graph, program
from ttc.dialects.index import Expr
from ttc.dialects.syntax import erase_unused
from ttc.hardware.formats import FACE, TILE
from ttc.runtime.layout import default_layout

T = TypeVar("T")


class FlattenWindows:
    def __init__(self, found: Sequence[Window]) -> None:
        self.flats: dict[SSAValue, Flat] = {}
        self.lines = Lines(found, self.flats)
        self.counts = Counter(window.places for window in found)

    def visit(self, op: Operation) -> None:
        if isinstance(op, graph.MapOp):
            self._map(op)
        elif op.operands and isinstance(view := op.operands[0].owner, graph.ViewOp):
            source = self.flats.get(view.source)
            window = windows.find(op, source.channel if source else None)
            if window and not source and _has_planes(window):
                _interleave(op, window)
                window = windows.find(op, None)
            if window and self._pays(window, source):
                self._window(op, window, source)

    def _pays(self, window: Window, source: Flat | None) -> bool:
        if math.prod(window.places) <= 1 or max(len(window.taps), len(window.slides)) > MOST_TAPS:
            return False
        if source or not window.taps:
            return source is not None
        # Lines of channels-last pixels are read well as they are, and one op repays no copy.
        last = window.source_channel > window.slides[-1].source_dim
        if not last or window.channel.extent < FACE:
            return True
        line = window.slides[-1]
        if batches.suits(window) and (line.stride > 1 or 4 * line.places <= TILE):
            return True
        return self.counts[window.places] > 1 and line.places % TILE != 0

    def _window(self, op: Operation, window: Window, source: Flat | None) -> None:
        # Copying an element at a time from all images at once would overrun the cache of pages.
        last = window.source_channel > window.slides[-1].source_dim
        in_runs = source or batches.pixels_per_row(window)
        in_runs = in_runs or (last and window.channel.extent >= FACE)
        build = Builder(op)
        if batches.suits(window) and in_runs:
            remarks.add(op, "works on lines in which the images of the batch lie together")
            self._finish(build, batches.slide(build, window, self.flats))
        elif self.lines.suits(window):
            flat = self.lines.slide(build, window)
            rows = math.prod(flat.pitches)
            remarks.add(op, f"works on a matrix of {rows:,} pixels, in lines of {flat.pitches[-1]}")
            self._finish(build, flat)

    def _finish(self, build: Builder, flat: Flat) -> None:
        """Other ops see the tensor as it was, through a view."""
        shape = graph.shape_of(build.old.results[0])
        whole = build.gather(flat.matrix, shape, lambda *at: (flat.index(at), []), None)
        build.finish(whole)
        self.flats[whole] = flat

    def _map(self, op: graph.MapOp) -> None:
        first = next((self.flats[arg] for arg in op.args if arg in self.flats), None)
        if first is None or not all(self._fits(arg, first) for arg in op.args):
            return
        build, shape, args = Builder(op), graph.shape_of(first.matrix), []

        def place(*at: Expr) -> tuple[list[Expr], list[Expr]]:
            channel, rank = at[-1] % first.channels, len(graph.shape_of(op.result))
            return [channel if dim == first.channel else Expr() for dim in range(rank)], []

        for arg in op.args:
            if isinstance(arg.owner, graph.ConstantOp):
                dtype = graph.dtype_of(arg)
                args.append(build.add(graph.ConstantOp, (), shape, dtype, value=arg.owner.value))
            elif arg in self.flats:
                args.append(self.flats[arg].matrix)
            else:
                args.append(build.gather(arg, shape, place, None))
        matrix = build.map(op.fn.data, graph.dtype_of(op.result), *args)
        self._finish(build, replace(first, matrix=matrix, gaps=None))

    def _fits(self, value: SSAValue, like: Flat) -> bool:
        """Whether it is flattened in the same way, or is the same for every pixel."""
        if flat := self.flats.get(value):
            return replace(flat, matrix=like.matrix, gaps=like.gaps) == like
        if isinstance(op := value.owner, graph.ViewOp):
            access = op.access.data
            return set(indexing.names(access.exprs)) <= {str(access.domain[like.channel].key)}
        return isinstance(op, graph.ConstantOp)


def _has_planes(window: Window) -> bool:
    """Whether its source keeps many channels apart, each as tiles of its own."""
    first = window.source_channel < window.slides[-1].source_dim
    tiled = default_layout(graph.shape_of(window.view.source)) == "tiled"
    return first and tiled and bool(window.taps) and window.channel.extent >= FACE


def _interleave(op: Operation, window: Window) -> None:
    """Give `op` a channels-last copy, which the compute unit can transpose from whole runs."""
    build, view, dim = Builder(op), window.view, window.source_channel
    shape = graph.shape_of(view.source)

    def last(parts: Sequence[T]) -> tuple[T, ...]:
        return (*parts[:dim], *parts[dim + 1 :], parts[dim])

    copy = build.view(view.source, last(shape), lambda at: [*at[:dim], at[-1], *at[dim:-1]])
    access = replace(view.access.data, index=last(view.access.data.index))
    result = graph.shape_of(view.result), graph.dtype_of(view.result)
    op.operands[0] = build.add(
        graph.ViewOp, [build.copy(copy)], *result, access=access, fill=view.fill
    )


@dataclass(frozen=True)
class FlattenWindowsPass(ModulePass):
    name = "flatten-windows"
    opt_level: int = 2

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        if not self.opt_level:
            return
        main = program.main_block(op)
        steering = (graph.WhileOp, graph.CaseOp)
        inner = [r.block for o in main.walk() if isinstance(o, steering) for r in o.regions]
        for block in (main, *inner):
            if found := list(filter(None, (windows.find(each, None) for each in block.ops))):
                rewrite = FlattenWindows(found)
                for each in list(block.ops):
                    rewrite.visit(each)
                # Else the old views would count as users of the weights.
                erase_unused(block)
