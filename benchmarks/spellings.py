"""Equal computations in different spellings, whose predicted times should agree within 15%.

Each group has the same bf16 arguments and results. PyTorch's spellings run where it is installed.
"""

import argparse
import importlib.util
import os
import re
import sys
import warnings
from functools import partial

os.environ["JAX_PLATFORMS"] = "cpu"

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax, nn

import ttc

MOST_SPREAD = 1.15
f32, bf16 = jnp.float32, jnp.bfloat16
einsum32 = partial(jnp.einsum, preferred_element_type=f32)
GROUPS = {}


def group(name, *shapes, torch=(), **spellings):
    """`torch` maps names to functions that take `torch.nn.functional` first."""
    GROUPS[name] = shapes, spellings, dict(torch)


def by_hand(s):
    terms = jnp.exp(s - s.max(-1, keepdims=True))
    return terms / terms.sum(-1, keepdims=True)


def by_reciprocal(s):
    terms = jnp.exp(s - s.max(-1, keepdims=True))
    return terms * (1 / terms.sum(-1, keepdims=True))


SOFTMAXES = {
    "library": nn.softmax,
    "by_hand": by_hand,
    "reciprocal": by_reciprocal,
    "log_softmax": lambda s: jnp.exp(nn.log_softmax(s)),
    "logsumexp": lambda s: jnp.exp(s - nn.logsumexp(s, -1, keepdims=True)),
    "flat": lambda s: nn.softmax(s.reshape(-1, s.shape[-1])).reshape(s.shape),
    "transposed": lambda s: nn.softmax(s.swapaxes(-1, -2), -2).swapaxes(-1, -2),
}


def attend(q, k, v, softmax=nn.softmax, scale=None):
    scores = einsum32("...qd,...kd->...qk", q, k) * (scale or q.shape[-1] ** -0.5)
    return bf16(softmax(scores)) @ v


def unnormalised(q, k, v):
    scores = einsum32("bhqd,bhkd->bhqk", q, k) / 8
    terms = jnp.exp(scores - scores.max(-1, keepdims=True))
    return bf16(einsum32("bhqk,bhkd->bhqd", bf16(terms), v) / terms.sum(-1, keepdims=True))


def batches_joined(function):
    return lambda *xs: function(*(x.reshape(-1, *x.shape[2:]) for x in xs)).reshape(xs[0].shape)


def swapped(function):
    return lambda *xs: function(*(x.swapaxes(1, 2) for x in xs)).swapaxes(1, 2)


def sdpa(F, *xs, **settings):
    return F.scaled_dot_product_attention(*xs, **settings)


group(
    "softmax",
    (8, 512, 1024),
    **{name: lambda x, f=f: bf16(f(f32(x))) for name, f in SOFTMAXES.items()},
    torch={"softmax": lambda F, x: F.softmax(x.float(), -1).bfloat16()},
)
group(
    "attention",
    *[(4, 12, 512, 64)] * 3,
    **{name: partial(attend, softmax=f) for name, f in SOFTMAXES.items()},
    scaled_queries=lambda q, k, v: attend(q / 8, k, v, scale=1),
    scaled_keys=lambda q, k, v: attend(q, k / 8, v, scale=1),
    divided_last=unnormalised,
    joined=batches_joined(attend),
    dot_product_attention=swapped(nn.dot_product_attention),
    torch={
        "sdpa": sdpa,
        "matmul": lambda F, q, k, v: F.softmax(q @ k.transpose(-1, -2) / 8, -1) @ v,
    },
)
group(
    "attention_heads_last",
    *[(2, 512, 16, 64)] * 3,
    library=nn.dot_product_attention,
    swapped=swapped(attend),
    joined=swapped(batches_joined(attend)),
    einsum=lambda q, k, v: jnp.einsum(
        "bhqk,bkhd->bqhd", bf16(nn.softmax(einsum32("bqhd,bkhd->bhqk", q / 8, k))), v
    ),
    torch={"sdpa": lambda F, *xs: sdpa(F, *(x.transpose(1, 2) for x in xs)).transpose(1, 2)},
)


def causal(mask):
    return partial(attend, softmax=lambda s: nn.softmax(mask(s, s.shape[-1])))


group(
    "causal_attention",
    *[(2, 16, 512, 64)] * 3,
    tril=causal(lambda s, n: jnp.where(jnp.tril(jnp.ones((n, n), bool)), s, -jnp.inf)),
    positions=causal(lambda s, n: jnp.where(jnp.arange(n)[:, None] >= jnp.arange(n), s, -1e30)),
    future=causal(lambda s, n: jnp.where(jnp.arange(n)[:, None] < jnp.arange(n), -1e30, s)),
    constant=causal(lambda s, n: jnp.where(np.tri(n, dtype=bool), s, -1e30)),
    library=swapped(partial(nn.dot_product_attention, is_causal=True)),
    torch={"sdpa": partial(sdpa, is_causal=True)},
)


