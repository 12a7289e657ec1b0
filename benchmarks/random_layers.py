"""Everyday layers in random shapes, spellings and types, for cliffs.py."""

import math
import random
from collections.abc import Callable
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

BF16, F32 = jnp.bfloat16, np.float32
LEAST, MOST = 50_000, 4_000_000
"""The elements of a layer's main tensor."""
ROWS = (1, 2, 8, 32, 50, 128, 197, 384, 512, 1000, 2048, 4096)
WIDTHS = (64, 96, 128, 300, 384, 512, 768, 1000, 1024, 2048, 4096)
VOCABULARIES = (1000, 8000, 30522, 32000, 50257, 128256)
BATCHES = (1, 2, 4, 8, 16, 32)
SIDES = (7, 14, 28, 32, 56, 64, 112)
CHANNELS = (16, 32, 48, 64, 96, 128, 256, 320, 512)


@dataclass
class Layer:
    spelling: str
    function: Callable
    arrays: list
    flops: float = 0
    moved: int = 0
    """The unavoidable bytes, where those are not all of the arguments and results."""
    donated: tuple[int, ...] = ()
    x64: bool = False

    def __str__(self):
        shapes = (f"{x.dtype.name}{list(x.shape)}".replace(" ", "") for x in self.arrays)
        return " ".join([self.spelling, *shapes])


class Dice:
    def __init__(self, seed):
        self.random, self.numbers = random.Random(seed), np.random.default_rng(seed)

    def pick(self, *options):
        return self.random.choice(options)

    def spelling(self, **options):
        return self.pick(*options.items())

    def shape(self, *choices, most=MOST):
        while True:
            shape = tuple(map(self.random.choice, choices))
            if LEAST <= math.prod(shape) <= most:
                return shape

    def tokens(self):
        return self.shape(*self.pick((ROWS, WIDTHS), (BATCHES, ROWS, WIDTHS)))

    def image(self):
        """Channels last."""
        batch, side, channels = self.shape(BATCHES, [side**2 for side in SIDES], CHANNELS)
        return batch, math.isqrt(side), math.isqrt(side), channels

    def dtype(self):
        return self.pick(BF16, BF16, F32)

    def normal(self, shape, dtype=BF16):
        return self.numbers.standard_normal(shape, F32).astype(dtype)

    def integers(self, shape, below, dtype=np.int32):
        return self.numbers.integers(0, below, shape).astype(dtype)


def wide(function):
    """In f32 between 16-bit ends."""
    return lambda x, *rest: function(x.astype(F32), *rest).astype(x.dtype)


def pullback(function):
    """The last argument is the gradient of the result."""
    return lambda *arguments: jax.vjp(function, *arguments[:-1])[1](arguments[-1])


def maybe_backwards(dice, layer):
    if dice.pick(True, True, False):
        return layer
    result = jax.eval_shape(layer.function, *layer.arrays)
    arrays = [*layer.arrays, dice.normal(result.shape, result.dtype)]
    return Layer(f"{layer.spelling} gradients", pullback(layer.function), arrays, 2 * layer.flops)


def attention(dice):
    batch, length, heads, width = dice.shape(
        (1, 2, 4, 8), (128, 197, 384, 512, 1024), (4, 8, 12, 16), (32, 64, 128), most=MOST // 2
    )
    causal, groups = dice.pick(True, False), dice.pick(1, 1, 4)

    def by_hand(q, k, v):
        k, v = (jnp.repeat(x, groups, 1) for x in (k, v))
        scores = (q @ k.swapaxes(-1, -2)).astype(F32) * width**-0.5
        scores = jnp.where(jnp.tri(length, dtype=bool), scores, -1e30) if causal else scores
        return jax.nn.softmax(scores).astype(q.dtype) @ v

    name, function = dice.spelling(
        by_hand=by_hand, jax=lambda *qkv: jax.nn.dot_product_attention(*qkv, is_causal=causal)
    )
    order = 1 if name == "jax" else -1
    counts = heads, heads // groups, heads // groups
    arrays = [dice.normal((batch, *(length, n)[::order], width)) for n in counts]
    flops = 4 * batch * heads * length**2 * width / (1 + causal)
    return maybe_backwards(dice, Layer(name + " causal" * causal, function, arrays, flops))


