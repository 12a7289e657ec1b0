"""A batch of images as a stack of lines, in which the same pixel of all images lies together.

Whatever its tap and stride, a window then takes whole faces of tiles, and needs no gaps, masks or
sorted copy. Lines that a block of windows shares are read once.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

from xdsl.ir import SSAValue

from ttc.compiler.graph import indexing
from ttc.compiler.graph.images.flat import Builder, Flat, Taps
from ttc.compiler.graph.windows import Slide, Window
from ttc.dialects import graph
from ttc.dialects.index import Expr, within
from ttc.hardware.formats import FACE, TILE
from ttc.runtime.layout import default_layout

# Fewer images would take more requests than a tap of the lines does.
_IMAGES = 8


def suits(window: Window) -> bool:
    return _ordered(window) is not None


def _ordered(window: Window) -> list[Slide] | None:
    """The slides with the batch last."""
    still = (s for s in window.slides if (s.stride, s.offset, s.places) == (1, Expr(), s.size))
    batch = next(still, None)
    if batch is None or batch is not window.slides[0] or batch.size % _IMAGES:
        return None
    return [*window.slides[1:], batch] if len(window.slides) > 1 else None


def _flat(matrix: SSAValue, dims: Sequence[int], channel: int, sizes: Sequence[int]) -> Flat:
    return Flat(matrix, tuple(dims), channel, tuple(sizes), tuple(sizes), stacked=len(dims) - 2)


def _shape(sizes: Sequence[int], per_row: int = 1) -> tuple[int, ...]:
    """Of a stack, without its channels."""
    *stack, line, batch = sizes
    return (*stack, -(-line // per_row) * batch)


def _point(at: Sequence[Expr], slides: Sequence[Slide]) -> list[Expr]:
    """The place along each slide of a row of a stack."""
    *stack, row = at
    return [*stack, row // slides[-1].size, row % slides[-1].size]


def _in_source(window: Window, slides: Sequence[Slide], at: Sequence[Expr], c: Expr) -> list[Expr]:
    index = [Expr()] * len(graph.shape_of(window.view.source))
    index[window.source_channel] = c
    for slide, part in zip(slides, at, strict=True):
        index[slide.source_dim] = part
    return index


def _copy(build: Builder, window: Window, slides: Sequence[Slide], per_row: int = 1) -> Flat:
    sizes, channels = [slide.size for slide in slides], window.channel.extent

    def place(*at: Expr) -> tuple[list[Expr], list[Expr]]:
        *stack, group, image = _point(at[:-1], slides)
        pixel = [*stack, group * per_row + at[-1] // channels, image]
        return _in_source(window, slides, pixel, at[-1] % channels), []

    shape = (*_shape(sizes, per_row), per_row * channels)
    matrix = build.copy(build.gather(window.view.source, shape, place, None))
    return _flat(matrix, [slide.source_dim for slide in slides], window.source_channel, sizes)


def holds(source: Flat | None, window: Window) -> bool:
    """Whether `source` is kept in this way already."""
    dims = tuple(slide.source_dim for slide in _ordered(window) or ())
    return source is not None and (source.dims, source.channel) == (dims, window.source_channel)


def slide(build: Builder, window: Window, flats: dict[SSAValue, Flat]) -> Flat:
    slides, value = _ordered(window), window.view.source
    assert slides is not None
    if not holds(flats.get(value), window):
        if per_row := pixels_per_row(window):
            return _slide_along_rows(build, window, slides, per_row)
        flats[value] = _copy(build, window, slides)
    source, places = flats[value], [slide.places for slide in slides]
    pixels = len(slides) - 1

    def place(*at: Expr) -> tuple[list[Expr], Sequence[Expr]]:
        taps = {tap.key: part for tap, part in zip(window.taps, at[pixels:-1], strict=True)}
        pairs = zip(_point(at[:pixels], slides), slides, strict=True)
        pixel = [part * slide.stride + slide.offset.substitute(taps) for part, slide in pairs]
        return source.index(_in_source(window, slides, pixel, at[-1])), within(pixel, source.sizes)

    shape = (*_shape(places), *(tap.extent for tap in window.taps), window.channel.extent)
    operand = build.gather(source.matrix, shape, place, window.fill)
    kernel = build.plain_kernel(window) if isinstance(build.old, graph.ContractOp) else None
    matrix = build.combine(operand, pixels, kernel)
    return _flat(matrix, [slide.result_dim for slide in slides], window.result_channel, places)


def pixels_per_row(window: Window) -> int | None:
    """For a convolution of few channels, the results in a group whose source is whole runs."""
    [use] = window.view.result.uses if window.view.result.has_one_use() else [None]
    if use is None or not isinstance(op := use.operation, graph.ContractOp):
        return None
    shape, channels, line = (
        graph.shape_of(window.view.source),
        window.channel.extent,
        window.slides[-1],
    )
    in_runs = channels == 1 or (
        default_layout(shape) == "row_major" and window.source_channel > line.source_dim
    )
    per_row = FACE // math.gcd(FACE, line.stride * channels)
    whole = line.size % (per_row * line.stride) == 0
    features = graph.shape_of(op.result)[window.result_channel]
    return per_row if in_runs and whole and features % FACE == 0 and window.is_dense else None


def _slide_along_rows(build: Builder, window: Window, slides: list[Slide], per_row: int) -> Flat:
    """Each row of the windows is a stretch of a line, and a banded kernel takes the taps from it.

    That spends products on zeros, which is far cheaper than moving the channels one by one.
    """
    *others, line, batch = slides
    channels, pixels = window.channel.extent, len(slides) - 1
    source = _copy(build, window, slides, per_row * line.stride).matrix
    group = graph.shape_of(source)[-1]
    before = -(line.offset.low * channels // FACE * FACE)
    length = before + ((per_row - 1) * line.stride + line.offset.high + 1) * channels
    taps = [tap for tap in window.taps if tap not in line.offset.terms]
    summed = (*(tap.extent for tap in taps), length + -length % TILE)

    def place(*at: Expr) -> tuple[list[Expr], Sequence[Expr]]:
        known = {tap.key: part for tap, part in zip(taps, at[pixels:-1], strict=True)}
        pairs = zip(at[: pixels - 1], others, strict=True)
        stack = [part * slide.stride + slide.offset.substitute(known) for part, slide in pairs]
        along = at[-1] - before
        index = [*stack, at[pixels - 1] + along // group * batch.size, along % group]
        return index, within(index, graph.shape_of(source))

    features = graph.shape_of(build.old.results[0])[window.result_channel]

    def values(*at: Expr) -> Taps:
        *parts, along, column = at
        tap = (along - before) // channels - column // features * line.stride - line.offset.low
        known = {dim.key: part for dim, part in zip(taps, parts, strict=True)}
        known |= dict.fromkeys(indexing.names([line.offset]), tap)
        known[window.channel.key] = (along - before) % channels
        return known, column % features, [tap, line.offset.high - line.offset.low - tap]

    places = [slide.places for slide in slides]
    operand = build.gather(source, (*_shape(places, per_row), *summed), place, "0")
    kernel = build.kernel(window, (*summed, per_row * features), values)
    dims = [slide.result_dim for slide in slides]
    flat = _flat(build.combine(operand, pixels, kernel), dims, window.result_channel, places)
    return replace(flat, per_row=per_row)
