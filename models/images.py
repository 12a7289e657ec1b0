"""Image files to normalised pixels, as a checkpoint's preprocessor_config.json describes."""

import os

import numpy as np

from ttc.models.errors import ModelError, optional
from ttc.models.sources import Array, Config

_BILINEAR = 2


class Preprocessor:
    def __init__(self, size: int, settings: Config) -> None:
        self._size = size
        self._kept_share = settings.get("crop_pct")
        self._filter = settings.get("resample", _BILINEAR)
        self._mean = np.array(settings.get("image_mean", 0.5), np.float32)
        self._deviation = np.array(settings.get("image_std", 0.5), np.float32)

    def read(self, path: str | os.PathLike[str] | None) -> Array:
        """[size, size, 3] in f32. With no path, a test pattern."""
        pixels = self._pattern() if path is None else self._resized(path)
        return np.asarray((pixels / np.float32(255) - self._mean) / self._deviation, np.float32)

    def _pattern(self) -> Array:
        y, x = np.mgrid[-1 : 1 : self._size * 1j, -1 : 1 : self._size * 1j]
        rings = np.hypot(x, y)[..., None] * 20 + np.arange(3) * 2
        return np.asarray(127.5 + 127.5 * np.sin(rings), np.uint8)

    def _resized(self, path: str | os.PathLike[str]) -> Array:
        pillow, size = optional("PIL.Image"), self._size
        try:
            with pillow.open(path) as file:
                image = optional("PIL.ImageOps").exif_transpose(file).convert("RGB")
        except (OSError, ValueError, pillow.DecompressionBombError) as error:
            cause = getattr(error, "strerror", None) or error
            raise ModelError(f"{path}: cannot read the image: {cause}") from None
        if self._kept_share is None:
            return np.asarray(image.resize((size, size), self._filter))
        shorter = int(size / self._kept_share)
        width, height = (side * shorter // min(image.size) for side in image.size)
        left, top = (width - size) // 2, (height - size) // 2
        image = image.resize((width, height), self._filter)
        return np.asarray(image.crop((left, top, left + size, top + size)))
