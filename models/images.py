"""Image files to normalised pixels, as a checkpoint's preprocessor_config.json describes."""

import os
import re
from collections.abc import Container
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from ttc.models.errors import ModelError, optional
from ttc.models.sources import Checkpoint, Config
from ttc.models.weights import Array

_FILE = "preprocessor_config.json"
_BILINEAR, _BICUBIC, _LAST_FILTER = 2, 3, 5
# transformers' defaults, for the processors that are implemented.
_DEFAULTS: dict[str, Config] = {
    "ViT": {"size": 224, "resample": _BILINEAR},
    "ConvNext": {"size": 384, "resample": _BICUBIC, "crop_pct": 0.875},
}
_SHARED = {
    "do_rescale": True,
    "rescale_factor": 1 / 255,
    "do_normalize": True,
    "image_mean": 0.5,
    "image_std": 0.5,
}
_FIXED = {"do_resize": True, "do_center_crop": False, "do_pad": False}
_UNCROPPED = 384
"""From this size on, ConvNext's processor stretches an image as ViT's does."""


@dataclass(frozen=True)
class Preprocessor:
    size: int
    kept_share: float | None = None
    """Of the shorter side, when the middle is cut out. Without it the image is stretched."""
    resample: int = _BILINEAR
    scale: float = 1 / 255
    mean: Array | float = 0.5
    deviation: Array | float = 0.5

    @classmethod
    def of(cls, checkpoint: Checkpoint, usual: str, size: int | None) -> "Preprocessor":
        """`usual` is the processor for a file that names none, and `size` the model's, if fixed."""
        given = {k: v for k, v in checkpoint.read_json(_FILE).items() if v is not None}
        key = (
            "image_processor_type" if "image_processor_type" in given else "feature_extractor_type"
        )
        kind = re.sub("(ImageProcessor|FeatureExtractor).*", "", str(given.get(key, usual)))
        if kind not in _DEFAULTS:
            raise ModelError(
                f"{checkpoint.origin}: {key} in {_FILE} is {given[key]!r}; "
                f"only those of {' and '.join(_DEFAULTS)} are implemented"
            )
        checkpoint.require(_FILE, given, _FIXED)
        settings = {**_SHARED, **_DEFAULTS[kind], **({"size": size} if size else {}), **given}

        def numbers(key: str, counts: Container[int], low: float, high: float = np.inf) -> Array:
            with suppress(TypeError, ValueError):
                found = np.array(settings[key], float).reshape(-1)
                if found.size in counts and ((low < found) & (found <= high)).all():
                    return found
            raise ModelError(f"{checkpoint.origin}: {key} in {_FILE} cannot be {settings[key]!r}")

        side = _side(settings["size"], kind)
        if type(side) is not int or side < 1:
            raise ModelError(
                f"{checkpoint.origin}: size in {_FILE} is {settings['size']!r}; "
                "only square images are implemented"
            )
        if size not in (None, side):
            raise ModelError(
                f"{checkpoint.origin}: size in {_FILE} is {side}, "
                f"but image_size in config.json is {size}"
            )
        crops, normalises = kind == "ConvNext" and side < _UNCROPPED, settings["do_normalize"]
        return cls(
            side,
            numbers("crop_pct", [1], 0, 1).item() if crops else None,
            int(numbers("resample", [1], -1, _LAST_FILTER).item()),
            numbers("rescale_factor", [1], 0).item() if settings["do_rescale"] else 1,
            numbers("image_mean", [1, 3], -np.inf) if normalises else 0,
            numbers("image_std", [1, 3], 0) if normalises else 1,
        )

    def read(self, path: str | os.PathLike[str] | None) -> Array:
        """[size, size, 3] in f32. With no path, a test pattern."""
        pixels = self._pattern() if path is None else self._resized(path)
        return np.asarray((pixels * self.scale - self.mean) / self.deviation, np.float32)

    def _pattern(self) -> Array:
        y, x = np.mgrid[-1 : 1 : self.size * 1j, -1 : 1 : self.size * 1j]
        rings = np.hypot(x, y)[..., None] * 20 + np.arange(3) * 2
        return np.asarray(127.5 + 127.5 * np.sin(rings), np.uint8)

    def _resized(self, path: str | os.PathLike[str]) -> Array:
        pillow, size = optional("PIL.Image"), self.size
        try:
            with pillow.open(path) as file:
                image = optional("PIL.ImageOps").exif_transpose(file).convert("RGB")
        except (OSError, ValueError, pillow.DecompressionBombError) as error:
            cause = getattr(error, "strerror", None) or error
            raise ModelError(f"{path}: cannot read the image: {cause}") from None
        if self.kept_share is None:
            return np.asarray(image.resize((size, size), self.resample))
        shorter = int(size / self.kept_share)
        width, height = (side * shorter // min(image.size) for side in image.size)
        left, top = (width - size) // 2, (height - size) // 2
        image = image.resize((width, height), self.resample)
        return np.asarray(image.crop((left, top, left + size, top + size)))


def _side(size: Any, kind: str) -> Any:
    """The side of the square that `size` stands for, if it stands for one."""
    if kind == "ConvNext":
        return size.get("shortest_edge") if isinstance(size, dict) else size
    if isinstance(size, dict):
        size = [size.get("height"), size.get("width")]
    return size[0] if isinstance(size, list) and len(size) == 2 and size[0] == size[1] else size
