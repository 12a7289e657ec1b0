"""Tiles that a mask hides are skipped, and only where that changes nothing."""

import contextlib

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from compiled.support import (
    any_blocks,
    any_plan,
    bf16,
    check,
    compiled,
    explained,
    normal,
    online_softmax,
)

import ttc

MASKS = {
    "causal": (lambda i, j: j <= i, -np.inf, True),
    "after_a_prefix": (lambda i, j: j <= i + 70, -1e30, True),
    "backwards": (lambda i, j: j >= i, -3e38, True),
    "window": (lambda i, j: (j <= i) & (j > i - 40), -np.inf, True),
    # The first row is all hidden, and so is the mean of every value.
    "empty_row": (lambda i, j: j < i, -1e30, False),
    # Scores can well be less than this.
    "mild": (lambda i, j: j <= i, -2.0, False),
}


def attention(mask, fill):
    def function(q, k, v):
        scores = jnp.einsum("hqd,hkd->hqk", q, k, preferred_element_type=np.float32) * 0.125
        kept = mask(jnp.arange(q.shape[1])[:, None], jnp.arange(k.shape[1]))
        return jax.nn.softmax(jnp.where(kept, scores, fill)).astype(v.dtype) @ v

    return function


@pytest.mark.parametrize("name", MASKS)
def test_masked_attention(name):
    mask, fill, skips = MASKS[name]
    arrays = [normal(2, n, 32, dtype=bf16, seed=s) for s, n in enumerate((150, 230, 230))]
    assert ("masked are skipped" in explained(attention(mask, fill), *arrays)[1]) == skips
    for seed, plans in enumerate((contextlib.nullcontext(), online_softmax())):
        with any_plan(seed), plans:
            fidelity = ("hifi2", "hifi4")[(seed + len(name)) % 2]
            check(attention(mask, fill), *arrays, tolerance=0.02, fidelity=fidelity)


@pytest.mark.parametrize("precision", ["default", "fast"])
def test_padding_adds_nothing_to_a_softmax(precision):
    """Every score is far below the zeros that pad the keys, and every value is 1."""
    q, k = (np.abs(normal(2, n, 32, dtype=bf16)) * sign for n, sign in ((40, 2), (70, -2)))
    function, options = attention(lambda i, j: True, 0), {"precision": precision}
    for plans in (contextlib.nullcontext(), online_softmax()):
        with plans:
            check(function, q, k, np.ones_like(k), tolerance=0.004, fidelity="hifi2", **options)


@pytest.mark.parametrize("fill", [np.finfo(np.float32).min, -2.0])
def test_a_row_that_hides_keys_may_hide_them_all(fill):
    def function(q, k, v, hidden):
        scores = jnp.einsum("hqd,hkd->hqk", q, k, preferred_element_type=np.float32) * 0.125
        return jax.nn.softmax(jnp.where(hidden[:, None], fill, scores)).astype(v.dtype) @ v

    arrays = [normal(2, 64, 32, dtype=bf16, seed=seed) for seed in range(3)]
    hidden = np.stack([np.arange(64) % 3 > 0, np.ones(64, bool)])
    check(function, *arrays, hidden, tolerance=0.04, precision="fast", fidelity="hifi2")


@pytest.mark.parametrize("seed", range(3))
def test_triangular_products(seed):
    def both(a, b):
        return jnp.tril(a * 2) @ b, jnp.triu(a, 40).sum(0)

    with any_blocks(seed):
        check(both, normal(200, 170), normal(170, 70), tolerance=0.005)


LENGTHS = {
    "padded": (lambda i, j, n: j < n, -1e30),
    "padded_on_the_left": (lambda i, j, n: j >= n - 3, -np.inf),
    "causal_and_padded": (lambda i, j, n: (j <= i) & (n + 1 > j), -3e38),
    "after_a_position": (lambda i, j, n: j <= n + i, -1e30),
    "window_after_a_position": (lambda i, j, n: (j <= n + i) & (j > n + i - 80), -1e30),
    "window": (lambda i, j, n: (j <= n) & (j > n - 70), -1e30),
}


