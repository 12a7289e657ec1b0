"""Gathers the last dimension of the windows of a convolution that has few channels.

Those channels would fill little of a tile. With the taps along a line gathered for every line, all
that one line of results sums over is consecutive rows of a row-major tensor.

    y[p, q] = sum x[c, 2p + s, 2q + t] * w[c, s, t]   =>   g[r, c, t, q] = x[c, r, 2q + t]
                                                           y[p, q] = sum g[2p + s, c, t, q] * w
"""

import math

from xdsl.ir import Operation, SSAValue

from ttc.compiler import remarks
from ttc.compiler.graph.algebra import has_windows
from ttc.compiler.graph.builder import Builder, access_of
from ttc.dialects import graph
from ttc.dialects.graph import dtype_of, shape_of
from ttc.dialects.index import Access, Expr, Var, delinearize, linearize, of, variables, within
from ttc.hardware.formats import FACE, TILE

_ALIGNED_BATCH = 8  # A tap then moves by whole bands of a face.
_LONGEST_EPILOGUE = 16


def gathered(build: Builder, op: Operation) -> SSAValue | None:
    if not isinstance(op, graph.ContractOp) or not isinstance(view := op.lhs.owner, graph.ViewOp):
        return None
    access, shape = view.access.data, shape_of(view.source)
    letters = dict(zip(access.domain, op.letters[0], strict=True))
    summed = {dim for dim, letter in letters.items() if letter in op.summed}
    plain = [dim for part in access.index if isinstance(dim := part.atom, Var)]
    windows = [n for n, part in enumerate(access.index) if _is_window(part, summed)]
    constant = sum(not part.terms for part in access.index)
    if len(windows) < 2 or len(plain) + len(windows) + constant < len(shape):
        return None
    *lines, last = windows
    tap, place = sorted(_dims(access.index[last]), key=lambda dim: dim not in summed)
    channels = [dim for dim in plain if dim in summed]
    if math.prod(dim.extent for dim in channels) >= FACE or place.extent < TILE:
        return None
    is_separate = sum(len(part.terms) for part in access.index) == len(variables(access.index))
    if not is_separate or not {*access.guard} <= {*within(access.index, shape)}:
        return None
    batch = [dim for dim in plain if dim not in summed]
    # A banded kernel takes interleaved channels as they are, and a batch for its tiles' rows.
    suits_bands = access.index[-1].atom in channels and math.prod(d.extent for d in batch) >= FACE
    if shape[lines[-1]] < TILE or suits_bands:
        return None

    index, spans = list(access.index), []
    for n in lines:
        spans.append(Var(f"line{n}", shape[n]))
        index[n] = of(spans[-1])
    inner = [*channels, tap]
    # The windows that follow will want the batch innermost, which is cheapest while it is small.
    is_inner = math.prod(dim.extent for dim in batch) % _ALIGNED_BATCH == 0 and _slides(op.result)
    outer, innermost = ([], batch) if is_inner else (batch, [])
    padded = place if is_inner else Var(place.key, place.extent + -place.extent % TILE)
    index[last] = index[last].substitute({place.key: of(padded)})
    taken = Access((*outer, *spans, *inner, padded, *innermost), tuple(index), within(index, shape))
    fill, starts = view.fill.data if view.fill else "0", [access.index[n] for n in lines]
    line = [dim.extent for dim in (padded, *innermost)]
    joined = access_of(
        (*(dim.extent for dim in (*outer, *spans, *inner)), math.prod(line)),
        lambda at: [*at[:-1], *delinearize(at[-1], line)],
    )
    rows = build.copy(build.view(build.view(view.source, taken, fill), joined), row_major=True)
    in_line = linearize([of(dim) for dim in (place, *innermost)], line)
    at = (*map(of, outer), *starts, *map(of, inner), in_line)
    guard = within(starts, [shape[n] for n in lines])
    operand = build.view(rows, Access(access.domain, at, guard), fill)
    remarks.add(op, "the taps along each line are gathered first, because it has few channels")
    result = shape_of(op.result), dtype_of(op.result)
    return build.add(graph.ContractOp, [operand, op.rhs], *result, spec=op.spec)


def _slides(value: SSAValue) -> bool:
    """Whether windows go over it, or over maps of it."""
    todo = [value]
    for each in todo:
        users = (use.operation for use in each.uses if len(todo) < _LONGEST_EPILOGUE)
        todo += [op.result for op in users if isinstance(op, graph.MapOp | graph.ViewOp)]
    return any(map(has_windows, todo))


def _dims(part: Expr) -> list[Var]:
    return [atom for atom in part.terms if isinstance(atom, Var)]


def _is_window(part: Expr, summed: set[Var]) -> bool:
    return len(part.terms) == len(dims := _dims(part)) == 2 and len(summed.intersection(dims)) == 1
