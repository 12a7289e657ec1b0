"""Turns a convolution of few channels into a contraction with a banded kernel.

Its windows start anywhere in a line of the source, and would be gathered an element at a time.
Several neighbours together start at a face of a tile, so they take one stretch of the line, and the
kernel picks each one's taps from it. That spends products on zeros, which is far cheaper.

    y[p, f] = sum x[2p + t] * w[t, f]   =>   y[8q + r, f] = sum x[16q + k] * w[k - 2r, f]
"""

import math
from collections.abc import Hashable
from string import ascii_letters

from xdsl.ir import Operation, SSAValue

from ttc.compiler import remarks
from ttc.compiler.graph.builder import Builder
from ttc.dialects import graph
from ttc.dialects.graph import dtype_of, shape_of
from ttc.dialects.index import Access, Expr, Var, of, unproven, variables, within
from ttc.hardware.formats import FACE, TILE
from ttc.runtime.layout import default_layout


def banded(build: Builder, op: Operation) -> SSAValue | None:
    if not isinstance(op, graph.ContractOp) or not isinstance(view := op.lhs.owner, graph.ViewOp):
        return None
    (left, right, out), shape = op.letters, shape_of(view.source)
    dims = {c: Var(c, n) for c, n in op.sizes.items()}
    index, guard = view.access.data.at([of(dims[c]) for c in left])
    long = [dim for dim, size in enumerate(shape) if size > 1]
    channels = [dims[c] for c in op.summed if of(dims[c]) in index]
    if view.indices or not long or math.prod(c.extent for c in channels) >= FACE:
        return None
    # Channels that come last lie in the line too, which is whole runs only if it is not tiled.
    inner = [c for c in channels if index[long[-1]] == of(c)]
    if inner and (len(long) < 2 or default_layout(shape) == "tiled"):
        return None
    line, width = long[-1 - len(inner)], shape[long[-1]] if inner else 1
    part, bounds = index[line], within([index[line]], [shape[line]])
    taps = [dims[c] for c in op.summed if part.terms.get(dims[c]) == 1]
    places = [dims[c] for c in out if c not in right and part.terms.get(dims[c], 0) > 0]
    if len(part.terms) != 2 or len(taps) != 1 or len(places) != 1 or not {*bounds} <= {*guard}:
        return None
    [tap], [place], stride = taps, places, part.terms[places[0]]
    guard = tuple(bound for bound in guard if bound not in bounds)
    others = [*guard, *(p for dim, p in enumerate(index) if dim < line)]
    # A kernel's gradient has the image for its taps, and too few places to share a stretch.
    if not stride < tap.extent <= stride * place.extent:
        return None
    if (
        variables(others).keys() & {d.key for d in (tap, place, *inner)}
        or not view.fills_with_zeros
    ):
        return None

    count = FACE // math.gcd(FACE, stride * width)
    first = part.constant * width // FACE * FACE
    length = (part.constant + (count - 1) * stride + tap.extent) * width - first
    spare = (letter for letter in ascii_letters if letter not in dims)
    group = Var(place.key, -(-place.extent // count))
    member, along = Var(next(spare), count), Var(next(spare), length + -length % TILE)
    gone = {tap, *inner}

    position = of(group) * (count * stride * width) + of(along) + first
    at = [*index[:line], position // width, *index[line + 1 :]]
    at[long[-1]] = position % width if inner else at[long[-1]]
    guard += within([position], [shape[line] * width])
    rows = (*(group if dims[c] == place else dims[c] for c in left if dims[c] not in gone), along)
    windows = build.view(view.source, Access(rows, tuple(at), guard), "0")

    offset = (of(along) + first) // width - of(member) * stride - part.constant
    channel = (of(along) + first) % width
    values: dict[Hashable, Expr] = {tap.key: offset} | {c.key: channel for c in inner}
    # The line also holds any channels that a slice has left out.
    inside = [offset, tap.extent - 1 - offset, *(c.extent - 1 - channel for c in inner)]
    columns = (along, member, *(dims[c] for c in right if dims[c] not in gone))
    taken = tuple(of(dims[c]).substitute(values) for c in right)
    kernel = build.view(op.rhs, Access(columns, taken, unproven(inside)), "0")

    kept = [d for c in out for d in ((group, member) if dims[c] == place else (dims[c],))]
    spec = "{},{}->{}".format(
        *("".join(str(d.key) for d in side) for side in (rows, columns, kept))
    )
    sizes = tuple(dim.extent for dim in kept)
    product = build.add(graph.ContractOp, [windows, kernel], sizes, dtype_of(op.result), spec=spec)
    remarks.add(op, f"{count} neighbours share each stretch of a line, because it has few channels")
    parts = {group: of(place) // count, member: of(place) % count}
    back = tuple(parts.get(dim, of(dim)) for dim in kept)
    return build.view(product, Access(tuple(dims[c] for c in out), back))
