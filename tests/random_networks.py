"""Random JAX programs of a few layers, spelled as models spell them, in one type throughout.

Their weights are scaled so that every activation is of the order of 1. A layer then adds an error
that depends only on the type. Some of their inner values get a second user.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from random_edges import SOFTMAXES
from random_graphs import Generator, Item

ROWS = [1, 3, 8, 20, 32, 49, 64, 130]
WIDTHS = [3, 16, 24, 32, 40, 64, 96, 128, 200]
ACTIVATIONS = [lambda x: x, jax.nn.relu, jax.nn.gelu, jax.nn.silu, jnp.tanh, jax.nn.hard_swish]
USERS = [
    lambda x: x,
    lambda x: x.max(-1),
    lambda x: x.mean(-1),
    lambda x: x.min(0),
    lambda x: jnp.exp(-abs(x)),
    lambda x: jax.nn.relu(x).mean(-1, keepdims=True) - x,
    lambda x: x.reshape(-1)[::3],
]
LARGEST = 4
ROUNDINGS = 4
"""What a layer may lose, in units of the last place of 1."""


class NetworkGenerator(Generator):
    def normal(self, *shape, scale=1.0, mean=0.0):
        return self.given(np.asarray(self.numbers.normal(mean, scale, shape), self.dtype))

    def inner(self, x):
        self.inners.append(x)
        return x

    def matrix(self, rows, columns):
        """Stored either way round, or as bytes with a scale."""
        scale = rows**-0.5
        match self.choose("plain", "plain", "transposed", "bytes"):
            case "plain":
                return self.normal(rows, columns, scale=scale)
            case "transposed":
                return self.normal(columns, rows, scale=scale).T
        whole = self.given(self.numbers.integers(-128, 128, (rows, columns), np.int8))
        shape = self.choose((), (columns,), (rows, 1))
        return whole.astype(self.dtype) * self.normal(*shape, scale=scale / 800, mean=scale / 74)

    def affine(self, x):
        """A scale and a shift along the last dimension, of which either may be left out."""
        shape = self.choose((), x.shape[-1:], x.shape[-1:])
        steps = [
            lambda x: x * self.normal(*shape, scale=0.2, mean=self.choose(1, -1)),
            lambda x: x / abs(self.normal(*shape, scale=0.1, mean=1.25)),
            lambda x: x + self.normal(*shape, scale=0.3),
            lambda x: self.normal(*shape, scale=0.3) - x,
            lambda x: x * self.choose(0.5, -1, 0.75),
        ]
        for step in self.random.sample(steps, self.choose(0, 1, 2, 3)):
            x = self.inner(step(x))
        return x

    def activated(self, x):
        return self.choose(*ACTIVATIONS)(self.affine(x))

    def channels(self, x):
        """All of the last dimension, or some of it."""
        count = self.choose(1, 3, max(1, x.shape[-1] // 2))
        return self.choose(x, x, x, x[..., :count], x[..., -count:], x[..., ::2])

    def dense(self, x, width):
        return self.inner(x @ self.matrix(x.shape[-1], width))

    def layer_dense(self, x):
        return self.activated(self.dense(self.affine(self.channels(x)), self.choose(*WIDTHS)))

    def layer_gated(self, x):
        width = self.choose(*WIDTHS)
        if self.choose(True, False):
            gate, up = jnp.split(self.dense(x, 2 * width), 2, -1)
        else:
            gate, up = self.dense(x, width), self.dense(x, width)
        return x + self.dense(self.choose(jax.nn.sigmoid, jnp.tanh)(gate) * up, x.shape[-1])

    def layer_norm(self, x):
        dims = self.choose((-1,), (-1,), (1, 2), (0, 1))
        y = x.astype(self.choose(self.dtype, "float32"))
        if self.choose(True, False):
            y = self.inner(y - self.inner(y.mean(dims, keepdims=True)))
        y = self.affine((y * lax.rsqrt((y * y).mean(dims, keepdims=True) + 0.5)).astype(x.dtype))
        return self.choose(y, self.dense(y, self.choose(*WIDTHS)))

    def layer_mixture(self, x):
        """The scores are stored, as a router's or a pooling head's are."""
        weights = self.inner(self.choose(*SOFTMAXES)(self.inner(self.choose(x, self.affine(x)))))
        values = self.normal(x.shape[-1], self.choose(*WIDTHS))
        return self.choose(weights @ values, (weights[..., None] * values[:, :16]).sum(-2))

    def layer_attention(self, x):
        batch, rows, _ = x.shape
        heads, group, width = self.choose(1, 2, 3), self.choose(1, 1, 2), self.choose(16, 32, 64)
        q = self.dense(x, heads * group * width).reshape(batch, rows, -1, width)
        if self.choose(True, False):
            k, v = (self.dense(x, heads * width).reshape(batch, rows, -1, width) for _ in "kv")
        else:
            keys = self.choose(33, 100, 2048 if rows < 10 else 256)
            k, v = (self.normal(batch, keys, heads, width) for _ in "kv")
        k, v = (jnp.repeat(each, group, 2) for each in (k, v))
        scores = self.inner(jnp.einsum("bqhd,bkhd->bhqk", q, k) / math.sqrt(width))
        places = jnp.arange(k.shape[1])
        hidden = self.choose(-jnp.inf, -1e9, jnp.finfo(self.dtype).min)
        match self.choose("all", "causal", "length", "bias", "tensor"):
            case "causal":
                scores = jnp.where(places[None] <= jnp.arange(rows)[:, None], scores, hidden)
            case "length":
                length = abs(self.indices((batch, 1, 1, 1), k.shape[1]))
                scores = jnp.where(places <= length, scores, hidden)
            case "bias":
                scores += self.normal(*scores.shape[self.choose(1, 2, 3) :])
            case "tensor":
                is_kept = self.numbers.random((batch, 1, 1, k.shape[1])) < 0.7
                is_kept[..., 0] = True
                scores += jnp.where(self.given(is_kept), 0, hidden).astype(self.dtype)
        weights = self.choose(*SOFTMAXES)(scores.astype(self.choose(self.dtype, "float32")))
        y = jnp.einsum("bhqk,bkhd->bqhd", self.inner(weights).astype(self.dtype), v)
        return y.reshape(batch, rows, -1)

    def image(self, x):
        batch, rows, channels = x.shape
        height = self.choose(*(n for n in range(1, 11) if rows % n == 0))
        return x.reshape(batch, height, -1, channels)

    def layer_convolution(self, x):
        x = self.image(self.affine(self.channels(x)))
        channels, taps = x.shape[-1], (self.choose(1, 3), self.choose(1, 2, 3, 5))
        groups = self.choose(1, 1, 1, channels, math.gcd(channels, 4))
        shape = (*taps, channels // groups, groups * self.choose(*WIDTHS[: 6 // groups], 1))
        kernel = self.normal(*shape, scale=math.prod(shape[:-1]) ** -0.5)
        strides, inputs, window = self.choose(
            *[(1, 1, 1)] * 2, (2, 1, 1), (1, 2, 1), (1, 1, 2), (2, 1, 2)
        )
        padding = [((n - 1) * window // 2, n * window // 2 + self.choose(0, 0, 1)) for n in taps]
        order = self.choose("NHWC", "NCHW")
        y = lax.conv_general_dilated(
            jnp.einsum(f"NHWC->{order}", x),
            kernel,
            (strides,) * 2,
            padding,
            (inputs,) * 2,
            (window,) * 2,
            (order, "HWIO", "NHWC"),
            groups,
        )
        return self.activated(self.inner(y)).reshape(len(y), -1, y.shape[-1])

    def layer_pool(self, x):
        x, window = self.image(x), (1, self.choose(1, 2, 3), self.choose(2, 3), 1)
        options = window, self.choose(window, (1, 1, 1, 1), (1, 2, 2, 1)), "SAME"
        if self.choose(True, False):
            y = lax.reduce_window(x, np.array(-np.inf, x.dtype), lax.max, *options)
        else:
            y = lax.reduce_window(x, np.zeros((), x.dtype), lax.add, *options) / math.prod(window)
        return y.reshape(len(y), -1, y.shape[-1])

    def layer_embedding(self, x):
        table = self.normal(self.choose(5, 100, 1000), x.shape[-1])
        rows = jnp.take(table, self.indices(x.shape[:2], len(table)), 0, mode="clip")
        return self.affine(x + rows) / 2

    def layer_recurrence(self, x):
        width = self.choose(*WIDTHS)
        weight = self.matrix(x.shape[-1] + width, width)

        def step(state, row):
            return (jnp.tanh(jnp.concatenate([row, state / 2], -1) @ weight),) * 2

        start, rows = jnp.zeros((len(x), width), x.dtype), x[:, : self.choose(2, 5, 12)]
        return lax.scan(step, start, rows.swapaxes(0, 1), reverse=self.choose(True, False))[1]

    def layer_gradient(self, x):
        """Of a layer whose slope is continuous, so that rounding cannot flip it."""
        weight = self.matrix(x.shape[-1], self.choose(*WIDTHS))
        smooth = self.choose(jnp.tanh, jax.nn.silu, jax.nn.gelu, lambda y: 2 * jax.nn.softmax(y))
        y, pull_back = jax.vjp(lambda x, w: smooth(x @ w), x, weight)
        of_x, of_weight = pull_back(self.normal(*y.shape))
        of_x *= min(1, math.sqrt(x.shape[-1] / y.shape[-1]))
        return self.choose(of_x, of_weight[None] / math.sqrt(math.prod(x.shape[:2])))

    def results(self):
        self.dtype = np.dtype(self.choose("bfloat16", "bfloat16", "float32"))
        is_exact = self.dtype == "float32" and self.precision == "highest"
        unit = 2.0**-18 if is_exact else 2.0**-9 if self.dtype == "float32" else 2.0**-7
        x = self.normal(self.choose(1, 1, 2, 4), self.choose(*ROWS), self.choose(*WIDTHS))
        names, items = [name for name in dir(self) if name.startswith("layer_")], []
        for count in range(1, self.choose(1, 2, 2, 3) + 1):
            self.inners = []
            x = getattr(self, self.choose(*names))(x[:4, :256])
            if self.inners and self.choose(True, False):
                other = self.choose(*USERS)(self.choose(*self.inners))
                items.append(Item(other, LARGEST, count * ROUNDINGS * unit))
            last = Item(x, LARGEST, count * ROUNDINGS * unit)
            x = self.choose(jnp.tanh(x), jnp.clip(x, -LARGEST, LARGEST))
        return [last, *items]
