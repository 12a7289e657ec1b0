"""Train a small Flax classifier with Optax. Nothing here names ttc:

    JAX_PLATFORMS=ttc python examples/train_flax.py

It needs `pip install flax optax`. With `--compare` it trains on the CPU too, and exits with 1 if
the two losses part.
"""

import argparse
import sys

import flax.linen as nn
import jax
import numpy as np
import optax


class Classifier(nn.Module):
    @nn.compact
    def __call__(self, x):
        x = nn.gelu(nn.Dense(64)(x))
        x = nn.LayerNorm()(x)
        return nn.Dense(4)(x)


def clusters(count=128):
    """Points in 16 dimensions around four centres."""
    random = np.random.default_rng(0)
    labels = random.integers(0, 4, count, np.int32)
    points = 0.5 * random.standard_normal((4, 16))[labels] + random.standard_normal((count, 16))
    return points.astype(np.float32), labels


def train(steps):
    model, optimizer = Classifier(), optax.adam(1e-2)
    points, labels = jax.device_put(clusters())
    params = jax.jit(model.init)(jax.random.key(0), points)
    state = optimizer.init(params)

    def loss_of(params, points, labels):
        logits = model.apply(params, points)
        return optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean()

    @jax.jit(donate_argnums=(0, 1))
    def step(params, state, points, labels):
        loss, gradients = jax.value_and_grad(loss_of)(params, points, labels)
        updates, state = optimizer.update(gradients, state)
        return optax.apply_updates(params, updates), state, loss

    losses = []
    for _ in range(steps):
        params, state, loss = step(params, state, points, labels)
        losses.append(float(loss))
    print(f"{loss.device}:", " ".join(f"{value:.4f}" for value in losses[:: max(1, steps // 10)]))
    return losses


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--steps", type=int, default=30)
    parser.add_argument("--compare", action="store_true")
    args = parser.parse_args()
    losses = train(args.steps)
    if args.compare:
        with jax.default_device(jax.devices("cpu")[0]):
            gap = np.abs(np.divide(losses, train(args.steps)) - 1).max()
        print(f"The losses differ by at most {gap:.2%}.")
        sys.exit(0 if gap < 0.05 else 1)
