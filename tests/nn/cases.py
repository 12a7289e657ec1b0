"""A call of every op, and what NumPy says that it gives. This file also runs under real TT-NN."""

import numpy as np
from nn.kit import CASES, Rows, add, gelu, normal, rng, sigmoid, softmax, softplus, special, uniform

X, Y, Z = (uniform(-4, 4) for _ in range(3))
X[0, :4], Y[0, :8] = (0, 0.5, 2.5, -1.5), X[0, :8]
Y[0, :4] = (0, 0.5, 1, 0)
POSITIVE, UNIT, LARGE = uniform(0.1, 4), uniform(-0.95, 0.95), uniform(1.7, 9)
ODD = np.where(X > 3, np.inf, np.where(X < -3, -np.inf, np.where(abs(X) < 1, np.nan, X)))
I, J = rng.integers(-(2**30), 2**30, (2, 40, 64)).astype(np.int32)  # noqa: E741
SHIFTS = rng.integers(0, 31, (40, 64)).astype(np.int32)


# What has a derivative in `_bw` form too: its reference, and a domain.
SMOOTH = {
    **{
        n: (getattr(np, n), X)
        for n in ("abs", "cos", "cosh", "exp", "exp2", "expm1", "sin", "sinh", "square", "tanh")
    },
    **{
        n: (getattr(np, n), POSITIVE)
        for n in ("log", "log10", "log1p", "log2", "reciprocal", "sqrt")
    },
    **{f"a{n}": (getattr(np, f"arc{n}"), UNIT) for n in ("cos", "sin", "sinh", "tan", "tanh")},
    "acosh": (np.arccosh, LARGE),
    "celu": (lambda x: np.where(x > 0, x, np.expm1(x)), X),
    "elu": (lambda x: np.where(x > 0, x, np.expm1(x)), X),
    "erf": (special("erf"), X),
    "erfc": (special("erfc"), X),
    "gelu": (gelu, X),
    "hardsigmoid": (lambda x: np.clip(x / 6 + 0.5, 0, 1), X),
    "hardswish": (lambda x: x * np.clip(x / 6 + 0.5, 0, 1), X),
    "log_sigmoid": (lambda x: -softplus(-x), X),
    "neg": (np.negative, X),
    "relu": (lambda x: x * (x > 0), X),
    "relu6": (lambda x: np.clip(x, 0, 6), 2 * X),
    "rsqrt": (lambda x: x**-0.5, POSITIVE),
    "sigmoid": (sigmoid, X),
    "silu": (lambda x: x * sigmoid(x), X),
    "softplus": (softplus, X),
    "softsign": (lambda x: x / (1 + abs(x)), X),
    "tan": (np.tan, UNIT),
    "tanhshrink": (lambda x: x - np.tanh(x), X),
}
for name, (reference, x) in SMOOTH.items():
    add(name, reference, x)
for name in (
    "cbrt",
    "ceil",
    "deg2rad",
    "floor",
    "i0",
    "rad2deg",
    "round",
    "sign",
    "signbit",
    "trunc",
    "logical_not",
):
    add(name, getattr(np, name), X)
for name in ("isfinite", "isinf", "isnan", "isneginf", "isposinf"):
    add(name, getattr(np, name), ODD)
for name in ("clip", "clamp"):
    add(name, lambda x: np.clip(x, -1, 2.5), X, -1.0, 2.5)
