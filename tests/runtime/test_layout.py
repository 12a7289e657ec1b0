import math

import numpy as np
import pytest

from ttc.runtime import layout
from ttc.runtime.model import Tensor


def test_a_tile_is_four_faces_in_reading_order():
    array = np.arange(1, 1 + 2 * 40 * 70, dtype=np.int32).reshape(2, 40, 1, 70)
    pages = layout.to_pages(Tensor("i32", array.shape, "tiled"), array)
    expected = np.zeros((2 * 2 * 3, 1024), np.uint32)
    for (batch, row, _, column), value in np.ndenumerate(array):
        page = batch * 6 + row // 32 * 3 + column // 32
        face = row % 32 // 16 * 2 + column % 32 // 16
        expected[page, face * 256 + row % 16 * 16 + column % 16] = value
    np.testing.assert_array_equal(pages, expected)


@pytest.mark.parametrize("dtype", ["bf16", "f32", "i64"])
@pytest.mark.parametrize("shape", [(), (0, 3), (1025,), (32, 32), (1, 33, 65, 1), (3, 64, 31)])
def test_pages_round_trip_from_any_strides(dtype, shape):
    array = np.arange(math.prod(shape)).astype(layout.HOST_TYPES[dtype]).reshape(shape[::-1]).T
    for kind in {"row_major", layout.default_layout(shape)}:
        tensor = Tensor(dtype, shape, kind)
        pages = layout.to_pages(tensor, array)
        assert pages.shape == (layout.page_count(tensor), layout.page_bytes(tensor) // 4)
        back = layout.from_pages(tensor, pages)
        np.testing.assert_array_equal(back, array, strict=True)
        assert not np.shares_memory(back, pages) and not np.shares_memory(array, pages)


@pytest.mark.parametrize("shape", [(100_000,), (100_000, 1), (8, 224, 224, 3)])
def test_the_default_layout_does_not_inflate_vectors_or_images(shape):
    tensor = Tensor("f32", shape, layout.default_layout(shape))
    assert layout.size_bytes(tensor) < 1.1 * 4 * math.prod(shape)
