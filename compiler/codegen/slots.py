"""Orders the nodes of a stage, and counts the slots of DST that they take."""

from collections.abc import Collection, Iterator

from ttc.compiler.codegen.nodes import Node, Scope, Stage
from ttc.compiler.dispatch import sfpu
from ttc.dialects import block


def fitted(item: Stage | Scope, slots: int) -> Iterator[Stage | Scope]:
    """Order a stage's nodes, and cut it wherever DST would overflow."""
    if isinstance(item, Scope) or item.epilogue:
        yield item
        return
    nodes = _ordered(item)
    while (count := fitting(item, nodes, slots)) < len(nodes):
        first = Stage(item.scope, item.axes, item.level, nodes[:count])
        nodes = nodes[count:]
        for node in first.nodes:
            node.stage = first
        for node in first.nodes:
            node.buffered |= any(user.stage is not first for user in node.users)
        yield first
    item.nodes = nodes
    if nodes:
        yield item


def _ordered(stage: Stage) -> list[Node]:
    """Depth first, the deeper operand before the other, which keeps few values alive."""
    heights: dict[Node, int] = {}
    for node in reversed(stage.nodes):
        heights[node] = 1 + max((heights.get(arg, 0) for arg in node.args), default=0)
    order = {node: None for node in stage.nodes if isinstance(node.op, block.EltwiseOp)}
    todo = [node for node in stage.nodes if node.buffered]
    while todo:
        waiting = [arg for arg in todo[-1].args if arg in heights and arg not in order]
        if waiting:
            todo.append(max(waiting, key=heights.__getitem__))
        else:
            order.update(dict.fromkeys([*_last_readers(todo[-1], order), todo.pop()]))
    return list(order)


def _overwrites(node: Node) -> bool:
    return isinstance(node.op, block.MapOp) and len(sfpu.instructions(node.op)[0].operands) == 1


def _last_readers(node: Node, done: Collection[Node]) -> Iterator[Node]:
    """The maps that can read the operand of `node` first, which spares a copy and costs no slot."""
    shared = (arg for arg in node.args if arg in done and node not in done and _overwrites(node))
    for arg, user in ((each, user) for each in shared for user in each.users):
        if user.stage is node.stage and isinstance(user.op, block.MapOp) and not _overwrites(user):
            others = [other for other in user.args if other is not arg]
            ready = all(other in done and not other.buffered for other in others)
            if ready and any(all(u is user or u in done for u in o.users) for o in others):
                yield user


def fitting(stage: Stage, nodes: list[Node], slots: int) -> int:
    """How many of `nodes` can be computed before DST is full."""
    live: dict[Node, int] = {}
    slots -= stage.reduction is not None
    for count, node in enumerate(nodes):
        op, read = node.op, node.args
        if isinstance(op, block.MapOp):
            operands = sfpu.instructions(op)[0].operands
            read = [arg for value, arg in zip(op.args, read, strict=True) if value in operands]
        elif isinstance(op, block.MATRIX_OPS):
            read = []
        # Each operand from elsewhere is copied in, and the result takes the slot of one that dies.
        copied = len({arg for arg in read if arg not in live}) - isinstance(op, block.MaskOp)
        taken = len(live) + copied
        for arg in node.args:
            if arg in live:
                live[arg] -= 1
                if not live[arg] and not arg.buffered:
                    del live[arg]
        reuses = taken > len(live) and not isinstance(op, block.BroadcastOp)
        reuses |= isinstance(op, block.StoreOp | block.PackOp | block.Reduction)
        if count and taken + (not reuses) > slots:
            return count
        live[node] = sum(user.stage is stage for user in node.users)
    return len(nodes)


def slots_for_a_tile(stage: Stage, most: int) -> int:
    """Apart from that of a reduction's total."""
    total = stage.reduction is not None
    fits = (n for n in range(1, most) if fitting(stage, stage.nodes, n + total) == len(stage.nodes))
    return next(fits, most)