add("celu:alpha", lambda x: np.where(x > 0, x, 2 * np.expm1(x / 2)), X, alpha=2.0)
add("digamma", special("digamma"), LARGE)
add("elu:alpha", lambda x: np.where(x > 0, x, 2 * np.expm1(x)), X, alpha=2.0)
add("erfinv", special("erfinv"), UNIT)
add("frac", lambda x: np.modf(x)[0], X)
add("hardshrink", lambda x: x * (abs(x) > 1), X, lambd=1.0)
add("hardtanh", lambda x: np.clip(x, -1, 2), X, max_val=2.0)
add("heaviside", lambda x: np.heaviside(x, 0.25), X, 0.25)
add("identity", lambda x: x, X)
add("leaky_relu", lambda x: np.maximum(x, x / 8), X, 0.125)
add("lgamma", special("gammaln"), LARGE)
add("logit", lambda x: special("logit")(np.clip(x, 0.25, 0.75)), UNIT, eps=0.25)
add("mish", lambda x: x * np.tanh(softplus(x)), X)
add("multigammaln", lambda x: special("multigammaln")(x, 4), LARGE)
add("polygamma", lambda x: special("polygamma")(2, x), LARGE, 2)
add("polyval", lambda x: 2 * x * x - 3 * x + 0.5, X, [2.0, -3.0, 0.5])
add("prelu", lambda x: np.maximum(x, x / 4), X, 0.25)
add(
    "prelu:tensor",
    lambda x, w: np.where(x < 0, x * w[:, None, None], x),
    normal(2, 3, 32, 32),
    normal(3),
)
add("rdiv", lambda x: 3 / x, POSITIVE, 3.0)
add("relu_max", lambda x: np.clip(x, 0, 2), X, 2.0)
add("relu_min", lambda x: np.maximum(x, 1), X, 1.0)
add("selu", lambda x: 1.0507 * np.where(x > 0, x, 1.67326 * np.expm1(x)), X)
add("sigmoid_accurate", sigmoid, X)
add(
    "softplus:beta", lambda x: np.where(x > 1.5, x, softplus(2 * x) / 2), X, beta=2.0, threshold=3.0
)
add("softshrink", lambda x: np.sign(x) * np.maximum(abs(x) - 0.5, 0), X)
add("swish", lambda x: x * sigmoid(x), X)
add("threshold", lambda x: np.where(x <= 0.5, -7, x), X, 0.5, -7.0)
add("tril", lambda x: np.tril(x, 2), X, diagonal=2)
add("triu", np.triu, X)
GATES = {"glu": sigmoid, "reglu": SMOOTH["relu"][0], "geglu": gelu, "swiglu": SMOOTH["silu"][0]}
for name, gate in GATES.items():
    add(name, lambda x, gate=gate: x[..., :32] * gate(x[..., 32:]), normal(1, 2, 32, 64))
TESTS = {"eq": np.equal, "ne": np.not_equal, "gt": np.greater, "lt": np.less}
for name, test in {**TESTS, "ge": np.greater_equal, "le": np.less_equal}.items():
    add(name, test, X, Y)
    add(f"{name}z", lambda x, test=test: test(x, 0), X)

PAIRS = {
    "add": (np.add, X, Y),
    "sub": (np.subtract, X, Y),
    "mul": (np.multiply, X, Y),
    "div": (np.divide, X, POSITIVE),
    "addalpha": (np.add, X, Y),
    "subalpha": (np.subtract, X, Y),
    "atan2": (np.arctan2, Z, X),
    "hypot": (np.hypot, X, Z),
    "ldexp": (lambda a, b: a * 2**b, X, Y),
    "logaddexp": (np.logaddexp, X, Y),
    "logaddexp2": (np.logaddexp2, X, Y),
    "rsub": (lambda a, b: b - a, X, Y),
    "squared_difference": (lambda a, b: (a - b) ** 2, X, Y),
    "xlogy": (lambda a, b: a * np.log(b), X, POSITIVE),
}
for name, pair in PAIRS.items():
    add(name, *pair, *[1.0] * ("alpha" in name))
for name, other in {"subtract": "sub", "multiply": "mul", "divide": "div"}.items():
    add(name, *PAIRS[other])
    add(f"{name}_", *PAIRS[other])
    add(f"{other}_", *PAIRS[other])
add("add_", np.add, X, Y)
for name in ("maximum", "minimum", "logical_and", "logical_or", "logical_xor"):
    add(name, getattr(np, name), X, Y)
for name in ("and", "or", "xor"):
    add(f"bitwise_{name}", getattr(np, f"bitwise_{name}"), I, J)
