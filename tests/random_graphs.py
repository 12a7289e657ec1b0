"""Random JAX programs whose results have a known tolerance.

Each float comes with bounds on its size and its error. One without error holds small whole
numbers, which every path computes exactly. Only such floats are compared, rounded or sorted.
"""

import math
import random
from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp
import numpy as np
from frontend.reference import is_float, sample
from jax import lax

SIZES = [1, 2, 3, 5, 7, 16, 17, 31, 32, 33, 40, 64, 65, 96, 100, 130, 257]
DTYPES = ["float32"] * 6 + ["bfloat16"] * 4 + ["int32"] * 2
DTYPES += ["bool", "float16", "uint32", "int8", "uint8", "int16", "int64", "float64"]
LONG_SIZES = [512, 1024, 1030, 2049, 4100, 12_000]
MAX_ELEMENTS = 60_000
TAME = 8
MATRIX_UNIT_ERROR = 2.0**-8

# Each has a slope of at most 1, and a size of at most 1 or its argument's.
SMOOTH = [
    jnp.tanh,
    jnp.sin,
    jnp.cos,
    lax.erf,
    jax.nn.sigmoid,
    lambda x: jnp.exp(-abs(x)),
    lambda x: jnp.log1p(abs(x)),
    lambda x: lax.rsqrt(1 + abs(x)),
    lambda x: jnp.sqrt(1 + abs(x)) - 1,
    lambda x: 1 / (1 + abs(x)),
]
ON_INTEGERS = [jnp.add, jnp.subtract, jnp.multiply, jnp.maximum, lax.div, lax.rem, jnp.bitwise_xor]
ON_INTEGERS += [lax.shift_left, lax.shift_right_logical, lax.shift_right_arithmetic, jnp.minimum]
ON_BOOLEANS = [jnp.logical_and, jnp.logical_or, jnp.logical_xor]
COMPARISONS = [jnp.less, jnp.less_equal, jnp.equal, jnp.not_equal, jnp.greater]


@dataclass(frozen=True)
class Item:
    x: jax.Array
    bound: float = TAME
    error: float = 0.0

    @property
    def floating(self):
        return is_float(self.x.dtype)

    def moved(self, x, *others):
        """`x` holds elements of this item and of `others`."""
        items = self, *others
        return Item(x, max(i.bound for i in items), max(i.error for i in items))


def rounded(x, bound, error, roundings=1):
    """The result of arithmetic that is exact on whole numbers."""
    if not is_float(x.dtype):
        return Item(x)
    epsilon = float(jnp.finfo(x.dtype).eps)
    exact = not error and bound * epsilon <= 2
    return Item(x, bound, 0.0 if exact else error + roundings * bound * epsilon)


