"""Respells the ops that XLA's partitioner gets wrong, in ways that it gets right."""

from collections.abc import Sequence
from typing import Any

import ml_dtypes
from jaxlib.mlir import ir

from ttc.compiler import protobuf
from ttc.compiler.frontend import mlir
from ttc.compiler.frontend.mlir import stablehlo
from ttc.compiler.frontend.rules import read_types

# Fields of xla/service/hlo.proto, and of the image's and the kernel's dimensions in xla_data.proto.
_COMPUTATIONS, _INSTRUCTIONS = 3, 2
_CONVOLUTION_DIMS, _ID, _OPERANDS, _SHARDING = 16, 35, 36, 40
_SPATIAL_DIMS = 11, 6
_PADDING, _INTERIOR = 21, 3
_HOST, _CALLBACK = "ttc.host", "xla_ffi_python_cpu_callback"


def avoid(module: Any) -> None:
    mlir.rewrite(
        module,
        {
            "stablehlo.dynamic_update_slice": _clamp_starts,
            "stablehlo.pad": _pad_then_slice,
            "stablehlo.reduce_window": _dilate_inputs,
            "stablehlo.custom_call": _as_callback,
        },
    )


def restore(module: Any) -> None:
    """Of the partitioned module."""
    mlir.rewrite(module, {"stablehlo.custom_call": _as_host_call})


def _sharding_of(instruction: bytes) -> Any:
    from jaxlib import xla_client

    given = xla_client.OpSharding()
    given.ParseFromString(b"".join(protobuf.fields(instruction, _SHARDING)))
    return xla_client.HloSharding.from_proto(given)


def _numbers(message: bytes, field: int) -> list[int]:
    return list(protobuf.numbers(b"".join(protobuf.fields(message, field))))


def sums_replicas(annotated: bytes) -> bool:
    """Whether an HloModuleProto has a convolution that it would sum over too many devices.

    Where an image is split and its kernel too, it forgets that some devices hold the same parts.
    """
    for computation in protobuf.fields(annotated, _COMPUTATIONS):
        # An operand's number may lack that of its computation, in the upper half.
        instructions = protobuf.fields(computation, _INSTRUCTIONS)
        by_id = {sum(_numbers(each, _ID)) % 2**32: each for each in instructions}
        for each in instructions:
            for dims in protobuf.fields(each, _CONVOLUTION_DIMS):
                sides = [_sharding_of(by_id[n % 2**32]) for n in _numbers(each, _OPERANDS)]
                if all(side.is_tiled() for side in sides) and any(
                    side.replicate_on_last_tile_dim() for side in sides
                ):
                    for side, field in zip(sides, _SPATIAL_DIMS, strict=False):
                        if any(
                            side.tile_assignment_dimensions()[d] > 1 for d in _numbers(dims, field)
                        ):
                            return True
    return False


def splits_interior_padding(annotated: bytes) -> bool:
    """Whether an HloModuleProto has a pad that is split along a dimension with interior padding.

    It starts such a part at the wrong element, if each device has all of the operand.
    """
    for computation in protobuf.fields(annotated, _COMPUTATIONS):
        for each in protobuf.fields(computation, _INSTRUCTIONS):
            for padding in protobuf.fields(each, _PADDING):
                dims, result = protobuf.fields(padding, 1), _sharding_of(each)
                parts = result.tile_assignment_dimensions() if result.is_tiled() else ()
                pairs = zip(dims, parts, strict=False)
                if any(count > 1 and any(_numbers(dim, _INTERIOR)) for dim, count in pairs):
                    return True
    return False


def pad_only_edges(module: Any) -> None:
    mlir.rewrite(module, {"stablehlo.pad": _dilate_then_pad})


def _dilated(x: Any, fill: Any, gaps: Sequence[int]) -> Any:
    """With so many of `fill` between the elements of each dimension, by padding only at an edge."""
    for dim, gap in enumerate(gaps):
        before, (size, *after) = x.type.shape[:dim], x.type.shape[dim:]
        if gap and size > 1:
            rank, element = x.type.rank, x.type.element_type
            x = stablehlo.reshape(ir.RankedTensorType.get([*before, size, 1, *after], element), x)
            none, high = [0] * (rank + 1), [gap * (d == dim + 1) for d in range(rank + 1)]
            joined = ir.RankedTensorType.get([*before, size * (gap + 1), *after], element)
            x = stablehlo.reshape(joined, stablehlo.pad(x, fill, none, high, none))
            x = stablehlo.slice(
                x, [0] * rank, [*before, size * (gap + 1) - gap, *after], [1] * rank
            )
    return x


