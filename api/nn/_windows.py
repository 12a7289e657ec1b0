"""How the window of a convolution or a pool moves. Images are [batch, height, width, channels]."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ttc.nn._calls import require
from ttc.nn._defining import Array

Sizes = int | Sequence[int]


def pair(sizes: Any) -> tuple[Any, Any]:
    both = tuple(sizes) if isinstance(sizes, Sequence) else (sizes, sizes)
    require(len(both) == 2 and min(both) > 0, f"expected a height and a width, not {sizes!r}")
    return both[0], both[1]


@dataclass(frozen=True)
class Axis:
    """How a window moves along the height or the width."""

    size: int
    kernel: int
    stride: int
    dilation: int
    padding: tuple[int, int]
    ceil_mode: bool

    @property
    def span(self) -> int:
        return (self.kernel - 1) * self.dilation + 1

    @property
    def steps(self) -> int:
        room = self.size + sum(self.padding) - self.span
        require(room >= 0, "the window is larger than the padded image")
        whole, rest = divmod(room, self.stride)
        # A window may hang over the end, but must start before the padding there.
        starts_inside = (whole + 1) * self.stride < self.size + self.padding[0]
        return whole + 1 + bool(self.ceil_mode and rest and starts_inside)

    @property
    def reach(self) -> tuple[int, int]:
        """The padding, and what the last window hangs over."""
        low, high = self.padding
        return low, max((self.steps - 1) * self.stride + self.span - self.size - low, high)

    def covered(self, with_padding: bool) -> Any:
        """How many elements each window has."""
        low, high = self.padding
        starts = np.arange(self.steps) * self.stride - low
        bounds = (-low, self.size + high) if with_padding else (0, self.size)
        return np.clip(starts + self.kernel, *bounds) - np.clip(starts, *bounds)


def window_axes(
    image: Sequence[int],
    kernel: Sizes,
    stride: Sizes,
    dilation: Sizes,
    padding: Sizes,
    ceil_mode: bool = False,
) -> list[Axis]:
    """`padding` is one number, (height, width), or (top, bottom, left, right)."""
    sizes = [padding] * 2 if isinstance(padding, int) else list(padding)
    require(len(sizes) in (2, 4) and min(sizes) >= 0, f"padding has 2 or 4 sizes, not {padding!r}")
    top, bottom, left, right = sizes if len(sizes) == 4 else [n for n in sizes for _ in range(2)]
    pairs = pair(kernel), pair(stride), pair(dilation), [(top, bottom), (left, right)]
    return list(map(Axis, image, *pairs, [ceil_mode] * 2))


def as_images(x: Array, *shape: int) -> Array:
    fits = x.shape[-1] == shape[-1] and x.size == math.prod(shape)
    require(fits, f"{list(x.shape)} is not {list(shape)}: images are NHWC")
    return x.reshape(shape)


def flat(images: Array) -> Array:
    return images.reshape(1, 1, -1, images.shape[-1])
