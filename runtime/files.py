"""Files as users have them: arrays in and out, and writes that are whole or not at all."""

import json
import os
import re
import secrets
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import numpy as np

from ttc.runtime import ports
from ttc.runtime.errors import InvalidInputError
from ttc.runtime.layout import Array

DAMAGED_ZIP = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, OverflowError, ValueError)
"""What `zipfile` raises on a damaged file."""

# The format's own library returns tensors in no order, and no f8 for NumPy.
_SAFETENSORS = {
    "BOOL": "bool",
    "BF16": "bfloat16",
    "C64": "complex64",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E5M2": "float8_e5m2",
    **{f"F{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"I{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"U{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
}


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` once it is complete."""
    try:
        if path.exists() and not path.is_file():
            with path.open("wb") as file:  # A device or a pipe must not be replaced.
                yield file
            return
        target = path.resolve()
        partial = target.with_name(f".{secrets.token_hex(8)}.partial")
        try:
            with partial.open("xb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise InvalidInputError(f"{path}: cannot write: {error.strerror or error}") from None


def write_arrays(path: Path, arrays: Sequence[Array]) -> None:
    """Write an `.npz`, or one array as an `.npy`. Types that these lack are widened."""
    if path.suffix == ".npy" and len(arrays) != 1:
        raise InvalidInputError(f"{path}: an .npy holds one array, not {len(arrays)}; use .npz")
    plain = [array.astype(ports.plain_type(array.dtype.name), copy=False) for array in arrays]
    with replacing(path) as file:
        if path.suffix == ".npy":
            np.save(file, plain[0])
        else:
            np.savez(file, *plain)


def read_arrays(paths: Sequence[Path], names: Sequence[str] = ()) -> list[Array]:
    """The arrays of `.npz`, `.npy` and `.safetensors` files, in the order of the files.

    A `.safetensors` file does not keep the order in which it was written. Its arrays are matched
    to `names` if it has only such names, and are otherwise sorted by name, numbers by value.
    """
    return [array for path in paths for array in read_named(path, names).values()]


def read_named(path: Path, names: Sequence[str] = ()) -> dict[str, Array]:
    """The arrays of one file, by name."""
    try:
        with path.open("rb") as file:
            return _read(file, names)
    except OSError as error:
        raise InvalidInputError(f"{path}: cannot read: {error.strerror or error}") from None
    except (*DAMAGED_ZIP, KeyError, TypeError, AttributeError, MemoryError) as error:
        raise InvalidInputError(f"{path}: not a readable file of arrays: {error}") from None


def _read(file: BinaryIO, names: Sequence[str]) -> dict[str, Array]:
    head = file.read(9)
    file.seek(0)
    if head.startswith(b"\x93NUMPY"):
        return {"arr_0": np.load(file, allow_pickle=False)}
    if head.startswith((b"PK\x03\x04", b"PK\x05\x06")):
        with np.load(file, allow_pickle=False) as archive:
            return {name: archive[name] for name in archive.files}
    if head[8:] != b"{":
        raise ValueError("expected .npz, .npy or .safetensors")
    header = json.loads(file.read(8 + int.from_bytes(head[:8], "little"))[8:])
    header.pop("__metadata__", None)
    data = memoryview(file.read())
    arrays = {}
    for name in sorted(header, key=names.index if header.keys() <= set(names) else _natural):
        entry = header[name]
        start, end = entry["data_offsets"]
        dtype = _SAFETENSORS[entry["dtype"]]
        stored = np.dtype("V2" if dtype == "bfloat16" else dtype)
        array = np.frombuffer(data[start:end], stored).reshape(entry["shape"])
        arrays[name] = ports.narrow(dtype, [array.view(np.uint16)]) if stored == "V2" else array
    return arrays


def _natural(name: str) -> list[str]:
    return [part.rjust(20, "0") if part.isdigit() else part for part in re.split(r"(\d+)", name)]