@pytest.mark.parametrize("name", LENGTHS)
def test_lengths_that_are_data(name):
    mask, fill = LENGTHS[name]

    def function(q, k, v, n):
        return attention(lambda i, j: mask(i, j, n[:, None, None]), fill)(q, k, v)

    # Some hide every score, and some make the sums wrap.
    lengths = np.array([-(2**31), -5, 0, 1, 64, 100, 230, 2**31 - 40, 2**31 - 1], np.int32)
    lengths = lengths[1:-2] if fill == -np.inf else lengths
    arrays = [normal(len(lengths), n, 32, dtype=bf16, seed=s) for s, n in enumerate((70, 230, 230))]
    assert "masked are skipped" in explained(function, *arrays, lengths)[1]
    for seed, plans in enumerate((contextlib.nullcontext(), online_softmax())):
        with any_plan(seed), plans:
            check(function, *arrays, lengths, tolerance=0.02)


def test_a_short_length_reads_less_of_a_cache():
    def function(q, k, v, n):
        return attention(lambda i, j: j <= n, -1e30)(q, k, v)

    arrays = [normal(64, n, 32, dtype=bf16, seed=s) for s, n in enumerate((4, 512, 512))]
    executable = ttc.compile(jax.jit(function).lower(*arrays, np.int32(0)))
    short, long = (executable.profile(*arrays, np.int32(n)) for n in (100, 511))
    assert short.dram_bytes < long.dram_bytes / 2
    check(function, *arrays, np.int32(100), tolerance=0.02)


@pytest.mark.parametrize(("name", "seed"), [("causal", 0), ("window", 1), ("empty_row", 2)])
def test_gradients(name, seed):
    mask, fill, skips = MASKS[name]

    def gradients(q, k, v, given):
        with jax.softmax_custom_jvp(seed == 1):
            return jax.vjp(attention(mask, fill), q, k, v)[1](given)

    sizes = (100, 130, 130, 100)
    arrays = [normal(2, n, 32, dtype=bf16, seed=s) for s, n in enumerate(sizes)]
    model, reasons = explained(gradients, *arrays, fidelity="hifi2")
    assert "the gradient of a softmax reads only its result" in reasons
    assert all(t.dtype == "bf16" for t in model.tensors if {100, 130} <= {*t.shape})
    assert not skips or reasons.count("masked are skipped") >= 3
    with any_blocks(seed):
        check(gradients, *arrays, tolerance=0.02, fidelity=("hifi2", "hifi4")[seed % 2])


def test_what_all_values_share_adds_nothing_to_the_gradient_of_the_queries():
    def gradient(q, k, v, given):
        return jax.vjp(lambda q: attention(lambda i, j: j <= i, -np.inf)(q, k, v), q)[1](given)

    q, k, given = (normal(1, 64, 32, dtype=bf16, seed=seed) for seed in range(3))
    arrays = q * 8, k, np.full_like(k, 100), given
    [result] = compiled(gradient, *arrays, fidelity="hifi2").run(*arrays)
    assert np.abs(result.astype(np.float32)).max() < 1e-3


@pytest.mark.parametrize(
    ("keys", "fill", "fidelity"), [(2048, -1e30, "hifi2"), (1500, -np.inf, "hifi4")]
)
def test_a_cache_in_parts(keys, fill, fidelity):
    def function(q, k, v, n):
        return attention(lambda i, j: j <= n + i, fill)(q, k, v)

    arrays = [normal(2, n, 32, dtype=bf16, seed=s) for s, n in enumerate((3, keys, keys))]
    assert "it has few queries" in explained(function, *arrays, np.int32(0))[1]
    executable, reports = compiled(function, *arrays, np.int32(0), fidelity=fidelity), {}
    # The last leaves nothing of two rows.
    for n in (0, 70, keys, -2)[: 3 + (fill > -np.inf)]:
        reports[n] = executable.profile(*arrays, np.int32(n))
        want = np.asarray(function(*arrays, n), np.float32)
        got = reports[n].outputs[0].astype(np.float32)
        np.testing.assert_allclose(got, want, rtol=0, atol=0.02 * np.abs(want).max())
    assert reports[70].dram_bytes < reports[keys].dram_bytes / 2
