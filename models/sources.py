"""Where a model's numbers come from: a checkpoint in Hugging Face's format, or a seed."""

import json
import math
import os
import re
import zlib
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property, lru_cache
from pathlib import Path
from statistics import NormalDist
from typing import Any

import ml_dtypes  # noqa: F401  (safetensors can read bf16 only once NumPy knows the type)
import numpy as np

from ttc.models.errors import ModelError, optional
from ttc.models.weights import Array, Stored, Window

Config = Mapping[str, Any]

_FILES = [
    "config.json",
    "generation_config.json",
    "preprocessor_config.json",
    "modules.json",
    "*Pooling/config.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "model*.safetensors",
    "model.safetensors.index.json",
    "tokenizer.json",
    "chat_template.jinja",
]
# Looking these up by random bytes is several times quicker than drawing a billion normals.
_QUANTILES = np.array([NormalDist().inv_cdf((n + 0.5) / 256) for n in range(256)], np.float32)
_FLOATS = ("F64", "F32", "F16", "BF16")
_INDEX = "model.safetensors.index.json"
_LFS_POINTER = b"version https://git-lfs"


@lru_cache(maxsize=4)  # Projections that are joined are read in turns.
def _codes(seed: int, name: str, shape: tuple[int, ...]) -> Array:
    generator = np.random.default_rng([seed, zlib.crc32(name.encode())])
    return np.frombuffer(generator.bytes(math.prod(shape)), np.uint8).reshape(shape)


class Seeded:
    def __init__(self, seed: int) -> None:
        self._seed = seed

    def __contains__(self, name: str) -> bool:
        return False

    def tensor(self, name: str, shape: tuple[int, ...], mean: float, deviation: float) -> Stored:
        values = _QUANTILES * np.float32(deviation) + np.float32(mean)
        return Stored(shape, values.dtype, lambda at: values[_codes(self._seed, name, shape)[at]])


class Checkpoint:
    """A folder as `save_pretrained` writes it."""

    def __init__(self, folder: Path, origin: str) -> None:
        self.folder, self.origin = folder, origin
        if not folder.is_dir():
            raise ModelError(f"{origin}: there is no such folder")
        self.config: Config = self.read_json("config.json")

    @cached_property
    def _files(self) -> dict[str, tuple[Path, str]]:
        """Each tensor's file and stored name. As in transformers, earlier saves are left out."""
        paths, listed = set(self.folder.glob("model*.safetensors")), {}
        if (whole := self.folder / "model.safetensors") in paths:
            paths = {whole}
        elif os.path.lexists(self.folder / _INDEX):
            if not isinstance(given := self.read_json(_INDEX).get("weight_map"), dict):
                raise ModelError(f"{self.origin}: {_INDEX} has no weight_map")
            listed = {name: self.folder / Path(str(file)).name for name, file in given.items()}
            paths = set(listed.values())
        found: dict[str, tuple[Path, str]] = {}
        for path in sorted(paths):
            with self._open(path) as file:
                names = [name for name in file.offset_keys() if listed.get(name, path) == path]
            for name in names:
                if (first := found.setdefault(self._plain(name), (path, name))[0]) != path:
                    raise ModelError(
                        f"{self.origin}: {first.name} and {path.name} both hold {name}"
                    )
        if not found:
            raise ModelError(f"{self.origin}: there is no model.safetensors")
        return found

    @classmethod
    def download(cls, repository: str, config_only: bool = False) -> "Checkpoint":
        hub = optional("huggingface_hub")
        try:
            folder = hub.snapshot_download(
                repository, allow_patterns=_FILES[:1] if config_only else _FILES
            )
        except Exception as error:  # The hub's errors and its HTTP client's share no base.
            cause = str(error).strip().partition("\n")[0]
            raise ModelError(
                f"cannot download {repository}: {cause}\n"
                "Give a folder that holds its files, or use the random variant."
            ) from None
        return cls(Path(folder), repository)

    def read_json(self, name: str, kind: type = dict) -> Any:
        try:
            found = json.loads((self.folder / name).read_bytes())
        except OSError as error:
            raise ModelError(f"{self.origin}: cannot read {name}: {error.strerror}") from None
        except (ValueError, RecursionError) as error:
            self._refuse_pointer(self.folder / name)
            raise ModelError(f"{self.origin}: {name} is not JSON: {error}") from None
        if not isinstance(found, kind):
            wanted = "object" if kind is dict else "array"
            raise ModelError(f"{self.origin}: {name} is not a JSON {wanted}")
        return found

    def require(self, file: str, settings: Config, implemented: Config) -> None:
        """Refuse a setting of `file` that has another value than the one that is implemented."""
        for key, only in implemented.items():
            if settings.get(key, only) != only:
                raise ModelError(
                    f"{self.origin}: {key} in {file} is {settings[key]!r}; "
                    f"only {only!r} is implemented"
                )

    def __contains__(self, name: str) -> bool:
        return name in self._files

    def tensor(self, name: str, shape: tuple[int, ...], mean: float, deviation: float) -> Stored:
        return self.stored(name, shape, _FLOATS)

    def stored(self, name: str, shape: tuple[int, ...], types: tuple[str, ...]) -> Stored:
        """As f32. `types` are safetensors' names for those that the file may have."""
        if name not in self._files:
            raise ModelError(f"{self.origin}: the checkpoint has no tensor {name}")
        path, stored = self._files[name]
        with self._open(path) as file:
            part = file.get_slice(stored)
            if tuple(part.get_shape()) != shape:
                raise ModelError(
                    f"{self.origin}: {stored} is {part.get_shape()}, "
                    f"but config.json implies {list(shape)}"
                )
            if part.get_dtype() not in types:
                wanted = "a float" if types is _FLOATS else " or ".join(types)
                raise ModelError(f"{self.origin}: {stored} is {part.get_dtype()}, not {wanted}")

        def read(window: Window) -> Array:
            # A file that stayed open would keep all that was read from it in memory.
            with self._open(path) as file:
                return np.asarray(file.get_slice(stored)[window])

        return Stored(shape, np.dtype(np.float32), read)

    def _open(self, path: Path) -> Any:
        safetensors = optional("safetensors")
        try:
            return safetensors.safe_open(path, "numpy")
        except (OSError, ValueError, safetensors.SafetensorError) as error:
            self._refuse_pointer(path)
            raise ModelError(f"{self.origin}: cannot read {path.name}: {error}") from None

    def _refuse_pointer(self, path: Path) -> None:
        with suppress(OSError, ValueError), path.open("rb") as file:
            if file.read(len(_LFS_POINTER)) == _LFS_POINTER:
                raise ModelError(
                    f"{self.origin}: {path.name} is only a pointer of Git LFS: run git lfs pull"
                )

    @staticmethod
    def _plain(name: str) -> str:
        """A model with a head prefixes its body's names, and old ones say gamma and beta."""
        name = re.sub(r"^(bert|model|resnet|transformer|vit)\.", "", name)
        return re.sub(r"\.gamma$", ".weight", re.sub(r"\.beta$", ".bias", name))
