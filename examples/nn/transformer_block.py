"""A decoder block as one writes it for TT-NN, run op by op and under `ttnn.jit`."""

import numpy as np

import ttc
import ttc.nn as ttnn


def make_weights(width, seed=0):
    rng = np.random.default_rng(seed)
    sizes = {"qkv": (width, 3 * width), "out": (width, width)}
    sizes |= {"up": (width, 4 * width), "down": (4 * width, width)}
    weights = {}
    for name, (rows, columns) in sizes.items():
        weights[name] = rng.standard_normal((rows, columns)) / np.sqrt(rows)
        weights[f"{name}_bias"] = rng.standard_normal((1, columns)) / 10
    for name in ("norm1", "norm2"):
        weights[name] = 1 + rng.standard_normal((1, width)) / 10
        weights[f"{name}_bias"] = rng.standard_normal((1, width)) / 10
    return weights


def causal_mask(length):
    return np.where(np.tri(length), 0, -1e4).reshape(1, 1, length, length)


def block(x, mask, w, heads):
    h = ttnn.layer_norm(x, weight=w["norm1"], bias=w["norm1_bias"], epsilon=1e-5)
    qkv = ttnn.linear(h, w["qkv"], bias=w["qkv_bias"])
    q, k, v = ttnn.transformer.split_query_key_value_and_split_heads(qkv, num_heads=heads)
    scores = ttnn.matmul(q, k) * (x.shape[-1] // heads) ** -0.5 + mask
    context = ttnn.transformer.concatenate_heads(ttnn.matmul(ttnn.softmax(scores, dim=-1), v))
    x = x + ttnn.linear(context, w["out"], bias=w["out_bias"])
    h = ttnn.layer_norm(x, weight=w["norm2"], bias=w["norm2_bias"], epsilon=1e-5)
    h = ttnn.gelu(ttnn.linear(h, w["up"], bias=w["up_bias"]))
    return x + ttnn.linear(h, w["down"], bias=w["down_bias"])


def arguments(device, batch, length, width):
    def put(array):
        return ttnn.from_numpy(array, ttnn.bfloat16, layout=ttnn.TILE_LAYOUT, device=device)

    x = np.random.default_rng(1).standard_normal((batch, length, width))
    return put(x), put(causal_mask(length)), {k: put(v) for k, v in make_weights(width).items()}


if __name__ == "__main__":
    device = ttnn.open_device(device_id=0)
    tensors = arguments(device, batch=1, length=128, width=256)
    for name, function in (("eager", block), ("jit", ttnn.jit(block))):
        with ttc.profile() as report:
            result = function(*tensors, heads=4)
        print(
            f"{name}: {len(report.programs)} launches, {report.device_ns / 1000:.0f} us predicted"
        )
        print(result)
    ttnn.close_device(device)
