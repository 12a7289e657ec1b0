"""Write a two-layer MLP as StableHLO: python examples/mlp.py mlp.mlir"""

import sys
from pathlib import Path

import jax
import jax.numpy as jnp


def mlp(x, w1, b1, w2, b2):
    hidden = jax.nn.gelu(x @ w1 * x.shape[1] ** -0.5 + b1)
    return hidden @ w2 * hidden.shape[1] ** -0.5 + b2


if __name__ == "__main__":
    shapes = [(256, 784), (784, 512), (512,), (512, 10), (10,)]
    arguments = [jax.ShapeDtypeStruct(shape, jnp.bfloat16) for shape in shapes]
    path = Path(sys.argv[1] if len(sys.argv) > 1 else "mlp.mlir")
    path.write_text(jax.jit(mlp).lower(*arguments).as_text(debug_info=True))