class Generator:
    """Traces one program. A first run invents the inputs, and a second takes them as arguments."""

    has_nan = False

    def __init__(self, seed, precision, arguments=None):
        self.random, self.numbers = random.Random(seed), np.random.default_rng(seed)
        self.precision, self.arguments = precision, arguments
        self.sizes = SIZES + LONG_SIZES * 2 * (seed % 5 == 0)
        self.inputs, self.pool, self.depth = [], [], 0

    def choose(self, *options):
        return self.random.choice(options)

    def shape(self, rank=None):
        rank = self.choose(0, 1, 1, 2, 2, 2, 2, 3, 3, 4) if rank is None else rank
        while True:
            shape = tuple(self.choose(*self.sizes) for _ in range(rank))
            if math.prod(shape) <= MAX_ELEMENTS // 2:
                return shape

    def given(self, array):
        self.inputs.append(array)
        return (
            jnp.asarray(array) if self.arguments is None else self.arguments[len(self.inputs) - 1]
        )

    def types(self):
        """What stands for the inputs when the program is traced."""
        return self.inputs

    def new(self, shape, dtype, whole=False):
        if not is_float(np.dtype(dtype)):
            return Item(self.given(sample(self.numbers, shape, dtype, self.choose(True, False))))
        x = np.asarray(self.numbers.uniform(-3, 3, shape))
        whole = whole or self.choose(True, True, False)
        return Item(
            self.given(np.asarray(x.round() if whole else x, dtype)), 3, 0 if whole else 1e-30
        )

    def indices(self, shape, size):
        return self.given(self.numbers.integers(-2, size + 2, shape, np.int32))

    def like(self, shape, dtype, whole=False):
        """An item from the pool if there is one, or else a new input that broadcasts."""
        found = [i for i in self.pool if (i.x.shape, i.x.dtype) == (shape, dtype)]
        found = [i for i in found if not (whole and i.error)]
        if found and self.choose(True, True, False):
            return self.choose(*found)
        item = self.new(tuple(self.choose(size, size, 1) for size in shape), dtype, whole)
        return item.moved(jnp.broadcast_to(item.x, shape))

    def axis(self, a):
        return self.random.randrange(a.x.ndim)

    def tame(self, a):
        if not a.floating or a.bound <= TAME:
            return a
        if a.error or a.bound * float(jnp.finfo(a.x.dtype).eps) > 1:
            return Item(jnp.clip(a.x, -TAME, TAME), TAME, a.error)
        return Item(a.x - TAME * jnp.floor(a.x * (1 / TAME)))

    def converted(self, a, dtype):
        dtype = np.dtype(dtype)
        if a.floating and is_float(dtype):
            a = self.tame(a)
            return rounded(a.x.astype(dtype), a.bound, a.error)
        if a.error:
            return None
        return Item((a.x % 7 if is_float(dtype) else a.x).astype(dtype))

    def op_convert(self, a):
        return self.converted(a, self.choose(*DTYPES))

    def op_unary(self, a):
        if not a.floating:
            return Item(~a.x)
        if self.choose(True, False, False):
            return a.moved(self.choose(jnp.negative, jnp.abs, jax.nn.relu)(a.x))
        a = self.tame(a)
        return rounded(self.choose(*SMOOTH)(a.x), max(a.bound, 1), a.error + 1e-30, 4)

    def op_binary(self, a):
        b = self.like(a.x.shape, a.x.dtype)
        if not a.floating:
            return Item(self.choose(*(ON_BOOLEANS if a.x.dtype == bool else ON_INTEGERS))(a.x, b.x))
        fn = self.choose(jnp.add, jnp.subtract, jnp.multiply, jnp.maximum, jnp.minimum)
        a, b = self.tame(a), self.tame(b)
        if fn is jnp.multiply:
            return rounded(a.x * b.x, a.bound * b.bound, a.error * b.bound + b.error * a.bound)
        return rounded(fn(a.x, b.x), a.bound + b.bound, a.error + b.error)

    def op_compare(self, a):
        if a.error:
            return None
        return Item(self.choose(*COMPARISONS)(a.x, self.like(a.x.shape, a.x.dtype, whole=True).x))

    def op_select(self, a):
        mask, b = self.like(a.x.shape, np.dtype(bool)).x, self.like(a.x.shape, a.x.dtype)
        if a.x.ndim > 1 and self.choose(True, False):
            # NumPy's arrives as a constant, and JAX's as iotas.
            tri = np.tri if sum(a.x.shape) % 2 else jnp.tri
            mask = tri(*a.x.shape[-2:], self.choose(-1, 0, 5), bool)
        return a.moved(jnp.where(mask, a.x, b.x), b)

    def op_broadcast(self, a):
        shape = list(a.x.shape)
        shape.insert(dim := self.random.randint(0, len(shape)), self.choose(*SIZES[:10]))
        return a.moved(jnp.broadcast_to(jnp.expand_dims(a.x, dim), shape))

    def op_reshape(self, a):
        shape, rest = [], a.x.size
        for _ in range(self.choose(0, 1, 1, 2)):
            shape.append(self.choose(*(n for n in range(1, 258) if rest % n == 0)))
            rest //= shape[-1]
        return a.moved(a.x.reshape(*shape, rest))

    def axis_transpose(self, a):
        return a.moved(a.x.transpose(self.random.sample(range(a.x.ndim), a.x.ndim)))

    def axis_slice(self, a):
        cuts = [
            slice(self.choose(0, 0, 1, n // 2, 32) % n, None, self.choose(1, 1, 1, 2))
            for n in a.x.shape
        ]
        cuts[self.axis(a)] = self.choose(
            slice(None, None, -1), slice(self.choose(*SIZES)), slice(0)
        )
        return a.moved(a.x[tuple(cuts)])

    def axis_pad(self, a):
        config = [(0, 0, 0)] * a.x.ndim
        for _ in range(2):
            config[self.axis(a)] = (
                self.choose(-1, 0, 1, 32),
                self.choose(0, 3),
                self.choose(0, 0, 1),
            )
        fill = self.choose(self.like((), a.x.dtype), Item(jnp.ones((), a.x.dtype), 1))
        return a.moved(lax.pad(a.x, fill.x, config), fill)

    def resized(self, a, dim, size):
        return self.like((*a.x.shape[:dim], size, *a.x.shape[dim + 1 :]), a.x.dtype)

    def axis_concatenate(self, a):
        dim = self.axis(a)
        b = self.resized(a, dim, self.choose(*SIZES[:10]))
        return a.moved(jnp.concatenate(self.choose([a.x, b.x], [b.x, a.x, b.x]), dim), b)

    def axis_dynamic_slice(self, a):
        sizes = [self.choose(n, n, 1, (n + 1) // 2) for n in a.x.shape]
        starts = list(self.indices(a.x.ndim, max(a.x.shape)))
        if self.choose(True, False):
            return a.moved(lax.dynamic_slice(a.x, starts, sizes))
        b = self.like(tuple(sizes), a.x.dtype)
        return a.moved(lax.dynamic_update_slice(a.x, b.x, starts), b)

    def axis_gather(self, a):
        dim = self.axis(a)
        at = self.indices(self.choose((3,), (33,), (2, 5)), a.x.shape[dim])
        return a.moved(jnp.take(a.x, at, dim, mode="clip"))

    def axis_scatter(self, a):
        dim, count, a = self.axis(a), self.choose(1, 3, 9), self.tame(a)
        b = self.tame(self.resized(a, dim, count))
        places = a.x.at[(slice(None),) * dim + (self.indices(count, a.x.shape[dim]),)]
        if a.x.dtype == bool or self.choose(True, False):
            return a.moved(places.max(b.x), b)
        return rounded(places.add(b.x), a.bound + count * b.bound, a.error + count * b.error, count)

    def summed(self, a, fn, count):
        """Sums of 16-bit floats are taken in f32, where their order hardly matters."""
        a = self.tame(a)
        x = a.x.astype("float32") if a.floating and a.x.dtype.itemsize == 2 else a.x
        return rounded(
            fn(x.astype("int32") if x.dtype == bool else x), count * a.bound, count * a.error, 8
        )

    def axis_reduce(self, a):
        dims, keep = tuple({self.axis(a), self.axis(a)}), self.choose(True, False)
        if self.choose(True, False):
            return a.moved(self.choose(jnp.max, jnp.min)(a.x, dims, keepdims=keep))
        count = math.prod(a.x.shape[dim] for dim in dims)
        return self.summed(a, lambda x: x.sum(dims, x.dtype, keepdims=keep), count)

    def axis_centre(self, a):
        dim, a = self.axis(a), self.tame(a)
        if not a.floating:
            return None
        if self.choose(True, False):
            return rounded(a.x - a.x.max(dim, keepdims=True), 2 * a.bound, 2 * a.error)
        return rounded(jax.nn.softmax(a.x, dim), 1, 2 * a.error + 1e-30, 16)

    def axis_cumulative(self, a):
        dim, reverse = self.axis(a), self.choose(True, False)
        return self.summed(a, lambda x: lax.cumsum(x, dim, reverse), a.x.shape[dim])

    def axis_window(self, a):
        sizes = [self.choose(1, 1, 2, 3) for _ in a.x.shape]
        strides, padding = [self.choose(1, size) for size in sizes], self.choose("SAME", "VALID")
        if a.floating and self.choose(True, False):
            return a.moved(
                lax.reduce_window(
                    a.x, np.array(-np.inf, a.x.dtype), lax.max, sizes, strides, padding
                )
            )

        def pool(x):
            return lax.reduce_window(x, np.zeros((), x.dtype), lax.add, sizes, strides, padding)

        return self.summed(a, pool, math.prod(sizes))

    def axis_order(self, a):
        dim = self.axis(a)
        if a.error:
            return None
        if a.x.size < 3000 and a.x.shape[dim] <= 40 and self.choose(True, False):
            return Item(jnp.argsort(a.x, dim).astype("int32"))
        return Item(self.choose(lax.argmax, lax.argmin)(a.x, dim, np.int32))

    def product(self, a, shape, count, fn, is_padded=False):
        if a.x.dtype == bool or (
            a.x.size * math.prod(shape) > 2e5 * count and a.x.dtype.itemsize == 8
        ):
            return None
        # A NaN weight over the padding is a listed difference from XLA. Whole numbers have none.
        a, b = self.tame(a), self.tame(self.like(shape, a.x.dtype, is_padded and self.has_nan))
        bound, error = count * a.bound * b.bound, count * (a.error * b.bound + b.error * a.bound)
        if self.precision == "default" and a.x.dtype.itemsize < 8 and (error or bound > 1024):
            error += bound * MATRIX_UNIT_ERROR / math.sqrt(count)
        wide = "float32" if a.floating and a.x.dtype.itemsize == 2 else a.x.dtype
        result = rounded(fn(a.x, b.x, np.dtype(wide)), bound, error, 8)
        if bound > 6e4 or self.choose(True, False):
            return result
        return rounded(result.x.astype(a.x.dtype), bound, result.error)

    def axis_matmul(self, a):
        summed = self.choose(a.x.ndim - 1, a.x.ndim - 1, self.axis(a))
        batch = [dim for dim in range(a.x.ndim - 2) if dim != summed and self.choose(True, False)]
        count, free, place = a.x.shape[summed], self.shape(self.choose(0, 1, 1, 1)), len(batch)
        flipped = self.choose(True, False)
        shape = (
            *(a.x.shape[dim] for dim in batch),
            *((*free, count) if flipped else (count, *free)),
        )
        dims = ([summed], [place + flipped * len(free)]), (batch, list(range(place)))
        if math.prod(shape) > MAX_ELEMENTS:
            return None
        return self.product(a, shape, count, lambda x, y, t: lax.dot_general(x, y, dims, None, t))

    def axis_convolve(self, a):
        if a.x.ndim < 3 or a.x.shape[-1] > 65:
            return None
        channels, spatial = a.x.shape[-1], "HW"[: a.x.ndim - 2]
        groups, taps = self.choose(1, 1, channels), [self.choose(1, 2, 3) for _ in spatial]
        shape = (*taps, channels // groups, self.choose(*SIZES[:10]) if groups == 1 else groups)
        options = {
            "window_strides": [self.choose(1, 1, 2) for _ in spatial],
            "padding": "SAME",
            "dimension_numbers": (f"N{spatial}C", f"{spatial}IO", f"N{spatial}C"),
            "feature_group_count": groups,
        }

        def convolve(x, w, dtype):
            return lax.conv_general_dilated(x, w, preferred_element_type=dtype, **options)

        return self.product(a, shape, math.prod(shape[:-1]), convolve, is_padded=True)

    def nested(self, x):
        """A tame and exact function of `x`, which may read the items around it."""
        outer, self.pool = self.pool, [*self.pool, Item(x)]
        self.depth += 1
        self.grow(self.choose(1, 2, 3))
        last = next(item for item in reversed(self.pool) if not item.error and item.x.size)
        self.pool, self.depth = outer, self.depth - 1
        change = self.converted(self.tame(last), x.dtype).x.reshape(-1)
        change = change[: x.size].reshape(x.shape) if change.size >= x.size else change.max()
        return self.tame(Item(x ^ change if x.dtype == bool else x + change, 2 * TAME)).x

    def op_control(self, a):
        a = self.tame(a)
        if a.error or self.depth > 1:
            return None
        match self.choose("switch", "for", "while", "scan"):
            case "switch":
                branches = [lambda x: self.nested(x), lambda x: x, lambda x: self.nested(x)]
                return Item(lax.switch(self.indices((), 3), branches, a.x))
            case "for":
                return Item(lax.fori_loop(0, self.choose(2, 3), lambda _, x: self.nested(x), a.x))
            case "while":
                return Item(
                    lax.fori_loop(
                        np.int32(0), self.indices((), 2), lambda _, x: self.nested(x), a.x
                    )
                )
        return Item(lax.scan(lambda x, _: (self.nested(x), x), a.x, length=3)[1])

    def names(self):
        """Of the methods that add an item, each as often as it should be drawn."""
        names = [name for name in dir(self) if name.startswith(("op_", "axis_"))]
        names += ["op_binary"] * 5
        return names + ["op_unary", "op_control", "axis_reduce", "axis_matmul"] * 2

    def grow(self, count):
        names, goal = self.names(), len(self.pool) + count
        while len(self.pool) < goal:
            name, usable = self.choose(*names), [item for item in self.pool if item.x.size]
            a = self.choose(usable[-1], usable[-1], self.choose(*usable))
            item = getattr(self, name)(a) if a.x.ndim or name.startswith("op_") else None
            if item is None or item.x.size > MAX_ELEMENTS or item.x.ndim > 4:
                continue
            if item.error < 0.05 * item.bound:
                self.pool.append(item if item.floating else replace(item, bound=TAME))

    def results(self):
        self.pool.append(self.new(self.shape(), np.dtype(self.choose(*DTYPES))))
        self.grow(self.random.randint(2, 10))
        # Results are kept few, since what is returned cannot be fused away.
        exact = [item for item in self.pool if not item.error]
        return [self.pool[-1], *exact[-1:], self.choose(*self.pool)]