def decoding(dice):
    shape = dice.shape(BATCHES, (2, 4, 8), (256, 1000, 2048), (64, 128), most=2 * MOST)
    batch, heads, length, width = shape
    cache, order = dice.pick(("bktd", (0, 1, 2, 3)), ("btkd", (0, 2, 1, 3)))

    def decode(q, k, v, hidden):
        scores = jnp.einsum(f"bkgd,{cache}->bkgt", q, k, preferred_element_type=F32) * width**-0.5
        scores = jnp.where(jnp.arange(length) < length - hidden[:, None, None, None], scores, -1e30)
        return jnp.einsum(f"bkgt,{cache}->bkgd", jax.nn.softmax(scores).astype(v.dtype), v)

    q = dice.normal((batch, heads, dice.pick(1, 4, 8), width))
    k, v = (dice.normal([shape[dim] for dim in order]) for _ in "kv")
    return Layer(cache, decode, [q, k, v, dice.integers(batch, 8)])


def convolution(dice):
    batch, side, _, channels = dice.image()
    kind = dice.pick("plain", "plain", "dilated", "depthwise", "transposed", "stem")
    taps, stride, outputs = dice.pick(1, 3, 3, 5), dice.pick(1, 1, 2), dice.pick(*CHANNELS[:7])
    if kind == "stem":
        batch, side, channels, taps, stride = min(batch, 8), 224, 3, dice.pick(3, 7), 2
    groups, outputs = (channels, channels) if kind == "depthwise" else (1, outputs)
    layout, kernel = dice.pick(("NHWC", "HWIO"), ("NCHW", "OIHW"))
    sizes = {"N": batch, "H": side, "W": side, "C": channels}
    taken = {"H": taps, "W": taps, "I": channels // groups, "O": outputs}
    arrays = [dice.normal([sizes[c] for c in layout]), dice.normal([taken[c] for c in kernel])]
    numbers, dilation = (layout, kernel, layout), (1 + (kind == "dilated"),) * 2

    def convolve(x, w):
        if kind == "transposed":
            return lax.conv_transpose(x, w, (stride,) * 2, "SAME", dimension_numbers=numbers)
        return lax.conv_general_dilated(
            x, w, (stride,) * 2, "SAME", None, dilation, numbers, feature_group_count=groups
        )

    places = batch * (side if kind == "transposed" else -(-side // stride)) ** 2
    layer = Layer(f"{kind} {layout} stride {stride}", convolve, arrays, 2 * places * arrays[1].size)
    return maybe_backwards(dice, layer)


def pooling(dice):
    x, (taps, stride) = dice.normal(dice.image()), dice.pick((2, 2), (3, 2), (3, 1))
    layout, order = dice.pick(("NHWC", (0, 1, 2, 3)), ("NCHW", (0, 3, 1, 2)))
    window, strides = ([n if c in "HW" else 1 for c in layout] for n in (taps, stride))
    name, function = dice.spelling(
        max=lambda x: lax.reduce_window(x, -jnp.inf, lax.max, window, strides, "SAME"),
        mean=lambda x: lax.reduce_window(x, 0.0, lax.add, window, strides, "SAME") / taps**2,
        everywhere=lambda x: x.mean((layout.index("H"), layout.index("W"))),
    )
    return Layer(f"{name} {layout} {taps} by {stride}", function, [x.transpose(order).copy()])


def matmul(dice):
    batch = dice.pick((), (), (dice.pick(12, 64, 1024),))
    sides = ((8, 16, 64, 128),) * 3 if batch else (ROWS, WIDTHS, WIDTHS)
    rows, summed, columns = (dice.pick(*side) for side in sides)
    spec = dice.pick("mk,kn", "mk,kn", "mk,nk", "km,kn")
    sizes = {"m": rows, "k": summed, "n": columns}
    arrays = [dice.normal((*batch, *map(sizes.get, side))) for side in spec.split(",")]
    name, after = dice.spelling(plain=lambda y: y, gelu=jax.nn.gelu, relu=jax.nn.relu)

    def multiply(a, b):
        return after(jnp.einsum("...{},...{}->...mn".format(*spec.split(",")), a, b))

    return Layer(f"{spec} {name}", multiply, arrays, 2 * arrays[0].size * columns)


def experts(dice):
    (rows, width), count = dice.shape(ROWS[4:], WIDTHS[:9], most=MOST // 4), dice.pick(4, 8)
    up, sizes = dice.normal((count, width, dice.pick(256, 1024))), np.full(count, rows // count)
    arrays = [dice.normal((rows, width)), up, sizes.astype(np.int32)]
    return Layer("ragged", lax.ragged_dot, arrays, 2 * rows * up[0].size)


def narrow(dice):
    shape, (summed, columns) = dice.tokens(), dice.shape(WIDTHS, WIDTHS)
    x, rows = dice.normal(shape), dice.pick(*ROWS[:9])
    weights, flops = dice.integers((summed, columns), 256, np.int8), 2 * rows * summed * columns
    halves = [dice.normal(each, np.float16) for each in ((rows, summed), (summed, columns))]
    left, scales = dice.normal((rows, summed)), dice.normal(columns)
    small = dice.integers(shape, 256, dice.pick(np.uint8, np.int8, np.int16))
    return dice.pick(
        Layer("mask", lambda m, x: jnp.where(m, x, 0), [dice.integers(shape, 2, bool), x]),
        Layer("compare", lambda x: x > 0, [x]),
        Layer("widen", lambda n: (n / 127.5 - 1).astype(BF16), [small]),
        Layer("quantise", lambda x: jnp.round(x * 32).clip(-127, 127).astype(np.int8), [x]),
        Layer("f16", lambda x: x * x + 1, [x.astype(np.float16)]),
        Layer("f16 product", jnp.matmul, halves, flops),
        Layer("weights", lambda x, w, s: x @ (w.astype(BF16) * s), [left, weights, scales], flops),
        Layer(
            "int8 product",
            lambda a, b: jnp.dot(a, b, preferred_element_type=np.int32),
            [dice.integers((rows, summed), 256, np.int8), weights],
            flops,
        ),
    )


def gather(dice):
    count, width = dice.shape(VOCABULARIES[:4], WIDTHS[:9], most=4 * MOST)
    table, rows = dice.normal((count, width), dice.dtype()), dice.pick(*ROWS[3:])
    ids = dice.integers(rows, count, dice.pick(np.int32, np.int32, np.int64))
    name, function = dice.spelling(
        index=lambda table, ids: table[ids], take=lambda table, ids: jnp.take(table, ids, 0)
    )
    logits = dice.normal(dice.shape(ROWS, VOCABULARIES))
    labels = dice.integers((len(logits), 1), logits.shape[1])
    embedding = Layer(name, function, [table, ids], 0, 2 * rows * table[0].nbytes)
    embedding.x64 = ids.dtype == np.int64
    along = Layer("along", lambda x, i: jnp.take_along_axis(x, i, 1), [logits, labels])
    along.moved = 2 * labels.nbytes
    return dice.pick(embedding, embedding, along)


def scatter(dice):
    count, width = dice.shape((64, 1000, 8000), WIDTHS[:9])
    rows = dice.pick(*ROWS[3:11])
    ids, updates = dice.integers(rows, count), dice.normal((rows, width), dice.dtype())
    name, function = dice.spelling(
        add=lambda ids, x: jnp.zeros((count, width), x.dtype).at[ids].add(x),
        segments=lambda ids, x: jax.ops.segment_sum(x, ids, count),
    )
    return Layer(f"{name} into {count}", function, [ids, updates])


def cache_update(dice):
    batch, heads, length, width = dice.shape(BATCHES, (2, 8, 12), (256, 1000, 2048), (64, 128))
    cache, new = dice.normal((batch, heads, length, width)), dice.normal((batch, heads, 1, width))
    name, function = dice.spelling(
        each=lambda cache, new, at: cache.at[jnp.arange(batch), :, at].set(new[:, :, 0]),
        all=lambda cache, new, at: lax.dynamic_update_slice_in_dim(cache, new, at[0], 2),
        mapped=jax.vmap(lambda cache, new, at: lax.dynamic_update_slice_in_dim(cache, new, at, 1)),
    )
    at = dice.integers(batch, length, dice.pick(np.int32, np.int64))
    return Layer(name, function, [cache, new, at], 0, 2 * new.nbytes, (0,), at.dtype == np.int64)


def ordering(dice):
    name, function = dice.spelling(
        sort=jnp.sort,
        argsort=jnp.argsort,
        top_2=lambda x: lax.top_k(x, 2),
        top_40=lambda x: lax.top_k(x, 40),
        argmax=lambda x: x.argmax(-1),
        argmin=lambda x: x.argmin(0),
    )
    most = MOST // 8 if "sort" in name else MOST
    shape = dice.shape(ROWS[1:], WIDTHS + VOCABULARIES, most=most)
    return Layer(name, function, [dice.normal(shape, dice.dtype())])


def cumulative(dice):
    shape = dice.tokens()
    dim, backwards = dice.random.randrange(len(shape)), dice.pick(False, False, True)
    name, scan = dice.spelling(sum=lax.cumsum, count=lax.cumsum, max=lax.cummax)
    x = dice.integers(shape, 2) if name == "count" else dice.normal(shape, F32)
    return Layer(f"{name} {dim}{' backwards' * backwards}", lambda x: scan(x, dim, backwards), [x])


def noise(dice):
    name, function = dice.spelling(
        dropout=lambda x, key: jnp.where(jax.random.bernoulli(key, 0.9, x.shape), x / 0.9, 0),
        normal=lambda x, key: x + jax.random.normal(key, x.shape, x.dtype),
    )
    x = dice.normal(dice.shape(ROWS, WIDTHS, most=MOST // 4), dice.dtype())
    return Layer(name, function, [x, dice.integers(2, 2**31, np.uint32)])


def standardised(x, dims):
    return (x - x.mean(dims, keepdims=True)) * lax.rsqrt(x.var(dims, keepdims=True) + 1e-5)


def norm(dice):
    name, function = dice.spelling(
        layer=lambda x, gain: standardised(x, -1) * gain,
        rms=lambda x, gain: x * lax.rsqrt(jnp.square(x).mean(-1, keepdims=True) + 1e-5) * gain,
        batch=lambda x, gain: standardised(x, (0, 1, 2)) * gain,
        group=lambda x, gain: (
            standardised(x.reshape(len(x), -1, 16, len(gain) // 16), (1, 3)).reshape(x.shape) * gain
        ),
    )
    x = dice.normal(dice.tokens() if name in ("layer", "rms") else dice.image(), dice.dtype())
    return maybe_backwards(
        dice, Layer(name, wide(function), [x, dice.normal(x.shape[-1], x.dtype)])
    )


def softmax(dice):
    x = dice.normal(dice.shape(ROWS, WIDTHS + VOCABULARIES), dice.dtype())

    def loss(x, labels):
        return -jnp.take_along_axis(jax.nn.log_softmax(x.astype(F32)), labels[:, None], 1).mean()

    def one_hot_loss(x, labels):
        return -(jax.nn.log_softmax(x.astype(F32)) * jax.nn.one_hot(labels, x.shape[1])).sum()

    labelled = [x, dice.integers(len(x), x.shape[1])]
    return dice.pick(
        Layer("rows", wide(jax.nn.softmax), [x]),
        Layer("columns", wide(lambda x: jax.nn.softmax(x, 0)), [x]),
        Layer("loss", loss, labelled),
        Layer("loss gradients", jax.value_and_grad(dice.pick(loss, one_hot_loss)), labelled),
    )


def reduction(dice):
    x = dice.normal(dice.pick(dice.tokens, dice.image)(), dice.dtype())
    dims = tuple(sorted(dice.random.sample(range(x.ndim), dice.random.randint(1, x.ndim))))
    name, function = dice.spelling(sum=jnp.sum, mean=jnp.mean, max=jnp.max, var=jnp.var)
    return Layer(f"{name} {dims}", lambda x: function(x, dims), [x])


def transpose(dice):
    x = dice.normal(dice.pick(dice.tokens, dice.image)(), dice.dtype())
    order = list(range(x.ndim))
    while order == sorted(order):
        dice.random.shuffle(order)
    return Layer(str(order), lambda x: x.transpose(order), [x])


def rearrangement(dice):
    x = dice.normal(dice.tokens(), dice.dtype())
    dim = dice.pick(*(dim for dim, size in enumerate(x.shape) if size > 1))
    size, ends = x.shape[dim], [(0, 0)] * x.ndim
    cut = dice.pick(1, size // 2, dice.random.randrange(1, size))
    ends[dim] = (cut % 8, 3)
    name, function = dice.spelling(
        slice=lambda x: lax.slice_in_dim(x, cut, size, axis=dim),
        stride=lambda x: lax.slice_in_dim(x, 0, size, 2, dim),
        concatenate=lambda x: jnp.concatenate([lax.slice_in_dim(x, 0, cut, axis=dim), x], dim),
        roll=lambda x: jnp.roll(x, cut, dim),
        flip=lambda x: jnp.flip(x, dim),
        pad=lambda x: jnp.pad(x, ends),
        repeat=lambda x: jnp.repeat(x, 2, dim),
        heads=lambda x: x.reshape(*x.shape[:-1], 4, -1).swapaxes(-2, -3),
        reshape=lambda x: x.reshape(-1, x.shape[-1] // 4),
    )
    moved = 2 * jax.eval_shape(function, x).size * x.itemsize * (name == "slice")
    return Layer(f"{name} {dim} at {cut}", function, [x], moved=moved)


def elementwise(dice):
    shape, dtype = dice.pick(dice.tokens, dice.image)(), dice.dtype()
    name, function = dice.spelling(
        gelu=lambda x, y: jax.nn.gelu(x + y),
        swiglu=lambda x, y: jax.nn.silu(x) * y,
        residual=lambda x, y: jax.nn.relu(x + y),
        softplus=lambda x, y: jax.nn.softplus(x) - y,
        clip=lambda x, y: jnp.clip(x * y, -1, 1),
    )
    arrays = [dice.normal(each, dtype) for each in (shape, dice.pick(shape, shape[-1:]))]
    return Layer(name, function, arrays)


def wide_indices(dice):
    x = dice.normal(dice.shape(ROWS[3:], WIDTHS))
    rows, columns = x.shape
    name, function = dice.spelling(
        lengths=lambda x, n: jnp.where(jnp.arange(columns) < n[:, None], x, 0),
        one_hot=lambda x, n: x * jax.nn.one_hot(n, columns, dtype=x.dtype),
        triangle=lambda x, n: jnp.where(jnp.arange(rows)[:, None] + 5 >= jnp.arange(columns), x, 0),
        argmax=lambda x, n: jnp.take_along_axis(x, x.argmax(1)[:, None], 1),
        count=lambda x, n: (x > 0).sum(1),
    )
    return Layer(name, function, [x, dice.integers(rows, columns, np.int64)], x64=True)


def recurrence(dice):
    steps, batch, width = dice.shape((16, 32), (8, 32, 64), (128, 256, 512))

    def gated(w, h, x):
        update, candidate = jnp.split(jnp.concatenate([x, h], -1) @ w * 0.03, 2, -1)
        return h + jax.nn.sigmoid(update) * (jnp.tanh(candidate) - h)

    name, step = dice.spelling(gated=gated, plain=lambda w, h, x: jnp.tanh(h @ w * 0.03 + x))
    count = 2 if name == "gated" else 1
    w = dice.normal((count * width, count * width))

    def run(xs, w):
        return lax.scan(lambda h, x: (step(w, h, x),) * 2, jnp.zeros_like(xs[0]), xs)[1]

    return Layer(name, run, [dice.normal((steps, batch, width)), w], 2 * steps * batch * w.size)


KINDS = {
    kind.__name__: kind
    for kind in (
        *(attention, decoding, convolution, pooling, matmul, experts, narrow, gather, scatter),
        *(cache_update, ordering, cumulative, noise, norm, softmax, reduction, transpose),
        *(rearrangement, elementwise, wide_indices, recurrence),
    )
}


def generate(kind, seed):
    return KINDS[kind](Dice(seed))
