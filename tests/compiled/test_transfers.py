"""Views whose tiles take many requests or single elements, read by the reader and the writer."""

import jax.numpy as jnp
import numpy as np
import pytest
from compiled.support import any_plan, bf16, check, compiled, normal

VIEWS = {
    "rows": (lambda x: x.transpose(1, 0, 2), (70, 37, 64)),
    "rows, then math": (lambda x: abs(x.transpose(2, 0, 3, 1)), (3, 40, 33, 50)),
    "summed rows": (lambda x: x.transpose(1, 0, 2).max(0), (64, 45, 40)),
    "strips of rows": (lambda x: jnp.maximum(x[:, 3:-2:3], x[:, 5::3]), (75, 200)),
    "strips of a row": (lambda x: -x.reshape(-1)[1::3], (3 * 4100,)),
    "no strips": (lambda x: x[::-3, ::-5], (150, 333)),
    "padded": (lambda x: jnp.pad(x, ((5, 40), (3, 70)), constant_values=2)[::2], (90, 45)),
}


@pytest.mark.parametrize(("dtype", "target"), [(bf16, "p150"), (np.float32, "n150")])
@pytest.mark.parametrize("name", VIEWS)
def test_a_view_is_exact_under_any_plan(name, dtype, target, monkeypatch):
    monkeypatch.setenv("TTC_SHUFFLE", "5")
    function, shape = VIEWS[name]
    for seed in range(2):
        with any_plan(seed):
            check(function, normal(*shape, dtype=dtype), tolerance=0, target=target)


def test_the_writer_takes_a_share_of_slow_reads(tmp_path):
    x = normal(64, 64, 96, dtype=bf16)
    compiled(lambda x: x[:, ::-1, ::-1] * 2, x, opt_level=0).export(tmp_path / "export")
    sources = [path.read_text() for path in tmp_path.rglob("*.cpp")]
    assert any("writer kernel" in text and "noc_async_read(" in text for text in sources)


@pytest.mark.parametrize("offset", [-33, -32, -1, 0, 31, 32])
def test_a_mask_hides_whole_tiles_and_cuts_others(offset):
    check(lambda x: jnp.triu(x, offset) + jnp.tril(x, offset), normal(100, 130), tolerance=0)


def test_two_rows_of_bytes_that_start_out_of_line():
    x = np.arange(12 * 64).reshape(12, 64).astype(np.uint8)
    check(lambda x: x[2:4].astype(np.int32) + 1, x, tolerance=0)


@pytest.mark.parametrize("level", [0, 2])
@pytest.mark.parametrize("dim", [1, 2])
def test_one_row_or_column_between_two_matrices(level, dim):
    x = normal(8, 17, 17)
    one = np.take(x, [3], dim) * 2
    check(lambda x, y: jnp.concatenate([x, y, x], dim), x, one, tolerance=0, opt_level=level)
