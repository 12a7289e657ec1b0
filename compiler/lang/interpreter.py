"""Runs a kernel's syntax tree, and records what depends on cores and loops."""

import ast
import builtins
import copy
import inspect
import operator
from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache, reduce
from types import CodeType, FunctionType
from typing import Any, NoReturn

import numpy as np

from ttc.compiler.lang import blocks, buffers, indices
from ttc.compiler.lang.blocks import Advance, Assign, Block
from ttc.compiler.lang.indices import Index, expr_of, is_integer, number
from ttc.compiler.lang.statements import Branch, Counter, Loop, Place, Require, Statement, current
from ttc.dialects.index import INT_MAX, Expr, var
from ttc.runtime.errors import Error, InvalidInputError, UnsupportedError

Names = dict[str, Any]
_MAX_UNROLLED = 4096


@dataclass(frozen=True)
class Unknown:
    """Stands for a name that has no one value."""

    reason: str


@dataclass(frozen=True)
class Range:
    start: Expr
    trips: Expr
    step: int

    def __iter__(self) -> NoReturn:
        raise UnsupportedError("only a for statement can loop over a range that depends on a core")


class _Return(Exception):
    pass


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


def _print(*_: object, **__: object) -> NoReturn:
    raise UnsupportedError("a kernel cannot print")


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
    value = _branch(test, lambda: {"this": yes()}, lambda: {"this": no()})["this"]
    if isinstance(value, Unknown):
        raise UnsupportedError(f"this {value.reason}")
    return value


