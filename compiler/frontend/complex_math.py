"""StableHLO's elementwise functions on complex numbers, each a pair of real tensors."""

import math
from collections.abc import Callable

from ttc.compiler.frontend.builder import Node, apply, full, select
from ttc.compiler.frontend.casts import copy_sign

Pair = tuple[Node, Node]


def _number(z: Pair, real: float, imaginary: float = 0) -> Pair:
    return full((), real, z[0].dtype), full((), imaginary, z[0].dtype)


def _select(condition: Node, z: Pair, w: Pair) -> Pair:
    return select(condition, z[0], w[0]), select(condition, z[1], w[1])


def _add(z: Pair, w: Pair) -> Pair:
    return z[0] + w[0], z[1] + w[1]


def _mul(z: Pair, w: Pair) -> Pair:
    return z[0] * w[0] - z[1] * w[1], z[0] * w[1] + z[1] * w[0]


def _is_zero(z: Pair) -> Node:
    return z[0].eq(0) & z[1].eq(0)


def _is_infinite(z: Pair) -> Node:
    return abs(z[0]).eq(math.inf) | abs(z[1]).eq(math.inf)


def _div(z: Pair, w: Pair) -> Pair:
    """Smith's method, which squares nothing and so overflows late."""
    (a, b), (c, d) = z, w
    flat = abs(c) >= abs(d)
    large, small = _select(flat, (c, d), (d, c))
    ratio = small / large
    scale = large + small * ratio
    top = _select(flat, (a + b * ratio, b - a * ratio), (a * ratio + b, b * ratio - a))
    result = _select(_is_zero(w), (a / c, b / c), (top[0] / scale, top[1] / scale))
    vanishes = _is_infinite(w) & (abs(a) < math.inf) & (abs(b) < math.inf)
    return _select(vanishes, _number(z, 0), result)


def _sizes(z: Pair) -> Pair:
    """The larger part's magnitude, and the square of the smaller one's share of it."""
    x, y = abs(z[0]), abs(z[1])
    large, small = x.max(y), x.min(y)
    ratio = select(large.eq(small), 1, small / large)
    return large, ratio * ratio


def _abs(z: Pair) -> Node:
    large, square = _sizes(z)
    return select(_is_infinite(z), math.inf, large * apply("sqrt", 1 + square))


def _polar(size: Node, angle: Node) -> Pair:
    return size * apply("cos", angle), select(angle.eq(0), angle, size * apply("sin", angle))


def _exp(z: Pair) -> Pair:
    size, root = apply("exp", z[0]), apply("exp", z[0] * 0.5)
    x, y = _polar(root, z[1])
    late = x * root, select(z[1].eq(0), z[1], y * root)
    return _select(size.eq(math.inf), late, _polar(size, z[1]))


def _expm1(z: Pair) -> Pair:
    half = apply("sin", z[1] * 0.5)
    return apply("expm1", z[0]) * apply("cos", z[1]) - 2 * half * half, _exp(z)[1]


def _log(z: Pair) -> Pair:
    large, square = _sizes(z)
    size = apply("log", large) + 0.5 * apply("log1p", square)
    return select(_is_infinite(z), math.inf, size), apply("atan2", z[1], z[0])


def _log1p(z: Pair) -> Pair:
    x, y = z
    size, angle = _log((x + 1, y))
    near = 0.5 * apply("log1p", x * (x + 2) + y * y)
    return select(abs(x).max(abs(y)) < 0.5, near, size), angle


def _sqrt(z: Pair) -> Pair:
    x, y = z
    large = apply("sqrt", abs(x) * 0.5 + _abs((x * 0.5, y * 0.5)))
    small = select(large.eq(0), 0, abs(y) / (large * 2))
    real, imaginary = _select(x >= 0, (large, small), (small, large))
    real, imaginary = _select(abs(y).eq(math.inf), (abs(y), abs(y)), (real, imaginary))
    return real, copy_sign(imaginary, y)


def _pow(z: Pair, w: Pair) -> Pair:
    result = _select(_is_zero(z) & (w[0] > 0), _number(z, 0), _exp(_mul(w, _log(z))))
    return _select(_is_zero(w) | (z[0].eq(1) & z[1].eq(0)), _number(z, 1), result)


def _sinh_cosh(x: Node) -> Pair:
    up, down = apply("expm1", x), apply("expm1", -x)
    return (up - down) * 0.5, (up + down) * 0.5 + 1


def _sin(z: Pair) -> Pair:
    sinh, cosh = _sinh_cosh(z[1])
    return select(z[0].eq(0), z[0], apply("sin", z[0]) * cosh), apply("cos", z[0]) * sinh


def _cos(z: Pair) -> Pair:
    sinh, cosh = _sinh_cosh(z[1])
    return apply("cos", z[0]) * cosh, select(z[0].eq(0), z[0], -apply("sin", z[0]) * sinh)


def _tanh(z: Pair) -> Pair:
    """Kahan's formula, divided through by cosh(x) squared so that it cannot overflow."""
    tanh, tan = apply("tanh", z[0]), apply("tan", z[1])
    sech = 1 / _sinh_cosh(z[0])[1]
    scale = 1 + tanh * tan * (tanh * tan)
    return tanh * (1 + tan * tan) / scale, tan * sech * sech / scale


def _tan(z: Pair) -> Pair:
    x, y = _tanh((-z[1], z[0]))
    return y, -x


def _atan2(y: Pair, x: Pair) -> Pair:
    size, angle = _log(_div((x[0] - y[1], x[1] + y[0]), _sqrt(_add(_mul(x, x), _mul(y, y)))))
    return angle, -size


def _sign(z: Pair) -> Pair:
    return _select(_is_zero(z), z, (z[0] / _abs(z), z[1] / _abs(z)))


def _ordering(fn: str) -> Callable[[Pair, Pair], tuple[Node]]:
    return lambda z, w: (select(z[0].eq(w[0]), apply(fn, z[1], w[1]), apply(fn, z[0], w[0])),)


FUNCTIONS: dict[str, Callable[..., tuple[Node, ...]]] = {
    "add": _add,
    "sub": lambda z, w: (z[0] - w[0], z[1] - w[1]),
    "mul": _mul,
    "div": _div,
    "neg": lambda z: (-z[0], -z[1]),
    "abs": lambda z: (_abs(z),),
    "sign": _sign,
    "exp": _exp,
    "exp2": lambda z: _exp((z[0] * math.log(2), z[1] * math.log(2))),
    "log2": lambda z: tuple(part / math.log(2) for part in _log(z)),
    "expm1": _expm1,
    "log": _log,
    "log1p": _log1p,
    "sqrt": _sqrt,
    "rsqrt": lambda z: _div(_number(z, 1), _sqrt(z)),
    "cbrt": lambda z: _pow(z, _number(z, 1 / 3)),
    "pow": _pow,
    "sin": _sin,
    "cos": _cos,
    "tan": _tan,
    "tanh": _tanh,
    "logistic": lambda z: _div(_number(z, 1), _add(_number(z, 1), _exp((-z[0], -z[1])))),
    "atan2": _atan2,
    "eq": lambda z, w: (z[0].eq(w[0]) & z[1].eq(w[1]),),
    "ne": lambda z, w: (z[0].ne(w[0]) | z[1].ne(w[1]),),
    **{fn: _ordering(fn) for fn in ("lt", "le", "gt", "ge")},
    "max": lambda z, w: _select(_ordering("ge")(z, w)[0], z, w),
    "min": lambda z, w: _select(_ordering("le")(z, w)[0], z, w),
}