def _dilate_then_pad(op: Any) -> None:
    gaps = list(op.attributes["interior_padding"])
    op.operands[0] = _dilated(op.operands[0], op.operands[1], gaps)
    op.attributes["interior_padding"] = ir.DenseI64ArrayAttr.get([0] * len(gaps))


def _dilate_inputs(op: Any) -> None:
    """It aborts on some windows whose base is dilated, and misplaces others."""
    if "base_dilations" not in op.attributes:
        return
    gaps, count = [factor - 1 for factor in op.attributes["base_dilations"]], len(op.results)
    del op.attributes["base_dilations"]
    for number in range(count):
        op.operands[number] = _dilated(op.operands[number], op.operands[count + number], gaps)


def replicate_kernels(module: Any, mesh: str | None) -> None:
    """Those of all convolutions. Without a mesh of Shardy's, in GSPMD's terms."""

    def constrain(op: Any) -> None:
        kernel = op.operands[1]
        name, attributes = (
            "stablehlo.custom_call",
            {"call_target_name": '"Sharding"', "mhlo.sharding": '"{replicated}"'},
        )
        if mesh is not None:
            dims = ", ".join(["{}"] * kernel.type.rank)
            name, attributes = (
                "sdy.sharding_constraint",
                {"sharding": f'#sdy.sharding<@"{mesh}", [{dims}]>'},
            )
        parsed = {key: ir.Attribute.parse(text) for key, text in attributes.items()}
        op.operands[1] = ir.Operation.create(name, [kernel.type], [kernel], parsed).result

    mlir.rewrite(module, {"stablehlo.convolution": constrain})


def _as_callback(op: Any) -> None:
    """It forgets which device makes a call, unless that has the name of one of XLA's own."""
    if op.attributes["call_target_name"].value == _HOST:
        _rename(op, _CALLBACK, _HOST + op.attributes["backend_config"].value)


def _as_host_call(op: Any) -> None:
    config = "backend_config" in op.attributes and op.attributes["backend_config"]
    if isinstance(config, ir.StringAttr) and config.value.startswith(_HOST):
        _rename(op, _HOST, config.value.removeprefix(_HOST))


def _rename(op: Any, target: str, config: str) -> None:
    op.attributes["call_target_name"] = ir.StringAttr.get(target)
    op.attributes["backend_config"] = ir.StringAttr.get(config)


def _clamp_starts(op: Any) -> None:
    """It would drop an update whose start is out of range, and not move it."""
    target, update, *starts = op.operands
    for dim, start in enumerate(starts):
        [(_, dtype)], room = read_types(start.type), target.type.shape[dim] - update.type.shape[dim]
        limits = 0, min(room, ml_dtypes.iinfo(dtype.name).max)
        if isinstance(start, ir.OpResult) and start.owner.name == "stablehlo.constant":
            known = int(start.owner.attributes["value"].get_splat_value().value)
            limits = (min(max(known, 0), limits[1]),) * 2
        low, high = (
            stablehlo.constant(ir.Attribute.parse(f"dense<{n}> : {start.type}")) for n in limits
        )
        op.operands[2 + dim] = low if limits[0] == limits[1] else stablehlo.clamp(low, start, high)


def _pad_then_slice(op: Any) -> list[Any] | None:
    """It aborts on negative padding."""
    low, high, interior = (
        list(op.attributes[key])
        for key in ("edge_padding_low", "edge_padding_high", "interior_padding")
    )
    if min([*low, *high], default=0) >= 0:
        return None
    padded = stablehlo.pad(
        *op.operands, *([max(n, 0) for n in side] for side in (low, high)), interior
    )
    starts = [max(-n, 0) for n in low]
    ends = [start + size for start, size in zip(starts, op.result.type.shape, strict=True)]
    return [stablehlo.slice(padded, starts, ends, [1] * len(starts))]
