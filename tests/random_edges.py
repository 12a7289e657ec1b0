"""Random JAX programs that also go to the edges of the compiler's rewrites.

They update in place what control flow has passed on, read through long chains of views, and hold
large extents, data far from zero, extreme magnitudes and NaN. Each edge is also a result.
"""

import math
import warnings

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from random_graphs import MATRIX_UNIT_ERROR, MAX_ELEMENTS, Generator, Item, rounded

LARGE_SHAPES = [(500, 600), (67, 71, 73), (1030, 257), (3, 100_003), (70_001, 5), (16, 150, 130)]
EPSILON = float(np.finfo(np.float32).eps)


def mean(x, dim):
    return x.mean(dim, keepdims=True)


def top(x, dim):
    return x.max(dim, keepdims=True)


def total(x, dim):
    return x.sum(dim, keepdims=True)


# Each takes data within 3 of any offset to at most 6, and loses a few units in its last place.
CANCELLING = [
    lambda x, dim: x - mean(x, dim),
    lambda x, dim: x - top(x, dim),
    lambda x, dim: x - jnp.flip(x, dim),
    lambda x, dim: jnp.exp(x - top(x, dim)),
    lambda x, dim: jax.nn.logsumexp(x, dim, keepdims=True) - math.log(x.shape[dim]) - x,
    lambda x, dim: (x * x - mean(x * x, dim)) / (2 * abs(mean(x, dim)) + 6),
    lambda x, dim: jnp.sqrt(mean(x * x, dim)) - abs(x),
    lambda x, dim: (x - mean(x, dim)) * lax.rsqrt(mean((x - mean(x, dim)) ** 2, dim) + 1),
]
# Each is at most 1 at any scale, and has the greatest power of two that its steps leave room for.
SCALE_FREE = [
    (lambda x, dim: x / top(abs(x), dim), 126),
    (lambda x, dim: x / total(abs(x), dim), 112),
    (lambda x, dim: x * lax.rsqrt(total(x * x, dim)), 54),
    (lambda x, dim: x / jnp.sqrt(total(x * x, dim)), 54),
    (lambda x, dim: lax.atan2(x, top(abs(x), dim)), 126),
]


def of_empty_rows(s):
    return jnp.where(~(~(s == -jnp.inf)).any(-1, keepdims=True), 0, jax.nn.softmax(s))


SOFTMAXES = [
    jax.nn.softmax,
    of_empty_rows,
    lambda s: jnp.exp(jax.nn.log_softmax(s)),
    lambda s: jnp.exp(s - jax.nn.logsumexp(s, -1, keepdims=True)),
    lambda s: jnp.exp(s - top(s, -1)) * (1 / total(jnp.exp(s - top(s, -1)), -1)),
]


