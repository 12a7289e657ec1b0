"""Keeps in DST what follows a product whose sum takes one block.

Its tiles are then packed once, and in the format that their users want. A bias and a residual go
into DST first, and the product is added to them. Masks and functions work in place after it.
"""

from collections.abc import Iterable, Iterator

from ttc.compiler.codegen.nodes import Node, Scope, Stage
from ttc.compiler.dispatch import sfpu
from ttc.dialects import block
from ttc.hardware.kernel_api import FROM_PACK

_MOST_FUNCTIONS = 6


def fuse(scope: Scope) -> None:
    """Move the epilogue of each product of `scope` into that product's stage."""
    for stage in [item for item in scope.items if isinstance(item, Stage)]:
        product = stage.reduction
        if not (product and isinstance(product.op, block.PRODUCTS)) or product.is_carried:
            continue
        chain = list(_chain(product))
        # The product's buffer may as well hold what follows an addition, unless that widens it.
        adds = bool(chain) and isinstance(chain[0].op, block.EltwiseOp)
        while chain and not (chain[-1].buffered or (adds and chain[-1].format == product.format)):
            chain.pop()
        if not chain:
            continue
        chain[-1].buffered = True
        # What it adds is ready only where the last of these was.
        last = chain[-1].stage
        assert last is not None
        scope.items.remove(stage)
        scope.items.insert(scope.items.index(last), stage)
        for before, node in zip((product, *chain), chain, strict=False):
            assert node.stage is not None
            node.stage.nodes.remove(node)
            if not node.stage.nodes:
                scope.items.remove(node.stage)
            before.buffered, node.stage = False, stage
            if isinstance(node.op, block.EltwiseOp):
                stage.addends.append(_other(node, before))
        stage.epilogue = chain
        stage.addends.sort(key=lambda node: node.is_row)


def _chain(product: Node) -> Iterator[Node]:
    """The values after `product` that have no other use, and need no other slot."""
    before, addends, functions = product, list[Node](), 0
    while len(before.users) == 1:
        [node] = before.users
        op, stage = node.op, node.stage
        alike = node.scope is product.scope and set(node.axes) == set(product.axes)
        if not (alike and stage and not stage.reorders and not stage.reduction) or stage.exchange:
            return
        if isinstance(op, block.StoreOp) and node.band:
            return
        if isinstance(op, block.EltwiseOp):
            addends.append(_other(node, before))
            is_sum = op.fn.data == "add" and not (op.second or op.column) and not before.is_row
            if not is_sum or functions or isinstance(before.op, block.PackOp):
                return
            if len(addends) > 2 or sum(each.is_row for each in addends) > 1:
                return
        elif isinstance(op, block.MaskOp):
            functions += 1
            value, place, _, fill = node.args
            if before is not value or not fill.free or not (place.buffered or place.free):
                return
        elif isinstance(op, block.MapOp):
            functions += 1
            if len(sfpu.instructions(op)[0].operands) > 1 or functions > _MOST_FUNCTIONS:
                return
        elif not isinstance(op, block.PackOp | block.StoreOp) or node.format == "uint16":
            return
        yield (before := node)


def _other(addition: Node, total: Node) -> Node:
    first, second, *_ = addition.args
    return second if first is total else first


def issued_from_pack(stages: Iterable[Stage]) -> Node | None:
    """The function of an epilogue that the pack thread can issue while the next products run.

    The two threads share the SFPU's registers, so it must be all that the SFPU does.
    """
    found = [node for stage in stages for node in stage.nodes + stage.epilogue if _uses_sfpu(node)]
    if len(found) != 1 or not isinstance(op := (node := found[0]).op, block.MapOp):
        return None
    assert node.stage is not None
    calls = [step.call for step in sfpu.instructions(op)]
    return (
        node if node in node.stage.epilogue and len(calls) == 1 and calls[0] in FROM_PACK else None
    )


def _uses_sfpu(node: Node) -> bool:
    if isinstance(node.op, (*block.PRODUCTS, block.EltwiseOp)):
        return False
    moves = isinstance(node.op, block.PackOp | block.StoreOp | block.ReorderOp)
    return not moves or any(each.free or each.format == "uint16" for each in (node, *node.args))
