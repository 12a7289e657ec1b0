"""Predicts the time to sample a token for each of 32 users from 128,256 f32 logits on p150."""

import os

os.environ["JAX_PLATFORMS"] = "cpu"

import jax
import jax.numpy as jnp
import numpy as np

import ttc


def greedy(logits, key):
    return logits.argmax(-1)


def top_k(logits, key):
    best, tokens = jax.lax.top_k(logits, 50)
    return jnp.take_along_axis(tokens, jax.random.categorical(key, best / 0.7)[:, None], 1)


def top_p(logits, key):
    ordered = jnp.sort(logits, -1, descending=True)
    kept = (jnp.cumsum(jax.nn.softmax(ordered), -1) < 0.9).sum(-1, keepdims=True)
    least = jnp.take_along_axis(ordered, kept, -1)
    return jax.random.categorical(key, jnp.where(logits < least, -jnp.inf, logits))


def main():
    arrays = (
        np.random.default_rng(0).normal(size=(32, 128_256)).astype(np.float32),
        np.uint32([0, 1]),
    )
    for sample in (greedy, top_k, top_p):
        function = jax.jit(sample, keep_unused=True)
        report = ttc.compile(function.lower(*arrays), target="p150").profile(*arrays)
        same = np.sum(report.outputs[0] == function(*arrays))
        print(f"{sample.__name__:8}{report.device_ns / 1e3:8.0f} us, {same} of 32 tokens as XLA's")


if __name__ == "__main__":
    main()