add("add:broadcast", np.add, normal(3, 1, 40, 1), normal(2, 1, 70))
add("add:integers", np.add, I, J)
add(
    "add:activations",
    lambda a, b: np.maximum(a + b, 0),
    X,
    Y,
    call=lambda t, a, b: t.add(a, b, activations=[t.UnaryWithParam(t.UnaryOpType.RELU)]),
)
add("addalpha:alpha", lambda a, b: a + 3 * b, X, Y, 3.0)
add("bitwise_not", np.invert, I)
add("bitwise_left_shift", np.left_shift, I, SHIFTS)
add("bitwise_right_shift", lambda x: x >> 5, I, 5)
add("div:floor", lambda a: a // 0.5, X, 0.5, rounding_mode="floor")
add("div:integers", lambda a, b: a / b, SHIFTS, SHIFTS + 1)
add("fmod", lambda x: np.fmod(x, 1.5), X, 1.5)
add("isclose", lambda a, b: np.isclose(a, b, 0.25, 0.5), X, Y, rtol=0.25, atol=0.5)
add("mul:scalar", lambda x: x * 2.5, X, 2.5)
add("nextafter", lambda a, b: np.nextafter(*np.float32([a, b])), POSITIVE, Y)
add("pow", lambda x: x**3, X, 3)
add("pow:tensor", np.power, POSITIVE, Y)
add("remainder", lambda x: x % 1.5, X, 1.5)
add(
    "operators",
    lambda a, b: (1 - a) * b / 2 + (a > b) - a,
    X,
    Y,
    call=lambda _, a, b: (a * -1 + 1) * b / 2 + (a > b) - a,
)
add("addcdiv", lambda a, b, c: a + 2 * b / c, X, Y, POSITIVE, value=2.0)
add("addcmul", lambda a, b, c: a + 2 * b * c, X, Y, Z, value=2.0)
add("lerp", lambda a, b: 0.75 * a + 0.25 * b, X, Y, 0.25)
add("mac", lambda a, b, c: a * b + c, X, Y, Z)
add("where", np.where, np.maximum(X, 0), Y, Z)
add(
    "where:scalar",
    lambda p, b: np.where(p, 3, b),
    np.maximum(X, 0),
    Y,
    call=lambda t, p, b: t.where(p, 3.0, b),
)
add("l1_loss", lambda a, b: abs(a - b), X, Y)
add(
    "mse_loss",
    lambda a, b: np.mean((a - b) ** 2),
    X,
    Y,
    call=lambda t, a, b: t.mse_loss(a, b, reduction=t.LossReductionMode.MEAN),
)


def slopes(function, *args):
    """The gradient of each argument of a pointwise function, by central differences."""

    def reference(gradient, *values):
        def moved(position, step):
            return function(*(v + step * (n == position) for n, v in enumerate(values)), *args)

        return [gradient * (moved(n, 1e-6) - moved(n, -1e-6)) / 2e-6 for n in range(len(values))]

    return reference


GRADIENT = normal(40, 64)
for name, (reference, x) in SMOOTH.items():
    add(f"{name}_bw", slopes(reference), GRADIENT, np.where(x % 3 == 0, x + 0.5, x))
for name, (reference, a, b) in PAIRS.items():
    add(f"{name}_bw", slopes(reference), GRADIENT, a, b)
add("leaky_relu_bw", slopes(lambda x: np.maximum(x, x / 8)), GRADIENT, Z, negative_slope=0.125)
add("max_bw", slopes(np.maximum), GRADIENT, X, Y)
add("min_bw", slopes(np.minimum), GRADIENT, X, Y)
add("lerp_bw", slopes(lambda a, b, w: a + w * (b - a)), GRADIENT, X, Y, UNIT)
add("lerp_bw:scalar", slopes(lambda a, b: a + (b - a) / 4), GRADIENT, X, Y, 0.25)
add("addcmul_bw", slopes(lambda a, b, c: a + 2 * b * c), GRADIENT, X, Y, Z, 2.0)
add("addcdiv_bw", slopes(lambda a, b, c: a + 2 * b / c), GRADIENT, X, Y, POSITIVE, 2.0)
add("where_bw", lambda g, p, a, b: [g * (p != 0), g * (p == 0)], GRADIENT, np.maximum(X, 0), Y, Z)
add(
    "concat_bw",
    lambda g, a, b: [g[:, :1], g[:, 1:]],
    normal(1, 3, 32, 32),
    normal(1, 1, 32, 32),
    normal(1, 2, 32, 32),
    1,
)
TOKENS, TABLE = rng.integers(0, 96, (2, 32)).astype(np.uint32), normal(96, 64)
add(
    "embedding_bw",
    lambda i, w, g: (np.eye(96)[i.reshape(-1)].T @ g[0, 0])[None, None],
    Rows(TOKENS),
    TABLE,
    normal(1, 1, 64, 64),
)

# From here on the ops are tested in bfloat16. The tolerance is a share of the largest result.
POINTWISE = set(CASES)
A, B, BIAS, CUBE = normal(2, 40, 96), normal(96, 70), normal(1, 70), normal(2, 3, 40, 64)
BF16 = 2**-8
add("matmul", np.matmul, A, B, tolerance=BF16)
add(
    "matmul:batched",
    lambda a, b: a @ b.swapaxes(1, 2),
    A,
    normal(2, 33, 96),
    transpose_b=True,
    tolerance=BF16,
)
add("matmul:vector", np.matmul, normal(1, 96), B, tolerance=BF16)
add(
    "linear",
    lambda a, b, c: np.maximum(a @ b + c, 0),
    A,
    B,
    BIAS,
    tolerance=BF16,
    call=lambda t, a, b, c: t.linear(
        a, b, bias=c, activation="relu", core_grid=t.CoreGrid(y=2, x=3)
    ),
)
for name in ("sum", "mean", "max", "min"):
    add(name, lambda x, name=name: getattr(x, name)(-1), CUBE, -1, tolerance=BF16)
add("sum:all", np.sum, abs(CUBE), tolerance=BF16)
add(
    "mean:kept",
    lambda x: 2 * x.mean((0, 2), keepdims=True),
    CUBE,
    [0, 2],
    True,
    scalar=2.0,
    tolerance=BF16,
)
add("prod", lambda x: x.prod(1), CUBE, 1, tolerance=BF16)
add("std", lambda x: x.std(-1, ddof=1), CUBE, -1, tolerance=BF16)
add("var", lambda x: x.var(2), CUBE, 2, correction=False, tolerance=BF16)
add("cumsum", lambda x: x.cumsum(1), CUBE, 1, tolerance=BF16)
DISTINCT = rng.permuted(np.tile(np.arange(64, dtype=np.float32) - 9, (1, 1, 32, 1)), axis=-1)
add("argmax", lambda x: x.argmax(-1), Rows(DISTINCT), -1)
add("topk", lambda x: [-np.sort(-x)[..., :5], np.argsort(-x)[..., :5]], DISTINCT, 5)
add(
    "topk:smallest",
    lambda x: [np.sort(x)[..., :32], np.argsort(x)[..., :32]],
    DISTINCT,
    largest=False,
)
add("softmax", softmax, CUBE, tolerance=2 * BF16)
add("softmax:dim", lambda x: softmax(x, 1), CUBE, 1, tolerance=2 * BF16)
add("softmax_in_place", softmax, CUBE, tolerance=2 * BF16)


def normalised(x, axes, epsilon=1e-12):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + epsilon)


