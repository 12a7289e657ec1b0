"""Which banks the tiles of a load or a store lie in. Page `n` is in bank `n % banks`."""

from collections.abc import Sequence
from functools import lru_cache

from ttc.compiler.codegen.transfers import Transfer
from ttc.compiler.planning.plan import Plan
from ttc.dialects.index import Expr, Var, delinearize, variables

Strides = tuple[tuple[str, int], ...]
"""The pages between the steps of each axis."""


def strides_of(transfer: Transfer, axes: Sequence[str]) -> Strides:
    """In the order of `axes`. One that moves through the pages unevenly is taken to reach all."""
    steps = {atom.key: f for atom, f in transfer.page.terms.items() if isinstance(atom, Var)}
    used = variables([transfer.page])
    return tuple((axis, steps.get(axis, 1)) for axis in axes if axis in used)


@lru_cache(maxsize=1 << 16)
def _reached(steps: tuple[tuple[int, int], ...], banks: int) -> int:
    """A bit for each bank that those counts and strides reach from the first."""
    used = 1
    for count, stride in steps:
        done = 1
        while (more := min(done, min(count, banks) - done)) > 0:
            used |= used << more * stride % banks
            used, done = (used | used >> banks) & (1 << banks) - 1, done + more
    return used


def at_once(
    strides: Strides, plan: Plan, banks: int, tiles: int, shard: int, in_tile: tuple[int, int]
) -> tuple[int, ...]:
    """The banks or L1s that hold the next few `tiles` of one core, of all, and their blocks."""
    window, whole, cores = [in_tile], [in_tile], []
    tiles = -(-tiles // in_tile[0])
    for axis, stride in reversed(strides):
        size = plan.blocks[axis]
        window.append((min(size, tiles), stride))
        whole.append((size, stride))
        tiles = -(-tiles // size)
        if spread := plan.spread.get(axis):
            cores.append((spread[0], stride * size * spread[1]))
    if shard > 1:
        window, whole, cores = (
            [(n, s // shard) if abs(s) >= shard else (-(-n * abs(s) // shard), 1) for n, s in steps]
            for steps in (window, whole, cores)
        )
    return tuple([_reached(tuple(s), banks) for s in (window, window + cores, whole + cores)])


def _of_first_part(strides: Strides, plan: Plan, banks: int) -> int:
    sizes = ((plan.blocks[a] if a in plan.outer else banks, stride) for a, stride in strides)
    return _reached(tuple(sizes), banks)


def are_local(strides: Strides, plan: Plan, banks: int) -> bool:
    """Whether each core reads from a few banks only, so that it can be placed beside them."""
    if plan.work_grid[1] > 1 or plan.trips[0] > 1 or plan.work_grid[0] < 2 * banks:
        return False
    in_all = tuple((plan.counts[a] * plan.blocks[a], stride) for a, stride in strides)
    own = _of_first_part(strides, plan, banks).bit_count()
    return _reached(in_all, banks).bit_count() == banks >= 2 * own


def of_part(strides: Strides, plan: Plan, banks: int, part: int) -> list[int]:
    blocks = delinearize(Expr(part), [plan.counts[axis] for axis in plan.outer])
    firsts = {
        a: block.constant * plan.blocks[a] for a, block in zip(plan.outer, blocks, strict=True)
    }
    start = sum(firsts.get(axis, 0) * stride for axis, stride in strides)
    used = _of_first_part(strides, plan, banks)
    return [(start + bank) % banks for bank in range(banks) if used >> bank & 1]
