"""All that ttc takes from JAX's private modules.

The plugin's tests cover it on jax 0.10 and 0.12.
"""

import re
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np
from jax._src import callback, checkify, compilation_cache, compiler, config, debugging, xla_bridge
from jax._src.interpreters import mlir
from jax._src.lax import linalg
from jax._src.lib import lapack, xla_client
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo

from ttc.compiler import protobuf
from ttc.compiler.assignment import Assignment, Propagation
from ttc.runtime.layout import Array

RegisterCallback = Callable[[Callable[..., Any], Sequence[Any], Sequence[Any]], tuple[str, object]]
"""From a function and the types that it takes and gives, to its key and what keeps it alive."""


def register_platform(platform: str, c_api: object, register_callback: RegisterCallback) -> None:
    """Add the platform, with the features that JAX grants only to platforms that it knows."""
    xla_bridge.register_plugin(platform, c_api=c_api)
    xla_bridge._backend_factories[platform].experimental = False
    mlir._platforms_with_donation.append(platform)
    _allow_callbacks(platform, register_callback)
    _allow_persistent_cache(platform)
    # These have only library calls, and the frontend decomposes those of the CPU.
    _lower_as_cpu(
        platform, linalg.geqrf_p, linalg.householder_product_p, linalg.eigh_p, linalg.svd_p
    )


def _lower_as_cpu(platform: str, *primitives: Any) -> None:
    for primitive in primitives:
        rule = mlir._platform_specific_lowerings["cpu"][primitive].rule
        mlir.register_lowering(primitive, rule, platform=platform)


def _allow_callbacks(platform: str, register: RegisterCallback) -> None:
    emit_elsewhere = callback.emit_python_callback

    def emit(
        ctx: Any,
        callback: Callable[..., Any],
        token: Any,
        operands: Sequence[Any],
        operand_avals: Sequence[Any],
        result_avals: Sequence[Any],
        **options: Any,
    ) -> Any:
        if tuple(ctx.module_context.platforms) != (platform,):
            return emit_elsewhere(
                ctx, callback, token, operands, operand_avals, result_avals, **options
            )
        key, owner = register(callback, operand_avals, result_avals)
        ctx.module_context.add_keepalive(owner)
        types = [
            ir.RankedTensorType.get(a.shape, mlir.dtype_to_ir_type(a.dtype)) for a in result_avals
        ]
        # Host steps keep their order. Only the partitioner needs a token: to keep it too, and
        # as a result that can say where the call runs.
        is_sharded = getattr(ctx.module_context.axis_context, "num_devices", None) != 1
        call = stablehlo.CustomCallOp(
            [stablehlo.TokenType.get(), *types] if is_sharded else types,
            [token, *operands] if is_sharded and token is not None else list(operands),
            ir.StringAttr.get("ttc.host"),
            has_side_effect=ir.BoolAttr.get(options["has_side_effect"]),
            backend_config=ir.StringAttr.get(key),
        )
        if not is_sharded:
            return list(call.results), token, owner
        if (sharding := options.get("sharding")) is not None:
            if types and (each := getattr(sharding, "shardings", None)):
                sharding = type(sharding)((replace(each[0], dim_shardings=()), *each))
            mlir.set_sharding(ctx.module_context, call, sharding)
        return list(call.results)[1:], token and call.results[0], owner

    callback.emit_python_callback = emit
    _lower_as_cpu(platform, debugging.debug_callback_p, debugging.debug_print_p, checkify.check_p)


def _allow_persistent_cache(platform: str) -> None:
    is_used_elsewhere = compilation_cache.is_cache_used

    def is_used(backend: Any) -> Any:
        if backend.platform == platform:
            return compilation_cache._is_cache_enabled()
        return is_used_elsewhere(backend)

    compilation_cache.is_cache_used = is_used


def kept_arguments(lowered: Any) -> Container[int] | None:
    """The positions of the arguments that JAX did not drop as unused, if it says."""
    kept: Container[int] | None
    kept = getattr(getattr(lowered, "_lowering", None), "compile_args", {}).get("kept_var_idx")
    return kept


def stablehlo_version() -> list[int]:
    return [int(part) for part in stablehlo.get_current_version().split(".")]


@dataclass(frozen=True)
class CompileRequest:
    assignment: Assignment
    overrides: dict[str, Any]
    """The caller's `compiler_options`."""