def in_groups(q, k, v):
    grouped = q.reshape(*k.shape[:2], -1, *q.shape[2:])
    scores = einsum32("bkgqd,bktd->bkgqt", grouped, k) * q.shape[-1] ** -0.5
    return jnp.einsum("bkgqt,bktd->bkgqd", bf16(nn.softmax(scores)), v).reshape(q.shape)


group(
    "grouped_attention",
    (2, 16, 512, 128),
    *[(2, 4, 512, 128)] * 2,
    repeat=lambda q, k, v: attend(q, k.repeat(4, 1), v.repeat(4, 1)),
    einsum=in_groups,
    longer_rows=lambda q, k, v: attend(q.reshape(2, 4, -1, 128), k, v).reshape(q.shape),
    library=swapped(nn.dot_product_attention),
    torch={"sdpa": partial(sdpa, enable_gqa=True)},
)


def self_attention(x, qkv, out, project):
    heads = attend(*(part.swapaxes(1, 2) for part in project(x, qkv)))
    return heads.swapaxes(1, 2).reshape(x.shape) @ out


def in_heads(x):
    return x.reshape(*x.shape[:-1], -1, 64)


PROJECTIONS = {
    "split_result": lambda x, w: map(in_heads, jnp.split(x @ w, 3, -1)),
    "split_weight": lambda x, w: (in_heads(x @ part) for part in jnp.split(w, 3, -1)),
    "packed": lambda x, w: jnp.moveaxis((x @ w).reshape(*x.shape[:2], 3, -1, 64), 2, 0),
    "einsum": lambda x, w: jnp.einsum("bsm,mthd->tbshd", x, w.reshape(len(w), 3, -1, 64)),
}
group(
    "self_attention",
    (4, 256, 768),
    (768, 2304),
    (768, 768),
    **{name: partial(self_attention, project=f) for name, f in PROJECTIONS.items()},
)


def mean_square(x):
    return (x * x).mean(-1, keepdims=True) + 1e-6


RMS_NORMS = {
    "rsqrt": lambda x: x * lax.rsqrt(mean_square(x)),
    "sqrt": lambda x: x / jnp.sqrt(mean_square(x)),
    "reciprocal": lambda x: x * (1 / jnp.sqrt(mean_square(x))),
    "power": lambda x: x * ((x**2.0).mean(-1, keepdims=True) + 1e-6) ** -0.5,
    "flat": lambda x: (lambda y: y * lax.rsqrt(mean_square(y)))(x.reshape(-1, 1024)).reshape(
        x.shape
    ),
    "einsum": lambda x: x * lax.rsqrt(jnp.einsum("bsm,bsm->bs", x, x) / 1024 + 1e-6)[..., None],
}
group(
    "rms_norm",
    (8, 512, 1024),
    (1024,),
    **{name: lambda x, g, f=f: bf16(f(f32(x))) * g for name, f in RMS_NORMS.items()},
    torch={"rms_norm": lambda F, x, g: F.rms_norm(x, g.shape, g, 1e-6)},
)


def centred(x):
    return x - x.mean(-1, keepdims=True)


LAYER_NORMS = {
    "centred": lambda x: centred(x) * lax.rsqrt(mean_square(centred(x))),
    "var": lambda x: centred(x) / jnp.sqrt(x.var(-1, keepdims=True) + 1e-6),
    "library": lambda x: nn.standardize(x, epsilon=1e-6, algorithm="stable"),
    "transposed": lambda x: nn.standardize(x.mT, -2, epsilon=1e-6, algorithm="stable").mT,
}
group(
    "layer_norm",
    (8, 512, 768),
    (768,),
    (768,),
    **{name: lambda x, g, b, f=f: bf16(f(f32(x)) * g + b) for name, f in LAYER_NORMS.items()},
    torch={"layer_norm": lambda F, x, g, b: F.layer_norm(x, g.shape, g, b, 1e-6)},
)


def group_norm(x, shape, dims):
    return bf16(nn.standardize(f32(x).reshape(shape), dims, algorithm="stable")).reshape(x.shape)


group(
    "group_norm",
    (2, 32, 32, 320),
    five_dims=partial(group_norm, shape=(2, 32, 32, 32, 10), dims=(1, 2, 4)),
    four_dims=partial(group_norm, shape=(2, -1, 32, 10), dims=(1, 3)),
    channels_first=lambda x: jnp.moveaxis(group_norm(jnp.moveaxis(x, 3, 1), (2, 32, -1), 2), 1, 3),
    torch={"group_norm": lambda F, x: F.group_norm(x.permute(0, 3, 1, 2), 32).permute(0, 2, 3, 1)},
)


