"""Which elements of its operands a graph op needs for an element of its result."""

import math
from collections.abc import Hashable, Iterable, Sequence
from itertools import pairwise

from xdsl.ir import Block, Operation, SSAValue

from ttc.dialects import graph
from ttc.dialects.index import (
    Access,
    Div,
    Expr,
    Mod,
    Read,
    Var,
    atom_count,
    linearize,
    of,
    reads,
    var,
    variables,
)
from ttc.hardware.formats import TILE

Index = tuple[Expr, ...]

FREE_OPS = (graph.ConstantOp, graph.IotaOp, graph.ViewOp)
HEAVY_OPS = (graph.ReduceOp, graph.ContractOp)
TILE_OPS = (graph.ScanOp, graph.ExchangeOp)
"""Their last two dimensions must be the tile dims of their program."""
ONE_BLOCK = 256
"""A contraction takes an operand again for each block of the other operand's free dimensions."""
BRIEF_ELEMENTS = 12 * TILE * TILE
"""A reduction of no more takes one core less than a launch."""
# An index can double with each view that it passes, and a core works it out for every element.
_MOST_ATOMS = 64
_MOST_VIEWS_READ_THROUGH = 4
# A gather is of few if it takes one in so many.
_FEW_ROWS = 8
_FEW_ELEMENTS = 32


