"""Ops about devices and the host. A model runs on one device."""

from collections.abc import Sequence

import numpy as np

from ttc.compiler.frontend import builder, values
from ttc.compiler.frontend.rules import Source, rule
from ttc.compiler.frontend.values import Value, nodes_of, regrouped
from ttc.dialects import graph
from ttc.runtime.errors import UnsupportedError

_CHANNEL = "channel_handle use_global_device_ids"
_SHARDINGS = "sharding in_shardings out_shardings out_sharding"


@rule("replica_id", "partition_id")
def _device_number(op: Source) -> Value:
    return values.full((), 0, op.dtype)


def _has_device(op: Source, key: str) -> bool:
    """Whether a table of devices names the only one."""
    if not hasattr(op[key], "is_splat"):
        return True
    devices = np.asarray(op[key])
    if devices.max(initial=0) > 0:
        raise UnsupportedError(f"it needs {devices.max() + 1} devices, and ttc compiles for one")
    return bool(devices.size)


@rule("all_reduce", "cross-replica-sum", "collective_broadcast", harmless=_CHANNEL)
@rule("collective_reduce", harmless=_CHANNEL)
@rule("all_gather", harmless=f"{_CHANNEL} all_gather_dim")
@rule("all_to_all", harmless=f"{_CHANNEL} split_dimension concat_dimension")
@rule("reduce_scatter", harmless=f"{_CHANNEL} scatter_dimension")
def _collective(op: Source, *xs: Value) -> list[Value]:
    _has_device(op, "replica_groups")
    resizes = any(x.shape != shape for x, (shape, _) in zip(xs, op.types, strict=False))
    if resizes or op.number("split_count", 1) > 1:
        raise UnsupportedError("it needs several devices, and ttc compiles for one")
    return [x.to(dtype) for x, (_, dtype) in zip(xs, op.types, strict=False)]


@rule("collective_permute", harmless=_CHANNEL)
def _collective_permute(op: Source, x: Value) -> Value:
    return x if _has_device(op, "source_target_pairs") else values.full(x.shape, 0, x.dtype)


@rule("sdy.sharding_constraint", "sdy.reshard", harmless=_SHARDINGS)
@rule("sdy.all_reduce", harmless=f"{_SHARDINGS} reduction_axes reduction_op")
@rule("sdy.propagation_barrier", harmless="allowed_direction")
@rule("sdy.sharding_group", harmless="group_id")
@rule("@LayoutConstraint", "@annotate_device_placement", "@xla.sdy.FuncResultSharding")
@rule("@Sharding", "@SPMDFullToShardShape", "@SPMDShardToFullShape", harmless="backend_config")
def _annotation(op: Source, *xs: Value) -> Sequence[Value]:
    if op.types and [x.shape for x in xs] != [shape for shape, _ in op.types]:
        raise UnsupportedError("it needs several devices, and ttc compiles for one")
    return xs


@rule("sdy.manual_computation", "sdy.named_computation", harmless=f"{_SHARDINGS} manual_axes name")
def _on_each_device(op: Source, *xs: Value) -> Sequence[Value]:
    arguments = op.mlir.regions[0].blocks[0].arguments
    if [x.type for x in arguments] != [x.type for x in op.mlir.operands]:
        raise UnsupportedError("it needs several devices, and ttc compiles for one")
    return _annotation(op, *op.function()(*xs))


@rule("@AllocateBuffer")
def _allocate(op: Source) -> Value:
    return values.full(op.shape, 0, op.dtype)


@rule("@ttc.host")
def _host(op: Source, *xs: Value) -> list[Value]:
    """What ttc's JAX backend lowers callbacks to."""
    like = [values.full(shape, 0, dtype) for shape, dtype in op.types]
    key = op["backend_config"].value
    results = builder.emit_with_regions(graph.HostOp, nodes_of(xs), nodes_of(like), (), key=key)
    return regrouped(results, like)


@rule("infeed", "outfeed", "send", "recv")
def _transfer(op: Source, *_: Value) -> Value:
    raise UnsupportedError("a compiled model exchanges data only through arguments and results")