def gated(x, both, down, silu=nn.silu):
    gate, up = jnp.split(both, 2, -1)
    return (silu(x @ gate) * (x @ up)) @ down


def gated_once(x, both, down):
    gate, up = jnp.split(x @ both, 2, -1)
    return (nn.silu(gate) * up) @ down


def gated_by_einsum(x, both, down):
    gate, up = jnp.einsum("bsm,mtf->tbsf", x, both.reshape(len(both), 2, -1))
    return jnp.einsum("fm,bsf->bsm", down, up * nn.silu(gate))


group(
    "gated_mlp",
    (4, 256, 1024),
    (1024, 5632),
    (2816, 1024),
    two_products=gated,
    one_product=gated_once,
    einsum=gated_by_einsum,
    sigmoid=partial(gated, silu=lambda x: x / (1 + jnp.exp(-x))),
    flat=lambda x, *weights: gated(x.reshape(-1, 1024), *weights).reshape(x.shape),
    torch={"chunk": lambda F, x, w, d: (lambda a, b: F.silu(a) * b)(*(x @ w).chunk(2, -1)) @ d},
)


def mlp(x, up, down):
    return nn.gelu(x @ up) @ down


for name, shape in {"odd_batches": (8, 197, 384), "short_batches": (64, 8, 384)}.items():
    group(
        name,
        shape,
        (384, 1536),
        (1536, 384),
        plain=mlp,
        flat=lambda x, *weights: mlp(x.reshape(-1, 384), *weights).reshape(x.shape),
        vmap=jax.vmap(mlp, (0, None, None)),
        time_first=lambda x, *weights: mlp(x.swapaxes(0, 1), *weights).swapaxes(0, 1),
        columns=lambda x, up, down: (down.T @ nn.gelu(up.T @ x.mT)).mT,
        torch={"linear": lambda F, x, up, down: F.gelu(x @ up, approximate="tanh") @ down},
    )


def conv(x, w, numbers=("NHWC", "HWIO", "NHWC"), stride=1):
    return lax.conv_general_dilated(x, w, (stride, stride), [(1, 1)] * 2, dimension_numbers=numbers)


def two_convs(x, w, numbers, stride):
    return conv(nn.relu(conv(x, w, numbers)), w, numbers, stride)


def in_order(given, used, stride):
    """Convolutions in the order `used`, of an image in the order `given` and a kernel in HWIO."""
    there, back = [given.index(c) for c in used], [used.index(c) for c in given]
    kernel = "HWIO" if used == "NHWC" else "OIHW"
    order, numbers = ["HWIO".index(c) for c in kernel], (used, kernel, used)
    return lambda x, w: two_convs(
        x.transpose(there), w.transpose(order), numbers, stride
    ).transpose(back)


def torch_convs(F, x, w, stride):
    w = w.permute(3, 2, 0, 1)
    return F.conv2d(F.conv2d(x, w, padding=1).relu(), w, stride=stride, padding=1)


def channels_last(function):
    return lambda F, x, *rest: function(F, x.permute(0, 3, 1, 2), *rest).permute(0, 2, 3, 1)


group(
    "conv_channels_last",
    (8, 28, 28, 128),
    (3, 3, 128, 128),
    **{used: in_order("NHWC", used, 1) for used in ("NHWC", "NCHW", "HWNC")},
    torch={"conv2d": channels_last(partial(torch_convs, stride=1))},
)
group(
    "conv_channels_first",
    (2, 64, 56, 56),
    (3, 3, 64, 64),
    **{used: in_order("NCHW", used, 2) for used in ("NHWC", "NCHW", "CNHW")},
    torch={"conv2d": partial(torch_convs, stride=2)},
)
group(
    "pointwise_conv",
    (8, 28, 28, 256),
    (256, 512),
    matmul=jnp.matmul,
    flat=lambda x, w: (x.reshape(-1, 256) @ w).reshape(8, 28, 28, 512),
    conv=lambda x, w: lax.conv_general_dilated(
        x, w[None, None], (1, 1), "VALID", dimension_numbers=("NHWC", "HWIO", "NHWC")
    ),
    channels_first=lambda x, w: jnp.moveaxis(
        lax.conv(jnp.moveaxis(x, 3, 1), w.T[..., None, None], (1, 1), "VALID"), 1, 3
    ),
    torch={"conv2d": channels_last(lambda F, x, w: F.conv2d(x, w.T[..., None, None]))},
)


def window_max(x, size):
    return lax.reduce_window(x, -jnp.inf, lax.max, size, size, "VALID")


