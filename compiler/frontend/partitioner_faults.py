"""Respells the ops that XLA's partitioner gets wrong, in ways that it gets right."""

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
_HOST, _CALLBACK = "ttc.host", "xla_ffi_python_cpu_callback"


def avoid(module: Any) -> None:
    mlir.rewrite(
        module,
        {
            "stablehlo.dynamic_update_slice": _clamp_starts,
            "stablehlo.pad": _pad_then_slice,
            "stablehlo.custom_call": _as_callback,
        },
    )


def restore(module: Any) -> None:
    """Of the partitioned module."""
    mlir.rewrite(module, {"stablehlo.custom_call": _as_host_call})


def sums_replicas(annotated: bytes) -> bool:
    """Whether an HloModuleProto has a convolution that it would sum over too many devices.

    Where an image is split and its kernel too, it forgets that some devices hold the same parts.
    """
    from jaxlib import xla_client

    def sharding_of(instruction: bytes) -> Any:
        given = xla_client.OpSharding()
        given.ParseFromString(b"".join(protobuf.fields(instruction, _SHARDING)))
        return xla_client.HloSharding.from_proto(given)

    def numbers(message: bytes, field: int) -> list[int]:
        return list(protobuf.numbers(b"".join(protobuf.fields(message, field))))

    for computation in protobuf.fields(annotated, _COMPUTATIONS):
        # An operand's number may lack that of its computation, in the upper half.
        instructions = protobuf.fields(computation, _INSTRUCTIONS)
        by_id = {sum(numbers(each, _ID)) % 2**32: each for each in instructions}
        for each in instructions:
            for dims in protobuf.fields(each, _CONVOLUTION_DIMS):
                sides = [sharding_of(by_id[n % 2**32]) for n in numbers(each, _OPERANDS)]
                if all(side.is_tiled() for side in sides) and any(
                    side.replicate_on_last_tile_dim() for side in sides
                ):
                    for side, field in zip(sides, _SPATIAL_DIMS, strict=False):
                        if any(
                            side.tile_assignment_dimensions()[d] > 1 for d in numbers(dims, field)
                        ):
                            return True
    return False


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
