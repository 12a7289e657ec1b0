"""Joins finished groups that do not need each other, to spare launches."""

import math

from xdsl.ir import SSAValue

from ttc.compiler import remarks
from ttc.compiler.graph import estimates
from ttc.compiler.graph.algebra import repeated
from ttc.compiler.graph.groups import Fuser, FusionGroup
from ttc.compiler.graph.indexing import HEAVY_OPS
from ttc.dialects import graph
from ttc.runtime.layout import squeezed

_FARTHEST_COPY = 2
_SHORT_VECTOR = 4096


def with_siblings(groups: list[FusionGroup], fuser: Fuser) -> list[FusionGroup]:
    """Join each group to an independent next step, if both read one operand or are small."""
    joined: list[FusionGroup] = []
    for group in groups:
        first = joined[-1] if joined else None
        writes = first is not None and _writes_result(first, group, fuser)
        if first is None or not (writes or _are_siblings(first, group, fuser)):
            joined.append(group)
            continue
        remarks.add(
            first.root, f"shares a program and an operand with {remarks.describe(group.root)}"
        )
        members = {*first.members, *group.members}
        group.members = sorted(members, key=fuser.positions.__getitem__, reverse=True)
        group.outputs = group.outputs + first.outputs if writes else first.outputs + group.outputs
        group.size += first.size
        joined[-1] = group
    return joined


def with_copies(groups: list[FusionGroup], fuser: Fuser) -> list[FusionGroup]:
    """Join the groups that only move tensors of one shape, across a few that neither needs."""
    joined: list[FusionGroup] = []
    for group in groups:
        joined.append(group)
        for first in range(len(joined) - 1)[: -_FARTHEST_COPY - 1 : -1]:
            other, *between, _ = joined[first:]
            if not _are_alike_copies(other, group, fuser):
                continue
            made = {value for each in (other, *between) for value in each.outputs}
            users = {value for each in (*between, group) for value in _inputs(each)}
            is_early = made.isdisjoint(_inputs(group))
            is_needed = any(fuser.needed.get(x, 0) <= group.position for x in other.outputs)
            if not is_early and (is_needed or not users.isdisjoint(other.outputs)):
                continue
            kept, moved = (other, group) if is_early else (group, other)
            members = {*kept.members, *moved.members}
            kept.members = sorted(members, key=fuser.positions.__getitem__, reverse=True)
            kept.outputs, kept.size = other.outputs + group.outputs, other.size + group.size
            joined.remove(moved)
            break
    return joined


def _inputs(group: FusionGroup) -> set[SSAValue]:
    """With what its index tensors are views of."""
    todo = [operand for op in group.members for operand in op.operands]
    for value in todo:
        if isinstance(op := value.owner, graph.ViewOp) and op not in group.members:
            todo += op.operands
    return {value for value in todo if value.owner not in group.members}


def _are_alike_copies(first: FusionGroup, second: FusionGroup, fuser: Fuser) -> bool:
    def kind(group: FusionGroup) -> list[object]:
        accesses = {op.access for op in group.members if isinstance(op, graph.ViewOp)}
        return [group.root.parent, group.root.properties, group.root.result_types, accesses]

    members = first.members + second.members
    if not all(
        isinstance(op, graph.CopyOp | graph.ViewOp) and len(op.operands) == 1 for op in members
    ):
        return False
    is_near = fuser.steps.isdisjoint(range(first.position, second.position))
    fits = 2 * (first.size + second.size) <= fuser.budget and not (first.scalar or second.scalar)
    return is_near and fits and kind(first) == kind(second)


def _writes_result(first: FusionGroup, second: FusionGroup, fuser: Fuser) -> bool:
    """Whether `second` only puts a result of `first` into another tensor, as a scan's trip does."""
    op, *others = second.members
    if not isinstance(op, graph.ScatterOp) or op.combine or len(op.outputs) > 1:
        return False
    if op.unlikely is not None:
        return False
    if isinstance(first.root, graph.ScatterOp) or first.tile_axes or first.scalar or second.scalar:
        return False
    if len({squeezed(graph.shape_of(value)) for value in first.outputs}) > 1:
        return False
    source, access = repeated(op.updates[0])
    in_order = [part.atom for part in access.index if part.terms] == [
        dim for dim in access.domain if dim.extent > 1
    ]
    alike = squeezed(graph.shape_of(source)) == squeezed(graph.shape_of(op.updates[0]))
    if not (source in first.outputs and in_order and alike and len(others) <= 1):
        return False
    if not fuser.steps.isdisjoint(range(first.position, second.position)):
        return False
    needed = any(fuser.needed.get(value, 0) <= second.position for value in first.outputs)
    reads_target = any(op.targets[0] in member.operands for member in first.members)
    is_near = first.root.parent is op.parent and first.size <= fuser.budget
    return is_near and not (needed or reads_target)


def _are_siblings(first: FusionGroup, second: FusionGroup, fuser: Fuser) -> bool:
    if any(isinstance(g.root, graph.ScatterOp) or g.tile_axes for g in (first, second)):
        return False
    alike = [
        (squeezed(graph.shape_of(g.outputs[0])), g.parallel, g.scalar) for g in (first, second)
    ]
    if alike[0] != alike[1] or first.size + second.size > fuser.budget:
        return False
    if first.root.parent is not second.root.parent:
        return False
    if not fuser.steps.isdisjoint(range(first.position, second.position)):
        return False
    read = [
        {operand for op in group.members for operand in op.operands if operand.owner not in members}
        for group in (first, second)
        for members in [set(group.members)]
    ]
    needed = any(fuser.needed.get(value, 0) <= second.position for value in first.outputs)
    shape, ops = alike[0][0], first.members + second.members
    is_small = len(shape) <= 1 and math.prod(shape) <= _SHORT_VECTOR
    is_small &= all(estimates.is_brief(op, fuser.card) for op in ops if isinstance(op, HEAVY_OPS))
    gains = is_small or bool(read[0] & read[1])
    return gains and not needed and not read[1].intersection(first.outputs)
