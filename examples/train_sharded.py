"""Train the Flax classifier on every device, data-parallel and then fully sharded:

    JAX_PLATFORMS=ttc TTC_TARGET=quietbox2 python examples/train_sharded.py

Nothing here names ttc. It needs `pip install flax optax`. With `--compare` it trains on the CPU
too, and exits with 1 if the losses part.
"""

import argparse
import sys

import jax
import numpy as np
import optax
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P
from train_flax import Classifier, clusters


def train(devices, shards_state, steps):
    mesh, model, optimizer = Mesh(devices, "data"), Classifier(), optax.adam(1e-2)
    points, labels = jax.device_put(clusters(), NamedSharding(mesh, P("data")))

    def initial(points):
        params = model.init(jax.random.key(0), points)
        return params, optimizer.init(params)

    def sharding_of(array):
        """Fully sharded, each device keeps only its rows of a parameter and of its moments."""
        divides = shards_state and array.ndim and array.shape[0] % mesh.size == 0
        return NamedSharding(mesh, P("data") if divides else P())

    shardings = jax.tree.map(sharding_of, jax.eval_shape(initial, points))
    params, state = jax.jit(initial, out_shardings=shardings)(points)

    def loss_of(params, points, labels):
        logits = model.apply(params, points)
        return optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean()

    @jax.jit(donate_argnums=(0, 1), out_shardings=(*shardings, None))
    def step(params, state, points, labels):
        loss, gradients = jax.value_and_grad(loss_of)(params, points, labels)
        updates, state = optimizer.update(gradients, state)
        return optax.apply_updates(params, updates), state, loss

    losses = []
    for _ in range(steps):
        params, state, loss = step(params, state, points, labels)
        losses.append(float(loss))
    kind = "fully sharded" if shards_state else "data-parallel"
    shown = " ".join(f"{value:.4f}" for value in losses[:: max(1, steps // 10)])
    print(f"{kind} on {len(devices)} x {devices[0].platform}: {shown}")
    return losses


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--steps", type=int, default=30)
    parser.add_argument("--compare", action="store_true")
    args = parser.parse_args()
    runs = [train(jax.devices(), shards_state, args.steps) for shards_state in (False, True)]
    if args.compare:
        gap = np.abs(np.divide(runs, train(jax.devices("cpu")[:1], False, args.steps)) - 1).max()
        print(f"The losses differ by at most {gap:.2%}.")
        sys.exit(0 if gap < 0.05 else 1)
