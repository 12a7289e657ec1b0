"""Shards a module that has no shardings along its batch. XLA's propagation does the rest."""

from collections.abc import Container, Sequence
from typing import Any

from jaxlib.mlir import ir

from ttc.compiler.frontend import mlir, partition
from ttc.runtime.errors import NoBatchError
from ttc.runtime.model import TensorSpec
from ttc.runtime.naming import Finder, listed

AUTO = "auto"
_MESH = "ttc_data_parallel"


def annotate(
    module: Any,
    chosen: str,
    chips: int,
    arguments: Sequence[TensorSpec],
    results: Sequence[TensorSpec],
    weights: Container[int],
) -> None:
    """`chosen` is `AUTO`, or the names of arguments, with commas between them."""
    main = mlir.functions(module)["main"]
    types = main.attributes["function_type"].value
    if (len(types.inputs), len(types.results)) != (len(arguments), len(results)):
        raise NoBatchError("it cannot split tuples")
    if partition.is_per_device(module):
        raise NoBatchError("the module has collectives of its own")
    free = [n for n, spec in enumerate(arguments) if spec.shape and n not in weights]
    outputs = [n for n, spec in enumerate(results) if spec.shape]
    # Results of one first size are a batch. Otherwise they are state, as of a training step.
    sizes = {results[n].shape[0] for n in outputs}
    if chosen != AUTO:
        inputs, outputs = _named(chosen, arguments), []
    elif len(sizes) == 1 and any(arguments[n].shape[0] in sizes for n in free):
        inputs = []
    else:
        inputs, outputs = free[-1:], []
    if not (inputs or outputs):
        raise NoBatchError("no argument has a batch")
    for spec in (*(arguments[n] for n in inputs), *(results[n] for n in outputs)):
        if not spec.shape or spec.shape[0] % chips:
            raise NoBatchError(
                f"{spec.name} is {spec.type}, whose batch does not divide among {chips} chips"
            )
    with ir.InsertionPoint.at_block_begin(module.body), main.location:
        mesh = ir.Attribute.parse(f'#sdy.mesh<["batch"={chips}]>')
        ir.Operation.create(
            "sdy.mesh", attributes={"sym_name": ir.StringAttr.get(_MESH), "mesh": mesh}
        )
    module.operation.attributes["mhlo.num_partitions"] = ir.Attribute.parse(f"{chips} : i32")
    whole = [n for n in range(len(arguments)) if n in weights]
    _mark(main, "arg_attrs", arguments, dict.fromkeys(whole, False) | dict.fromkeys(inputs, True))
    _mark(main, "res_attrs", results, dict.fromkeys(outputs, True))


def _named(chosen: str, arguments: Sequence[TensorSpec]) -> list[int]:
    names = [spec.name for spec in arguments]
    finder, found = Finder(names), []
    for key in map(str.strip, chosen.split(",")):
        if not (positions := finder.positions(key)):
            raise NoBatchError(f"there is no argument {key!r}: {listed(names)}")
        found += positions
    return found


def _mark(main: Any, key: str, ports: Sequence[TensorSpec], is_split: dict[int, bool]) -> None:
    """The other ports are left open."""
    notes = []
    for n, old in enumerate(mlir.notes(main, key, len(ports))):
        note = {entry.name: entry.attr for entry in old if not entry.name.endswith(".sharding")}
        if n in is_split:
            dims = (
                '{"batch"}' if is_split[n] and not d else "{}" for d in range(len(ports[n].shape))
            )
            note["sdy.sharding"] = ir.Attribute.parse(
                f"#sdy.sharding<@{_MESH}, [{', '.join(dims)}]>"
            )
        notes.append(ir.DictAttr.get(note))
    main.attributes[key] = ir.ArrayAttr.get(notes)
