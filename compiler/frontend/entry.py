"""Builds the graph's `main` from the module's entry function."""

from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Region

from ttc.compiler.assignment import Assignment
from ttc.compiler.frontend import builder, data_parallel, mlir, ops, partition, reader, signature  # noqa: F401
from ttc.compiler.frontend.dtypes import BY_NAME, Array
from ttc.compiler.frontend.interpreter import Interpreter
from ttc.compiler.frontend.rules import read_types
from ttc.compiler.frontend.values import Value, nodes_of
from ttc.compiler.input_shapes import InputShapes
from ttc.dialects.syntax import attribute
from ttc.hardware.systems import SYSTEMS
from ttc.runtime import shards
from ttc.runtime.errors import NoBatchError, UnsupportedError
from ttc.runtime.model import Mesh, Parameter, TensorSpec


@dataclass(frozen=True)
class Imported:
    name: str
    module: ModuleOp
    """One function, `main`, of graph ops."""
    weights: dict[str, Array]
    """The data of each `graph.weight`, in the storage type."""
    arguments: tuple[TensorSpec, ...]
    results: tuple[TensorSpec, ...]
    source: bytes
    """The module as `mlir.portable` writes it, with static shapes and `main` as its entry."""
    mesh: Mesh | None = None
    """Still without programs."""
    sharded: frozenset[str] = frozenset()
    """The weights whose data has a first dimension of partitions."""
    parameters: Mapping[str, Parameter] = field(default_factory=dict)
    """Those that have no data yet."""


@dataclass(frozen=True)
class Placement:
    """Where a module is to run."""

    target: str = "p150"
    assignment: Assignment | None = None
    """Without one, a sharded module takes all of the target's chips, in order."""
    data_parallel: str | None = None
    bound: Callable[[Sequence[TensorSpec]], Container[int]] = lambda _: ()
    """Gives the positions of the arguments that will be weights."""


def translate(
    source: object,
    *,
    precision: str = "default",
    fidelity: str = "hifi4",
    input_shapes: InputShapes | None = None,
    entry: str | None = None,
    placement: Placement | None = None,
) -> Imported:
    given = reader.fetch(source)
    with mlir.new_context(), mlir.decoding(given.origin):
        module, names = signature.prepare(given, entry, input_shapes)
        arguments, results = _specs(module, names, given.origin)
        # Writing it takes several copies of the constants, so it comes before they are read.
        stored = mlir.portable(module)
        placement, local, mesh = placement or Placement(), module, None
        if SYSTEMS[placement.target].chips > 1:
            partition.count_partitions(module)
        is_plain = partition.device_counts(module) == (1, 1)
        if len(chips := _chips(module, placement, arguments, results, given.origin)) > 1:
            chosen = (not is_plain and placement.assignment) or Assignment(chips)
            cut = partition.partition(module, chosen.propagation, given.origin)
            ports = zip((*arguments, *results), cut.shapes, cut.shardings, strict=True)
            specs = tuple(replace(spec, shape=shape, sharding=how) for spec, shape, how in ports)
            arguments, results, local = specs[: len(arguments)], specs[len(arguments) :], cut.module
            mesh = Mesh(
                chips, (), mlir.portable(local), partition.device_counts(module)[0], is_plain
            )
        block, devices = Block(), partition.device_counts(module)
        on = {"devices": devices, "target": placement.target, "chips": chips}
        with builder.building(block, precision, fidelity, **on) as emitter:
            inputs = [_argument(shards.local(spec)) for spec in arguments]
            outputs = nodes_of(Interpreter(local, given.origin).translate("main", inputs))
            returned = [builder.use(node) for node in outputs]
        block.add_op(func.ReturnOp(*returned))
        main = func.FuncOp("main", (block.arg_types, [x.type for x in returned]), Region(block))
        owners = (spec for spec, x in zip(arguments, inputs, strict=True) for _ in x.parts)
        if donated := [position for position, spec in enumerate(owners) if spec.donated]:
            main.attributes["donated"] = attribute(donated)
        attributes = module.operation.attributes
        name = given.name or (attributes["sym_name"].value if "sym_name" in attributes else "main")
        weights, sharded = emitter.weights, frozenset(emitter.sharded)
        return Imported(name, ModuleOp([main]), weights, arguments, results, stored, mesh, sharded)


def _chips(
    module: Any,
    placement: Placement,
    arguments: Sequence[TensorSpec],
    results: Sequence[TensorSpec],
    origin: str,
) -> tuple[int, ...]:
    """Those of the module's devices. It is given shardings here, if it is to be data parallel."""
    replicas, partitions = partition.device_counts(module)
    needed, present = replicas * partitions, SYSTEMS[placement.target].chips
    if needed == 1 and placement.data_parallel and present > 1:
        weights = placement.bound(arguments)
        try:
            data_parallel.annotate(
                module, placement.data_parallel, present, arguments, results, weights
            )
        except NoBatchError as error:
            raise NoBatchError(f"{origin}: data_parallel: {error}") from None
        return tuple(range(present))
    chips = placement.assignment.chips if placement.assignment else tuple(range(present))
    if needed > 1 and (len(chips) != needed or max(chips) >= present):
        fitting = ", ".join(name for name, system in SYSTEMS.items() if system.chips == needed)
        raise UnsupportedError(
            f"{origin}: the module is sharded over {needed} devices, but {placement.target} has "
            f"{present} chip{'s' * (present > 1)}"
            + (f"; these targets have {needed}: {fitting}" if fitting else "")
        )
    return chips[:needed]


def _argument(spec: TensorSpec) -> Value:
    dtype = BY_NAME[spec.dtype]
    parts = (builder.argument(spec.shape, dtype.storage_type) for _ in range(dtype.parts))
    return Value(dtype, tuple(parts))


def _specs(module: Any, names: list[str], origin: str) -> tuple[tuple[TensorSpec, ...], ...]:
    """The arguments and the results. Each leaf of a tuple is one."""
    main, types = mlir.functions(module)["main"], signature.type_of(module)

    def leaves(name: str, mlir_type: Any, donated: bool = False) -> list[TensorSpec]:
        try:
            found = read_types(mlir_type)
        except UnsupportedError as error:
            raise UnsupportedError(f"{origin}: {name}: {error}") from None
        return [
            TensorSpec(f"{name}[{n}]" if len(found) > 1 else name, dtype.name, shape, donated)
            for n, (shape, dtype) in enumerate(found)
        ]

    arguments, results = [], []
    notes = mlir.notes(main, "arg_attrs", len(names))
    for name, mlir_type, note in zip(names, types.inputs, notes, strict=True):
        donor = "jax.buffer_donor" in note and note["jax.buffer_donor"].value
        arguments += leaves(name, mlir_type, donor or "tf.aliasing_output" in note)
    notes = mlir.notes(main, "res_attrs", len(types.results))
    for position, (mlir_type, note) in enumerate(zip(types.results, notes, strict=True)):
        name = note["jax.result_info"].value if "jax.result_info" in note else ""
        results += leaves(name or f"result{position}", mlir_type)
    return tuple(arguments), tuple(results)
