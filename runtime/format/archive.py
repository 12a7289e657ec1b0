"""The `.ttc` file: a zip of a JSON manifest, the source module, the kernels and the constants.

The manifest is the records of `model.py`, field for field. Text and data stand in members of their
own, named by position and never by the model. An export is the same members in a folder.
"""

import dataclasses
import io
import json
import types
import typing
import zipfile
from collections.abc import Callable, Mapping
from functools import cache
from pathlib import Path
from typing import Any, BinaryIO, Literal

import numpy as np

from ttc.runtime import files
from ttc.runtime.errors import InvalidInputError, UnsupportedError
from ttc.runtime.format import v1
from ttc.runtime.format.validate import validate
from ttc.runtime.model import OF_MESHES, Model, Step, Weight
from ttc.runtime.program import Kernel, Pages
from ttc.runtime.version import __version__

VERSION = 5
"""Once it is released, any change to what a manifest may hold or mean needs a new one."""
MANIFEST = "manifest.json"
# ttc compresses nothing, so only a repacked file can be larger inside than out.
_MAX_EXPANSION = 100
_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
_STEPS = typing.get_args(Step)

Members = dict[str, bytes | memoryview]


def save(model: Model, path: Path) -> None:
    members = to_members(model)
    with files.replacing(path) as file:
        _write(members, file)


def to_bytes(model: Model) -> bytes:
    file = io.BytesIO()
    _write(to_members(model), file)
    return file.getvalue()


def _write(members: Members, file: BinaryIO) -> None:
    with zipfile.ZipFile(file, "w") as archive:
        for name, data in members.items():
            entry = zipfile.ZipInfo(name)  # Its date is fixed, so equal models give equal files.
            entry.external_attr = 0o644 << 16
            archive.writestr(entry, data)


def load(path: Path) -> Model:
    files.refuse_pointer(path)
    try:
        with path.open("rb") as file:
            return read(file, str(path))
    except OSError as error:
        raise InvalidInputError(f"{path}: cannot read: {error.strerror}") from None


def read(file: BinaryIO, place: str) -> Model:
    try:
        limit = _MAX_EXPANSION * max(file.seek(0, io.SEEK_END), 1 << 20)
        with zipfile.ZipFile(file) as archive:
            entries = archive.infolist()
            if (size := sum(entry.file_size for entry in entries)) > limit:
                raise ValueError(f"its members claim {size} bytes")
            # Other tools might show one of the two, while ttc ran the other.
            if len({entry.filename for entry in entries}) < len(entries):
                raise ValueError("two members have one name")
            # `zipfile` puts no bound on what the other methods unpack.
            if any(entry.compress_type not in _METHODS for entry in entries):
                raise ValueError("a member is neither stored nor deflated")
            if any(entry.filename.endswith("/data.pkl") for entry in entries):
                raise InvalidInputError(
                    f"{place}: torch.save wrote it, and it holds no graph: use torch.export.save"
                )

            def member(name: str) -> bytes:
                with archive.open(name) as opened:
                    return opened.read(archive.getinfo(name).file_size + 1)

            return from_members(member, place)
    except (*files.DAMAGED_ZIP, OSError) as error:
        raise InvalidInputError(f"{place}: not a .ttc file, or a damaged one: {error}") from None


def to_members(model: Model) -> Members:
    if model.has_host_steps:
        raise UnsupportedError(
            f"{model.name} calls back into Python (jax.debug.print or a callback), "
            "so it cannot be saved or exported"
        )
    members: Members = {MANIFEST: b"", "source.mlirbc": model.source}
    # Programs often share a kernel, and it is stored once.
    stems: dict[Kernel, str] = {}
    numbers: dict[bytes, int] = {}

    def encode(value: Any) -> Any:
        if isinstance(value, Kernel):
            stem = stems.setdefault(value, f"kernels/{len(stems):03}_{value.role}")
            members[f"{stem}.cpp"], members[f"{stem}.elf"] = value.source.encode(), value.binary
            return {"role": value.role, "source": f"{stem}.cpp", "binary": f"{stem}.elf"}
        if isinstance(value, Weight):
            members[member := f"weights/{value.position}.bin"] = value.data
            return {"position": value.position, "spec": encode(value.spec), "data": member}
        if isinstance(value, Mapping):
            return [constant(name, value[name]) for name in sorted(value)]
        if isinstance(value, tuple | list):
            return [encode(item) for item in value]
        if isinstance(value, bytes):
            name = f"recipes/{numbers.setdefault(value, len(numbers))}.bin"
            name = "partitioned.mlirbc" if model.mesh and value is model.mesh.partitioned else name
            name = "source.mlirbc" if value is model.source else name
            members[name] = value
            return name
        if not dataclasses.is_dataclass(value):
            return value
        kind = {"step": type(value).__name__.lower()} if isinstance(value, _STEPS) else {}
        fields = ((field, getattr(value, field.name)) for field in dataclasses.fields(value))
        kept = ((f.name, item) for f, item in fields if item is not None or f.metadata != OF_MESHES)
        return kind | {name: encode(item) for name, item in kept}

    def constant(name: int, pages: Pages) -> dict[str, Any]:
        member = f"constants/{name}.bin"
        members[member] = np.ascontiguousarray(pages).reshape(-1).view(np.uint8).data
        return {"tensor": name, "page_bytes": 4 * pages.shape[1], "data": member}

    if model.mesh is None:
        model = dataclasses.replace(
            model, options=dataclasses.replace(model.options, data_parallel=None)
        )
    manifest = {"format": "ttc", "version": VERSION, "producer": f"ttc {__version__}"}
    manifest |= {"chips": model.chips, "model": encode(model)}
    members[MANIFEST] = json.dumps(manifest, separators=(",", ":")).encode()
    return members


