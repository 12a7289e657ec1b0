"""Proves of a nest's exponentials that they are at most 1, as those of a softmax are."""

from xdsl.ir import SSAValue

from ttc.compiler.dispatch.builder import function_of, source_of
from ttc.dialects import program


def unpadded(value: SSAValue) -> SSAValue:
    """The value of which `value` differs only in the padding of its tiles."""
    op = value.owner
    return op.args[1] if isinstance(op, program.MapOp) and op.masks_padding else value


def _is_at_least(bound: SSAValue, scores: SSAValue) -> bool:
    match op := bound.owner:
        case program.BroadcastOp() | program.TransposeOp():
            return _is_at_least(op.source, scores)
        case program.FoldOp() if op.fn.data == "max":
            return unpadded(op.source) is scores
        case program.MapOp() | program.CollapseOp() | program.MergeOp() if op.fn.data == "max":
            return any(_is_at_least(operand, scores) for operand in op.operands)
    return False


def is_term(value: SSAValue) -> bool:
    """Whether `value` is `exp(s - m)`, where `m` is a maximum that `s` took part in."""
    if function_of(value) != "exp" or not isinstance(op := source_of(value).owner, program.MapOp):
        return False
    return op.fn.data == "sub" and _is_at_least(op.args[1], op.args[0])
