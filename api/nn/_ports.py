"""How a tensor is an argument or a result of a compiled model."""

import math
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp

from ttc.hardware.formats import TILE
from ttc.hardware.paging import Paging
from ttc.nn._formats import BLOCK_FLOATS, DataType, Layout
from ttc.nn._memory import DRAM_MEMORY_CONFIG, L1_MEMORY_CONFIG, BufferType
from ttc.nn._tensor import Tensor
from ttc.nn._tracing import Spec, array_type, computed_as
from ttc.runtime import layout, model


def _padded(shape: tuple[int, ...]) -> tuple[int, ...]:
    return *shape[:-2], *(size + -size % TILE for size in shape[-2:])


@dataclass(frozen=True)
class Port:
    spec: Spec
    paging: Paging | None = None
    """Given if the model should take the tensor where it is, and not as tiles in DRAM."""

    @staticmethod
    def of(tensor: Tensor) -> "Port":
        spec, stored = Spec.of(tensor), tensor._stored
        # Kernels count the bytes of rows in 32 bits.
        is_small = stored.pages * stored.page_bytes < 2**31
        is_paged = not stored.in_dram if spec.layout is Layout.TILE else is_small
        return Port(spec, stored.paging if is_paged else None)

    @property
    def is_flat(self) -> bool:
        """Rows are a vector to the compiler, which the function reshapes."""
        return self.spec.layout is Layout.ROW_MAJOR and self.paging is not None

    @property
    def shape(self) -> tuple[int, ...]:
        """One that the compiler lays out as TT-NN does the tensor."""
        shape = self.spec.shape
        *batch, rows, columns = (1, 1, *shape)
        if self.is_flat:
            return (math.prod(shape),)
        if min(rows, columns) > 1 and layout.default_layout(shape) == "tiled":
            return shape
        return _padded((*batch[2:], rows, columns))

    @property
    def type(self) -> jax.ShapeDtypeStruct:
        """The compiler's only 16-bit type carries uint16 too."""
        dtype = DataType.BFLOAT16 if self.spec.dtype is DataType.UINT16 else self.spec.dtype
        return jax.ShapeDtypeStruct(self.shape, array_type(dtype))

    @property
    def place(self) -> str:
        spec = self.spec
        if spec.dtype in BLOCK_FLOATS:
            return spec.dtype.value
        return "l1" if spec.config == L1_MEMORY_CONFIG and spec.layout is Layout.TILE else "dram"

    def unpacked(self, array: Any) -> Any:
        shape = self.spec.shape
        *_, rows, columns = (1, 1, *shape)
        if array.shape != shape:
            array = (array if self.is_flat else array[..., :rows, :columns]).reshape(shape)
        return jax.lax.bitcast_convert_type(array, array_type(self.spec.dtype))

    def packed(self, array: Any) -> Any:
        array = jax.lax.bitcast_convert_type(array, self.type.dtype)
        # Padding shares its exponent with real values, so in a block format it must be zero.
        is_block = self.spec.dtype in BLOCK_FLOATS
        if self.is_flat or (self.shape == self.spec.shape and not is_block):
            return array.reshape(self.shape)
        array = jnp.atleast_2d(array)
        shape = _padded(array.shape)
        if not is_block:
            pairs = zip(array.shape, shape, strict=True)
            array = jnp.broadcast_to(array, [full if size == 1 else size for size, full in pairs])
        widths = [(0, full - size) for size, full in zip(array.shape, shape, strict=True)]
        return jnp.pad(array, widths) if array.shape != shape else array

    def as_model_has_it(self, tensor: model.Tensor) -> Spec:
        spec = self.spec
        if tensor.paging:
            return spec
        dtype = spec.dtype if tensor.block_format else computed_as(spec.dtype)
        config = L1_MEMORY_CONFIG if tensor.l1_grid else DRAM_MEMORY_CONFIG
        if spec.config.buffer_type is config.buffer_type is BufferType.DRAM:
            config = spec.config if spec.layout is Layout.TILE else config
        return replace(spec, dtype=dtype, layout=Layout.TILE, config=config)