def read_compile_options(serialized: bytes) -> CompileRequest:
    options = xla_client.CompileOptions.ParseFromString(serialized)
    build, chips = (
        options.executable_build_options,
        range(options.num_replicas * options.num_partitions),
    )
    propagation = Propagation(
        tuple(build.allow_spmd_sharding_propagation_to_parameters),
        tuple(build.allow_spmd_sharding_propagation_to_output),
    )
    given = options.device_assignment
    assignment = Assignment(_assigned(given.serialize()) if given else tuple(chips), propagation)
    return CompileRequest(assignment, dict(options.env_option_overrides))


def _assigned(proto: bytes) -> tuple[int, ...]:
    """A DeviceAssignmentProto lists the devices of each partition's replicas."""
    packed = (b"".join(protobuf.fields(each, 1)) for each in protobuf.fields(proto, 3))
    return tuple(n for row in zip(*map(protobuf.numbers, packed), strict=True) for n in row)


def device_assignment(chips: Sequence[int], replicas: int) -> bytes:
    ids = np.reshape(chips, (replicas, -1))
    serialized: bytes = xla_client.DeviceAssignment.create(ids).serialize()
    return serialized


def load_module(
    source: str | bytes, device: Any, **xla_flags: object
) -> tuple[str, Callable[[Sequence[Array]], list[Array]]]:
    """The text of a module, and a function that runs it on one of JAX's devices."""
    options = compiler.get_compile_options(num_replicas=1, num_partitions=1)
    text, loaded = _load(source, [device], options, xla_flags)

    def run(arrays: Sequence[Array]) -> list[Array]:
        results = loaded.execute_sharded([jax.device_put(array, device) for array in arrays])
        return [np.asarray(part) for (part,) in results.disassemble_into_single_device_arrays()]

    return text, run


def load_partitioned(
    source: bytes, devices: Array
) -> tuple[str, Callable[[Sequence[Sequence[Array]]], list[list[Array]]]]:
    """As `load_module`, for what each of a grid of replicas and partitions runs, on its shards."""
    flat = list(devices.flat)
    options = compiler.get_compile_options(*devices.shape, device_assignment=devices)
    options.executable_build_options.use_shardy_partitioner = False
    done = {"xla_disable_hlo_passes": "sharding-propagation,spmd-partitioning"}
    text, loaded = _load(source, flat, options, done)
    each = jax.NamedSharding(jax.sharding.Mesh(flat, "devices"), jax.P())

    def put(shards: Sequence[Array]) -> Any:
        placed = list(map(jax.device_put, shards, flat))
        return jax.make_array_from_single_device_arrays(shards[0].shape, each, placed)

    def run(arguments: Sequence[Sequence[Array]]) -> list[list[Array]]:
        results = loaded.execute_sharded(list(map(put, arguments)))
        return [list(map(np.asarray, r)) for r in results.disassemble_into_single_device_arrays()]

    return text, run


def _load(
    source: str | bytes, devices: Sequence[Any], options: Any, xla_flags: Mapping[str, object]
) -> tuple[str, Any]:
    with mlir.make_ir_context(), ir.Location.unknown():
        try:
            if isinstance(source, bytes) and b"StableHLO_v" in source[:32]:
                module = stablehlo.deserialize_portable_artifact(ir.Context.current, source)
            else:
                module = ir.Module.parse(source)
        except ir.MLIRError as error:
            raise ValueError(str(error)) from None
        text = module.operation.get_asm(large_elements_limit=16)
        for target in re.findall(r"custom_call @(\S+?)\(", text):
            # A callback's attributes hold an address, which a file must not get to choose.
            if "callback" in target:
                raise ValueError(f"it calls {target}")
            if target.startswith("lapack_"):
                lapack._lapack.initialize()
        if devices[0].platform == "cpu":
            # With these fusions, a product with a broadcast operand can give garbage.
            xla_flags = {**xla_flags, "xla_cpu_experimental_ynn_fusion_type": ""}
        options.env_option_overrides = list(xla_flags.items())
        on = xla_client.DeviceList(tuple(devices))
        return text, devices[0].client.compile_and_load(module, on, options)


def innermost_lines() -> Any:
    """In this context, lowering gives an op only its own line, and not those of its callers."""
    return config.traceback_in_locations_limit(1)