group(
    "max_pool",
    (8, 64, 64, 128),
    window=partial(window_max, size=(1, 2, 2, 1)),
    reshape=lambda x: x.reshape(8, 32, 2, 32, 2, 128).max((2, 4)),
    twice=lambda x: x.reshape(8, 32, 2, 32, 2, 128).max(4).max(2),
    channels_first=lambda x: jnp.moveaxis(window_max(jnp.moveaxis(x, 3, 1), (1, 1, 2, 2)), 1, 3),
    torch={"max_pool2d": channels_last(lambda F, x: F.max_pool2d(x, 2))},
)
group(
    "global_pool",
    (16, 28, 28, 512),
    mean=lambda x: x.mean((1, 2)),
    flat=lambda x: x.reshape(16, -1, 512).mean(1),
    channels_first=lambda x: jnp.moveaxis(x, 3, 1).reshape(16, 512, -1).mean(-1),
    window=lambda x: bf16(
        lax.reduce_window(f32(x), 0.0, lax.add, (1, 28, 28, 1), (1,) * 4, "VALID") / 784
    )[:, 0, 0],
    torch={"adaptive": lambda F, x: F.adaptive_avg_pool2d(x.permute(0, 3, 1, 2), 1).flatten(1)},
)
group(
    "batched_product",
    (6, 4, 256, 384),
    (6, 4, 384, 512),
    matmul=jnp.matmul,
    joined=lambda a, b: (a.reshape(24, 256, 384) @ b.reshape(24, 384, 512)).reshape(6, 4, 256, 512),
    transposed=lambda a, b: (b.mT @ a.mT).mT,
    einsum=lambda a, b: jnp.einsum("xyik,xykj->jyix", a, b).transpose(3, 1, 2, 0),
    torch={"matmul": lambda F, a, b: a @ b},
)
group(
    "weight_gradient",
    (16, 512, 256),
    (16, 512, 384),
    einsum=partial(jnp.einsum, "bsi,bsj->ij"),
    flat=lambda x, y: x.reshape(-1, 256).T @ y.reshape(-1, 384),
    tensordot=lambda x, y: jnp.tensordot(y, x, ((1, 0), (1, 0))).T,
    grad=lambda x, y: jax.vjp(lambda w: x @ w, jnp.zeros((256, 384), bf16))[1](y)[0],
)
group(
    "head_projection",
    (4, 16, 256, 64),
    (1024, 1024),
    reshape=lambda x, w: x.swapaxes(1, 2).reshape(4, 256, 1024) @ w,
    einsum=lambda x, w: jnp.einsum("bhsd,hdm->bsm", x, w.reshape(16, 64, 1024)),
    flat=lambda x, w: (x.swapaxes(1, 2).reshape(1024, 1024) @ w).reshape(4, 256, 1024),
    torch={"linear": lambda F, x, w: F.linear(x.transpose(1, 2).flatten(2), w.T)},
)


def of_jax(function, shapes, options):
    arrays = [np.zeros(shape, bf16) for shape in shapes]
    executable = ttc.compile(jax.jit(function, keep_unused=True).lower(*arrays), **options)
    return executable.profile(*arrays, timing_only=True)


def of_torch(function, shapes, options):
    import torch

    torch.compiler.reset()
    compiled = torch.compile(
        lambda *xs: function(torch.nn.functional, *xs), backend="ttc", options=options
    )
    with ttc.profile() as report:
        compiled(*(torch.zeros(shape, dtype=torch.bfloat16) for shape in shapes))
    return report


def main(groups):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--match", default="", help="a regular expression on group.spelling")
    parser.add_argument("--target", default="p150")
    parser.add_argument("--fidelity", default="hifi2")
    options = vars(parser.parse_args())
    pattern, spreads = options.pop("match"), []
    warnings.simplefilter("ignore")
    for name, (shapes, spellings, in_torch) in groups.items():
        runs = {key: partial(of_jax, function) for key, function in spellings.items()}
        if importlib.util.find_spec("torch"):
            runs |= {f"torch_{key}": partial(of_torch, each) for key, each in in_torch.items()}
        chosen = {key: run for key, run in runs.items() if re.search(pattern, f"{name}.{key}")}
        if reports := {key: run(shapes, options) for key, run in chosen.items()}:
            times = {key: report.device_ns / 1e3 for key, report in reports.items()}
            spreads.append(max(times.values()) / min(times.values()))
            rows = (f"{key} {us:.0f} ({len(reports[key].programs)})" for key, us in times.items())
            print(f"{name:21}{spreads[-1] - 1:6.0%}  {', '.join(rows)}", flush=True)
    held = sum(spread <= MOST_SPREAD for spread in spreads)
    print(f"{held} of {len(spreads)} groups agree. Times are in us, with the launches beside them.")
    return held < len(spreads)


if __name__ == "__main__":
    sys.exit(main(GROUPS))
