"""Arrays in `.npz`, `.npy` and `.safetensors` files."""

import io
import json
import math
import mmap
import os
import re
import tokenize
import warnings
import zipfile
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ttc.runtime import naming, specs
from ttc.runtime.errors import InvalidInputError
from ttc.runtime.files import DAMAGED_ZIP, refuse_pointer, replacing
from ttc.runtime.layout import Array
from ttc.runtime.model import TensorSpec

# NumPy reads an array's header as Python.
_DAMAGED_HEADER = (
    KeyError,
    TypeError,
    AttributeError,
    MemoryError,
    SyntaxError,
    tokenize.TokenError,
)
_INDEX = ".safetensors.index.json"
_MAX_HEADER_BYTES = 100_000_000  # As in the format's own library.

# The format's own library returns tensors in no order, and no f8 for NumPy.
_SAFETENSORS = {
    "BOOL": "bool",
    "BF16": "bfloat16",
    "C64": "complex64",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E5M2": "float8_e5m2",
    "F8_E8M0": "float8_e8m0fnu",
    **{f"F{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"I{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"U{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
}


def write_arrays(path: Path, arrays: Sequence[Array], names: Sequence[str] = ()) -> None:
    """Write an `.npz`, or one array as an `.npy`. Types that these lack are widened."""
    if path.suffix == ".safetensors":
        raise InvalidInputError(f"{path}: results are written as .npz or .npy")
    if path.suffix == ".npy" and len(arrays) != 1:
        raise InvalidInputError(f"{path}: an .npy holds one array, not {len(arrays)}; use .npz")
    plain = [array.astype(specs.plain_type(array.dtype.name), copy=False) for array in arrays]
    with replacing(path) as file:
        if path.suffix == ".npy":
            np.save(file, plain[0])
        elif not names:
            np.savez(file, *plain)
        else:
            # `savez` would take some names, such as "file", for its own arguments.
            with zipfile.ZipFile(file, "w") as archive:
                for name, array in dict(zip(names, plain, strict=True)).items():
                    with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                        np.save(member, array)


def arguments_from(
    paths: Sequence[Path], arguments: Sequence[TensorSpec], seed: int
) -> list[Array]:
    """What a command passes to a model: the arrays in `paths`, or without any, random ones."""
    names = [spec.name for spec in specs.passed(arguments)]
    if seed and (paths or not names):
        why = "the data comes from --inputs" if paths else "the model takes no arguments"
        warnings.warn(f"--seed had no effect: {why}", stacklevel=2)
    if not paths:
        return specs.random_arrays(arguments, seed)
    arrays = read_arrays(paths, names)
    try:
        return specs.accept(arguments, arrays)
    except InvalidInputError as error:
        raise InvalidInputError(f"{', '.join(map(str, paths))}: {error}") from None


def read_arrays(paths: Sequence[Path], names: Sequence[str] = ()) -> list[Array]:
    """The arrays of `.npz`, `.npy` and `.safetensors` files, for the arguments called `names`."""
    contents = [(str(path), read_named(path)) for path in paths]
    order = naming.arrange([(origin, list(arrays)) for origin, arrays in contents], names)
    return [contents[file][1][key] for file, key in order]


def read_named(path: Path) -> dict[str, Array]:
    """The arrays of one file, as stored. A `.safetensors` file has no order, so it is sorted."""
    return _named(path, lazy=False)


def _named(path: Path, lazy: bool) -> dict[str, Any]:
    refuse_pointer(path)
    try:
        with path.open("rb") as opened:
            file = opened if opened.seekable() else io.BytesIO(opened.read())
            head = file.read(9)
            file.seek(0)
            if head.startswith(b"\x93NUMPY"):
                return {"arr_0": np.load(file, allow_pickle=False)}
            if head.startswith((b"PK\x03\x04", b"PK\x05\x06")):
                with np.load(file, allow_pickle=False) as archive:
                    return {name: archive[name] for name in archive.files}
            if head[8:] != b"{":
                raise ValueError("expected .npz, .npy or .safetensors")
            if not (lazy and file is opened):
                return _read_safetensors(file.read())
            mapping = mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_READ)
            return {name: Mapped(x, mapping) for name, x in _read_safetensors(mapping).items()}
    except OSError as error:
        raise InvalidInputError(f"{path}: cannot read: {error.strerror or error}") from None
    except (*DAMAGED_ZIP, *_DAMAGED_HEADER) as error:
        raise InvalidInputError(f"{path}: not a readable file of arrays: {error}") from None


class Mapped:
    """An array of a file, which takes no memory until a part of it is sliced."""

    def __init__(self, array: Array, mapping: mmap.mmap) -> None:
        self._array, self._mapping = array, mapping
        self.shape, self.dtype = array.shape, array.dtype

    def __getitem__(self, window: tuple[slice, ...]) -> Array:
        part = np.array(self._array[window])
        self._mapping.madvise(mmap.MADV_DONTNEED)
        return part

    def __array__(self, dtype: Any = None, copy: object = None) -> Array:
        return np.asarray(self[()], dtype)


def open_named(path: Path) -> Mapping[str, Array | Mapped]:
    """As `read_named`, but `.safetensors` stay on disk. Shards come by their folder or index."""
    if not (os.path.isdir(path) or path.name.endswith(_INDEX)):
        return _named(path, lazy=True)
    found: dict[str, Array | Mapped] = {}
    for shard, names in _shards(path).items():
        own = _named(shard, lazy=True)
        if missing := names - own.keys():
            raise InvalidInputError(f"{shard}: it lacks {min(missing)}, which the index puts there")
        if twice := found.keys() & (names or own.keys()):
            raise InvalidInputError(f"{path}: two of its files hold {min(twice)}")
        found |= {name: own[name] for name in own if name in names or not names}
    return found


def _shards(path: Path) -> dict[Path, set[str]]:
    """Each with the names that an index lists for it.

    A folder may also hold earlier saves and other variants, and is read as transformers does.
    """
    if not path.is_dir():
        return _listed(path)
    if os.path.lexists(whole := path / "model.safetensors"):
        return {whole: set()}
    indices = sorted(path.glob(f"[!.]*{_INDEX}"))
    if (usual := path / f"model{_INDEX}") in indices or len(indices) == 1:
        return _listed(usual if usual in indices else indices[0])
    if not (every := sorted(path.glob("[!.]*.safetensors"))):
        raise InvalidInputError(f"{path}: this folder has no .safetensors file")
    return {each: set() for each in every}


def _listed(index: Path) -> dict[Path, set[str]]:
    shards = defaultdict[Path, set[str]](set)
    try:
        for name, file in json.loads(index.read_bytes())["weight_map"].items():
            shards[index.with_name(file)].add(name)
    except OSError as error:
        raise InvalidInputError(f"{index}: cannot read: {error.strerror}") from None
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
        cause = "it has no weight_map" if isinstance(error, KeyError) else error
        raise InvalidInputError(f"{index}: not an index of shards: {cause}") from None
    return shards


def _read_safetensors(whole: bytes | mmap.mmap) -> dict[str, Array]:
    header_end = 8 + int.from_bytes(whole[:8], "little")
    if header_end > min(len(whole), 8 + _MAX_HEADER_BYTES):
        raise ValueError(f"its header claims {header_end - 8:,} of its {len(whole):,} bytes")
    header, data = json.loads(whole[8:header_end]), memoryview(whole)[header_end:]
    header.pop("__metadata__", None)
    spans = sorted(entry["data_offsets"] for entry in header.values())
    if spans and (lacking := spans[-1][1] - len(data)) > 0:
        raise ValueError(f"it is cut short by {lacking:,} bytes")
    if [0, *(end for _, end in spans)] != [*(start for start, _ in spans), len(data)]:
        raise ValueError("its arrays do not fill it exactly")
    arrays = {}
    for name in sorted(header, key=_natural):
        entry = header[name]
        start, end = entry["data_offsets"]
        if (dtype := _SAFETENSORS.get(entry["dtype"])) is None:
            raise ValueError(f"{name} has the unknown type {entry['dtype']}")
        stored = np.dtype("V2" if dtype == "bfloat16" else dtype)
        if (
            min(entry["shape"], default=0) < 0
            or math.prod(entry["shape"]) * stored.itemsize != end - start
        ):
            raise ValueError(f"{name} has {end - start} bytes, which are not {entry['shape']}")
        array = np.frombuffer(data[start:end], stored).reshape(entry["shape"])
        arrays[name] = specs.narrow(dtype, [array.view(np.uint16)]) if stored == "V2" else array
    return arrays


def _natural(name: str) -> list[str]:
    return [part.rjust(20, "0") if part.isdigit() else part for part in re.split(r"(\d+)", name)]