SCALE, SHIFT = normal(64), normal(64)
add(
    "layer_norm",
    lambda x, r, w, b: normalised(x + r, -1, 0.5) * w + b,
    CUBE,
    normal(2, 3, 40, 64),
    SCALE,
    SHIFT,
    tolerance=2 * BF16,
    call=lambda t, x, r, w, b: t.layer_norm(
        x, epsilon=0.5, weight=w, bias=b, residual_input_tensor=r
    ),
)
add(
    "rms_norm",
    lambda x, w: x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-5) * w.reshape(-1),
    CUBE,
    Rows(SCALE.reshape(1, 1, 2, 32)),
    tolerance=2 * BF16,
    call=lambda t, x, w: t.rms_norm(x, weight=w, epsilon=1e-5),
)
add(
    "group_norm",
    lambda x, w, b: normalised(x.reshape(2, 32, 4, 16), (1, 3)).reshape(x.shape) * w + b,
    normal(2, 1, 32, 64),
    SCALE,
    SHIFT,
    tolerance=2 * BF16,
    call=lambda t, x, w, b: t.group_norm(x, num_groups=4, weight=w, bias=b),
)

add(
    "concat",
    lambda a, b: np.concatenate([a, b, a], -2),
    CUBE,
    normal(2, 3, 5, 64),
    call=lambda t, a, b: t.concat([a, b, a], dim=-2),
)
add("stack", lambda a, b: np.stack([a, b], 1), X, Y, call=lambda t, a, b: t.stack([a, b], 1))
add(
    "pad",
    lambda x: np.pad(x, [(0, 0), (0, 0), (1, 2), (0, 8)], constant_values=3),
    Rows(CUBE),
    [(1, 2), (0, 8)],
    3.0,
)
add("permute", lambda x: x.transpose(0, 2, 3, 1), CUBE, (0, 2, 3, 1))
add("transpose", lambda x: x.swapaxes(2, 3), CUBE, -2, -1)
add("reshape", lambda x: x.reshape(8, -1, 48), CUBE, (8, -1, 48))
add("reshape:rows", lambda x: x.reshape(-1), Rows(B), (96 * 70,))
add("repeat", lambda x: np.tile(x, (2, 1, 2)), A, (2, 1, 2))
add("repeat_interleave", lambda x: x.repeat(3, 1), CUBE, 3, 1)
add("slice", lambda x: x[1:, :2, 3:35, 32:], CUBE, (1, 0, 3, 32), (2, 2, 35, 64))
add("indexing", lambda x: x[1, :, 8:, ::2], CUBE, call=lambda _, x: x[1, :, 8:, ::2])
add("split", lambda x: np.split(x, 3, 2), A, 32, 2)
add("squeeze", lambda x: x[0], BIAS, 0)
add("unsqueeze", lambda x: x[:, None], A, 1)
add("unsqueeze_to_4D", lambda x: x[None], A)
add("clone", lambda x: x, A)
add("typecast", lambda x: np.trunc(x), X, call=lambda t, x: t.typecast(x, t.int32))
add("embedding", lambda i, w: w[i], Rows(TOKENS), Rows(TABLE))
add("embedding:tiles", lambda i, w: w[i], Rows(TOKENS), TABLE)


