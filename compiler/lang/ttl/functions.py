"""The elementwise functions of `ttl.math` and `ttl.block`, each on the blocks of `ttc.lang`."""

import functools
import math
from collections.abc import Callable
from typing import Any

from ttc.compiler.lang import blocks
from ttc.compiler.lang.blocks import Block, apply, maximum, minimum, where
from ttc.compiler.lang.ttl.values import Expression, Operand, mapped

_SELU_SCALE, _SELU_ALPHA = 1.0507009873554805, 1.6732632423543772
_SQUARE_OVERFLOWS = 1e18


def _leg(x: Block) -> Block:
    return blocks.sqrt((1 - x) * (1 + x))


def _asinh(x: Block) -> Block:
    size = abs(x)
    near = blocks.log1p(size + size * size / (1 + blocks.sqrt(1 + size * size)))
    result = where(size > _SQUARE_OVERFLOWS, blocks.log(size) + math.log(2), near)
    return where(x < 0, -result, result)


def _elu(x: Block, alpha: float, rate: float = 1) -> Block:
    return where(x > 0, x, blocks.expm1(x * rate) * alpha)


def _signbit(x: Block) -> Block:
    return Block("bitcast", (x,), x.shape, "i32") < 0 if x.kind == "f32" else x < 0


def _softplus(expr: Block, beta: float, beta_reciprocal: float, threshold: float) -> Block:
    scaled = expr * beta
    return where(scaled > threshold, expr, blocks.log1p(blocks.exp(scaled)) * beta_reciprocal)


def _exp(
    expr: Block,
    *,
    approx: bool = False,
    scale: float | None = None,
    skip_clamp_check: bool = False,
    iterations: int = 8,
) -> Block:
    """The other options ask for a coarser result. It is always the accurate one."""
    return blocks.exp(expr if scale is None else expr * scale)


def _round(expr: Block, decimals: int = 0) -> Block:
    return blocks.rint(expr * 10.0**decimals) / 10.0**decimals if decimals else blocks.rint(expr)


_UNARY: dict[str, Callable[..., Block]] = {
    **{name: getattr(blocks, name) for name in ("expm1", "log", "sqrt", "rsqrt", "tanh", "relu")},
    **{name: getattr(blocks, name) for name in ("sin", "cos", "tan", "sigmoid", "gelu", "silu")},
    **{name: getattr(blocks, name) for name in ("floor", "ceil", "trunc")},
    "abs": abs,
    "neg": lambda x: -x,
    "exp": _exp,
    "exp2": lambda x: 2.0**x,
    "logp1": blocks.log1p,
    "square": lambda x: x * x,
    "recip": lambda x: 1 / x,
    "atan": lambda x: apply("atan2", x, 1.0),
    "asin": lambda x: apply("atan2", x, _leg(x)),
    "acos": lambda x: apply("atan2", _leg(x), x),
    "atanh": lambda x: (blocks.log1p(x) - blocks.log1p(-x)) * 0.5,
    "asinh": _asinh,
    "acosh": lambda x: blocks.log1p(x - 1 + blocks.sqrt(x - 1) * blocks.sqrt(x + 1)),
    "softsign": lambda x: x / (1 + abs(x)),
    "hardsigmoid": lambda x: minimum(maximum(x + 3, 0), 6) / 6,
    "frac": lambda x: x - blocks.trunc(x),
    "sign": lambda x: where(x > 0, 1, where(x < 0, -1, x)),
    "signbit": _signbit,
    "pow": lambda expr, exponent: expr**exponent,
    "rsub": lambda a, b: b - a,
    "relu_max": lambda expr, upper_limit: minimum(blocks.relu(expr), upper_limit),
    "relu_min": lambda expr, lower_limit: maximum(expr, max(lower_limit, 0)),
    "leaky_relu": lambda expr, slope: where(expr > 0, expr, expr * slope),
    "prelu": lambda expr, alpha: where(expr > 0, expr, expr * alpha),
    "elu": lambda expr, alpha: _elu(expr, alpha),
    "celu": lambda expr, alpha, alpha_recip: _elu(expr, alpha, alpha_recip),
    "selu": lambda expr, scale=_SELU_SCALE, alpha=_SELU_ALPHA: _elu(expr, alpha) * scale,
    "softplus": _softplus,
    "hardtanh": lambda expr, min_val, max_val: minimum(maximum(expr, min_val), max_val),
    "clamp": lambda expr, min, max: minimum(maximum(expr, min), max),
    "threshold": lambda expr, threshold, value: where(expr > threshold, value, expr),
    "round": _round,
    "typecast": lambda expr, dtype: expr.astype(dtype),
}
_BINARY: dict[str, Callable[..., Block]] = {
    fn: functools.partial(apply, fn)
    for fn in ("add", "sub", "mul", "div", "max", "min", "gt", "lt", "eq", "ne")
}
_SELECTING: dict[str, Callable[..., Block]] = {
    "mask": lambda x, mask: where(mask == 1, 0, x),
    "mask_posinf": lambda x, mask: where(mask == 1, math.inf, x),
    "where": lambda condition, yes, no: where(condition == 1, yes, no),
}

_OPERANDS = (
    "expr",
    "block",
    "a",
    "b",
    "mask",
    "mask_blk",
    "condition",
    "true_value",
    "false_value",
)
"""The names that TT-Lang gives to blocks, in the order that any one function takes them."""


def _lifted(name: str, function: Callable[..., Block]) -> Callable[..., Expression]:
    def lifted(*args: Any, **kwargs: Any) -> Expression:
        operands = [*args, *kwargs.values()]
        at = [n for n, each in enumerate(operands) if isinstance(each, Operand)] or [0]

        def on(*parts: Block) -> Block:
            given = [dict(zip(at, parts, strict=True)).get(n, x) for n, x in enumerate(operands)]
            named = dict(zip(kwargs, given[len(args) :], strict=True))
            first = [named.pop(key) for key in _OPERANDS if key in named]
            return function(*given[: len(args)], *first, **named)

        return mapped(on, *(operands[n] for n in at))

    lifted.__name__ = lifted.__qualname__ = name
    return lifted


MATH = {name: _lifted(name, function) for name, function in (_UNARY | _BINARY).items()}
SELECTING = {name: _lifted(name, function) for name, function in _SELECTING.items()}
