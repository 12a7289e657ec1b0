"""Rewrites a kernel's expressions, so that what Python would decide on the spot can be recorded."""

import ast
import builtins
import copy
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial, reduce
from types import CodeType
from typing import Any, NoReturn

import numpy as np

from ttc.compiler.lang import blocks, buffers, indices
from ttc.compiler.lang.blocks import Block
from ttc.compiler.lang.indices import Index, expr_of, is_integer, number
from ttc.compiler.lang.merging import Unknown, branch
from ttc.compiler.lang.printing import CHANGING, Text, kernel_print
from ttc.compiler.lang.statements import Require, current
from ttc.dialects.index import Expr, unproven
from ttc.runtime.errors import UnsupportedError


@dataclass(frozen=True)
class Range:
    start: Expr
    trips: Expr
    step: int

    def __iter__(self) -> NoReturn:
        raise UnsupportedError("only a for statement can loop over a range that depends on a core")


def _range(*args: Any) -> range | Range:
    if not any(isinstance(arg, Index) for arg in args):
        return range(*args)
    start, stop, step = (0, *args, 1) if len(args) == 1 else (*args, 1)[:3]
    if isinstance(step, Index) or not operator.index(step):
        raise UnsupportedError(
            "a range's step must be known when the kernel is compiled, and not 0"
        )
    distance = (expr_of(stop) - expr_of(start)) * (1 if step > 0 else -1)
    trips = indices.greater(number((distance + abs(step) - 1) // abs(step)), 0)
    return Range(expr_of(start), expr_of(trips), step)


def _extreme(plain: Callable[..., Any], sign: int) -> Callable[..., Any]:
    def extreme(*args: Any, **options: Any) -> Any:
        values = list(args[0] if len(args) == 1 else args)
        if any(isinstance(value, Block) for value in values):
            return reduce(blocks.maximum if sign > 0 else blocks.minimum, values)
        if options or not any(isinstance(value, Index) for value in values):
            return plain(values, **options)
        return reduce(indices.greater, [value * sign for value in values]) * sign

    return extreme


def _joined(*parts: Any) -> str | Text:
    return "".join(parts) if all(isinstance(part, str) for part in parts) else Text.of(*parts)


def _field(value: Any, format: Callable[[Any], str]) -> Any:
    return value if isinstance(value, CHANGING | Text) else format(value)


def _both(first: Any, *rest: Callable[[], Any]) -> Any:
    if not rest or not (isinstance(first, Index) or first):
        return first
    second = _both(rest[0](), *rest[1:])
    if not isinstance(first, Index):
        return second
    if first.expr.low < 0 or first.expr.high > 1:
        return indices.chosen(first, second, first)
    if isinstance(second, Index) and 0 <= second.expr.low <= second.expr.high <= 1:
        return indices.condition(*first.tests, *second.tests)
    return first if second is True else indices.chosen(first, second, 0)


def _either(first: Any, *rest: Callable[[], Any]) -> Any:
    if not rest or (not isinstance(first, Index) and first):
        return first
    second = _either(rest[0](), *rest[1:])
    return indices.chosen(first, first, second) if isinstance(first, Index) else second


def _choose(test: Any, yes: Callable[[], Any], no: Callable[[], Any]) -> Any:
    if not isinstance(test, Index):
        return yes() if test else no()
    if current().role is None:
        return indices.chosen(test, yes(), no())
    value = branch(test, lambda: {"this": yes()}, lambda: {"this": no()})["this"]
    if isinstance(value, Unknown):
        raise UnsupportedError(f"this {value.reason}")
    return value


def _changes(value: Any) -> bool:
    return isinstance(value, Index) or (isinstance(value, tuple) and any(map(_changes, value)))


def _equal(a: Any, b: Any) -> Any:
    if not (isinstance(a, tuple) and isinstance(b, tuple) and _changes((a, b))):
        return a == b
    return len(a) == len(b) and _both(True, *map(partial(partial, _equal), a, b))


def _unequal(a: Any, b: Any) -> Any:
    return indices.negation(_equal(a, b)) if isinstance(a, tuple) and _changes((a, b)) else a != b


def _among(value: Any, values: Any) -> Any:
    if not _changes((value, values)):
        return value in values
    return reduce(lambda found, each: _either(found, partial(_equal, value, each)), values, False)


def _table(values: Sequence[Any], position: Expr) -> Any:
    if all(isinstance(value, tuple | list) and len(value) == len(values[0]) for value in values):
        return tuple(_table(column, position) for column in zip(*values, strict=True))
    if not all(map(is_integer, values)):
        raise UnsupportedError(
            "an index that is known only as the kernel runs picks from integers, or from "
            "tuples of them. A loop over a list or a tuple is unrolled, and gives plain values"
        )
    if any(isinstance(value, Index) for value in values):
        picks = ((number(position) == n) * value for n, value in enumerate(values))
        return sum(picks)
    return number(indices.lookup({(n,): int(v) for n, v in enumerate(values)}, [position]))


def _item(container: Any, key: Any) -> Any:
    if not (isinstance(key, Index) and isinstance(container, list | tuple | range)):
        return container[key]
    size = len(container)
    if tests := unproven([key.expr + size, size - 1 - key.expr]):
        Require(tests, f"a list of {size} has no index {{}}", (key.expr,))
    return _table(container, key.expr % size if key.expr.low < 0 else key.expr)


_HELPERS = (_both, _either, _choose, _equal, _unequal, _among, _item, _joined, _field)
BUILTINS: dict[str, Any] = {
    **vars(builtins),
    **{"range": _range, "max": _extreme(max, 1), "min": _extreme(min, -1), "print": kernel_print},  # noqa: PIE800
    **{"push": buffers.push, "pop": buffers.pop},  # noqa: PIE800
    **{helper.__name__: helper for helper in _HELPERS},
    "_not": indices.negation,
    "_keys": np.s_,
}
"""With `_call`, which the interpreter adds."""
_RELATIONS = {ast.Eq: "_equal", ast.NotEq: "_unequal", ast.In: "_among", ast.NotIn: "_among"}


def _helper(name: str, *args: ast.expr) -> ast.Call:
    return ast.Call(ast.Name(name, ast.Load()), list(args), [])


def _later(body: ast.expr, *parameters: str) -> ast.Lambda:
    names = [ast.arg(name) for name in parameters]
    return ast.Lambda(
        ast.arguments(posonlyargs=[], args=names, kwonlyargs=[], kw_defaults=[], defaults=[]), body
    )


def _relation(a: ast.expr, op: ast.cmpop, b: ast.expr) -> ast.expr:
    if type(op) not in _RELATIONS:
        return ast.Compare(a, [op], [b])
    test = _helper(_RELATIONS[type(op)], a, b)
    return _helper("_not", test) if isinstance(op, ast.NotIn) else test


def key_of(node: ast.Subscript) -> ast.expr:
    return ast.Subscript(ast.Name("_keys", ast.Load()), node.slice, ast.Load())


class _Rewriter(ast.NodeTransformer):
    def _part(self, node: ast.expr) -> ast.expr:
        if not isinstance(node, ast.FormattedValue):
            return node
        field = ast.FormattedValue(ast.Name("_v", ast.Load()), node.conversion, node.format_spec)
        return _helper("_field", self.visit(node.value), _later(ast.JoinedStr([field]), "_v"))

    def visit(self, node: ast.AST) -> Any:
        if isinstance(node, ast.NamedExpr | ast.Await | ast.Yield | ast.YieldFrom):
            raise UnsupportedError("a kernel cannot use :=, await or yield")
        if isinstance(node, ast.JoinedStr):
            return _helper("_joined", *map(self._part, node.values))
        match node := self.generic_visit(node):
            case ast.BoolOp(op=op, values=[first, *rest]):
                name = "_both" if isinstance(op, ast.And) else "_either"
                return _helper(name, first, *map(_later, rest))
            case ast.UnaryOp(op=ast.Not()):
                return _helper("_not", node.operand)
            case ast.IfExp():
                return _helper("_choose", node.test, _later(node.body), _later(node.orelse))
            case ast.Compare():
                first, *rest = map(
                    _relation, [node.left, *node.comparators], node.ops, node.comparators
                )
                return _helper("_both", first, *map(_later, rest))
            case ast.Subscript(ctx=ast.Load()):
                return _helper("_item", node.value, key_of(node))
            case ast.Call():
                return ast.Call(
                    ast.Name("_call", ast.Load()), [node.func, *node.args], node.keywords
                )
        return node


@lru_cache(maxsize=4096)
def compiled(node: ast.expr, file: str) -> tuple[CodeType, frozenset[str], frozenset[str]]:
    """An expression's code, the names that it mentions, and those that it binds itself."""
    tree = ast.fix_missing_locations(ast.Expression(_Rewriter().visit(copy.deepcopy(node))))
    names = [inner for inner in ast.walk(tree) if isinstance(inner, ast.Name)]
    own = {name.id for name in names if isinstance(name.ctx, ast.Store)}
    own |= {inner.arg for inner in ast.walk(tree) if isinstance(inner, ast.arg)}
    return compile(tree, file, "eval"), frozenset(name.id for name in names), frozenset(own)
