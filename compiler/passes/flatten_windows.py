"""Keeps the images of a convolutional net as matrices, with a row for each pixel.

Expects `@main` in the graph dialect. Leaves convolutions, poolings and the elementwise ops between
them on [pixels, channels], whatever the order of their dimensions was. Each line of an image is
followed by a gap that holds the padding, so a tap is the same matrix moved by some rows, and no
tile is wasted on a narrow image. A stride first sorts the pixels by their phase.

    %0 = graph.view(%x) {(n, y, x, i, j, c) -> (n, c, y + i - 1, x + j - 1)}  // 7 x 7 pixels
      =>   %0 = graph.view(%flat) {(r, i, j, c) -> (r + i * 8 + j - 9, c)}
"""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.passes import ModulePass

from ttc.compiler import remarks
from ttc.compiler.analysis import indexing, windows
from ttc.compiler.analysis.windows import Window
from ttc.compiler.graphs import Replacement
from ttc.dialects import graph, program
from ttc.dialects.graph import Shape
from ttc.dialects.index import Access, Expr, Var, delinearize, linearize, of, unproven, within
from ttc.hardware.formats import FACE, TILE

_MOST_GROWTH = 2.0
_TAPS = "ijklmnopq"

Place = Callable[..., tuple[Sequence[Expr], Sequence[Expr]]]
"""From a point of a view to its index and its guard."""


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


class Builder(Replacement):
    def gather(self, source: SSAValue, shape: Shape, place: Place, fill: str | None) -> SSAValue:
        domain = tuple(Var(f"d{dim}", size) for dim, size in enumerate(shape))
        index, guard = place(*map(of, domain))
        access = Access(domain, tuple(index), unproven(guard) if fill else ())
        dtype, fill = graph.dtype_of(source), fill if access.guard else None
        return self.add(graph.ViewOp, [source], shape, dtype, access=access, fill=fill)

    def map(self, fn: str, dtype: str, *args: SSAValue) -> SSAValue:
        return self.add(graph.MapOp, args, graph.shape_of(args[0]), dtype, fn=fn)

    def stored(self, view: SSAValue) -> SSAValue:
        """A view is followed again by each tap and each core, where a map is computed once."""
        return self.map("convert", graph.dtype_of(view), view)


