"""Reads a model, and takes its weights out of it."""

import math
import os
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx
from onnx import external_data_helper, helper, numpy_helper

from ttc.compiler.frontend.rules import MAX_ELEMENTS
from ttc.onnx import graphs
from ttc.runtime.errors import InvalidInputError, UnsupportedError
from ttc.runtime.files import refuse_pointer
from ttc.runtime.layout import Array

_LARGE_CONSTANT = 1024
_NEVER_WEIGHTS = onnx.TensorProto.INT64, onnx.TensorProto.BOOL, onnx.TensorProto.STRING


def read(source: object) -> tuple[onnx.ModelProto, dict[str, Array]]:
    """A model that needs no other file, and whose last inputs are the weights."""
    model, path = onnx.ModelProto(), source if isinstance(source, Path) else None
    if isinstance(source, onnx.ModelProto):
        model.CopyFrom(source)
    else:
        model.ParseFromString(path.read_bytes() if path else bytes(source))  # type: ignore[call-overload]
    if not model.graph.output or not model.opset_import:
        raise ValueError("it has no outputs" if model.opset_import else "it names no opset")
    if model.training_info:
        raise UnsupportedError("ttc does not run its training_info")
    for graph in _graphs(model):
        if isinstance(graph, onnx.GraphProto):
            graph.initializer.extend(_dense(each, path) for each in graph.sparse_initializer)
            del graph.sparse_initializer[:]
    stored = set(graphs.names(model.graph.initializer))
    inputs = [port for port in model.graph.input if port.name not in stored]
    del model.graph.input[:]
    model.graph.input.extend(inputs)
    weights = {}
    for name, tensor in _taken(model):
        weights[name] = _array(tensor, path)
        model.graph.input.append(helper.make_tensor_value_info(name, tensor.data_type, tensor.dims))
    for tensor in _tensors(model):
        if external_data_helper.uses_external_data(tensor):
            external_data_helper.load_external_data_for_tensor(tensor, _folder(tensor, path))
    # A message holds on to the memory of what was deleted from it.
    return onnx.load_from_string(model.SerializeToString()), weights


def _graphs(model: onnx.ModelProto) -> Iterator[graphs.Graph]:
    return (graph for root in (model.graph, *model.functions) for graph in graphs.nested(root))


def _tensors(model: onnx.ModelProto) -> Iterator[onnx.TensorProto]:
    for graph in _graphs(model):
        yield from getattr(graph, "initializer", ())
        for attribute in (each for node in graph.node for each in node.attribute):
            sparse = attribute.sparse_tensor
            yield from (attribute.t, *attribute.tensors, sparse.values, sparse.indices)


def _taken(model: onnx.ModelProto) -> Iterator[tuple[str, onnx.TensorProto]]:
    """Removes the weights. Scalars, and whatever may decide a shape, stay as constants."""
    demands = graphs.Demands(graphs.functions_of(model)).of(model.graph, graphs.opsets_of(model))
    every = [each for each in graphs.nested(model.graph) if isinstance(each, onnx.GraphProto)]
    counts = Counter(name for graph in every for name in graphs.defined(graph))
    used = {name for graph in every for node in graph.node for name in node.input}
    used |= {name for graph in every for name in graphs.names(graph.output)}

    def is_weight(name: str, tensor: onnx.TensorProto, least: int) -> bool:
        is_data = math.prod(tensor.dims) >= least and tensor.data_type not in _NEVER_WEIGHTS
        return is_data and name not in demands and counts[name] == 1

    for graph in every:
        for n, tensor in reversed(list(enumerate(graph.initializer))):
            if tensor.name not in used:
                del graph.initializer[n]
        tensors = [n for n, x in enumerate(graph.initializer) if is_weight(x.name, x, 2)]
        nodes = [
            n
            for n, node in enumerate(graph.node)
            if graphs.op_of(node) == "Constant" and len(node.attribute) == len(node.output) == 1
            if is_weight(node.output[0], node.attribute[0].t, _LARGE_CONSTANT)
        ]
        yield from ((graph.initializer[n].name, graph.initializer[n]) for n in tensors)
        yield from ((graph.node[n].output[0], graph.node[n].attribute[0].t) for n in nodes)
        for n in reversed(tensors):
            del graph.initializer[n]
        for n in reversed(nodes):
            del graph.node[n]


def _array(tensor: onnx.TensorProto, path: Path | None) -> Array:
    is_external = external_data_helper.uses_external_data(tensor)
    try:
        return np.asarray(
            numpy_helper.to_array(tensor, _folder(tensor, path) if is_external else "")
        )
    except (ValueError, TypeError, KeyError) as error:
        raise ValueError(f"the tensor {tensor.name}: {error}") from None


def _dense(sparse: onnx.SparseTensorProto, path: Path | None) -> onnx.TensorProto:
    array = scattered(_array(sparse.values, path), _array(sparse.indices, path), list(sparse.dims))
    return numpy_helper.from_array(array, sparse.values.name)


def scattered(values: Array, indices: Array, shape: list[int]) -> Array:
    """A sparse tensor's indices are flat, or a row of coordinates for each value."""
    if math.prod(shape) > MAX_ELEMENTS:
        raise UnsupportedError(
            f"a sparse tensor of {shape} has more than {MAX_ELEMENTS:,} elements"
        )
    array = np.zeros(shape, values.dtype)
    array[np.unravel_index(indices, shape) if indices.ndim == 1 else tuple(indices.T)] = values
    return array


def _folder(tensor: onnx.TensorProto, path: Path | None) -> str:
    """Where a tensor's external data really lies. Its location becomes the name of that file.

    Hugging Face's cache links both a model and its data into one other folder, so the folder
    in which the model really lies is its own too.
    """
    entries = [entry for entry in tensor.external_data if entry.key == "location"]
    if len(entries) != 1:
        raise ValueError(f"its external data has {len(entries)} locations")
    location = entries[0].value
    place = f"the data of {tensor.name} is in {location}"
    if path is None:
        raise InvalidInputError(f"{place}: give the model's path, or load it with that data")
    file = Path(os.path.realpath(path.parent / location))
    folders = path.parent.resolve(), path.resolve().parent
    is_plain = not os.path.isabs(location) and ".." not in Path(location).parts
    if not is_plain or not any(map(file.is_relative_to, folders)):
        raise InvalidInputError(f"{place}, which is outside the model's folder")
    if not file.is_file():
        raise InvalidInputError(f"{place}, and there is no such file beside the model")
    refuse_pointer(file)
    entries[0].value = file.name
    return str(file.parent)
