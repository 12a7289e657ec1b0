"""Graphs of small launches, which become pipelines. Their whole numbers make them exact."""

import jax.numpy as jnp
import numpy as np
from jax import lax
from random_pipelines import wrapped


def whole(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).integers(-3, 4, shape).astype(jnp.bfloat16)


def layer(x, w, addend=0):
    return wrapped(jnp.dot(x, w, preferred_element_type=jnp.float32) + addend, x.dtype)


def chain(x, *weights):
    for w in weights:
        x = layer(x, w)
    return x


def chain_inputs(depth, rows=40, width=288):
    return whole(rows, width), *(whole(width, width, seed=n) for n in range(depth))


def fork_and_join(x, first, left, right, last):
    x = layer(x, first)
    return layer(layer(layer(x, left), layer(x.T, right)), last)


def fork_inputs():
    return chain_inputs(4, 64, 64)


def two_cells(xs, lower, upper):
    def step(states, x):
        first = layer(states[0], lower, x)
        second = layer(states[1], upper, layer(first, lower))
        return (first, second), second

    return lax.scan(step, (xs[0], xs[1]), xs)[1]


def cell_inputs(trips, width=64):
    return whole(trips, 32, width), whole(width, width, seed=1), whole(width, width, seed=2)


def stacked_cells(xs, *weights):
    """Equal layers, which share one program."""

    def step(states, x):
        states = [x := layer(state, w, x) for state, w in zip(states, weights, strict=True)]
        return states, None

    return sum(lax.scan(step, [xs[0]] * len(weights), xs)[0])


def around_the_chips(xs, w):
    """For `shard_map`: each chip is a layer, and the parts of a batch pass from one to the next."""
    chips = lax.axis_size("x")

    def tick(received, x):
        y = layer(jnp.where(lax.axis_index("x") == 0, x, received), w[0])
        return lax.ppermute(y, "x", [(n, n + 1) for n in range(chips - 1)]), y

    return lax.scan(tick, jnp.zeros_like(xs[0]), xs)[1][None]


def on_the_last_chip(xs, weights):
    """What `around_the_chips` gives there, once the first part has arrived."""
    return np.stack([chain(x, *weights) for x in xs[: len(xs) + 1 - len(weights)]])
