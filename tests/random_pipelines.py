"""Random JAX programs of many small launches: chains, forks and joins, and loops with a state.

Their floats stay small whole numbers, so a tile that is read too early or too late cannot hide.
"""

import jax.numpy as jnp
from jax import lax
from random_graphs import Generator, Item

ROWS = [1, 7, 32, 40, 64, 96, 200]
WIDTHS = [32, 33, 64, 96, 128, 160, 256]


def wrapped(x, dtype):
    """From -4 to 3."""
    return (x - 8 * jnp.floor(x * 0.125) - 4).astype(dtype)


class PipelineGenerator(Generator):
    def whole(self, *shape):
        return self.new(shape, self.dtype, whole=True).x

    def layer(self, x, width=None, weight=None):
        if weight is None:
            weight = self.whole(x.shape[-1], width or self.choose(*WIDTHS))
        y = jnp.dot(x, weight, preferred_element_type=jnp.float32)
        match self.choose("plain", "plain", "bias", "relu", "shift", "roll"):
            case "bias":
                y += self.whole(y.shape[-1])
            case "relu":
                y = jnp.maximum(y, 0)
            case "shift":
                y -= y.max(self.choose(0, 1), keepdims=True)
            case "roll":
                y += jnp.roll(y, self.choose(1, 32), self.choose(0, 1))
        return wrapped(y, self.dtype)

    def chain(self, x):
        width, ours = x.shape[-1], self.whole(x.shape[-1], x.shape[-1])
        for _ in range(self.choose(1, 2, 3, 6)):
            x = self.layer(x, width, self.choose(None, None, ours))
        return x

    def fork(self, x):
        width, count = self.choose(*WIDTHS), self.choose(2, 2, 3)
        starts = [self.layer(x) if self.choose(True, False) else x for _ in range(count)]
        ends = [self.layer(start, width) for start in starts]
        return wrapped(sum(end.astype(jnp.float32) for end in ends), self.dtype)

    def loop(self, x):
        rows, width = x.shape
        weights = [self.whole(width, width) for _ in range(self.choose(1, 1, 2, 3))]
        xs = self.whole(self.choose(2, 3, 5, 9, 20), rows, width)

        def step(states, below):
            after = []
            for state, weight in zip(states, weights, strict=True):
                y = jnp.dot(state, weight, preferred_element_type=jnp.float32)
                after.append(below := wrapped(y + below, self.dtype))
            return after, below

        states, ys = lax.scan(step, [x] * len(weights), xs, reverse=self.choose(False, False, True))
        self.pool.append(Item(ys))
        return states[-1]

    def repeated(self, x):
        weight = self.whole(x.shape[-1], x.shape[-1])
        return lax.fori_loop(0, self.choose(2, 7), lambda _, y: self.layer(y, weight=weight), x)

    def batches(self, x):
        """Without a carry, the trips are computed as one."""
        first, second = (self.whole(x.shape[-1], x.shape[-1]) for _ in range(2))
        count, carries = self.choose(3, 8), self.choose(True, True, False)
        extra = self.choose(
            lambda y, n: y,
            lambda y, n: y - y.max(1, keepdims=True),
            lambda y, n: y + n,
            lambda y, n: y + first[n],
            lambda y, n: y[:, (jnp.arange(y.shape[1]) * n) % y.shape[1]],
        )

        def part(total, given):
            each, number = given
            for weight in (first, second):
                y = jnp.dot(each, weight, preferred_element_type=jnp.float32)
                each = wrapped(extra(y, number), self.dtype)
            return jnp.maximum(total, each) if carries else None, each

        given, start = (self.whole(count, *x.shape) + x, jnp.arange(count)), x if carries else None
        total, ys = lax.scan(part, start, given, reverse=self.choose(False, False, True))
        self.pool.append(Item(ys))
        return total if carries else ys[-1]

    def results(self):
        self.dtype = self.choose("bfloat16", "bfloat16", "float32")
        heads = [
            self.whole(self.choose(*ROWS), self.choose(*WIDTHS))
            for _ in range(self.choose(1, 1, 2))
        ]
        for _ in range(self.choose(1, 2, 2, 3)):
            at = self.random.randrange(len(heads))
            heads[at] = self.choose(self.chain, self.fork, self.loop, self.repeated, self.batches)(
                heads[at]
            )
            if self.choose(True, False, False):
                self.pool.append(Item(heads[at]))
        return [*map(Item, heads), *self.pool]
