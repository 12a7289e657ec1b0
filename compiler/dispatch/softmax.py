"""Proves of a dispatch's exponentials that they are at most 1, as those of a softmax are."""

from xdsl.ir import SSAValue

from ttc.compiler.dispatch.builder import function_of, source_of
from ttc.dialects import block


def unpadded(value: SSAValue) -> SSAValue:
    """The value of which `value` differs only in the padding of its tiles."""
    op = value.owner
    return op.args[1] if isinstance(op, block.MapOp) and op.masks_padding else value


def is_at_least(bound: SSAValue, scores: SSAValue) -> bool:
    match op := bound.owner:
        case block.BroadcastOp() | block.TransposeOp():
            return is_at_least(op.source, scores)
        case block.ReduceAcrossOp() if op.fn.data == "max":
            return scores in (op.source, unpadded(op.source))
        case block.MapOp() | block.ReduceWithinOp() | block.MergeOp() if op.fn.data == "max":
            return any(is_at_least(operand, scores) for operand in op.operands)
    return False


def is_term(value: SSAValue) -> bool:
    """Whether `value` is `exp(s - m)`, where `m` is a maximum that `s` took part in."""
    if function_of(value) != "exp" or not isinstance(op := source_of(value).owner, block.MapOp):
        return False
    return op.fn.data == "sub" and is_at_least(op.args[1], op.args[0])