class EdgeGenerator(Generator):
    def __init__(self, seed, precision, arguments=None):
        super().__init__(seed, precision, arguments)
        self.has_nan, self.edges = seed % 7 == 3, []

    def new(self, shape, dtype, whole=False):
        if whole or not self.has_nan or np.dtype(dtype).name not in ("float32", "bfloat16"):
            return super().new(shape, dtype, whole)
        x = np.asarray(self.numbers.uniform(-3, 3, shape), dtype)
        if x.size and self.choose(True, False):
            x.flat[self.random.randrange(x.size)] = np.nan
        return Item(self.given(x), 3, 1e-30)

    def updated(self, x, patch):
        at = self.indices((), x.shape[0])
        if self.choose(True, False):
            return lax.dynamic_update_slice_in_dim(x, patch[None], at, 0)
        return x.at[at].set(patch) if self.choose(True, False) else x.at[at[None]].max(patch)

    def passed_on(self, values, patch, depth=0):
        """The results of a branch or a loop that shuffles and updates some of `values`."""
        operands = self.random.choices(values, k=self.choose(1, 2, 2, 3))

        def region():
            def body(arguments):
                known = [*arguments, *arguments, self.choose(*values)]
                if not depth and self.choose(True, False, False, False):
                    known += self.passed_on(known, patch, 1)
                chosen = self.random.choices(known, k=len(arguments))
                return [self.updated(x, patch) if self.choose(0, 0, 1) else x for x in chosen]

            return body

        body, count = region(), self.indices((), 2)
        match self.choose("cond", "switch", "while", "for"):
            case "cond":
                return lax.cond(count > 0, body, lambda arguments: arguments, operands)
            case "switch":
                return lax.switch(count, [body, region(), region()], operands)
            case "while":
                return lax.fori_loop(np.int32(0), count, lambda _, xs: body(xs), operands)
        return lax.fori_loop(0, self.choose(1, 2, 3), lambda _, xs: body(xs), operands)

    def edge_aliases(self, a):
        if not a.x.ndim or a.x.size > 3000:
            a = self.new(self.shape(1), a.x.dtype)
        patch = self.new(a.x.shape[1:], a.x.dtype)
        values = [a.x, jnp.flip(a.x, 0)]
        for _ in range(self.choose(1, 1, 2)):
            values += self.passed_on(values, patch.x)
            values.append(self.updated(self.choose(*values[-2:]), patch.x))
        return a.moved(jnp.concatenate([values[-1], *self.random.sample(values[:-1], 2)]), patch)

    def shuffled(self, a):
        return self.axis_transpose(self.op_reshape(a))

    def edge_views(self, a):
        if not 24 <= a.x.size <= 3000:
            a = self.new(self.choose((6, 35), (14, 15), (33, 40), (5, 7, 66)), a.x.dtype)
        for _ in range(self.choose(4, 8, 12)):
            step = self.choose(*[self.shuffled] * 6, self.axis_pad, self.axis_dynamic_slice)
            if 24 <= (moved := step(a)).x.size <= 6000:
                a = moved
        return a

    def edge_extents(self, a):
        if self.choose(*range(4)):
            return None
        shape = self.choose(*LARGE_SHAPES)
        a = self.new(shape, self.choose("float32", "int32", "bfloat16"))
        other = self.random.sample(shape, len(shape))
        return a.moved(jnp.reshape(a.x, other[::-1] if other == [*shape] else other, order="F"))

    def edge_order(self, a):
        """Sizes at which networks and groups are chosen, with many ties."""
        shape = self.choose((9000,), (3, 4100), (40, 600), (700, 33), (2100, 9), (2, 20, 257))
        a = self.new(shape, a.x.dtype, whole=True)
        count, descending = self.choose(1, 3, 9), self.choose(True, False)
        steps = [
            lambda: a.moved(jnp.sort(a.x, descending=descending)),
            lambda: Item(jnp.argsort(a.x, descending=descending).astype("int32")),
            lambda: a.moved(lax.sort((self.indices(shape, 50), a.x), num_keys=1)[1]),
        ]
        if a.x.dtype != bool:
            steps.append(lambda: a.moved(lax.top_k(a.x, count)[0]))
            steps.append(lambda: Item(lax.top_k(a.x, count)[1]))
        return self.choose(*steps)()

    def matrix(self):
        """A shape, and the dimension along which it is reduced."""
        shape = (*self.shape(self.choose(1, 1, 2)), self.choose(16, 33, 64, 96, 130, 512))
        return (shape if math.prod(shape) <= MAX_ELEMENTS else shape[-1:]), self.choose(-1, -1, 0)

    def data(self, shape, scale=1.0, offset=0.0):
        """It is f32 from here on, whatever it came as."""
        x = self.numbers.uniform(-3, 3, shape) * scale + offset
        coarse = abs(offset) <= 100 and self.choose(True, False)
        return self.given(np.asarray(x, "bfloat16" if coarse else "float32")).astype("float32")

    def narrowed(self, x, bound, error):
        return rounded(x.astype(self.choose("bfloat16", "bfloat16", "float32")), bound, error)

    def edge_offset(self, _):
        (shape, dim), offset = self.matrix(), self.choose(30, -100, 100, 1000)
        x = self.data(shape, offset=offset)
        if abs(offset) <= 100 and self.choose(True, False):
            variance = mean(x * x, dim) - mean(x, dim) ** 2
            y = (x - mean(x, dim)) * lax.rsqrt(jnp.maximum(variance, 0) + 1)
            return self.narrowed(y, 6, 16 * offset**2 * EPSILON)
        return self.narrowed(self.choose(*CANCELLING)(x, dim), 6, 32 * abs(offset) * EPSILON)

    def edge_extremes(self, _):
        (shape, dim), (fn, power) = self.matrix(), self.choose(*SCALE_FREE)
        x = self.data(shape, 2.0 ** self.choose(power, power - 8, -power // 2))
        return self.narrowed(fn(x, dim), 1, 32 * EPSILON)

    def edge_softmax(self, _):
        """Any shift that leaves the terms and their sum finite gives the same quotients."""
        (shape, _), offset = self.matrix(), self.choose(0, 60, -60, 1000)
        s = self.data(shape, offset=offset)
        shift = self.choose(
            lambda: top(s, -1),
            lambda: top(s, 0),
            lambda: mean(s, -1),
            lambda: top(s, -1) - 75,
            lambda: self.data((*shape[:-1], 1), offset=offset + self.choose(-70, 0, 60)),
        )
        terms = jnp.exp(s - shift())
        p, error = terms / total(terms, -1), 256 * EPSILON
        if self.choose(True, False):
            # Scaled, so that the error allowed to the greatest is not wasted on a long row.
            return self.narrowed(jnp.minimum(p * (shape[-1] / 8), 1), 1, error)
        scale = 2.0 ** self.choose(0, 30, 124, -60)
        v = self.data((shape[-1], self.choose(1, 16, 40)), scale, self.choose(0, 3 * scale))
        error += MATRIX_UNIT_ERROR * (self.precision == "default")
        return self.narrowed(p @ v * (1 / scale), 6, 6 * error)

    def edge_attention(self, _):
        """In any spelling, and with masks that may hide whole rows."""
        heads, rows, keys = self.choose(1, 2, 6), self.choose(4, 33, 64), self.choose(40, 64, 130)
        q, k, v = (self.data((heads, n, 16)).astype("bfloat16") for n in (rows, keys, keys))
        place = self.choose("queries", "keys", "scores")
        q, k = (x * (1 / 16 if place == name else 1) for x, name in ((q, "queries"), (k, "keys")))
        s = jnp.einsum("hqd,hkd->hqk", q, k, preferred_element_type="float32")
        s = s / (16 if place == "scores" else 1)
        softmax = self.choose(*SOFTMAXES)
        first = self.choose(0, 3, -2 if softmax is of_empty_rows else 40)
        mask = jnp.arange(rows)[:, None] + first >= jnp.arange(keys)
        lengths = self.data((heads, 1, 1)).astype("int32") * self.choose(1, 20) + self.choose(0, 50)
        s = self.choose(
            s,
            jnp.where(mask, s, -jnp.inf),
            s + jnp.where(mask, 0, -jnp.inf).astype(s.dtype),
            jnp.where(jnp.arange(keys) >= lengths, -1e30, s) if softmax is jax.nn.softmax else s,
        )
        p = softmax(s.reshape(self.choose(s.shape, (-1, keys)))).reshape(s.shape)
        y = jnp.matmul(
            p.astype(self.choose("bfloat16", "float32")), v, preferred_element_type="float32"
        )
        return self.narrowed(y, 3, 16 * MATRIX_UNIT_ERROR)

    def edge_few_channels(self, _):
        order, channels = self.choose("NCHW", "NHWC"), self.choose(1, 3, 4)
        sizes = {
            "N": self.choose(1, 3),
            "C": channels,
            "H": self.choose(1, 9),
            "W": self.choose(7, 40, 64),
        }
        a = self.new(tuple(sizes[c] for c in order), np.dtype("float32"), whole=True)
        shape = (self.choose(1, 3), self.choose(2, 3, 7), channels, self.choose(2, 16))
        strides, padding = (
            [self.choose(1, 2, 3)] * 2,
            [(1, 1), self.choose((3, 3), (0, 0), (-1, 20))],
        )

        def convolve(x, w, _):
            return lax.conv_general_dilated(
                x, w, strides, padding, None, None, (order, "HWIO", order)
            )

        return self.product(a, shape, math.prod(shape[:-1]), convolve, is_padded=True)

    def op_edge(self, a):
        if self.depth or self.edges:
            return None
        edge = self.choose(*(name for name in vars(EdgeGenerator) if name.startswith("edge_")))
        if item := getattr(self, edge)(a):
            self.edges.append(item)
        return item

    def names(self):
        return super().names() + ["op_edge"] * 4

    def results(self):
        results = super().results()
        return results + [edge for edge in self.edges if all(edge.x is not i.x for i in results)]


def generate(seed, precision="default", kind=EdgeGenerator):
    """A module's text, its inputs, and the error that each result may have."""
    first, errors = kind(seed, precision), []

    def program(*arguments):
        items = kind(seed, precision, arguments).results()
        errors.extend(item.error for item in items)
        return [item.x for item in items]

    with jax.enable_x64(True):
        jax.eval_shape(lambda: [item.x for item in first.results()])
        donated = [n for n in range(len(first.inputs)) if seed % 2 and first.choose(0, 1)]
        traced = jax.jit(program, keep_unused=True, donate_argnums=donated).trace(*first.types())
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            # Of the donated buffers that no result can use.
            lowered = traced.lower(lowering_platforms=("cpu",))
    return lowered.as_text(), first.inputs, errors
