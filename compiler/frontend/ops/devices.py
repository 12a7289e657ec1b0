"""Ops about the host, and what is left of shardings in a module for one device."""

from collections.abc import Sequence

from ttc.compiler.frontend import values
from ttc.compiler.frontend.regions import emit_with_regions
from ttc.compiler.frontend.rules import Source, rule
from ttc.compiler.frontend.values import Value, nodes_of, regrouped
from ttc.dialects import graph
from ttc.runtime.errors import UnsupportedError

_SPLITS = "it splits a tensor, but the module has one partition"
_SHARDINGS = "sharding in_shardings out_shardings out_sharding"


@rule("sdy.sharding_constraint", "sdy.reshard", harmless=_SHARDINGS)
@rule("sdy.all_reduce", harmless=f"{_SHARDINGS} reduction_axes reduction_op")
@rule("sdy.propagation_barrier", harmless="allowed_direction")
@rule("sdy.sharding_group", harmless="group_id")
@rule("@LayoutConstraint", "@annotate_device_placement", "@xla.sdy.FuncResultSharding")
@rule("@Sharding", "@SPMDFullToShardShape", "@SPMDShardToFullShape", harmless="backend_config")
def _annotation(op: Source, *xs: Value) -> Sequence[Value]:
    if op.types and [x.shape for x in xs] != [shape for shape, _ in op.types]:
        raise UnsupportedError(_SPLITS)
    return xs


@rule("sdy.manual_computation", "sdy.named_computation", harmless=f"{_SHARDINGS} manual_axes name")
def _on_each_device(op: Source, *xs: Value) -> Sequence[Value]:
    arguments = op.mlir.regions[0].blocks[0].arguments
    if [x.type for x in arguments] != [x.type for x in op.mlir.operands]:
        raise UnsupportedError(_SPLITS)
    return _annotation(op, *op.function()(*xs))


@rule("@AllocateBuffer")
def _allocate(op: Source) -> Value:
    return values.full(op.shape, 0, op.dtype)


@rule("@ttc.host")
def _host(op: Source, *xs: Value) -> list[Value]:
    """What ttc's JAX backend lowers callbacks to."""
    like = [values.full(shape, 0, dtype) for shape, dtype in op.types]
    key = op["backend_config"].value
    results = emit_with_regions(graph.HostOp, nodes_of(xs), nodes_of(like), (), key=key)
    return regrouped(results, like)


@rule("infeed", "outfeed", "send", "recv")
def _transfer(op: Source, *_: Value) -> Value:
    raise UnsupportedError("a compiled model exchanges data only through arguments and results")
