"""Turns a sharded module into the module that each partition runs, by XLA's SPMD partitioner."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxlib.mlir import ir

from ttc.compiler.assignment import Propagation
from ttc.compiler.frontend import hlo, mlir, partitioner, partitioner_faults
from ttc.compiler.frontend.partitioner import Request
from ttc.compiler.frontend.rules import read_types
from ttc.dialects.graph import Shape
from ttc.runtime.errors import InvalidInputError
from ttc.runtime.model import Sharding

_PARTITIONS = "mhlo.num_partitions"
_PER_DEVICE = re.compile(
    r"stablehlo\.(all_(gather|reduce|to_all)|reduce_scatter|collective_\w+|(partition|replica)_id)"
    r"|mhlo\.spmd_output_sharding"
)
_MANUAL = re.compile(r"manual_computation|SPMDFullToShardShape|xla\.sdy\.GlobalToLocalShape")


@dataclass(frozen=True)
class Partitioned:
    module: Any
    """With each partition's shapes, and explicit collectives."""
    shapes: list[Shape]
    """Of the whole arguments, then of the whole results. Each leaf of a tuple is one."""
    shardings: list[Sharding]


def device_counts(module: Any) -> tuple[int, int]:
    """Its replicas and its partitions."""
    attributes = module.operation.attributes
    replicas, partitions = (
        max(int(getattr(attributes[key], "value", 1)), 1) if key in attributes else 1
        for key in ("mhlo.num_replicas", _PARTITIONS)
    )
    return replicas, partitions


def count_partitions(module: Any) -> None:
    """A module that does not say how many it has gets as many as its mesh."""
    attributes, sizes = module.operation.attributes, _mesh_sizes(module).values()
    if _PARTITIONS not in attributes and sizes:
        attributes[_PARTITIONS] = ir.Attribute.parse(f"{max(sizes)} : i64")


def _mesh_sizes(module: Any) -> dict[str, int]:
    ops = (op.operation for op in module.body.operations)
    return {
        op.attributes["sym_name"].value: math.prod(
            map(int, re.findall(r'"=(\d+)', str(op.attributes["mesh"])))
        )
        for op in ops
        if op.name == "sdy.mesh"
    }


def _text(module: Any) -> str:
    return str(module.operation.get_asm(large_elements_limit=1, large_resource_limit=1))


def is_per_device(module: Any) -> bool:
    """Whether some of it is written for one device among others."""
    return bool(_PER_DEVICE.search(_text(module)))


def partition(module: Any, propagation: Propagation, origin: str) -> Partitioned:
    replicas, partitions = device_counts(module)
    text, shapes = _text(module), _shapes(module)
    is_local = is_per_device(module) and not _MANUAL.search(text)
    if partitions == 1 or is_local:
        whole = [Sharding(shape, ((0,) * len(shape),)) for shape in shapes]
        return _stacked(Partitioned(module, shapes, whole), replicas * partitions)
    uses_shardy = "sdy." in text or "mhlo.sharding" not in text
    for name, size in _mesh_sizes(module).items():
        if size not in (1, partitions):
            raise InvalidInputError(
                f"{origin}: the mesh {name} has {size} devices, but the module has {partitions}"
            )
    partitioner_faults.avoid(module)
    arguments, results = map(tuple, _open_ports(module))
    propagation = Propagation(propagation.arguments or arguments, propagation.results or results)
    settings = replicas, partitions, propagation, uses_shardy
    annotated, proto = partitioner.run(Request(mlir.bytecode(module), *settings), origin)
    if "stablehlo.pad" in text and partitioner_faults.splits_interior_padding(annotated):
        partitioner_faults.pad_only_edges(module)
        annotated, proto = partitioner.run(Request(mlir.bytecode(module), *settings), origin)
    if "convolution" in text and partitioner_faults.sums_replicas(annotated):
        mesh = next((n for n, size in _mesh_sizes(module).items() if size > 1), None)
        partitioner_faults.replicate_kernels(module, mesh)
        _, proto = partitioner.run(Request(mlir.bytecode(module), *settings), origin)
    local = hlo.from_proto(proto, origin)
    partitioner_faults.restore(local)
    shardings = [
        _sharding(given, shard, partitions)
        for given, shard in zip(_shardings(proto, local), _shapes(local), strict=True)
    ]
    result = Partitioned(local, shapes, shardings)
    return _stacked(result, replicas) if replicas > 1 else result


def _shapes(module: Any) -> list[Shape]:
    types = mlir.functions(module)["main"].attributes["function_type"].value
    return [shape for each in (*types.inputs, *types.results) for shape, _ in read_types(each)]


def _stacked(each: Partitioned, count: int) -> Partitioned:
    """The arrays of `count` independent devices lie along a new first dimension, as in `pmap`."""
    shardings = [
        Sharding(old.shape, tuple((n, *start) for n in range(count) for start in old.starts))
        for old in each.shardings
    ]
    return Partitioned(each.module, [(count, *shape) for shape in each.shapes], shardings)


def _open_ports(module: Any) -> Iterator[list[bool]]:
    main = mlir.functions(module)["main"]
    types = main.attributes["function_type"].value
    for key, ports in (("arg_attrs", types.inputs), ("res_attrs", types.results)):
        notes = map(str, mlir.notes(main, key, len(ports)))
        yield [".sharding" not in note or "?" in note for note in notes] or [False]


def _shardings(proto: bytes, local: Any) -> list[Any]:
    """XLA's, of each argument and then of each result."""
    from jaxlib import xla_client

    def leaves(given: Any) -> list[Any]:
        sharding = xla_client.HloSharding.from_proto(given)
        return list(sharding.tuple_elements()) if given.type == given.Type.TUPLE else [sharding]

    module = xla_client.hlo.HloModule.from_serialized_hlo_module_proto(proto)
    types = mlir.functions(local)["main"].attributes["function_type"].value
    found = []
    outputs = [module.spmd_output_sharding] if module.spmd_output_sharding else []
    for given, ports in (
        (module.spmd_parameters_shardings, types.inputs),
        (outputs, types.results),
    ):
        own = [leaf for each in given or () for leaf in leaves(each)]
        count = sum(len(read_types(each)) for each in ports)
        found += own if len(own) == count else [xla_client.HloSharding.replicate()] * count
    return found


def _sharding(given: Any, shard: Shape, partitions: int) -> Sharding:
    starts = [(0,) * len(shard)] * partitions
    if given.is_tiled():
        tiles = np.ndindex(*given.tile_assignment_dimensions())
        for device, tile in zip(given.tile_assignment_devices(), tiles, strict=True):
            starts[device] = tuple(n * size for n, size in zip(tile, shard, strict=False))
    return Sharding(shard, tuple(starts))
