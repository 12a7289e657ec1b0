"""A NaN that the card loses is warned of once, and one in padding never."""

import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from compiled.support import attention, bf16, compiled, convolution, layer_norm, normal

import ttc
from ttc.runtime.simulator import Simulator

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

X, W = normal(40, 48), normal(48, 72)
X16, W16 = X.astype(bf16), W.astype(bf16)
IMAGE, FILTER = normal(1, 9, 9, 8), normal(3, 3, 8, 8)
LOW_PAYLOAD = np.uint32(0x7F800001).view(np.float32)
GAIN = np.ones(48, bf16)


def holding(array, value=np.nan, at=(3, 5)):
    array = array.copy()
    array[at] = value
    return array


def dense(x, w):
    return jnp.tanh(x @ w)


def unit_rows(x, w):
    """Rows of zeros, as padding is, become NaN."""
    return jnp.tanh((x / jnp.sqrt((x * x).sum(1, keepdims=True))) @ w)


def looped(x, w):
    return jax.lax.fori_loop(0, 3, lambda _, x: jnp.tanh(x @ w), x)


def messages(function, *arrays):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        function(*arrays)
    return [str(each.message) for each in caught]


LOST = {
    "left": (dense, holding(X), W),
    "right, last element": (dense, X16, holding(W16, at=(-1, -1))),
    "low payload": (dense, holding(X, LOW_PAYLOAD), W),
    "vector": (dense, holding(X[0], at=47), W),
    "infinity times zero": (dense, holding(X, np.inf), holding(W, 0, (5, 7))),
    "made before the product": (lambda x, w: dense(jnp.log(x), w), holding(abs(X), -1), W),
    "made beside padding": (unit_rows, holding(X, 0, -1), W),
    "lost before the product": (lambda x, w: jax.nn.sigmoid(x) @ w, holding(X), W),
    "convolution": (lambda *a: jnp.tanh(convolution(*a)), holding(IMAGE, at=(0, 4, 4, 1)), FILTER),
    "loop": (looped, holding(X), W[:, :48]),
    "compared": (lambda x, w: jnp.isnan(x @ w).any(), holding(X), W),
    "decides a branch": (
        lambda x, w: jax.lax.cond((x @ w).max() > 0, lambda: w + 1, lambda: w - 1),
        holding(X),
        abs(W),
    ),
    "bf16 arithmetic": (lambda x: x * 3 + 1, holding(X16)),
    "bf16 made": (jnp.log, holding(abs(X16), -1)),
    "bf16 relu": (lambda x: jax.nn.relu(x * 3), holding(X16, -np.nan)),
    "bf16 minimum": (lambda x: jnp.minimum(x * 3, 1), holding(X16)),
    "bf16 softmax": (jax.nn.softmax, holding(X16)),
    "bf16 norm": (layer_norm, holding(X16), GAIN, GAIN),
    "attention": (attention, holding(X16)[None], X16[None], X16[None]),
}


@pytest.mark.parametrize("name", LOST)
def test_a_lost_nan_is_warned_of_once(name):
    function, *arrays = LOST[name]
    run = compiled(function, *arrays).run
    [message] = messages(run, *arrays)
    assert "a NaN was lost in" in message and 'precision="highest"' in message
    assert "test_lost_nans.py:" in message or "support.py:" in message or name == "bf16 made"
    assert messages(run, *arrays) == []


@pytest.mark.parametrize("opt_level", [0, 2])
def test_the_first_product_is_named_and_results_and_times_are_the_chips(opt_level):
    def two_layers(x, w):
        hidden = jnp.tanh(x @ w)
        return hidden, hidden @ w.T

    executable, x = compiled(two_layers, X, W, opt_level=opt_level), holding(X)
    with pytest.warns(RuntimeWarning) as caught:
        watched = executable.profile(x, W)
    place = f"{__file__}:{two_layers.__code__.co_firstlineno + 1}"
    assert f"lost in stablehlo.dot_general at {place}, because" in str(caught[0].message)
    assert caught[0].filename == __file__
    plain = executable.profile(x, W)
    assert watched.device_ns == plain.device_ns
    np.testing.assert_equal(watched.outputs, plain.outputs)


@pytest.mark.parametrize("weight_dtype", [None, "bfp8_b", "bfp4_b"])
def test_a_nan_in_saved_weights(weight_dtype, tmp_path):
    options = {"weights": {"w": holding(W16)}, "weight_dtype": weight_dtype}
    compiled(dense, X16, W16, **options).save(tmp_path / "model.ttc")
    [message] = messages(ttc.load(tmp_path / "model.ttc").run, X16)
    assert "dot_general" in message