def from_members(read: Callable[[str], bytes], place: str) -> Model:
    """Rebuild and check a model. `read` raises KeyError for a member that is not there."""
    try:
        manifest = json.loads(read(MANIFEST))
        if not isinstance(manifest, dict) or manifest.get("format") != "ttc":
            raise ValueError("its manifest is of another format")
        decoder = _Decoder(read)
        version = decoder.decode(int, manifest["version"], "version")
        if version > VERSION:
            raise UnsupportedError(
                f"{place}: format version {version} is newer than this ttc, which reads up to "
                f"version {VERSION}; upgrade ttc"
            )
        if version < 1:
            raise ValueError(f"there is no format version {version}")
        found = decoder.decode(v1.Model if version == 1 else Model, manifest["model"], "model")
        model: Model = v1.upgrade(found) if version == 1 else found
        if decoder.decode(int, manifest["chips"], "chips") != model.chips:
            raise ValueError(f"its model spans {model.chips}, not {manifest['chips']} chips")
        validate(model)
    except KeyError as error:
        raise InvalidInputError(f"{place}: damaged: something is missing: {error}") from None
    except (ValueError, RecursionError, InvalidInputError) as error:
        raise InvalidInputError(f"{place}: damaged: {error}") from None
    return model


def decode(kind: Any, value: Any, place: str) -> Any:
    """A record that needs no members, from JSON. Raises ValueError if that does not fit it."""
    return _Decoder({"": b""}.__getitem__).decode(kind, value, place)


@cache
def _fields(record: type) -> dict[str, Any]:
    return typing.get_type_hints(record)


@dataclasses.dataclass(frozen=True)
class _Constant:
    tensor: int
    page_bytes: int
    data: bytes


class _TextMember:
    """Stands for a string that the manifest gives as the name of a member."""


class _Decoder:
    """Builds records from JSON, holding each value to its field's annotation.

    Comprehensions would double the frames that a level of nested blocks takes, so it has loops.
    """

    def __init__(self, read: Callable[[str], bytes]) -> None:
        # A member is held once, however often the manifest names it.
        self._bytes = cache(read)
        self._text = cache(lambda name: self._bytes(name).decode())

    def decode(self, kind: Any, value: Any, place: str) -> Any:
        origin, parts = typing.get_origin(kind), typing.get_args(kind)
        if kind is type(value) and (kind is not int or 0 <= value < 1 << 63):
            if kind is str:
                value.encode()  # JSON can spell half of a surrogate pair.
            return value
        if origin is Literal and value in parts:
            return value
        if kind is bytes and isinstance(value, str):
            return self._bytes(value)
        if kind is _TextMember and isinstance(value, str):
            return self._text(value)
        if origin is tuple and isinstance(value, list):
            kinds = parts[:1] * len(value) if parts[-1] is ... else parts
            if len(kinds) == len(value):
                items = []
                for item_kind, item in zip(kinds, value, strict=True):
                    items.append(self.decode(item_kind, item, place))
                return tuple(items)
        if origin is Mapping:
            constants = self.decode(tuple[_Constant, ...], value, place)
            if len(pages := dict(map(self._pages, constants))) == len(constants):
                return pages
        is_union = origin in (types.UnionType, typing.Union)
        if is_union and type(None) not in parts and isinstance(value, dict):
            fields = dict(value)
            name = fields.pop("step")
            for step in parts:
                if step.__name__.lower() == name:
                    return self._record(step, fields, place)
        elif is_union and type(None) in parts:
            return None if value is None else self.decode(parts[0], value, place)
        if isinstance(kind, type) and dataclasses.is_dataclass(kind) and isinstance(value, dict):
            return self._record(kind, value, place)
        raise ValueError(f"{place} cannot be {json.dumps(value)[:40]}")

    def _record(self, kind: type, value: dict[str, Any], place: str) -> Any:
        hints = _fields(kind) | ({"source": _TextMember} if kind in (Kernel, v1.Kernel) else {})
        if unknown := value.keys() - hints.keys():
            raise ValueError(f"{place} has the unknown field {min(unknown)!r}")
        fields = {}
        for name in value:
            fields[name] = self.decode(hints[name], value[name], f"{place}.{name}")
        try:
            return kind(**fields)
        except TypeError:
            raise ValueError(f"{place} lacks {min(hints.keys() - value.keys())!r}") from None

    @staticmethod
    def _pages(constant: _Constant) -> tuple[int, Pages]:
        size = constant.page_bytes
        if size == 0 or size % 4 or len(constant.data) % size:
            raise ValueError(f"constant {constant.tensor} is not a whole number of pages")
        return constant.tensor, np.frombuffer(constant.data, np.uint32).reshape(-1, size // 4)
