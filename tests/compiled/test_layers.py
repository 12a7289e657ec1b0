"""Common layers at ragged sizes match XLA on every card, also when the timing is shuffled."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from compiled.support import (
    any_plan,
    attention,
    bf16,
    check,
    convolution,
    explained,
    layer_norm,
    mlp,
    normal,
    online_softmax,
)

from ttc.compiler.frontend.entry import translate
from ttc.dialects import graph

LAYERS = {
    "mlp": (mlp, lambda a, b, c, d: [(a, b), (b, c), (c,), (c, d)]),
    "softmax": (jax.nn.softmax, lambda a, b, c, d: [(d % 4 + 1, a, b)]),
    "layer_norm": (layer_norm, lambda a, b, c, d: [(a, b + 8), (b + 8,), (b + 8,)]),
    "attention": (attention, lambda a, b, c, d: [(3, a, d), (3, b, d), (3, b, d)]),
}


@pytest.mark.parametrize(("seed", "target"), [(0, "p150"), (1, "p100"), (2, "n150")])
@pytest.mark.parametrize("dtype", [np.float32, bf16])
@pytest.mark.parametrize("layer", LAYERS)
def test_ragged(layer, dtype, seed, target, monkeypatch):
    monkeypatch.setenv("TTC_SHUFFLE", str(seed))
    function, shapes = LAYERS[layer]
    sizes = np.random.default_rng([seed, len(layer), dtype == bf16]).integers(1, 300, 4).tolist()
    arrays = [normal(*shape, dtype=dtype, seed=n) for n, shape in enumerate(shapes(*sizes))]
    tolerance = 3e-2 if dtype == bf16 else 5e-3 if layer in ("mlp", "attention") else 1e-5
    report = check(function, *arrays, tolerance=tolerance, target=target)
    assert not any(program.scalar for program in report.programs)


def residual_norm(x, w, y, gain, bias):
    z = jax.nn.relu(x @ w + bias + y)
    return z, layer_norm(z, gain, bias) + y


def convolutions(x, w, y):
    return convolution(jax.nn.relu(convolution(convolution(x, w), w) / 20 + y), w, (2, 2))


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(
    ("function", "shapes"),
    [
        (residual_norm, [(100, 192), (192, 128), (100, 128), (128,), (128,)]),
        (lambda x, y: x - x.mean(1, keepdims=True) + y, [(70, 256)] * 2),
        (attention, [(3, 70, 64), (3, 128, 64), (3, 128, 64)]),
        (convolutions, [(8, 5, 7, 64), (3, 3, 64, 64), (64,)]),
    ],
)
def test_every_plan_is_right(function, shapes, seed):
    arrays = [normal(*shape, dtype=bf16, seed=n) for n, shape in enumerate(shapes)]
    with any_plan(seed):
        check(function, *arrays, tolerance=3e-2, target=("p150", "n150")[seed % 2])


@pytest.mark.parametrize("target", ["p150", "n150"])
@pytest.mark.parametrize(("m", "k", "n"), [(500, 777, 700), (3, 300, 4000), (4000, 100, 20)])
def test_multicast_under_shuffled_timing(m, k, n, target, monkeypatch):
    monkeypatch.setenv("TTC_SHUFFLE", "7")
    a, b = normal(m, k, dtype=bf16), normal(k, n, dtype=bf16)
    check(lambda a, b: a @ b, a, b, tolerance=1e-2, target=target)


@pytest.mark.parametrize("strides", [(1, 1), (2, 2)])
@pytest.mark.parametrize("target", ["p150", "n150"])
def test_convolution(strides, target):
    x, w = normal(2, 9, 37, 40, dtype=bf16), normal(3, 3, 40, 20, dtype=bf16)
    check(lambda x, w: convolution(x, w, strides), x, w, tolerance=1e-2, target=target)


def masked_attention(q, k, v):
    """Each row sees nothing in its first blocks, and has its largest scores last."""
    scores = q @ k.swapaxes(1, 2) + np.linspace(0, 9, k.shape[1]).astype(q.dtype)
    return jax.nn.softmax(jax.numpy.where(np.arange(k.shape[1]) > 4000, scores, -np.inf)) @ v


@pytest.mark.parametrize(
    ("function", "shapes", "dtype", "tolerance"),
    [
        (jax.nn.softmax, [(2050, 4001)], np.float32, 1e-5),
        (jax.nn.log_softmax, [(2050, 4096)], bf16, 1e-2),
        (attention, [(1, 2000, 64), (1, 3001, 64), (1, 3001, 40)], bf16, 3e-2),
        (masked_attention, [(2, 1700, 8), (2, 5000, 8), (2, 5000, 8)], np.float32, 2e-2),
    ],
)
def test_rows_longer_than_l1(function, shapes, dtype, tolerance):
    arrays = [normal(*shape, dtype=dtype, seed=n) for n, shape in enumerate(shapes)]
    with online_softmax():
        check(function, *arrays, tolerance=tolerance)
        assert "softmax is online" in explained(function, *arrays)[1]


@pytest.mark.parametrize("precision", ["fast", "default", "highest"])
def test_precisions(precision):
    tolerance = {"fast": 5e-2, "default": 5e-3, "highest": 1e-5}[precision]
    arrays = [normal(2, 40, 24, seed=seed) for seed in range(3)]
    check(attention, *arrays, tolerance=tolerance, precision=precision)


@pytest.mark.parametrize(
    ("spec", "left", "right"),
    [
        ("bik,bkj->bij", (1030, 3, 3), (1030, 3, 3)),
        ("abki,abjk->abij", (32, 33, 4, 2), (32, 33, 8, 4)),
        ("bik,bk->bi", (1025, 4, 4), (1025, 4)),
    ],
)
def test_small_matrices_share_tiles(spec, left, right):
    a, b = normal(*left, dtype=bf16), normal(*right, dtype=bf16, seed=1)
    a[5] = 3e38  # Its neighbours must not notice.
    b[5] = 0

    def product(a, b):
        return jax.numpy.einsum(spec, a, b)

    check(product, a, b, tolerance=1e-2)
    module = translate(jax.jit(product).lower(a, b)).module
    assert sum(isinstance(op, graph.ContractOp) for op in module.walk()) == 2


@pytest.mark.parametrize(("width", "reverse"), [(32, False), (20, True)])
def test_a_recurrence_multiplies_its_inputs_ahead(width, reverse):
    def recurrence(xs, w):
        def step(state, x):
            state = jnp.tanh(w @ jnp.concatenate([x * 0.25, state, x], -1).T * 0.1).T
            return state, state

        return jax.lax.scan(step, jnp.zeros((3, 32), xs.dtype), xs, reverse=reverse)[1]

    arrays = normal(5, 3, width), normal(32, 32 + 2 * width)
    assert "for all trips at once" in explained(recurrence, *arrays)[1]
    check(recurrence, *arrays, tolerance=0.01)


@pytest.mark.parametrize("seed", range(2))
def test_a_norm_stores_its_statistics(seed):
    def with_statistics(x):
        mean = x.mean(-1)
        scale = jax.lax.rsqrt(jnp.square(x - mean[..., None]).mean(-1))
        return (x - mean[..., None]) * scale[..., None], mean, scale

    with any_plan(seed):
        report = check(with_statistics, normal(3, 70, 100), tolerance=1e-5)
    assert len(report.programs) == 1


def test_the_loss_of_one_long_row_takes_many_cores():
    def loss(logits, label):
        return -jax.nn.log_softmax(logits.astype(np.float32))[label]

    report = check(loss, normal(60_001, dtype=bf16), np.int32(7), tolerance=1e-5)
    assert len(report.programs) == 2
    assert report.programs[0].cores > 20
