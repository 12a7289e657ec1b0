"""Images line after line, with gaps between the lines that hold the padding.

A tap is then the same matrix moved by some rows. A stride first sorts the pixels by their phase.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

from xdsl.ir import SSAValue

from ttc.compiler.graph import indexing
from ttc.compiler.graph.images.flat import Builder, Flat, Taps
from ttc.compiler.graph.windows import Window
from ttc.dialects import graph
from ttc.dialects.graph import Shape
from ttc.dialects.index import Expr, delinearize, linearize, within
from ttc.hardware.formats import TILE

_MOST_GROWTH = 2.0


class Lines:
    def __init__(self, windows: Sequence[Window], flats: dict[SSAValue, Flat]) -> None:
        self.flats = flats
        self.masks: dict[tuple[Shape, Shape], SSAValue] = {}
        # Branches that meet again must agree, so one size of image has one set of pitches.
        self.pitches: dict[Shape, Shape] = {}
        for window in windows:
            self.pitches[window.places] = self._pitches(window)

    def _pitches(self, window: Window) -> Shape:
        known = self.pitches.get(window.places, window.places)
        return tuple(max(s.pitch, other) for s, other in zip(window.slides, known, strict=True))

    def suits(self, window: Window) -> bool:
        return math.prod(self._pitches(window)) <= _MOST_GROWTH * math.prod(window.places) + TILE

    def slide(self, build: Builder, window: Window) -> Flat:
        slides, taps, source = window.slides, window.taps, self.flats.get(window.view.source)
        pitches, channels = self._pitches(window), window.channel.extent
        phases = [len(slide.phases) for slide in slides]
        serves = source is not None and _serves(source, window)
        convolves = isinstance(build.old, graph.ContractOp)
        # Few channels share a tile with their phases and with zeros, so no tap needs a mask.
        few = channels * math.prod(phases) <= TILE and channels < TILE and not serves
        merged = convolves and few and window.is_dense
        # The rearranged kernel has zeros for taps that it lacked, so these must meet no junk.
        fill = "0" if merged else window.fill
        if source and serves:
            pitches, pixels = source.pitches, self._padded(build, window.view.source, fill)
        else:
            pixels = _sorted(build, window, pitches, fill, merged)
        spans = [slide.steps.high - slide.steps.low + 1 for slide in slides]
        extents = spans if merged else [tap.extent for tap in taps]

        def place(row: Expr, *rest: Expr) -> tuple[list[Expr], list[Expr]]:
            *at, channel = rest
            if merged:
                steps = [step + s.steps.low for step, s in zip(at, slides, strict=True)]
                row += linearize(steps, pitches)
                return [row, channel], [row]
            values = {tap.key: part for tap, part in zip(taps, at, strict=True)}
            offsets = [(s.offset.substitute(values), s) for s in slides]
            row += linearize([offset // s.stride for offset, s in offsets], pitches)
            phase = linearize([offset % s.stride - s.phases[0] for offset, s in offsets], phases)
            return [*[phase] * (math.prod(phases) > 1), row, channel], [row]

        shape = (math.prod(pitches), *extents, graph.shape_of(pixels)[-1])
        operand, kernel = build.gather(pixels, shape, place, fill), None
        if convolves:
            kernel = _merged(build, window, shape[1:]) if merged else build.plain_kernel(window)
        dims = tuple(slide.result_dim for slide in slides)
        matrix = build.combine(operand, 1, kernel)
        return Flat(matrix, dims, window.result_channel, window.places, pitches)

    def _padded(self, build: Builder, value: SSAValue, fill: str | None) -> SSAValue:
        flat = self.flats[value]
        if fill is None or flat.gaps == fill:
            return flat.matrix
        shape, dtype = graph.shape_of(flat.matrix), graph.dtype_of(flat.matrix)
        if (key := (flat.sizes, flat.pitches)) not in self.masks:
            true = build.add(graph.ConstantOp, (), (), "i1", value="1")
            mask = build.gather(
                true, shape[:1], lambda r: ([], within(delinearize(r, key[1]), key[0])), "0"
            )
            self.masks[key] = build.copy(mask)
        mask = build.gather(self.masks[key], shape, lambda r, _: ([r], []), None)
        gaps = build.add(graph.ConstantOp, (), shape, dtype, value=fill)
        matrix = build.map("select", dtype, mask, flat.matrix, gaps)
        # Later ops take this one too, so that only one is stored.
        self.flats[value] = replace(flat, matrix=matrix, gaps=fill)
        return matrix


def _serves(source: Flat, window: Window) -> bool:
    """Whether the windows can move over the source's own matrix."""
    dims = tuple(slide.source_dim for slide in window.slides)
    if (source.dims, source.channel) != (dims, window.source_channel):
        return False
    if source.stacked or source.per_row > 1:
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
    return build.copy(build.gather(source, shape, place, fill))


def _merged(build: Builder, window: Window, summed: Shape) -> SSAValue:
    """The kernel for a source that has its phases among its channels."""
    slides, channels = window.slides, window.channel.extent
    phases = [len(slide.phases) for slide in slides]

    def values(*at: Expr) -> Taps:
        *steps, channel, feature = at
        known = {window.channel.key: channel % channels}
        rests = delinearize(channel // channels, phases)
        for slide, step, rest in zip(slides, steps, rests, strict=True):
            offset = (step + slide.steps.low) * slide.stride + rest + slide.phases[0]
            known |= dict.fromkeys(indexing.names([slide.offset]), offset - slide.offset.low)
        used = math.prod(phases) * channels - 1 - channel
        return known, feature, [used]

    features = graph.shape_of(build.old.results[0])[window.result_channel]
    return build.kernel(window, (*summed, features), values)
