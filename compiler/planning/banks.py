"""Which banks the tiles of a load or a store lie in. Page `n` is in bank `n % banks`."""

from collections.abc import Collection
from functools import cache

from ttc.compiler.codegen.transfers import Transfer
from ttc.compiler.planning.plan import Plan
from ttc.dialects.index import Expr, Var, delinearize

Strides = tuple[tuple[str, int], ...]
"""The pages between the steps of each axis."""


def strides_of(transfer: Transfer, axes: Collection[str]) -> Strides:
    terms = transfer.page.terms.items()
    return tuple(
        (str(atom.key), f) for atom, f in terms if isinstance(atom, Var) and atom.key in axes
    )


@cache
def _reached(block: tuple[tuple[int, int], ...], banks: int) -> frozenset[int]:
    used = {0}
    for size, stride in block:
        used = {(bank + step * stride) % banks for bank in used for step in range(min(size, banks))}
    return frozenset(used)


def of_block(strides: Strides, plan: Plan, banks: int) -> frozenset[int]:
    """Those of the first block."""
    return _reached(tuple((plan.blocks[axis], stride) for axis, stride in strides), banks)


def at_once(strides: Strides, plan: Plan, banks: int) -> frozenset[int]:
    """Those of the blocks that all cores read at the same time."""
    steps = [(plan.blocks[axis], stride) for axis, stride in strides]
    for side, trips in zip((plan.outer, plan.inner), plan.trips, strict=True):
        for axis, stride in strides:
            if axis in side:
                apart = trips if axis == side[-1] and plan.counts[axis] % trips == 0 else 1
                steps.append((plan.counts[axis] // apart, stride * plan.blocks[axis] * apart))
    return _reached(tuple(steps), banks)


def _of_first_part(strides: Strides, plan: Plan, banks: int) -> frozenset[int]:
    sizes = ((plan.blocks[a] if a in plan.outer else banks, stride) for a, stride in strides)
    return _reached(tuple(sizes), banks)


def are_local(strides: Strides, plan: Plan, banks: int) -> bool:
    """Whether each core reads from a few banks only, so that it can be placed beside them."""
    if plan.work_grid[1] > 1 or plan.trips[0] > 1 or plan.work_grid[0] < 2 * banks:
        return False
    in_all = _reached(
        tuple((plan.counts[a] * plan.blocks[a], stride) for a, stride in strides), banks
    )
    return len(in_all) == banks >= 2 * len(_of_first_part(strides, plan, banks))


def of_part(strides: Strides, plan: Plan, banks: int, part: int) -> list[int]:
    blocks = delinearize(Expr(part), [plan.counts[axis] for axis in plan.outer])
    firsts = {
        a: block.constant * plan.blocks[a] for a, block in zip(plan.outer, blocks, strict=True)
    }
    start = sum(firsts.get(axis, 0) * stride for axis, stride in strides)
    return [(start + bank) % banks for bank in _of_first_part(strides, plan, banks)]
