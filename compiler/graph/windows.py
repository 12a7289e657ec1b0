"""Recognises convolutions and poolings: reductions over a view that slides along its source."""

from dataclasses import dataclass

from xdsl.ir import Operation

from ttc.dialects import graph
from ttc.dialects.index import Expr, Var, within


@dataclass(frozen=True)
class Slide:
    """Along one dimension of the source, the index is `stride * place + offset`."""

    source_dim: int
    result_dim: int
    size: int
    places: int
    stride: int
    offset: Expr
    """Of the taps alone."""

    @property
    def steps(self) -> Expr:
        """The offset in whole strides. What remains is its phase."""
        return self.offset // self.stride

    @property
    def phases(self) -> range:
        rest = self.offset % self.stride
        return range(rest.low, rest.high + 1)

    @property
    def pitch(self) -> int:
        """The least length of a line in which every window finds its own elements or padding."""
        before = max(0, -self.steps.low)
        filled = -(-self.size // self.stride)
        return max(filled + before, self.places + max(0, self.steps.high))


@dataclass(frozen=True)
class Window:
    view: graph.ViewOp
    slides: tuple[Slide, ...]
    """One for each dimension of the source but the channels' and those of size 1."""
    taps: tuple[Var, ...]
    channel: Var
    source_channel: int
    result_channel: int

    @property
    def places(self) -> tuple[int, ...]:
        return tuple(slide.places for slide in self.slides)

    @property
    def fill(self) -> str | None:
        """What the padding holds, if there is any."""
        return self.view.fill.data if self.view.fill and self.view.access.data.guard else None

    @property
    def is_dense(self) -> bool:
        """Whether each tap moves by one along one dimension, over padding of zeros."""
        moves = [list(slide.offset.terms.values()) for slide in self.slides]
        single = all(m in ([], [1]) for m in moves) and sum(map(len, moves)) == len(self.taps)
        return single and float(self.fill or 0) == 0


def find(op: Operation, channel_dim: int | None) -> Window | None:
    """A pooling treats all dimensions alike, so `channel_dim` must say which holds the channels."""
    if not isinstance(op, graph.ContractOp | graph.ReduceOp):
        return None
    view = op.operands[0].owner
    if not isinstance(view, graph.ViewOp) or view.indices:
        return None
    access, shape = view.access.data, graph.shape_of(view.source)
    if set(access.guard) != set(within(access.index, shape)):
        return None
    if isinstance(op, graph.ContractOp):
        left, right, out = op.letters
        features = [n for n, letter in enumerate(out) if letter in right]
        if len(features) != 1 or out[features[0]] in left or set(left) - set(right) - set(out):
            return None
        kept = {dim: out.index(c) for dim, c in zip(access.domain, left, strict=True) if c in out}
        channel, result_channel = access.domain[-1], features[0]
        if channel in kept:
            return None
        atoms = [part.atom for part in access.index]
        if channel.extent > 1:
            channel_dim = atoms.index(channel) if channel in atoms else None
        else:
            ones = (dim for dim, size in enumerate(shape) if size == 1)
            channel_dim = next((dim for dim in ones if access.index[dim] == Expr()), None)
    else:
        dims = [dim for n, dim in enumerate(access.domain) if n not in op.dims]
        kept = {dim: n for n, dim in enumerate(dims)}
        atom = None if channel_dim is None else access.index[channel_dim].atom
        if not isinstance(atom, Var) or atom not in kept:
            return None
        channel, result_channel = atom, kept.pop(atom)
    if channel_dim is None or shape[channel_dim] != channel.extent:
        return None
    taps = tuple(d for d in access.domain if d not in kept and d != channel and d.extent > 1)
    places = {dim: n for dim, n in kept.items() if dim.extent > 1}
    slides = []
    for dim, (part, size) in enumerate(zip(access.index, shape, strict=True)):
        if dim == channel_dim or (size == 1 and part == Expr()):
            continue
        others = [atom for atom in part.terms if atom not in taps]
        if len(others) != 1 or others[0] not in places or part.terms[others[0]] < 1:
            return None
        (place,) = others
        assert isinstance(place, Var)
        offset = Expr(part.constant, {a: f for a, f in part.terms.items() if a != place})
        slides.append(Slide(dim, places.pop(place), size, place.extent, part.terms[place], offset))
    if places or not slides:
        return None
    return Window(view, tuple(slides), taps, channel, channel_dim, result_channel)
