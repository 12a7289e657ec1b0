"""Converts an `ExportedProgram`, or the `.pt2` file of one."""

import io
import warnings
import zipfile
from collections import OrderedDict
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from unittest import mock

import jax
import sympy
import torch
from torch._export.serde import serialize
from torch.export.graph_signature import InputKind, OutputKind
from torch.export.pt2_archive import _package
from torch.fx import Node
from torch.utils import _pytree

from ttc.compiler.input_shapes import UNNAMED, InputShapes, Shape, applied, static
from ttc.runtime.errors import InvalidInputError, UnsupportedError
from ttc.sources import Converted
from ttc.torch._interpreter import Graph, Interpreter, lower, type_of
from ttc.torch._tensors import to_numpy
from ttc.torch._tracing import specialised, traced


def _check(archive: zipfile.ZipFile) -> None:
    names = archive.namelist()
    if any("/data/aotinductor/" in f"/{name}" for name in names):
        raise UnsupportedError("it holds AOTInductor's machine code: use torch.export.save")
    if "serialized_exported_program.json" in names:
        raise UnsupportedError("it has PyTorch's earlier format: load it, and save it again")
    # PyTorch's reader ignores the checksums.
    if damaged := archive.testzip():
        raise ValueError(f"the checksum of {damaged} is wrong")


def _load(source: Path | bytes) -> Any:
    """Only the graph and its tensors. The classes around its inputs and outputs may be absent."""
    with (
        open(source, "rb") if isinstance(source, Path) else io.BytesIO(source) as file,
        mock.patch.object(serialize, "treespec_loads", lambda _: _pytree.tree_structure(())),
        mock.patch.object(
            serialize, "deserialize_torch_artifact", lambda x: x if isinstance(x, dict) else {}
        ),
        # One that was exported on a GPU needs none.
        mock.patch.object(serialize, "deserialize_device", lambda _: torch.device("cpu")),
        mock.patch.object(_package, "deserialize_device", lambda _: torch.device("cpu")),
        warnings.catch_warnings(action="ignore"),
    ):
        try:
            _check(zipfile.ZipFile(file))
            file.seek(0)
            programs = _package.load_pt2(file).exported_programs
        except UnsupportedError:
            raise
        except Exception as error:  # PyTorch's errors share no base.
            why = str(error).strip().partition("\n")[0]
            raise InvalidInputError(f"damaged, or not from torch.export.save: {why}") from None
    if len(programs) != 1:
        raise InvalidInputError(f"it holds {len(programs)} exported programs, not one")
    return next(iter(programs.values()))


def _shapes(
    exported: Any, inputs: Mapping[str, Any], given: InputShapes | None
) -> dict[str, Shape]:
    """Of each of the `inputs`, within what the program was exported for.

    Its dimensions are expressions of symbols, and have lost the names that the user gave them.
    """
    names = list(inputs)
    declared = [[sympy.sympify(n) for n in x.shape] for x in inputs.values()]

    def known(values: Mapping[Any, Any]) -> list[tuple[int | str, ...]]:
        shapes = ([size.subs(values) for size in shape] for shape in declared)
        return [tuple(int(n) if n.is_Integer else UNNAMED for n in shape) for shape in shapes]

    equations = [
        size - wanted
        for shape, asked in zip(declared, applied(names, known({}), given), strict=True)
        for size, wanted in zip(shape, asked or (), strict=True)
        if wanted != UNNAMED and size.free_symbols
    ]
    solutions = sympy.solve(equations, dict=True) if equations else [{}]
    ranges = exported.range_constraints
    if not solutions or any(size not in ranges.get(n, [size]) for n, size in solutions[0].items()):
        shapes = ", ".join(f"{name}{shape}" for name, shape in zip(names, declared, strict=True))
        limits = "".join(f", {r.lower} <= {n} <= {r.upper}" for n, r in ranges.items())
        raise InvalidInputError(f"the input shapes do not fit {shapes}{limits}")
    return dict(zip(names, static(names, known(solutions[0])), strict=True))


def convert(source: Any, input_shapes: InputShapes | None) -> Converted:
    """A tensor that the program writes to is an argument, and its new value one more result."""
    exported = _load(source) if isinstance(source, Path | bytes) else source
    specs, state = exported.graph_signature.input_specs, exported.state_dict | exported.constants
    likes = [node.meta.get("val") for node in exported.graph.find_nodes(op="placeholder")]
    numbers = {n: like for n, like in enumerate(likes) if not torch.is_tensor(like)}
    for n, like in numbers.items():
        if not isinstance(like, int | float | str | None):
            raise UnsupportedError(
                f"the input {specs[n].arg.name} is neither a tensor nor a constant"
            )
    # A buffer `mask` beside an input `mask` goes by the graph's name for it, `b_mask`.
    taken = {spec.arg.name for spec in specs if spec.kind == InputKind.USER_INPUT}
    renamed = {spec.target: spec.arg.name for spec in specs if spec.target in taken}
    ports = {
        renamed.get(spec.target, spec.target) or spec.arg.name: (spec, likes[n])
        for n, spec in enumerate(specs)
        if n not in numbers
    }
    inputs = {
        name: like for name, (spec, like) in ports.items() if spec.kind == InputKind.USER_INPUT
    }
    shapes, names, graphs = _shapes(exported, inputs, input_shapes), list(ports), []
    tensors = [
        torch.empty(shapes[name], dtype=inputs[name].dtype)
        if name in inputs
        else state[ports[name][0].target].detach()
        for name in names
    ]

    def keep(module: Any) -> Any:
        graphs.append(Graph(module))
        return graphs.append

    with torch.no_grad():
        traced(specialised(exported.graph_module, numbers), tensors, keep, keep, keep)
    [graph] = graphs
    outputs = exported.graph_signature.output_specs
    targets = [
        s.target if s.kind == OutputKind.USER_INPUT_MUTATION else renamed.get(s.target, s.target)
        for s in outputs
    ]
    written = {*graph.writes, *(names.index(target) for target in targets if target in names)}
    fixed = {n for n, name in enumerate(names) if name not in inputs and n not in written}
    # Integers stay inside, where their values show what fits 32 bits.
    inside = {n for n in fixed if tensors[n].dtype == torch.int64}
    widths = graph.ranges.widths({graph.arguments[n]: tensors[n] for n in inside})
    passed = [n for n in range(len(names)) if n not in inside]

    def forward(model: Any) -> Any:
        types = (type_of(x.meta["val"], x in widths.wide) for x in graph.arguments)
        given = [
            jax.numpy.asarray(to_numpy(tensors[n]), kind.dtype) if n in inside else model[names[n]]
            for n, kind in enumerate(types)
        ]
        results = zip(Interpreter(graph, widths).results(*given), graph.results, strict=True)
        return [x.astype(type_of(node.meta["val"], True).dtype) for x, node in results]

    types = OrderedDict((names[n], type_of(tensors[n], True)) for n in passed)
    lowered = lower(forward, types)
    results = [
        spec.arg.name if spec.kind == OutputKind.USER_OUTPUT else target
        for spec, target, node in zip(outputs, targets, graph.outputs, strict=True)
        if isinstance(node, Node)
    ]
    weights = {own: to_numpy(tensors[n]) for own, n in enumerate(passed) if n in fixed}
    return Converted(lowered, list(types), [*results, *(names[n] for n in graph.writes)], weights)