class Axes:
    """The variables of one program, in the order that they were made."""

    def __init__(self) -> None:
        self.extents: dict[str, int] = {}
        self.outputs: list[str] = []
        self.largest = 0
        """The most elements that the program goes through in one op, so far."""

    def index(self, shape: Sequence[int], root: SSAValue | None = None) -> Index:
        """An index over the program's results, split where the view `root` joins whole tiles."""
        op = root and root.owner
        op = op.source.owner if isinstance(op, graph.CopyOp) else op
        tile_dims, index = [dim for dim, size in enumerate(shape) if size > 1][-2:], []
        for dim, size in enumerate(shape):
            steps = _steps(op.access.data, dim) if isinstance(op, graph.ViewOp) else []
            steps = [step for step in steps if dim not in tile_dims or step % TILE == 0]
            extents = [high // low for high, low in pairwise([size, *steps, 1])]
            index.append(linearize([self._new("i", extent) for extent in extents], extents))
        self.outputs, self.largest = list(self.extents), math.prod(shape)
        return tuple(index)

    def reduced(self, extent: int, taken: set[str], *, hide_outputs: bool) -> Expr:
        """A variable to reduce over, other than those `taken`, to which it is added.

        Reusing one gives a softmax's exponentials the same index inside its sum and outside, so
        that they are one value.
        """
        for key, size in reversed(self.extents.items()):
            if size == extent and key not in taken and (hide_outputs or key not in self.outputs):
                taken.add(key)
                return var(key, extent)
        new = self._new("k", extent)
        taken.update(names([new]))
        return new

    def _new(self, prefix: str, extent: int) -> Expr:
        if extent == 1:
            return Expr()
        key = f"{prefix}{sum(key.startswith(prefix) for key in self.extents)}"
        self.extents[key] = extent
        return var(key, extent)


def _steps(access: Access, dim: int) -> list[int]:
    """What `access` divides that dimension by, if each step divides the one before."""
    own, atoms = access.domain[dim], (atom for part in access.index for atom in part.atoms())
    steps = {a.by for a in atoms if isinstance(a, Div | Mod) and a.value.atom == own}
    ordered = sorted(steps, reverse=True)
    return [] if any(high % low for high, low in pairwise([own.extent, *ordered])) else ordered


def names(exprs: Iterable[Expr]) -> list[str]:
    return [str(key) for key in variables(exprs)]


def points(index: Index) -> int:
    """How many values the variables of `index` take together."""
    return math.prod(variables(index).values())


def overlaps(part: Expr) -> bool:
    """Whether it takes some value at several points, as that of sliding windows does."""
    return points((part,)) > part.high + 1 - part.low and len(part.terms) > 1


def is_plain(index: Index) -> bool:
    """Whether every part of `index` is a constant or a variable of its own."""
    atoms = [part.atom for part in index if part.terms]
    return all(isinstance(atom, Var) for atom in atoms) and len(set(atoms)) == len(atoms)


def is_manageable(exprs: Sequence[Expr], guard_atoms: int = 0) -> bool:
    """Whether an index that is composed of several views is still small, and fits 32 bits."""
    return atom_count(exprs) + guard_atoms <= _MOST_ATOMS and all(expr.fits for expr in exprs)


def follow(
    op: graph.ViewOp | graph.IotaOp | graph.ScatterOp | graph.ExchangeOp, index: Index
) -> tuple[Index, Index]:
    """The index and the guard of the op's access at `index`. Each `Read` is keyed by its tensor."""

    def read(key: Hashable, at: Index) -> Expr:
        assert isinstance(key, int)
        return element(op.operands[key], at)

    return op.access.data.at(index, read)


def index_tensors(op: Operation) -> Sequence[SSAValue]:
    if isinstance(op, graph.ScatterOp):
        return op.args[2 * len(op.outputs) :]
    return op.indices if isinstance(op, graph.ViewOp) else ()


def unlikely_ops(block: Block) -> set[Operation]:
    """The `unlikely` scatters, and the ops that only their updates need."""
    found = {op for op in block.ops if isinstance(op, graph.ScatterOp) and op.unlikely is not None}
    ops = set[Operation](found)
    for op in reversed(block.ops) if found else ():
        uses = [use for value in op.results for use in value.uses]
        if uses and all(
            use.operation in ops and (use.operation not in found or use.index == 1) for use in uses
        ):
            ops.add(op)
    return ops


def is_read_through(op: Operation) -> bool:
    """Whether an index that reads the result of `op` can do without that result."""
    if isinstance(op, graph.ViewOp):
        return not op.access.data.guard and not _ends_chain(op, _MOST_VIEWS_READ_THROUGH)
    return isinstance(op, graph.ConstantOp | graph.IotaOp)


def _ends_chain(op: object, length: int) -> bool:
    """Whether more than `length` views lead to the result of `op`."""
    if not isinstance(op, graph.ViewOp):
        return False
    return not length or any(_ends_chain(value.owner, length - 1) for value in op.operands)


def element(tensor: SSAValue, index: Index) -> Expr:
    match op := tensor.owner:
        case graph.ConstantOp():
            return Expr(int(op.value.data))
        case graph.IotaOp():
            return follow(op, index)[0][0]
        case graph.ViewOp() if is_read_through(op):
            return element(op.source, follow(op, index)[0])
    return of(Read(tensor, index))


def read_tensors(exprs: Iterable[Expr]) -> list[SSAValue]:
    keys = dict.fromkeys(read.key for read in reads(exprs))
    return [key for key in keys if isinstance(key, SSAValue)]


def gathers_few(index: Index, size: int) -> bool:
    """Whether gathering each operand of a map takes less than computing all of it."""
    last = [part for part in index if part.terms][-1:]
    share = _FEW_ELEMENTS if reads(last) else _FEW_ROWS
    return bool(reads(index)) and points(index) * share <= size


def reduction(
    op: graph.ReduceOp | graph.ContractOp, index: Index, axes: Axes
) -> tuple[list[Index], list[str]]:
    """The index of each operand, and the variables that are reduced over."""
    taken = set(names(index))
    if isinstance(op, graph.ReduceOp):
        kept, dims, shape = iter(index), op.dims, graph.shape_of(op.source)
        axes.largest = max(axes.largest, math.prod(shape))
        if math.prod(shape) <= min(BRIEF_ELEMENTS, axes.largest // 2):
            # So small a one is of partial results. Its axes need tile sizes of their own.
            taken.update(axes.extents)
        hides = 2 * math.prod(shape) > axes.largest
        over = {d: axes.reduced(shape[d], taken, hide_outputs=hides) for d in sorted(dims)[::-1]}
        source = tuple(over[d] if d in over else next(kept) for d in range(len(shape)))
        return [source], names(over[d] for d in sorted(dims))
    left, right, out = op.letters
    summed = {c: axes.reduced(n, taken, hide_outputs=False) for c, n in op.summed.items()}
    letters = dict(zip(out, index, strict=True)) | summed
    return [tuple(letters[c] for c in side) for side in (left, right)], names(summed.values())