class Flattener:
    def __init__(self, block: Block) -> None:
        self.flat: dict[SSAValue, Flat] = {}
        self.masks: dict[tuple[Shape, Shape], SSAValue] = {}
        # Branches that meet again must agree, so one size of image has one set of pitches.
        self.pitches: dict[Shape, Shape] = {}
        self.counts: Counter[Shape] = Counter()
        for window in filter(None, (windows.find(op, None) for op in block.ops)):
            self.pitches[window.places] = self._pitches(window)
            self.counts[window.places] += 1

    def _pitches(self, window: Window) -> Shape:
        known = self.pitches.get(window.places, window.places)
        return tuple(max(s.pitch, other) for s, other in zip(window.slides, known, strict=True))

    def visit(self, op: Operation) -> None:
        if isinstance(op, graph.MapOp):
            self._map(op)
        elif op.operands and isinstance(view := op.operands[0].owner, graph.ViewOp):
            source = self.flat.get(view.source)
            window = windows.find(op, source.channel if source else None)
            if window and self._pays(window, source):
                self._window(op, window, source)

    def _pays(self, window: Window, source: Flat | None) -> bool:
        pixels = math.prod(window.places)
        if pixels <= 1 or len(window.taps) > len(_TAPS):
            return False
        if math.prod(self._pitches(window)) > _MOST_GROWTH * pixels + TILE:
            return False
        if source or not window.taps:
            return source is not None
        # Lines of channels-last pixels are read well as they are, and one op repays no copy.
        last = window.source_channel > window.slides[-1].source_dim
        if not last or window.channel.extent < FACE:
            return True
        return self.counts[window.places] > 1 and window.places[-1] % TILE != 0

    def _finish(self, build: Builder, flat: Flat) -> None:
        """Other ops see the tensor as it was, through a view."""

        def place(*at: Expr) -> tuple[list[Expr], list[Expr]]:
            return [linearize([at[dim] for dim in flat.dims], flat.pitches), at[flat.channel]], []

        whole = build.gather(flat.matrix, graph.shape_of(build.old.results[0]), place, None)
        build.finish(whole)
        self.flat[whole] = flat

    def _map(self, op: graph.MapOp) -> None:
        first = next((self.flat[arg] for arg in op.args if arg in self.flat), None)
        if first is None or not all(self._fits(arg, first) for arg in op.args):
            return
        build, shape, args = Builder(op), graph.shape_of(first.matrix), []
        for arg in op.args:
            if arg in self.flat:
                args.append(self.flat[arg].matrix)
                continue

            def place(_: Expr, c: Expr) -> tuple[list[Expr], list[Expr]]:
                rank = len(graph.shape_of(op.result))
                return [c if dim == first.channel else Expr() for dim in range(rank)], []

            if isinstance(arg.owner, graph.ConstantOp):
                dtype = graph.dtype_of(arg)
                args.append(build.add(graph.ConstantOp, (), shape, dtype, value=arg.owner.value))
            else:
                args.append(build.gather(arg, shape, place, None))
        matrix = build.map(op.fn.data, graph.dtype_of(op.result), *args)
        self._finish(build, replace(first, matrix=matrix, gaps=None))

    def _fits(self, value: SSAValue, like: Flat) -> bool:
        """Whether it is flattened in the same way, or is the same for every pixel."""
        if flat := self.flat.get(value):
            return replace(flat, matrix=like.matrix, gaps=like.gaps) == like
        if isinstance(op := value.owner, graph.ViewOp):
            access = op.access.data
            return set(indexing.names(access.exprs)) <= {str(access.domain[like.channel].key)}
        return isinstance(op, graph.ConstantOp)

    def _window(self, op: Operation, window: Window, source: Flat | None) -> None:
        build, slides, taps = Builder(op), window.slides, window.taps
        fill = window.view.fill.data if window.view.fill and window.view.access.data.guard else None
        pitches, channels = self._pitches(window), window.channel.extent
        phases = [len(slide.phases) for slide in slides]
        serves = source is not None and _serves(source, window)
        # Few channels share a tile with their phases and with zeros, so no tap needs a mask.
        few = channels * math.prod(phases) <= TILE and channels < TILE and not serves
        merged = isinstance(op, graph.ContractOp) and few and _is_dense(window)
        # The rearranged kernel has zeros for taps that it lacked, so these must meet no junk.
        fill = "0" if merged else fill
        if source and serves:
            pitches, pixels = source.pitches, self._padded(build, window.view.source, fill)
        else:
            pixels = _sorted(build, window, pitches, fill, merged)
        rows = math.prod(pitches)
        spans = [slide.steps.high - slide.steps.low + 1 for slide in slides]
        extents = spans if merged else [tap.extent for tap in taps]

        def place(row: Expr, *rest: Expr) -> tuple[list[Expr], list[Expr]]:
            *at, channel = rest
            if merged:
                row += linearize(
                    [a + s.steps.low for a, s in zip(at, slides, strict=True)], pitches
                )
                return [row, channel], [row]
            values = {tap.key: part for tap, part in zip(taps, at, strict=True)}
            offsets = [(s.offset.substitute(values), s) for s in slides]
            row += linearize([offset // s.stride for offset, s in offsets], pitches)
            phase = linearize([offset % s.stride - s.phases[0] for offset, s in offsets], phases)
            return [*[phase] * (math.prod(phases) > 1), row, channel], [row]

        shape = (rows, *extents, graph.shape_of(pixels)[-1])
        operand = build.gather(pixels, shape, place, fill)
        dtype, features = graph.dtype_of(op.results[0]), graph.shape_of(op.results[0])
        result, letters = (rows, features[window.result_channel]), _TAPS[: len(extents)]
        if isinstance(op, graph.ReduceOp):
            over = list(range(1, len(shape) - 1))
            matrix = build.add(graph.ReduceOp, [operand], result, dtype, fn=op.fn, over=over)
        else:
            assert isinstance(op, graph.ContractOp)
            operands = [operand, _kernel(build, op, window, shape[1:], merged)]
            spec = f"r{letters}c,{letters}cf->rf"
            matrix = build.add(graph.ContractOp, operands, result, dtype, spec=spec)
        remarks.add(op, f"works on a matrix of {rows:,} pixels, in lines of {pitches[-1]}")
        dims = tuple(slide.result_dim for slide in slides)
        self._finish(build, Flat(matrix, dims, window.result_channel, window.places, pitches))

    def _padded(self, build: Builder, value: SSAValue, fill: str | None) -> SSAValue:
        flat = self.flat[value]
        if fill is None or flat.gaps == fill:
            return flat.matrix
        shape, dtype = graph.shape_of(flat.matrix), graph.dtype_of(flat.matrix)
        if (key := (flat.sizes, flat.pitches)) not in self.masks:
            true = build.add(graph.ConstantOp, (), (), "i1", value="1")
            mask = build.gather(
                true, shape[:1], lambda r: ([], within(delinearize(r, key[1]), key[0])), "0"
            )
            self.masks[key] = build.stored(mask)
        mask = build.gather(self.masks[key], shape, lambda r, _: ([r], []), None)
        gaps = build.add(graph.ConstantOp, (), shape, dtype, value=fill)
        matrix = build.map("select", dtype, mask, flat.matrix, gaps)
        # Later ops take this one too, so that only one is stored.
        self.flat[value] = replace(flat, matrix=matrix, gaps=fill)
        return matrix


def _is_dense(window: Window) -> bool:
    """Whether each tap moves by one along one dimension, over padding of zeros."""
    moves = [list(slide.offset.terms.values()) for slide in window.slides]
    zeros = window.view.fill is None or float(window.view.fill.data) == 0
    return zeros and all(m in ([], [1]) for m in moves) and sum(map(len, moves)) == len(window.taps)


def _serves(source: Flat, window: Window) -> bool:
    """Whether the windows can move over the source's own matrix."""
    dims = tuple(slide.source_dim for slide in window.slides)
    if (source.dims, source.channel) != (dims, window.source_channel):
        return False
    pairs = zip(window.slides, source.pitches, strict=True)
    return all(slide.stride == 1 and slide.pitch <= pitch for slide, pitch in pairs)


def _sorted(
    build: Builder, window: Window, pitches: Shape, fill: str | None, merged: bool
) -> SSAValue:
    """A copy of the source as [phases, rows, channels], or with the phases among the channels."""
    source, slides = window.view.source, window.slides
    phases, channels = [len(slide.phases) for slide in slides], window.channel.extent
    count, rows = math.prod(phases), math.prod(pitches)

    def place(*at: Expr) -> tuple[list[Expr], Sequence[Expr]]:
        *phase, row, channel = at
        if merged:
            phase, channel = [channel // channels], channel % channels
        index = [Expr()] * len(graph.shape_of(source))
        index[window.source_channel] = channel
        parts = delinearize(row, pitches), delinearize(sum(phase, Expr()), phases)
        for slide, step, rest in zip(slides, *parts, strict=True):
            index[slide.source_dim] = step * slide.stride + rest + slide.phases[0]
        used = [count * channels - 1 - at[-1]] * merged
        return index, [*within(index, graph.shape_of(source)), *used]

    shape = (rows, TILE) if merged else (*[count] * (count > 1), rows, channels)
    return build.stored(build.gather(source, shape, place, fill))


def _kernel(
    build: Builder, op: graph.ContractOp, window: Window, summed: Shape, merged: bool
) -> SSAValue:
    """The right operand as [*summed, features]."""
    left, right, out = op.letters
    letters = {dim.key: c for dim, c in zip(window.view.access.data.domain, left, strict=True)}
    slides, channels, sizes = window.slides, window.channel.extent, graph.shape_of(op.rhs)

    def place(*at: Expr) -> tuple[list[Expr], Sequence[Expr]]:
        *taps, channel, feature = at
        values = dict(zip((tap.key for tap in window.taps), taps, strict=False))
        if merged:
            rests = delinearize(channel // channels, [len(slide.phases) for slide in slides])
            for slide, step, rest in zip(slides, taps, rests, strict=True):
                offset = (step + slide.steps.low) * slide.stride + rest + slide.phases[0]
                values |= dict.fromkeys(indexing.names([slide.offset]), offset - slide.offset.low)
        values[window.channel.key] = channel % channels
        known = {letters[key]: part for key, part in values.items()}
        index = [(known | {out[window.result_channel]: feature}).get(c, Expr()) for c in right]
        used = [math.prod(len(s.phases) for s in slides) * channels - 1 - channel] * merged
        return index, [*within(index, sizes), *used]

    shape = (*summed, graph.shape_of(op.result)[window.result_channel])
    kernel = build.gather(op.rhs, shape, place, "0")
    return build.stored(kernel) if merged or not _is_laid_out(op.rhs) else kernel


def _is_laid_out(kernel: SSAValue) -> bool:
    """Whether its tiles can be read whole, now or once lay-out-weights has folded its views."""
    source = kernel
    while isinstance(op := source.owner, graph.ViewOp):
        source = op.source
    return source is kernel or isinstance(source.owner, graph.WeightOp)


def _erase_unused(block: Block) -> None:
    """Else the old views would count as users of the weights."""
    for op in reversed(block.ops):
        if isinstance(op, indexing.FREE_OPS) and not op.results[0].uses:
            block.erase_op(op)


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
            flattener = Flattener(block)
            if flattener.counts:
                for each in list(block.ops):
                    flattener.visit(each)
                _erase_unused(block)
