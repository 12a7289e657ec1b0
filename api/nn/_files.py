"""Keeping tensors in files."""

import os
from collections.abc import Callable
from enum import Enum
from pathlib import Path
from typing import Any

import numpy as np

from ttc.nn import _formats as formats
from ttc.nn._calls import checked
from ttc.nn._conversion import from_numpy, from_torch, to_device
from ttc.nn._device import Device
from ttc.nn._distributing import TensorToMesh, distribute_tensor
from ttc.nn._formats import DataType, Layout
from ttc.nn._memory import MemoryConfig
from ttc.nn._tensor import Tensor
from ttc.runtime import array_files, files
from ttc.runtime.errors import InvalidInputError

DumpTensorMode = Enum("DumpTensorMode", "DISTRIBUTED_GATHER LOCAL")
PathLike = str | os.PathLike[str]


@checked("cache_dump_mode")
def as_tensor(
    tensor: Any,
    dtype: DataType | None = None,
    *,
    layout: Layout | None = Layout.ROW_MAJOR,
    device: Device | None = None,
    memory_config: MemoryConfig | None = None,
    cache_file_name: PathLike | None = None,
    preprocess: Callable[[Any], Any] | None = None,
    mesh_mapper: TensorToMesh | None = None,
) -> Tensor:
    """From torch or NumPy. With `cache_file_name`, the converted tensor is kept for next time."""
    kind = f"dtype_{getattr(dtype, 'name', None)}_layout_{getattr(layout, 'name', None)}"
    path = None if cache_file_name is None else Path(f"{cache_file_name}_{kind}.npz")
    if path and path.exists():
        result = load_tensor(path)
    else:
        tensor = preprocess(tensor) if preprocess else tensor
        convert = from_torch if hasattr(tensor, "detach") else from_numpy
        result = convert(tensor, dtype, layout=layout)
        if path:
            dump_tensor(path, result)
    result = result if mesh_mapper is None else distribute_tensor(result, mesh_mapper)
    return result if device is None else to_device(result, device, memory_config)


@checked("mode")
def dump_tensor(file_name: PathLike, tensor: Tensor) -> None:
    """Write the tensor's own bytes, in an `.npz` whatever the file is called."""
    units, shape = tensor._contents(), np.array(tensor.shape, np.int64)
    try:
        Path(file_name).parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InvalidInputError(f"{file_name}: cannot write: {error.strerror}") from None
    with files.replacing(Path(file_name)) as file:
        np.savez(
            file, units=units, shape=shape, dtype=tensor.dtype.value, layout=tensor.layout.value
        )


@checked()
def load_tensor(file_name: PathLike, *, device: Device | None = None) -> Tensor:
    fields = array_files.read_named(Path(file_name))
    try:
        dtype, layout = DataType(str(fields["dtype"])), Layout(str(fields["layout"]))
        tensor = Tensor._blank(tuple(map(int, fields["shape"])), dtype, layout)
        tensor._units = units = fields["units"]
        expected = formats.units_shape(tensor.shape, dtype, layout)
        if units.shape != expected or units.dtype != np.uint8:
            raise ValueError
    except (KeyError, ValueError, TypeError):
        raise InvalidInputError(f"{file_name} was not written by ttc.nn.dump_tensor") from None
    return tensor if device is None else to_device(tensor, device)
