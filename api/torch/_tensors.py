"""PyTorch's tensors, and the copies of them that stay on the card."""

import weakref
import zlib
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.utils.weak import WeakIdKeyDictionary

from ttc.runtime.errors import InvalidInputError
from ttc.runtime.layout import Array
from ttc.runtime.loaded import OnCard
from ttc.runtime.parameters import Store
from ttc.torch._rules.registry import dtype_name

STORE = Store()
"""Shared by all graphs, so that those of one model hold its packed weights once."""
_copies: Any = WeakIdKeyDictionary()


def to_numpy(tensor: Any) -> Array:
    if tensor.device.type != "cpu" or tensor.layout != torch.strided:
        kind = f"{tensor.layout} on {tensor.device}"
        raise InvalidInputError(f"tensors must be dense and on the CPU, not {kind}")
    flat = tensor.detach().resolve_conj().resolve_neg().reshape(-1)
    raw = flat.clone(memory_format=torch.contiguous_format) if flat.stride(0) != 1 else flat
    array: Array = raw.view(torch.uint8).numpy().view(dtype_name(tensor.dtype))
    return array.reshape(tuple(tensor.shape))


def to_torch(array: Array, like: Any) -> Any:
    """With the strides of PyTorch's own result, on which later views may count."""
    result = torch.empty_like(torch.empty_strided(like.shape, like.stride()), dtype=like.dtype)
    if array.size:
        raw = torch.from_numpy(np.array(array, dtype_name(like.dtype)).reshape(-1).view(np.uint8))
        result.copy_(raw.view(like.dtype).reshape(like.shape))
    return result


@dataclass
class Parameter:
    """What the store reads a tensor through. It holds the data only meanwhile."""

    shape: tuple[int, ...]
    array: Any = None

    def __getitem__(self, window: tuple[slice, ...], /) -> Any:
        return self.array[window]


class Copy:
    """What the card holds of one value of a tensor."""

    def __init__(self, shape: tuple[int, ...], checksum: int) -> None:
        self.checksum, self.parameter = checksum, Parameter(shape)
        self.buffers: dict[Hashable, OnCard] = {}
        """By how they are stored."""
        weakref.finalize(self, STORE.forget, self.parameter).atexit = False


def copy_of(tensor: Any, array: Array) -> Copy:
    """It lasts until the tensor changes or is freed."""
    # A write through `.data` or NumPy leaves no other trace.
    checksum = zlib.crc32(array.reshape(-1).view(np.uint8).data)
    views = _copies.setdefault(tensor.untyped_storage(), {})
    view = tensor.dtype, tensor.shape, tensor.stride(), tensor.storage_offset()
    if view not in views or views[view].checksum != checksum:
        # Slices of a data set would otherwise pile up on the card.
        for other in [each for each, copy in views.items() if copy.buffers]:
            del views[other]
        views[view] = Copy(array.shape, checksum)
    copy: Copy = views[view]
    return copy
