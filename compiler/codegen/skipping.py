"""The steps of a reduced axis that a mask leaves, for the block at hand of one other axis."""

import math
from collections.abc import Collection, Hashable, Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from xdsl.ir import Operation

from ttc.compiler.graph.indexing import names
from ttc.compiler.planning.plan import Plan
from ttc.dialects import block
from ttc.dialects.index import Expr, Var, of, reads, variables

_USUAL_LENGTH = 0.75


class Shares(NamedTuple):
    read: float
    """Of an average core's tiles. The others are of the busiest core's."""
    computed: float
    passing: float
    """Without the first step of each block."""
    blocks: float


@dataclass(frozen=True)
class Band:
    """The first step of each block is needed too, so that no reduction is of nothing."""

    axis: str
    conditions: frozenset[Expr]
    """None is negative for a step that is needed. They are linear in the steps, but for lengths."""

    @staticmethod
    def of(op: Operation) -> "Band | None":
        if not isinstance(op, block.Reduction) or op.needed is None:
            return None
        [axis] = variables(conditions := op.needed.data.guard).keys() & set(op.reduced)
        return Band(str(axis), frozenset(conditions))

    @staticmethod
    def stored(op: block.StoreOp) -> "Band | None":
        """A store of rows takes whole blocks."""
        if op.needed is None or isinstance(op.value.owner, block.ReorderOp):
            return None
        [axis] = names(op.needed.data.index)
        return Band(axis, frozenset(op.needed.data.guard))

    @staticmethod
    def around(bands: Collection["Band | None"]) -> "Band | None":
        """One that holds them all."""
        known = [band for band in bands if band]
        if len(known) < len(bands) or len({band.axis for band in known}) != 1:
            return None
        conditions = frozenset.intersection(*(band.conditions for band in known))
        return Band(known[0].axis, conditions) if conditions else None

    @property
    def across(self) -> str | None:
        return min(linear_axes(self.conditions) - {self.axis}, default=None)

    @property
    def axes(self) -> set[str]:
        return set(names(self.conditions))

    def _known(self, plan: Plan) -> list[Expr]:
        """Those whose lengths are the same all over a block."""
        return [
            condition
            for condition in sorted(self.conditions, key=str)
            if all(plan.blocks[axis] == 1 for axis in names(map(of, reads([condition]))))
        ]

    def at(self, origins: Mapping[str, Expr], step: Expr, plan: Plan) -> list[Expr]:
        """The conditions for that step of a block, which hold if they do in any of its rows."""
        found = []
        for condition in self._known(plan):
            value = Expr(condition.constant)
            for atom, factor in condition.terms.items():
                if not isinstance(atom, Var):
                    value += of(atom).substitute(dict[Hashable, Expr](origins.items())) * factor
                    continue
                axis = str(atom.key)
                last = Expr((plan.blocks[axis] - 1) * (factor > 0))
                value += (origins[axis] + (step if axis == self.axis else last)) * factor
            found.append(value)
        if found and (across := self.across):
            # A block past the end would otherwise be the longest of all.
            found.append(plan.counts[across] * plan.blocks[across] - 1 - origins[across])
        return found

    def shares(self, plan: Plan, is_folded: bool) -> Shares:
        across, size = self.across, plan.blocks[self.axis]
        steps = np.arange(plan.counts[self.axis] * size)
        blocks = np.arange(plan.counts[across] if across else 1)[:, None]
        passes = np.ones((len(blocks), len(steps)), bool)
        for condition in self._known(plan):
            factors = {a.key: f for a, f in condition.terms.items() if isinstance(a, Var)}
            slope, rows = factors.get(across, 0), plan.blocks[across] if across else 1
            edge = slope * (blocks * rows + (rows - 1) * (slope > 0)) + _usual(condition)
            passes &= edge + factors[self.axis] * steps >= 0
        trips = passes.reshape(len(blocks), -1, size).any(2)
        shares = np.stack(
            [(passes | (steps % size == 0)).mean(1), passes.mean(1), trips.mean(1)], 1
        )
        busiest = mean = shares.mean(0)
        for side, parts, each in zip(
            (plan.outer, plan.inner), plan.work_grid, plan.trips, strict=True
        ):
            if across in side:
                inner = math.prod(plan.counts[axis] for axis in side[side.index(across) + 1 :])
                taken = np.arange(parts * each).reshape(parts, each) // inner % len(shares)
                if is_folded:
                    taken = np.where(taken % 2, len(shares) - 1 - taken // 2, taken // 2)
                busiest = shares[taken].mean(1).max(0)
        return Shares(float(mean[0]), *map(float, busiest))


def linear_axes(conditions: Iterable[Expr]) -> set[str]:
    return {str(atom.key) for each in conditions for atom in each.terms if isinstance(atom, Var)}


def _usual(condition: Expr) -> int:
    """At step 0, with a guess for each length."""
    lengths = ((of(a), f) for a, f in condition.terms.items() if not isinstance(a, Var))
    guesses = (round(n.low + (n.high - n.low) * _USUAL_LENGTH) * factor for n, factor in lengths)
    return condition.constant + sum(guesses)


def or_first(conditions: Collection[Expr], step: Expr) -> list[Expr]:
    """Conditions that hold where those do, and at step 0."""
    return [c + (1 - step.clamp(0, 1)) * -c.low for c in conditions if c.low < 0]


def folded(position: Expr, count: int) -> Expr:
    """The first block, the last, the second and so on. A position past the end stays there."""
    odd = position % count % 2
    mirrored = position % count // 2 + odd * count
    beyond = position // count * count
    block = mirrored - (mirrored - count + 1).clamp(0, count) * 2 + odd
    return block.clamp(0, count - 1) + beyond
