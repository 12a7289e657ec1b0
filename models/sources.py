"""Where a model's numbers come from: a checkpoint in Hugging Face's format, or a seed."""

import json
import math
import re
import zlib
from collections.abc import Mapping
from pathlib import Path
from statistics import NormalDist
from typing import Any

import ml_dtypes  # noqa: F401  (safetensors can read bf16 only once NumPy knows the type)
import numpy as np
import numpy.typing as npt

from ttc.models.errors import ModelError, optional

Array = npt.NDArray[Any]
Config = Mapping[str, Any]

_FILES = [
    "config.json",
    "generation_config.json",
    "preprocessor_config.json",
    "modules.json",
    "*Pooling/config.json",
    "tokenizer_config.json",
    "model*.safetensors",
    "tokenizer.json",
    "chat_template.jinja",
]
# Looking these up by random bytes is several times quicker than drawing a billion normals.
_QUANTILES = np.array([NormalDist().inv_cdf((n + 0.5) / 256) for n in range(256)], np.float32)


class Seeded:
    def __init__(self, seed: int) -> None:
        self._seed = seed

    def tensor(self, name: str, shape: tuple[int, ...], mean: float, deviation: float) -> Array:
        generator = np.random.default_rng([self._seed, zlib.crc32(name.encode())])
        codes = np.frombuffer(generator.bytes(math.prod(shape)), np.uint8)
        return (_QUANTILES * np.float32(deviation) + np.float32(mean))[codes].reshape(shape)


class Checkpoint:
    """A folder as `save_pretrained` writes it."""

    def __init__(self, folder: Path, origin: str) -> None:
        self.folder, self.origin = folder, origin
        if not folder.is_dir():
            raise ModelError(f"{origin}: there is no such folder")
        self.config: Config = self.read_json("config.json")
        self._files: dict[str, tuple[Path, str]] = {}
        for path in sorted(folder.glob("model*.safetensors")):
            with self._open(path) as file:
                self._files |= {self._plain(name): (path, name) for name in file.offset_keys()}
        if not self._files:
            raise ModelError(f"{origin}: there is no model.safetensors")

    @classmethod
    def download(cls, repository: str) -> "Checkpoint":
        hub = optional("huggingface_hub")
        try:
            folder = hub.snapshot_download(repository, allow_patterns=_FILES)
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
        except ValueError as error:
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

    def tensor(self, name: str, shape: tuple[int, ...], mean: float, deviation: float) -> Array:
        if name not in self._files:
            raise ModelError(f"{self.origin}: the checkpoint has no tensor {name}")
        path, stored = self._files[name]
        # A file that stayed open would keep all that was read from it in memory.
        with self._open(path) as file:
            part = file.get_slice(stored)
            if tuple(part.get_shape()) != shape:
                raise ModelError(
                    f"{self.origin}: {stored} is {part.get_shape()}, "
                    f"but config.json implies {list(shape)}"
                )
            if part.get_dtype() not in ("F64", "F32", "F16", "BF16"):
                raise ModelError(f"{self.origin}: {stored} is {part.get_dtype()}, not a float")
            return np.asarray(file.get_tensor(stored), np.float32)

    def _open(self, path: Path) -> Any:
        safetensors = optional("safetensors")
        try:
            return safetensors.safe_open(path, "numpy")
        except (OSError, safetensors.SafetensorError) as error:
            raise ModelError(f"{self.origin}: cannot read {path.name}: {error}") from None

    @staticmethod
    def _plain(name: str) -> str:
        """A model with a head prefixes its body's names, and old ones say gamma and beta."""
        name = re.sub(r"^(bert|model|resnet|transformer|vit)\.", "", name)
        return re.sub(r"\.gamma$", ".weight", re.sub(r"\.beta$", ".bias", name))


class Weights:
    """Gathers a model's arrays from a source. Matrices become [inputs, outputs]."""

    def __init__(self, source: Seeded | Checkpoint, dtype: str) -> None:
        self.arrays: dict[str, Array] = {}
        self.dtype = np.dtype(dtype)
        self._source = source

    def read(self, name: str, *shape: int, mean: float = 0, deviation: float = 0.1) -> Array:
        """A tensor in f32. `mean` and `deviation` describe it when it is random."""
        return self._source.tensor(name, shape, mean, deviation)

    def matrix(self, name: str, inputs: int, outputs: int) -> Array:
        return self.read(f"{name}.weight", outputs, inputs, deviation=inputs**-0.5).T

    def put(self, name: str, array: Array) -> None:
        self.arrays[name] = array.astype(self.dtype, order="C", copy=False)
        self.arrays[name].flags.writeable = False

    def copy(self, name: str, *shape: int, mean: float = 0, deviation: float = 0.1) -> None:
        self.put(name, self.read(name, *shape, mean=mean, deviation=deviation))

    def is_stored(self, name: str) -> bool:
        return isinstance(self._source, Checkpoint) and name in self._source

    def head(self, name: str, embedding: str, is_tied: bool, *shape: int) -> str:
        """Gather the matrix that gives logits, and return its name, which may be the embedding's.

        As in transformers, a stored head that differs from the embedding is not tied to it.
        """
        if is_tied and not self.is_stored(name):
            return embedding
        self.copy(name, *shape)
        if not np.array_equal(self.arrays[name], self.arrays[embedding]):
            return name
        del self.arrays[name]
        return embedding

    def linear(self, name: str, inputs: int, outputs: int) -> None:
        self.put(f"{name}.weight", self.matrix(name, inputs, outputs))
        self.copy(f"{name}.bias", outputs)

    def layer_norm(self, name: str, width: int) -> None:
        self.copy(f"{name}.weight", width, mean=1)
        self.copy(f"{name}.bias", width)
