"""Index expressions and scalar functions as C++. Every index is a `uint32_t`, and wraps.

What must not wrap, and may by its bounds, is computed in 64 bits.
"""

from collections.abc import Callable, Hashable, Sequence

from ttc.dialects import elements
from ttc.dialects.index import INT_MAX, Atom, Clamp, Div, Expr, Mod, Read, Var

Names = Callable[[Hashable], str]

TYPES = {
    "i1": "bool",
    "i32": "uint32_t",
    "ui32": "uint32_t",
    "i64": "uint64_t",
    "ui64": "uint64_t",
    "bf16": "float",
    "f32": "float",
    "f64": "double",
}
"""Signed integers are held unsigned too, since their overflow must wrap."""
_SIGNED = {"i32": "int32_t", "i64": "int64_t"}
_WRAPPING = {"add": "+", "sub": "-", "mul": "*", "and": "&", "or": "|", "xor": "^", "shl": "<<"}
_ORDERED = {
    **{"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="},  # noqa: PIE800
    **{"div": "/", "rem": "%", "shr": ">>"},  # noqa: PIE800
}
_LIBM = {"abs": "fabs", "rem": "fmod"}
_READABLE_BITS = 24


def index(expr: Expr, name: Names) -> str:
    if not expr.terms and expr.constant >> _READABLE_BITS:
        return f"{expr.constant % 2**32:#010x}"
    # A larger literal would make the whole sum 64 bits wide, after its other terms had wrapped.
    terms = {atom: _wrapped(factor) for atom, factor in expr.terms.items()}
    if terms != expr.terms or _wrapped(expr.constant) != expr.constant:
        expr = Expr(_wrapped(expr.constant), terms)
    return expr.format_terms(lambda atom: _atom(atom, name))


def _wrapped(number: int) -> int:
    return (number + 2**31) % 2**32 - 2**31


def _atom(atom: Atom, name: Names) -> str:
    if isinstance(atom, Var | Read):
        return name(atom.key)
    if _is_wide(atom):
        return f"uint32_t({_wide_atom(atom, name)})"
    value = index(atom.value, name)
    if isinstance(atom, Clamp):
        return f"clamped({value}, {atom.low}, {atom.high})"
    if atom.value.low < 0:
        return f"floor_{'mod' if isinstance(atom, Mod) else 'div'}({value}, {atom.by})"
    value = value if atom.value.atom else f"({value})"
    return f"{value} {'/' if isinstance(atom, Div) else '%'} {atom.by}"


def _is_wide(atom: Atom) -> bool:
    """Fusion keeps these out of what it composes, but padding to tiles and blocks can make one."""
    return isinstance(atom, Div | Mod) and (atom.value.overflows or atom.by > INT_MAX)


def _wide(expr: Expr, name: Names) -> str:
    return expr.format_terms(lambda atom: _wide_atom(atom, name))


def _wide_atom(atom: Atom, name: Names) -> str:
    if not (isinstance(atom, Div | Mod) and _is_wide(atom)):
        return f"int64_t(int32_t({_atom(atom, name)}))"
    # C++ divides towards zero, so whole multiples first make the operand positive.
    below = -min(atom.value.low // atom.by, 0)
    value = _wide(atom.value + below * atom.by, name)
    return (
        f"({value}) % {atom.by}" if isinstance(atom, Mod) else f"(({value}) / {atom.by} - {below})"
    )


def condition(expr: Expr, name: Names) -> str:
    """That `expr` is not negative."""
    if not expr.terms:
        return "true" if expr.constant >= 0 else "false"
    if expr.overflows:
        return f"{_wide(expr, name)} >= 0"
    more = Expr(max(expr.constant, 0), {atom: f for atom, f in expr.terms.items() if f > 0})
    less = more - expr
    if any(side.low < 0 or side.high > INT_MAX for side in (more, less)):
        return f"int32_t({index(expr, name)}) >= 0"
    if more.terms:
        return f"{index(more, name)} >= {index(less, name)}"
    return f"{index(less, name)} {f'< {more.constant + 1}' if more.constant else '== 0'}"


def literal(text: str, dtype: str) -> str:
    bits = elements.to_word(text, dtype)
    if dtype == "i1":
        return "true" if bits else "false"
    if dtype not in elements.FLOATS:
        return f"{TYPES[dtype]}({bits}{'ull' if bits >> 32 else 'u'})"
    if text.startswith("0x") or "inf" in text:
        return f"as<{TYPES[dtype]}>({bits:#x}{'ull' if dtype == 'f64' else 'u'})"
    return f"{TYPES[dtype]}({float(text)!r})"


def function(fn: str, args: Sequence[str], source: str, result: str) -> str:
    """`fn` of operands of type `source`."""
    if fn == "select":
        return f"{args[0]} ? {args[1]} : {args[2]}"
    if fn == "bitcast":
        return f"as<{TYPES[result]}>({args[0]})"
    values = [f"{_SIGNED[source]}({arg})" if source in _SIGNED else arg for arg in args]
    if fn == "convert":
        text = _convert(values[0], source, result)
    elif fn in _WRAPPING:
        text = f"{args[0]} {_WRAPPING[fn]} {args[1]}"
    elif fn in _ORDERED and (fn != "rem" or source not in elements.FLOATS):
        text = f"{values[0]} {_ORDERED[fn]} {values[1]}"
    elif fn in ("max", "min"):
        text = f"{fn}imum({', '.join(values)})"
    else:
        text = _float_function(fn, args, "" if source == "f64" else "f")
    return f"round_bf16({text})" if result == "bf16" else text


def _convert(value: str, source: str, result: str) -> str:
    if result == "i1":
        return f"{value} != 0"
    if source in elements.FLOATS and result in elements.INTEGERS:
        low, high = (literal(str(limit), result) for limit in elements.limits(result))
        return f"saturated<{_SIGNED.get(result, TYPES[result])}>({value}, {low}, {high})"
    return f"{TYPES[result]}({value})"


def _float_function(fn: str, args: Sequence[str], suffix: str) -> str:
    x = args[0]
    special = {
        "neg": f"-{x}",
        "isnan": f"{x} != {x}",
        "rsqrt": f"1 / sqrt{suffix}({x})",
        "logistic": f"1 / (1 + exp{suffix}(-{x}))",
    }
    return special.get(fn) or f"{_LIBM.get(fn, fn)}{suffix}({', '.join(args)})"
