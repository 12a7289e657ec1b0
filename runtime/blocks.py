"""The block-float formats, in which each row of a face shares one exponent."""

import numpy as np

from ttc.runtime import layout
from ttc.runtime.layout import FACE, TILE, Array
from ttc.runtime.model import Tensor
from ttc.runtime.program import Pages

MAGNITUDE_BITS = {"bfloat8_b": 7, "bfloat4_b": 3}
_EXPONENTS = TILE * TILE // FACE
_TILES_AT_ONCE = 64


def encode(tiles: Array, format: str) -> Array:
    """The bytes of each tile, from its f32 values in face order. Rounds once, ties to even."""
    values, bits = tiles.reshape(-1, _EXPONENTS, FACE), MAGNITUDE_BITS[format]
    exponents = (values.view(np.uint32) >> 23 & 255).astype(np.int32)
    shared = exponents.max(axis=2, keepdims=True)
    significands = np.where(exponents > 0, values.view(np.uint32) & 0x7FFFFF | 0x800000, 0)
    # Bits that the alignment shifts out play no part in the rounding.
    aligned = significands >> np.minimum(shared - exponents, 31)
    magnitudes = np.minimum(np.rint(aligned / 2 ** (24 - bits)), 2**bits - 1).astype(np.uint8)
    codes = magnitudes | (np.signbit(values) & (magnitudes > 0)).astype(np.uint8) << bits
    codes = codes.reshape(len(values), -1)
    if bits == 3:
        codes = codes[:, ::2] | codes[:, 1::2] << 4
    return np.concatenate([shared[..., 0].astype(np.uint8), codes], axis=1)


def decode(tiles: Array, format: str) -> Array:
    bits = MAGNITUDE_BITS[format]
    shared, codes = tiles[:, :_EXPONENTS, None].astype(np.int32), tiles[:, _EXPONENTS:]
    if bits == 3:
        codes = np.stack([codes & 15, codes >> 4], axis=-1)
    codes = codes.reshape(-1, _EXPONENTS, FACE)
    with np.errstate(over="ignore"):
        values = np.ldexp((codes & 2**bits - 1).astype(np.float32), shared - 126 - bits)
    return np.asarray(np.where(codes >> bits, -values, values))


def pack(tensor: Tensor, data: Array, bits: int = 0) -> Pages:
    """A weight's pages in any format, from numbers. f32 is rounded to `bits`, if it has any."""
    if tensor.block_format:
        tiles = layout.to_pages(tensor, data).view(data.dtype)
        # Encoding takes 30 bytes an element, which for a large vocabulary would be gigabytes.
        parts = np.array_split(tiles, -(-len(tiles) // _TILES_AT_ONCE))
        encoded = [encode(part.astype(np.float32), tensor.block_format) for part in parts]
        return np.concatenate(encoded).view(np.uint32)
    if bits:
        fractions, exponents = np.frexp(data)
        with np.errstate(over="ignore"):
            rounded = np.ldexp(np.rint(fractions * 2**bits), exponents - bits)
        data = np.where(np.isfinite(rounded), rounded, data)
    if tensor.dtype == "bf16":
        return layout.to_pages(tensor, data.astype("bfloat16", copy=False).view(np.uint16))
    return layout.to_pages(tensor, data.astype(layout.HOST_TYPES[tensor.dtype], copy=False))


def to_pages(tensor: Tensor, array: Array) -> Pages:
    """As `layout.to_pages`, for a tensor in any format."""
    if not tensor.block_format:
        return layout.to_pages(tensor, array)
    is_bits = tensor.dtype == "bf16"
    return pack(tensor, (array.astype(np.uint32) << 16).view(np.float32) if is_bits else array)


def from_pages(tensor: Tensor, pages: Pages) -> Array:
    """As `layout.from_pages`, for a tensor in any format."""
    if tensor.block_format:
        tiles = np.ascontiguousarray(pages).view(np.uint8).reshape(-1, layout.page_bytes(tensor))
        pages = decode(tiles, tensor.block_format).view(np.uint32)
        pages = (pages >> 16).astype(np.uint16).view(np.uint32) if tensor.dtype == "bf16" else pages
    return layout.from_pages(tensor, pages)