def test_an_update_in_place_is_not_made_twice():
    def step(total, x, w, rows):
        return total.at[rows].add((x @ w)[:4].astype(bf16) * 2)

    total, rows = normal(64, 72, dtype=bf16), np.int32([9, 1, 60, 33])
    run = ttc.compile(jax.jit(step, donate_argnums=0).lower(total, X, W, rows)).run
    with pytest.warns(RuntimeWarning):
        [watched] = run(total, holding(X), W, rows)
    np.testing.assert_array_equal(watched.view("u2"), run(total, holding(X), W, rows)[0].view("u2"))


def masked_attention(q, k, v):
    allowed = abs(jnp.arange(96)[:, None] - jnp.arange(96)) < 8
    return jax.nn.softmax(jnp.where(allowed, q @ k.T, -jnp.inf)) @ v


HARMLESS = {
    "0 / 0 in padding": (unit_rows, X, W),
    "log(-1) in padding": (lambda x, w: jnp.log(x - 1) @ w, abs(X16) + 2, W16),
    "unwritten padding": (lambda x, w: jax.nn.gelu(x @ w) @ w.T, X16[0], W16),
    "gaps in an image": (
        lambda x, w: convolution(jnp.log(abs(convolution(x, w)) - 1e-9), w),
        IMAGE,
        FILTER,
    ),
    "masked by -inf": (masked_attention, *[normal(96, 32, dtype=bf16)] * 3),
    "infinity stays": (lambda x, w: jnp.tanh(x @ w), holding(X, np.inf), W),
    "selected away": (
        lambda x, w: jnp.where(jnp.arange(40)[:, None] == 3, 0, x @ w),
        holding(X),
        W,
    ),
    "sliced away": (lambda x, w: dense(x, w)[4:], holding(X), W),
    "replaced first": (lambda x, w: jnp.nan_to_num(x) @ w, holding(X), W),
    "survives in f32": (lambda x: jax.nn.sigmoid(x).max(0) + 1, holding(X)),
    "survives a move": (lambda x: x.T, holding(X16)),
    "comes back": (lambda x, w: x @ w + x.sum(1, keepdims=True), holding(X), W),
}


@pytest.mark.parametrize("opt_level", [0, 2])
@pytest.mark.parametrize("name", HARMLESS)
def test_no_warning_where_the_result_is_right(name, opt_level):
    function, *arrays = HARMLESS[name]
    [got] = compiled(function, *arrays, opt_level=opt_level).run(*arrays)
    np.testing.assert_array_equal(np.isnan(got), np.isnan(jax.jit(function)(*arrays)))


def test_the_option_that_is_named_keeps_the_nan():
    [got] = compiled(dense, X, W, precision="highest").run(holding(X), W)
    np.testing.assert_array_equal(np.isnan(got), np.isnan(dense(holding(X), W)))


def test_padding_is_looked_into_once_and_hides_no_later_nan(monkeypatch):
    repeats, again = [], Simulator.launch_keeping_nans
    monkeypatch.setattr(Simulator, "launch_keeping_nans", lambda *a: repeats.append(again(*a)))
    compiled(dense, X[0], W).run(X[0], W)
    assert not repeats
    run = compiled(unit_rows, X, W).run
    run(X, W)
    assert repeats
    repeats.clear()
    run(2 * X, W)
    assert not repeats
    # These rows of the first tile are the ones that are padding in the second.
    assert len(messages(run, holding(X, 0, slice(8, 32)), W)) == 1


def test_skipped_math_loses_nothing():
    executable = compiled(lambda x, w: jnp.argmax(x @ w, 1), X, W)
    assert messages(lambda: executable.profile(holding(X), W, timing_only=True)) == []


def test_the_jax_backend_warns():
    x, w = jax.device_put((holding(X), W), jax.devices("ttc")[0])
    run = jax.jit(lambda x, w: dense(x, w))
    [message] = messages(lambda: [run(x, w), run(x, w)])
    assert "dot_general" in message


def test_nn_warns():
    import ttc.nn as ttnn

    device = ttnn.open_device()
    good, bad, w = (
        ttnn.Tensor(array, ttnn.bfloat16).to(ttnn.TILE_LAYOUT).to(device)
        for array in (X, holding(X), W)
    )
    assert messages(ttnn.matmul, ttnn.divide(good, good), w) == []
    [message] = messages(lambda: [ttnn.matmul(bad, w), ttnn.matmul(bad, w)])
    assert "ttnn.matmul" in message
    [message] = messages(lambda: [ttnn.typecast(x, ttnn.bfloat8_b) for x in (good, bad, bad)])
    assert "to bfloat8_b" in message
    ttnn.close_device(device)


def test_an_infinity_in_one_column_rounds_no_other():
    executable = compiled(jnp.matmul, X, W)
    [usual], [got] = executable.run(X, W), executable.run(X, holding(W, np.inf, (3, 0)))
    np.testing.assert_array_equal(got[:, 1:], usual[:, 1:])
