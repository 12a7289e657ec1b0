"""Arrays as the caller has them, and the wider tensors that carry them on the card.

Widening and narrowing keep every bit, NaN payloads included. An export may run without ml_dtypes:
values of its types are then float32 or int32 on the host too.
"""

import re
import warnings
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from ttc.runtime.errors import InvalidInputError
from ttc.runtime.layout import HOST_TYPES, Array
from ttc.runtime.model import TensorSpec

try:
    import ml_dtypes
except ImportError:
    ml_dtypes = None

_STORAGE_TYPES = {
    "token": (),
    "bool": ("i1",),
    "int64": ("i64",),
    "uint64": ("ui64",),
    "bfloat16": ("bf16",),
    "float16": ("f32",),
    "float32": ("f32",),
    "float64": ("f64",),
    "complex64": ("f32", "f32"),
    "complex128": ("f64", "f64"),
}
_SMALL_INT = re.compile(r"(u?)int(1|2|4|8|16|32)")
_SMALL_FLOAT = re.compile(r"float[468]_e\dm\d\w*")


@cache
def storage_types(dtype: str) -> tuple[str, ...]:
    """The element types of the tensors that hold a value of `dtype`."""
    if dtype in _STORAGE_TYPES:
        return _STORAGE_TYPES[dtype]
    if match := _SMALL_INT.fullmatch(dtype):
        return ("ui32",) if match[1] else ("i32",)
    if _SMALL_FLOAT.fullmatch(dtype):
        return ("f32",)
    raise InvalidInputError(f"{dtype!r} is not an element type")


@cache
def host_type(dtype: str) -> np.dtype[Any]:
    try:
        return np.dtype(dtype)
    except TypeError:
        return plain_type(dtype)


def plain_type(dtype: str) -> np.dtype[Any]:
    """The narrowest type of NumPy's own that holds every value of `dtype`."""
    if dtype == "bfloat16" or _SMALL_FLOAT.fullmatch(dtype):
        return np.dtype(np.float32)
    match = _SMALL_INT.fullmatch(dtype)
    return np.dtype(f"{match[1]}int8" if match and int(match[2]) < 8 else dtype)


def passed(specs: Sequence[TensorSpec]) -> tuple[TensorSpec, ...]:
    """Those that have an array: tokens are neither passed nor returned."""
    return tuple(spec for spec in specs if spec.dtype != "token")


def accept(specs: Sequence[TensorSpec], arrays: Sequence[object]) -> list[Array]:
    """Check the caller's arrays, and give each its spec's own type."""
    specs = passed(specs)
    if len(arrays) != len(specs):
        types = f" ({', '.join(spec.type for spec in specs)})" if 0 < len(specs) < 9 else ""
        count = f"{len(specs)} argument{'' if len(specs) == 1 else 's'}"
        raise InvalidInputError(f"the model takes {count}{types}, but got {len(arrays)}")
    return [
        _accept(f"argument {position} ({spec.name})", spec, array)
        for position, (spec, array) in enumerate(zip(specs, arrays, strict=True))
    ]


def as_array(place: str, given: object) -> Array:
    """JAX refuses for an array that was donated, and torch for bf16 or a tensor with gradients."""
    try:
        return np.asarray(given)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InvalidInputError(f"{place} is not an array that NumPy can read: {error}") from None


def _accept(place: str, spec: TensorSpec, given: object) -> Array:
    array = as_array(place, given)
    if not array.dtype.isnative:
        array = array.astype(array.dtype.newbyteorder("="))
    wanted, plain = host_type(spec.dtype), plain_type(spec.dtype)
    wrong = f"{place} must be {spec.type}, but is {array.dtype.name}{list(array.shape)}"
    if array.shape != spec.shape:
        raise InvalidInputError(wrong)
    if array.dtype == wanted:
        return array
    # NumPy's files store the types of ml_dtypes as bare bytes.
    if array.dtype.type is np.void and array.dtype.names is None and plain.name != spec.dtype:
        if spec.dtype == "bfloat16" and array.itemsize == 2:
            return narrow(spec.dtype, [array.view(np.uint16)])
        if wanted != plain and array.itemsize == wanted.itemsize:
            return array.view(wanted)
    is_default = plain.kind in {"float64": "fc", "complex128": "c", "int64": "iu"}.get(
        array.dtype.name, ""
    )
    if not is_default and array.dtype != plain:
        raise InvalidInputError(wrong)
    if plain.kind in "iu" and array.size:
        low, high = _span(spec)
        for value in (int(array.min()), int(array.max())):
            if not low <= value < high:
                raise InvalidInputError(f"{place} holds {value}, which does not fit {spec.dtype}")
    if is_default and not isinstance(given, int | float | complex):
        warnings.warn(f"{place} was converted from {array.dtype} to {spec.dtype}", stacklevel=2)
    with np.errstate(over="ignore", invalid="ignore"):
        return array.astype(wanted)