def _call(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A helper from the kernel's own file is part of the kernel."""
    place = current().place
    if isinstance(function, FunctionType) and function.__code__.co_filename == place.file:
        plain = not function.__code__.co_flags & inspect.CO_GENERATOR
        if plain and function.__name__ != "<lambda>":
            function = Function.of(function)
    result = function(*args, **kwargs)
    current().place = place
    return result


_BUILTINS: Names = {
    **vars(builtins),
    **{"range": _range, "max": _extreme(max, 1), "min": _extreme(min, -1), "print": _print},  # noqa: PIE800
    **{"push": buffers.push, "pop": buffers.pop},  # noqa: PIE800
    **{f.__name__: f for f in (_both, _either, _choose, _call)},
    "_not": indices.negation,
    "_keys": np.s_,
}


class _Rewriter(ast.NodeTransformer):
    """Turns what Python would decide on the spot into calls that can also record it."""

    @staticmethod
    def _helper(name: str, first: ast.expr, later: Sequence[ast.expr] = ()) -> ast.Call:
        empty = ast.arguments(posonlyargs=[], args=[], kwonlyargs=[], kw_defaults=[], defaults=[])
        return ast.Call(
            ast.Name(name, ast.Load()), [first, *(ast.Lambda(empty, e) for e in later)], []
        )

    def visit(self, node: ast.AST) -> Any:
        if isinstance(node, ast.NamedExpr | ast.Await | ast.Yield | ast.YieldFrom):
            raise UnsupportedError("a kernel cannot use :=, await or yield")
        match node := self.generic_visit(node):
            case ast.BoolOp(op=op, values=[first, *rest]):
                return self._helper("_both" if isinstance(op, ast.And) else "_either", first, rest)
            case ast.UnaryOp(op=ast.Not()):
                return self._helper("_not", node.operand)
            case ast.IfExp():
                return self._helper("_choose", node.test, [node.body, node.orelse])
            case ast.Compare(ops=[_, _, *_]):
                sides = zip(
                    [node.left, *node.comparators], node.ops, node.comparators, strict=False
                )
                links = [ast.Compare(a, [op], [b]) for a, op, b in sides]
                return self._helper("_both", links[0], links[1:])
            case ast.Call():
                return ast.Call(
                    ast.Name("_call", ast.Load()), [node.func, *node.args], node.keywords
                )
        return node


@lru_cache(maxsize=4096)
def _compiled(node: ast.expr, file: str) -> tuple[CodeType, frozenset[str], frozenset[str]]:
    """An expression's code, the names that it mentions, and those that it binds itself."""
    tree = ast.fix_missing_locations(ast.Expression(_Rewriter().visit(copy.deepcopy(node))))
    names = [inner for inner in ast.walk(tree) if isinstance(inner, ast.Name)]
    own = {name.id for name in names if isinstance(name.ctx, ast.Store)}
    own |= {inner.arg for inner in ast.walk(tree) if isinstance(inner, ast.arg)}
    return compile(tree, file, "eval"), frozenset(name.id for name in names), frozenset(own)


@lru_cache(maxsize=256)
def _definition(code: CodeType) -> ast.FunctionDef:
    try:
        lines, first = inspect.getsourcelines(code)
        # An indented definition parses as the body of a compound statement.
        indented = lines[0][0].isspace()
        tree = ast.parse("if 1:\n" * indented + "".join(lines))
    except (OSError, SyntaxError):
        raise UnsupportedError(
            f"the source of {code.co_name} cannot be read: define it in a file or a notebook"
        ) from None
    ast.increment_lineno(tree, first - 1 - indented)
    node = tree.body[0].body[0] if isinstance(tree.body[0], ast.If) else tree.body[0]
    if not isinstance(node, ast.FunctionDef):
        raise UnsupportedError(f"{code.co_name} must be a plain function, defined with def")
    return node


@dataclass(eq=False)
class Function:
    node: ast.FunctionDef
    file: str
    outer: Mapping[str, Any]
    signature: inspect.Signature

    @staticmethod
    def of(function: Any) -> "Function":
        code = function.__code__
        cells = zip(code.co_freevars, function.__closure__ or (), strict=True)
        outer = ChainMap({n: cell.cell_contents for n, cell in cells}, function.__globals__)
        signature = inspect.signature(function, follow_wrapped=False)
        return Function(_definition(code), code.co_filename, outer, signature)

    @property
    def place(self) -> Place:
        return Place(self.file, self.node.lineno)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        bound = self.signature.bind(*args, **kwargs)
        bound.apply_defaults()
        return self.run(dict(bound.arguments))

    def run(self, arguments: Names) -> Any:
        try:
            Frame(self, arguments).run(self.node.body)
        except _Return as returned:
            return returned.args[0]
        return None


def _is_value(value: Any) -> bool:
    return isinstance(value, Block | float) or is_integer(value)


def _state(value: Any) -> object:
    """What tells that a container or an iterator has changed."""
    if isinstance(value, dict):
        return list(map(id, (*value, *value.values())))
    if isinstance(value, list | set):
        return list(map(id, value))
    return operator.length_hint(value) if isinstance(value, Iterator) else None


def _same(a: Any, b: Any) -> bool:
    if is_integer(a) and is_integer(b):
        return expr_of(a) == expr_of(b)
    return a is b or (isinstance(a, float | str) and type(a) is type(b) and a == b)


def _variable(name: str, *values: Any) -> Block | None:
    """A block that can hold each of `values`, if there is one."""
    if not all(map(_is_value, values)) or not any(isinstance(v, Block | float) for v in values):
        return None
    try:
        shape, kind = blocks.common_shape(*values), blocks.common_kind(*values)
    except InvalidInputError:
        return None
    return Block("variable", (), shape, kind, name=name)


def _assign(variable: Block, value: Any) -> None:
    # What cannot be converted here is in a reader or a writer, which refuses to use a variable.
    if current().role == "compute":
        Assign(variable, blocks.converted(value, variable.kind))


def _branch(test: Index, yes: Callable[[], Names], no: Callable[[], Names]) -> Names:
    """Record both ways, and merge the names that they leave."""
    recording = current()
    place = recording.place
    recording.expect("a condition on a core or a loop", "reader", "compute", "writer")
    bodies: tuple[list[Statement], ...] = ([], [])
    ends = []
    for body, way in zip(bodies, (yes, no), strict=True):
        with recording.inside(body):
            ends.append(way())
    recording.place, merged = place, {}
    for name in {**ends[0], **ends[1]}:
        unknown = Unknown(f"has no one type or shape after the condition of line {place.line}")
        a, b = (end.get(name, unknown) for end in ends)
        if _same(a, b):
            merged[name] = a
        elif is_integer(a) and is_integer(b):
            merged[name] = indices.chosen(test, a, b)
        elif (variable := _variable(name, a, b)) is None:
            merged[name] = unknown
        else:
            merged[name] = variable
            for body, value in zip(bodies, (a, b), strict=True):
                with recording.inside(body):
                    _assign(variable, value)
    Branch(test.tests, *bodies)
    return merged


class Frame:
    def __init__(self, function: Function, names: Names) -> None:
        self.function, self.names = function, names
        self.scope = ChainMap[str, Any](names, function.outer, _BUILTINS)  # type: ignore[arg-type]
        self.depth = len(current().bodies)

    def value(self, node: ast.expr) -> Any:
        code, mentioned, own = _compiled(node, self.function.file)
        names = {name: self.scope[name] for name in mentioned if name in self.scope}
        for name in sorted(mentioned - own):
            if isinstance(names.get(name), Unknown):
                raise UnsupportedError(f"{name} {names[name].reason}")
        return eval(code, names)

    def run(self, body: Sequence[ast.stmt]) -> None:
        for node in body:
            place = current().place = Place(self.function.file, node.lineno)
            try:
                self._statement(node)
            except _Return:
                raise
            except Exception as error:
                if getattr(error, "placed", False):
                    raise
                if isinstance(error, Error):
                    raise place.error(str(error), type(error)) from None
                raise place.error(f"{type(error).__name__}: {error}") from None

    def _statement(self, node: ast.stmt) -> None:
        match node:
            case ast.Expr():
                self.value(node.value)
            case ast.Assign():
                value = self.value(node.value)
                for target in node.targets:
                    self._bind(target, value)
            case ast.AnnAssign(value=ast.expr() as given):
                self._bind(node.target, self.value(given))
            case ast.AugAssign():
                read = ast.parse(ast.unparse(node.target), mode="eval").body
                self._bind(node.target, self.value(ast.BinOp(read, node.op, node.value)))
            case ast.If():
                self._if(node)
            case ast.For(orelse=[]):
                self._for(node)
            case ast.FunctionDef():
                self._define(node)
            case ast.Assert():
                self._assert(node)
            case ast.Return():
                if len(current().bodies) > self.depth:
                    raise UnsupportedError("a kernel cannot return from inside a loop or a branch")
                raise _Return(node.value and self.value(node.value))
            case ast.Pass() | ast.AnnAssign():
                pass
            case _:
                word = "for ... else" if isinstance(node, ast.For) else ast.unparse(node).split()[0]
                raise UnsupportedError(f"a kernel cannot use `{word.rstrip(':')}`")

    def _bind(self, target: ast.expr, value: Any) -> None:
        match target:
            case ast.Name():
                if isinstance(value, Block | buffers.CircularBuffer):
                    value.name = value.name or target.id
                self.names[target.id] = value
            case ast.Tuple() | ast.List():
                values = list(value)
                if len(values) != len(target.elts):
                    raise InvalidInputError(f"{len(values)} values for {len(target.elts)} names")
                for element, each in zip(target.elts, values, strict=True):
                    self._bind(element, each)
            case ast.Subscript():
                container = self.value(target.value)
                if not isinstance(container, buffers.Tensor) and len(current().bodies) > 2:
                    raise UnsupportedError("inside a loop or a branch, assign to names or tensors")
                code = ast.Subscript(ast.Name("_keys", ast.Load()), target.slice, ast.Load())
                container[self.value(code)] = value
            case _:
                raise UnsupportedError("a kernel assigns only to names and to tiles of tensors")

    def _define(self, node: ast.FunctionDef) -> None:
        arguments = copy.deepcopy(node.args)
        for inner in ast.walk(arguments):
            if isinstance(inner, ast.arg):
                inner.annotation = None
        signature = inspect.signature(self.value(ast.Lambda(arguments, ast.Constant(None))))
        function: Any = Function(node, self.function.file, self.scope, signature)
        for decorator in reversed(node.decorator_list):
            function = self.value(decorator)(function)
        self.names[node.name] = function

    def _assert(self, node: ast.Assert) -> None:
        test = self.value(node.test)
        if isinstance(test, Index) or not test:
            message = str(self.value(node.msg)) if node.msg else "the assertion fails"
            tests = test.tests if isinstance(test, Index) else (Expr(-1),)
            if not isinstance(test, Index) and len(current().bodies) <= 2:
                raise InvalidInputError(message)
            Require(tests, message.replace("{", "{{").replace("}", "}}"))

    def _if(self, node: ast.If) -> None:
        test, before = self.value(node.test), dict(self.names)
        if not isinstance(test, Index):
            self.run(node.body if test else node.orelse)
            return
        ways = (lambda body=body: self._from(before, body) for body in (node.body, node.orelse))
        self.names.update(_branch(test, *ways))

    def _from(self, names: Names, body: Sequence[ast.stmt]) -> Names:
        self.names.clear()
        self.names.update(names)
        # It is recorded once, however often it runs, so what Python does in it must not last.
        mentioned = (n.id for node in body for n in ast.walk(node) if isinstance(n, ast.Name))
        outside = names | {name: self.scope.get(name) for name in mentioned}
        before, place = {name: _state(value) for name, value in outside.items()}, current().place
        self.run(body)
        for name, value in outside.items():
            if _state(value) != before[name]:
                reason = "loop over a list or a tuple, which is unrolled, or assign a new value"
                raise place.error(f"{name} changes in place here: {reason}", UnsupportedError)
        return dict(self.names)

    def _for(self, node: ast.For) -> None:
        values = self.value(node.iter)
        if isinstance(values, range) and len(values) > 1 and current().role is not None:
            values = Range(Expr(values.start), Expr(len(values)), values.step)
        if isinstance(values, Range):
            self._loop(node, values)
            return
        for count, value in enumerate(values):
            if count == _MAX_UNROLLED:
                raise UnsupportedError(f"this loop would be unrolled more than {count} times")
            self._bind(node.target, value)
            self.run(node.body)

    def _loop(self, node: ast.For, steps: Range) -> None:
        """The body is recorded again until what it makes of each name agrees with what it got."""
        recording = current()
        place, before = recording.place, dict(self.names)
        recording.expect("a loop that depends on a core", "reader", "compute", "writer")
        if not isinstance(node.target, ast.Name):
            raise InvalidInputError("a range gives one number at a time")
        if steps.trips.high < 1:
            return
        counter = Counter(node.target.id)
        trip = var(counter, min(steps.trips.high, INT_MAX))
        unknown = Unknown(
            f"changes in the loop of line {place.line}, which can carry only a block of one "
            "shape, or an integer that grows by a fixed step"
        )
        names, strides = dict(before), dict[str, int]()
        names[counter.name] = number(steps.start + trip * steps.step)
        while True:
            body: list[Statement] = []
            with recording.inside(body):
                after = self._from(names, node.body)
            recording.place, settled = place, True
            for name in (name for name in before if name != counter.name):
                start, end = names[name], after[name]
                if start is unknown or (_same(start, end) and name not in strides):
                    continue
                if is_integer(start) and is_integer(end):
                    stride = expr_of(end) - expr_of(start)
                    if name in strides and stride == Expr(strides[name]):
                        continue
                    if name in strides or stride.terms:
                        names[name] = unknown
                        strides.pop(name, None)
                    else:
                        strides[name] = stride.constant
                        names[name] = number(expr_of(start) + trip * stride.constant)
                else:
                    wider = _variable(name, start, end) if name not in strides else None
                    held = None if start is before[name] else (start.shape, start.kind)
                    if wider is not None and (wider.shape, wider.kind) == held:
                        continue
                    names[name] = unknown if wider is None else wider
                    strides.pop(name, None)
                settled = False
            if settled:
                break
        carried = [n for n in before if isinstance(names[n], Block) and names[n] is not before[n]]
        for name in carried:
            _assign(names[name], before[name])
        with recording.inside(body):
            for name in carried:
                _assign(names[name], after[name])
            for name in carried:
                Advance(names[name])
        Loop(counter, steps.trips, body)
        inner = Unknown(f"is set in the loop of line {place.line}, and has no value after it")
        self.names.update(dict.fromkeys(after, inner) | names | {counter.name: inner})
        for name, step in strides.items():
            self.names[name] = number(expr_of(before[name]) + steps.trips * step)