def heads(x, count):
    return x.reshape(*x.shape[:2], count, -1).swapaxes(1, 2)


def attend(q, k, v, mask, scale):
    k, v = (x.repeat(q.shape[1] // x.shape[1], 1) for x in (k, v))
    return softmax(q @ k.swapaxes(2, 3) * scale + mask) @ v


def rotated(x, cos, sin):
    return x * cos + np.concatenate([-x[..., 32:], x[..., :32]], -1) * sin


def updated(cache, key, values):
    cache = cache.copy()
    cache[key] = values
    return cache


Q, K, V, MASK = (
    normal(1, 4, 64, 64),
    normal(1, 2, 64, 64),
    normal(1, 2, 64, 64),
    normal(1, 1, 64, 64),
)
AGE = np.subtract.outer(np.arange(64), np.arange(64))
COS, SIN, CACHE = normal(1, 1, 96, 64), normal(1, 1, 96, 64), normal(8, 2, 64, 32)
SDPA = "transformer.scaled_dot_product_attention"
add(
    "transformer.split_query_key_value_and_split_heads",
    lambda x: [heads(x[..., :128], 4), heads(x[..., 128:192], 2), heads(x[..., 192:], 2)],
    normal(2, 32, 256),
    num_heads=4,
    num_kv_heads=2,
    transpose_key=False,
)
add(
    "transformer.split_query_key_value_and_split_heads:kv",
    lambda q, x: [heads(q, 2), heads(x[..., :64], 2).swapaxes(2, 3), heads(x[..., 64:], 2)],
    normal(2, 32, 64),
    normal(2, 32, 128),
    num_heads=2,
)
add("transformer.concatenate_heads", lambda x: x.swapaxes(1, 2).reshape(1, 64, 256), Q)
for name in ("attention_softmax", "attention_softmax_"):
    add(
        f"transformer.{name}",
        lambda x, m: softmax(x / 4 + m),
        Q,
        normal(1, 1, 1, 64),
        tolerance=2 * BF16,
        call=lambda t, x, m, name=name: getattr(t.transformer, name)(
            x, head_size=16, attention_mask=m
        ),
    )
add(
    SDPA,
    lambda *qkv: attend(*qkv, np.where(AGE < 0, -np.inf, 0), 1 / 8),
    Q,
    K,
    V,
    tolerance=2 * BF16,
)
add(
    f"{SDPA}:window",
    lambda *qkv: attend(*qkv, np.where((AGE < 0) | (AGE >= 9), -np.inf, 0), 1 / 8),
    Q,
    K,
    V,
    sliding_window_size=9,
    tolerance=2 * BF16,
)
add(
    f"{SDPA}:centred",
    lambda *qkv: attend(*qkv, np.where(abs(AGE) > 5, -np.inf, 0), 1 / 8),
    Q,
    K,
    V,
    is_causal=False,
    sliding_window_size=10,
    tolerance=2 * BF16,
)
add(
    f"{SDPA}:mask",
    lambda *qkvm: attend(*qkvm, 0.0625),
    Q,
    K,
    V,
    MASK,
    tolerance=2 * BF16,
    call=lambda t, q, k, v, m: t.transformer.scaled_dot_product_attention(
        q, k, v, attn_mask=m, is_causal=False, scale=0.0625
    ),
)
add(
    "experimental.rotary_embedding",
    lambda x, c, s: rotated(x, c[:, :, :64], s[:, :, :64]),
    Q,
    COS,
    SIN,
    tolerance=2 * BF16,
)
add(
    "experimental.rotary_embedding:token",
    lambda x, c, s: rotated(x, c[0, 0, 37], s[0, 0, 37]),
    normal(1, 1, 32, 64),
    COS,
    SIN,
    37,
    tolerance=2 * BF16,
)
add(
    "transformer.rotary_embedding",
    lambda x, c, s: rotated(x, c[:, :, :64], s[:, :, :64]),
    Q,
    COS,
    SIN,
    tolerance=2 * BF16,
)
for name in ("kv_cache.fill_cache_for_user_", "fill_cache"):
    add(name, lambda c, x: updated(c, np.s_[5, :, :32], x[0]), CACHE, normal(1, 2, 32, 32), 5)
for name in ("kv_cache.update_cache_for_token_", "update_cache"):
    add(
        name,
        lambda c, x: updated(c, np.s_[:, :, 37], x[0, :, 3:11].swapaxes(0, 1)),
        CACHE,
        normal(1, 2, 32, 32),
        37,
        batch_offset=3,
    )


def windows(x, size, stride, padding, fill=0.0, dilation=1):
    """[batch, height, width, channels, window's height, window's width]."""
    x = np.pad(x, [(0, 0), padding, padding, (0, 0)], constant_values=fill)
    view = np.lib.stride_tricks.sliding_window_view(x, [(size - 1) * dilation + 1] * 2, (1, 2))
    return view[:, ::stride, ::stride, :, ::dilation, ::dilation]


def flat(images):
    return images.reshape(1, 1, -1, images.shape[-1])


def convolve(ttnn, x, w, b=None, **options):
    sizes = {
        "in_channels": 32,
        "out_channels": w.shape[0],
        "batch_size": 2,
        "input_height": 8,
        "input_width": 10,
    }
    return ttnn.conv2d(
        input_tensor=x,
        weight_tensor=w,
        bias_tensor=b,
        device=x.device(),
        kernel_size=(3, 3),
        **sizes,
        **options,
    )


def bilinear(x, axis):
    at = np.clip((np.arange(2 * x.shape[axis]) + 0.5) / 2 - 0.5, 0, x.shape[axis] - 1)
    return np.apply_along_axis(lambda line: np.interp(at, np.arange(len(line)), line), axis, x)


IMAGE = normal(2, 8, 10, 32)
FLAT, POOLED = Rows(flat(IMAGE)), (2, 8, 10, 32)
add(
    "conv2d",
    lambda x, w, b: flat(np.einsum("nyxihw,oihw->nyxo", windows(x, 3, 1, (1, 1)), w) + b),
    Rows(IMAGE),
    Rows(normal(48, 32, 3, 3), True),
    Rows(normal(1, 1, 1, 48), True),
    tolerance=BF16,
    call=lambda t, *xs: convolve(t, *xs, padding=(1, 1)),
)
add(
    "conv2d:depthwise",
    lambda x, w: flat(np.einsum("nyxchw,chw->nyxc", windows(x, 3, 2, (2, 2), dilation=2), w[:, 0])),
    Rows(IMAGE),
    Rows(normal(32, 1, 3, 3), True),
    tolerance=BF16,
    call=lambda t, *xs: convolve(t, *xs, padding=(2, 2), stride=(2, 2), dilation=(2, 2), groups=32),
)
add(
    "max_pool2d",
    lambda _: flat(windows(IMAGE, 3, 2, (1, 1), -np.inf).max((4, 5))),
    FLAT,
    *POOLED,
    [3, 3],
    [2, 2],
    [1, 1],
    [1, 1],
)
add(
    "max_pool2d:ceil",
    lambda _: flat(windows(IMAGE, 3, 2, (0, 1), -np.inf).max((4, 5))),
    FLAT,
    *POOLED,
    [3, 3],
    [2, 2],
    [0, 0],
    [1, 1],
    True,
)


def with_indices(x):
    pixels = np.broadcast_to(np.arange(80).reshape(8, 10, 1), IMAGE.shape)
    values, places = (
        windows(each, 3, 2, (1, 1), -1).reshape(1, 1, 40, 32, 9)
        for each in (x.reshape(IMAGE.shape), pixels)
    )
    return [values.max(-1), np.take_along_axis(places, values.argmax(-1)[..., None], -1)[..., 0]]


add(
    "max_pool2d:indices",
    with_indices,
    Rows(flat(np.argsort(IMAGE.reshape(2, 80, 32), 1).astype(np.float32))),
    *(*POOLED, [3, 3], [2, 2], [1, 1], [1, 1]),
    return_indices=True,
)
add(
    "MaxPool2d",
    lambda x: flat(windows(x, 2, 2, (0, 0)).max((4, 5))),
    IMAGE,
    call=lambda t, x: t.MaxPool2d(kernel_size=(2, 2))(x),
)
add(
    "avg_pool2d",
    lambda _: flat(np.nanmean(windows(IMAGE, 3, 2, (1, 1), np.nan), (4, 5))),
    FLAT,
    *POOLED,
    [3, 3],
    [2, 2],
    [1, 1],
    count_include_pad=False,
    tolerance=BF16,
)
add("global_avg_pool2d", lambda x: x.mean((1, 2), keepdims=True), IMAGE, tolerance=BF16)
add("upsample", lambda x: x.repeat(2, 1).repeat(3, 2), Rows(IMAGE), [2, 3])
add(
    "upsample:fraction",
    lambda x: x[:, np.arange(12) * 2 // 3][:, :, np.arange(15) * 2 // 3],
    Rows(IMAGE),
    1.5,
)
add(
    "upsample:bilinear",
    lambda x: bilinear(bilinear(x, 1), 2),
    Rows(IMAGE),
    2,
    mode="bilinear",
    tolerance=BF16,
)


def decoded(q, k, v, positions):
    """`q` is [users, heads, rows, head size], and `positions` [users, rows]."""
    k, v = (np.repeat(t, q.shape[1] // t.shape[1], 1) for t in (k, v))
    age = np.asarray(positions)[:, None, :, None] - np.arange(k.shape[2])
    scores = q @ k.swapaxes(2, 3) / np.sqrt(q.shape[-1])
    return softmax(np.where(age >= 0, scores, -np.inf)) @ v


def unpaged(cache):
    return cache[PAGES].swapaxes(1, 2).reshape(2, cache.shape[1], -1, cache.shape[3])


def decode(q, k, v):
    return decoded(q[0, :, :, None], k, v, POSITIONS[:, None])[None, :, :, 0]


def paged_step(ttnn, q, k, v, prompt, table, positions):
    ttnn.experimental.paged_fill_cache(v, prompt, table, batch_idx=1)
    return ttnn.transformer.paged_scaled_dot_product_attention_decode(
        q, k, v, table, cur_pos_tensor=positions
    )


def paged_step_reference(q, k, v, prompt, *_):
    v = unpaged(v)
    v[1, :, :32] = prompt[0]
    return decode(q, unpaged(k), v)


PAGES, POSITIONS = np.array([[2, 0], [3, 1]], np.int32), np.array([5, 40], np.int32)
add(
    "transformer.paged_scaled_dot_product_attention_decode",
    paged_step_reference,
    *(normal(1, 2, 4, 32), normal(4, 2, 32, 32), normal(4, 2, 32, 32), normal(1, 2, 32, 32)),
    *(Rows(PAGES), Rows(POSITIONS)),
    call=paged_step,
    tolerance=0.02,
)

# TT-NN runs the first two only on sharded tensors, and on ttsim its means of rows are wrong.
add(
    "matmul_batched_weights",
    lambda x, a, b: [x @ a, x @ b],
    *(normal(32, 64), normal(64, 32), normal(64, 32)),
    call=lambda t, x, *weights: t.matmul_batched_weights(x, weights),
    tolerance=BF16,
)
add(
    "scale_causal_mask_hw_dims_softmax_in_place",
    lambda x, mask: softmax(x / 2 + mask),
    *(normal(2, 1, 32, 64), normal(1, 1, 32, 64)),
    call=lambda t, x, mask: t.scale_causal_mask_hw_dims_softmax_in_place(x, 0.5, mask),
    tolerance=2 * BF16,
)
add(
    "moreh_layer_norm:rows",
    lambda x, *_: [x.mean(-1), (x.var(-1) + 1e-5) ** -0.5],
    *(normal(2, 32, 64) + 4, normal(2, 32), normal(2, 32)),
    call=lambda t, x, mean, rstd: t.moreh_layer_norm(x, 1, mean=mean, rstd=rstd)[1:],
    tolerance=2 * BF16,
)


def sparse_reference(q, kv, indices, sink):
    rows = indices[0, 0].astype(np.int32)
    keys = kv[1, 0][rows]
    scores = np.where(rows >= 0, np.einsum("hsd,skd->hsk", q[0], keys), -np.inf)
    sinks = np.broadcast_to(sink.reshape(-1, 1, 1), (*scores.shape[:2], 1))
    weights = softmax(np.concatenate([scores, sinks], -1) / 8)[..., :-1]
    return np.einsum("hsk,skd->hsd", weights, keys[..., :32])[None]


def sparse(ttnn, q, kv, indices, sink):
    options = {"k_chunk_size": 32, "cache_batch_idx": 1, "attention_sink": sink}
    space = ttnn.transformer
    return space.sparse_sdpa(q, kv, indices, 32, kv_format=space.SparseKVFormat.BF16, **options)


CHOSEN = np.where(np.arange(32) < [[1], [5], [20], [32]], SHIFTS[:4, :32] * 2, -1).astype(np.uint32)
add(
    "transformer.sparse_sdpa",
    sparse_reference,
    *map(Rows, (normal(1, 32, 4, 64), normal(2, 1, 64, 64), CHOSEN[None, None])),
    Rows(8 * normal(1, 1, 1, 32)),
    call=sparse,
    tolerance=0.02,
)