def random_arrays(specs: Sequence[TensorSpec], seed: int) -> list[Array]:
    """Normal floats, and integers small enough to serve as indices."""
    generator = np.random.default_rng(seed)
    arrays = []
    for spec in passed(specs):
        kind = plain_type(spec.dtype).kind
        values: Array
        if kind in "fc":
            values = generator.standard_normal(spec.shape, np.float32)
            if kind == "c":
                values = values + 1j * generator.standard_normal(spec.shape, np.float32)
        else:
            values = generator.integers(0, 2 if kind == "b" else min(8, _span(spec)[1]), spec.shape)
        arrays.append(np.asarray(values).astype(host_type(spec.dtype)))
    return arrays


def _span(spec: TensorSpec) -> tuple[int, int]:
    """The least value of an integer type, and one past its greatest."""
    bits = int(spec.dtype.rpartition("int")[2])
    return (0, 1 << bits) if spec.dtype.startswith("u") else (-1 << bits - 1, 1 << bits - 1)


def widen(dtype: str, array: Array) -> list[Array]:
    """The stored parts of an array of `host_type(dtype)`, each in its host type."""
    parts = storage_types(dtype)
    if len(parts) != 1:
        return [array.real, array.imag] if parts else []
    if dtype == "bfloat16":
        return [array.view(np.uint16) if array.itemsize == 2 else _round_to_bf16(array)]
    if parts == ("f32",) and array.itemsize < 4:
        codes = array.view(f"u{array.itemsize}")
        return [np.asarray(_float_table(dtype)[codes]).view(np.float32)]
    return [array.astype(HOST_TYPES[parts[0]], copy=False)]


def narrow(dtype: str, parts: Sequence[Array]) -> Array:
    """The inverse of `widen`."""
    wanted, wide = host_type(dtype), parts[0]
    if len(parts) == 2:
        joined = np.empty(wide.shape, wanted)
        joined.real, joined.imag = parts
        return joined
    if dtype == "bfloat16":
        bits = wide if wanted.itemsize == 2 else np.asarray(wide.astype(np.uint32) << np.uint32(16))
        return bits.view(wanted)
    if wide.dtype == wanted:
        return wide
    with np.errstate(over="ignore", invalid="ignore"):
        array = wide.astype(wanted)
    if wide.dtype == np.float32 and (nan := np.isnan(wide)).any():
        table = _float_table(dtype)
        order = np.argsort(table, kind="stable")
        bits = wide.view(np.uint32)[nan]
        found = order[np.minimum(np.searchsorted(table, bits, sorter=order), len(table) - 1)]
        codes = array.view(f"u{array.itemsize}")
        codes[nan] = np.where(table[found] == bits, found, codes[nan])
    return array


def _round_to_bf16(array: Array) -> Array:
    bits = array.reshape(-1).view(np.uint32)
    nearest_even = (bits + 0x7FFF + (bits >> 16 & 1)) >> 16
    rounded = np.where(np.isnan(array.reshape(-1)), bits >> 16 | 0x40, nearest_even)
    return rounded.astype(np.uint16).reshape(array.shape)


@cache
def _float_table(dtype: str) -> Array:
    """The f32 bits for each code of a narrower float. A cast would lose the payloads of NaNs."""
    small = np.dtype(dtype)
    codes = np.arange(1 << 8 * small.itemsize, dtype=np.uint32)
    with np.errstate(invalid="ignore"):
        values = codes.astype(f"u{small.itemsize}").view(small).astype(np.float32)
    mantissa_bits = 10 if dtype == "float16" else ml_dtypes.finfo(small).nmant
    payload = (codes & (1 << mantissa_bits) - 1) << 23 - mantissa_bits
    nan = codes >> 8 * small.itemsize - 1 << 31 | 0x7F800000 | payload
    return np.where(np.isnan(values) & (payload != 0), nan, values.view(np.uint32))
