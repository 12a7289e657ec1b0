"""Runs a kernel's syntax tree, and records what depends on cores and loops."""

import ast
import copy
import inspect
import operator
from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import lru_cache, partial
from types import CodeType, FunctionType
from typing import Any

from ttc.compiler.lang import buffers, indices, merging
from ttc.compiler.lang.expressions import BUILTINS, Range, compiled, key_of
from ttc.compiler.lang.indices import Index, number
from ttc.compiler.lang.merging import Cell, Names, Unknown
from ttc.compiler.lang.printing import Text
from ttc.compiler.lang.statements import ROLES, LoopCounter, Named, Place, Require, current
from ttc.dialects.index import Expr
from ttc.runtime.errors import Error, InvalidInputError, UnsupportedError

_MAX_UNROLLED = 4096
_RESULT = "the result"
Jump = ast.Return | ast.Continue | ast.Break


class _Jumped(Exception):
    def __init__(self, node: Jump, place: Place, value: Any = None) -> None:
        self.node, self.place, self.value = node, place, value

    def refusal(self) -> Error:
        if isinstance(self.node, ast.Break):
            reason = "cannot use `break` in a loop over a range, nor on a core or a counter"
        elif isinstance(self.node, ast.Return):
            reason = "cannot return from a loop over a range, nor on some cores from a `with`"
        else:
            reason = "cannot use `continue` on some cores or trips to leave a `with`"
        return self.place.error(f"a kernel {reason}", UnsupportedError)


def call(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A helper from the kernel's own file is part of the kernel."""
    place = current().place
    if (function is int or function is bool) and len(args) == 1 and isinstance(args[0], Index):
        return args[0] if function is int else indices.condition(*args[0].tests)
    if isinstance(function, FunctionType) and function.__code__.co_filename == place.file:
        plain = not function.__code__.co_flags & inspect.CO_GENERATOR
        if plain and function.__name__ != "<lambda>":
            function = Function.of(function)
    result = function(*args, **kwargs)
    current().place = place
    return result


_BUILTINS = BUILTINS | {"_call": call}


@lru_cache(maxsize=256)
def _definition(code: CodeType) -> ast.FunctionDef:
    try:
        lines, first = inspect.getsourcelines(code)
        # An indented definition parses as the body of a compound statement.
        header = ["if 1:\n"] if lines[0][0].isspace() else []
        tree = ast.parse("".join(header + lines))
    except (OSError, SyntaxError):
        raise UnsupportedError(
            f"the source of {code.co_name} cannot be read: define it in a file or a notebook"
        ) from None
    ast.increment_lineno(tree, first - 1 - len(header))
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
        outer = ChainMap[str, Any]({}, function.__globals__)
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # It has no value yet.
                outer[name] = cell.cell_contents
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
        return Frame(self, arguments).finish(self.node.body, ast.Return)


def _mentioned(body: Sequence[ast.stmt], scope: Mapping[str, Any]) -> Names:
    names = (n.id for node in body for n in ast.walk(node) if isinstance(n, ast.Name))
    return {name: scope.get(name) for name in names}


def _reachable(names: Names) -> list[tuple[str, Any]]:
    """The values, what they contain and what their functions mention, each with a name."""
    todo, found = list(names.items()), dict[int, tuple[str, Any]]()
    while todo:
        name, value = todo.pop()
        if id(value) in found:
            continue
        found[id(value)] = name, value
        if isinstance(value, Function):
            todo += _mentioned(value.node.body, value.outer).items()
        elif isinstance(value, dict | list | tuple):
            todo += ((name, x) for x in (value.values() if isinstance(value, dict) else value))
    return list(found.values())


def _state(value: Any) -> object:
    """What tells that a container or an iterator has changed."""
    if isinstance(value, dict):
        return list(map(id, (*value, *value.values())))
    if isinstance(value, list | set):
        return list(map(id, value))
    return operator.length_hint(value) if isinstance(value, Iterator) else None


def _may_jump(node: ast.stmt) -> bool:
    inner = (*node.body, *node.orelse) if isinstance(node, ast.If) else ()
    return isinstance(node, Jump) or any(map(_may_jump, inner))


class Frame:
    def __init__(self, function: Function, names: Names) -> None:
        self.function, self.names = function, names
        self.scope = ChainMap[str, Any](names, function.outer, _BUILTINS)  # type: ignore[arg-type]

    def value(self, node: ast.expr) -> Any:
        code, mentioned, own = compiled(node, self.function.file)
        names = {name: self.scope[name] for name in mentioned if name in self.scope}
        for name in sorted(mentioned - own):
            if isinstance(names.get(name), Unknown):
                raise UnsupportedError(f"{name} {names[name].reason}")
        return eval(code, names)

    def finish(self, body: Sequence[ast.stmt], end: type[Jump] | None) -> Any:
        """Run a body to whose end a jump of the kind `end` leads. No other may leave it."""
        try:
            self.run(body, end)
        except _Jumped as jump:
            if type(jump.node) is not end:
                raise jump.refusal() from None
            return jump.value
        return None

    def run(self, body: Sequence[ast.stmt], end: type[Jump] | None = None) -> None:
        for position, node in enumerate(body):
            place = current().place = Place(self.function.file, node.lineno)
            try:
                if end and isinstance(node, ast.If) and _may_jump(node):
                    self._if(node, body[position + 1 :], end)
                    return
                self._statement(node)
            except _Jumped:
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
                self._update(node)
            case ast.If():
                self._if(node)
            case ast.For(orelse=[]):
                self._for(node)
            case ast.While(orelse=[]):
                self._unroll(node, iter(partial(self._goes_on, node), False))
            case ast.With():
                self._with(node)
            case ast.FunctionDef():
                self._define(node)
            case ast.Assert():
                self._require(self.value(node.test), node.msg)
            case ast.Raise() if current().role is not None:
                self._require(False, node.exc)
            case ast.Return():
                raise _Jumped(node, current().place, node.value and self.value(node.value))
            case ast.Continue() | ast.Break():
                raise _Jumped(node, current().place)
            case ast.Pass() | ast.AnnAssign():
                pass
            case ast.Import() | ast.ImportFrom() | ast.Raise():
                module = ast.Module([node], [])
                exec(compile(module, self.function.file, "exec"), dict(self.scope), self.names)
            case _:
                word = ast.unparse(node).split()[0].rstrip(":")
                if isinstance(node, ast.For | ast.While):
                    word += " ... else"
                raise UnsupportedError(f"a kernel cannot use `{word}`")

    def _update(self, node: ast.AugAssign) -> None:
        read = ast.parse(ast.unparse(node.target), mode="eval").body
        if isinstance(node.op, ast.Add) and isinstance(cell := self.value(read), Cell):
            self._bind(node.target, cell.add(self.value(node.value)))
        else:
            self._bind(node.target, self.value(ast.BinOp(read, node.op, node.value)))

    def _bind(self, target: ast.expr, value: Any) -> None:
        match target:
            case ast.Name():
                if isinstance(value, Named):
                    value.name = value.name or target.id
                self.names[target.id] = value
            case ast.Tuple() | ast.List():
                values = list(value)
                for n, element in enumerate(target.elts):
                    if isinstance(element, ast.Starred):
                        last = max(n, len(values) + n + 1 - len(target.elts))
                        values[n:last] = [values[n:last]]
                if len(values) != len(target.elts):
                    raise InvalidInputError(f"{len(values)} values for {len(target.elts)} names")
                for element, each in zip(target.elts, values, strict=True):
                    self._bind(element, each)
            case ast.Starred():
                self._bind(target.value, value)
            case ast.Subscript():
                container = self.value(target.value)
                if not isinstance(container, buffers.Tensor) and len(current().bodies) > 2:
                    raise UnsupportedError("inside a loop or a branch, assign to names or tensors")
                container[self.value(key_of(target))] = value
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

    def _require(self, test: Any, message: ast.expr | None) -> None:
        if isinstance(test, Index) or not test:
            text = Text.of(self.value(message) if message else "the assertion fails")
            if not isinstance(test, Index) and len(current().bodies) <= 2 and not text.shown:
                raise InvalidInputError(text.pattern.format())
            Require(
                test.tests if isinstance(test, Index) else (Expr(-1),), text.pattern, text.shown
            )

    def _with(self, node: ast.With) -> None:
        recording, jumps = current(), []
        with ExitStack() as stack:
            for item in node.items:
                place = recording.place = Place(self.function.file, item.context_expr.lineno)
                value = stack.enter_context(self.value(item.context_expr))
                stack.callback(setattr, recording, "place", place)
                if item.optional_vars:
                    self._bind(item.optional_vars, value)
            try:
                self.run(node.body)
            except _Jumped as jump:
                jumps.append(jump)
        for each in jumps:
            raise each

    def _if(
        self, node: ast.If, rest: Sequence[ast.stmt] = (), end: type[Jump] | None = None
    ) -> None:
        """If a way may jump to the `end` of a body, the `rest` of that joins both ways."""
        test, before = self.value(node.test), dict(self.names)
        yes, no = [*node.body, *rest], [*node.orelse, *rest]
        if not isinstance(test, Index):
            self.run(yes if test else no, end)
            return
        place = current().place
        names = merging.branch(test, *(partial(self._from, before, way, end) for way in (yes, no)))
        result = names.pop(_RESULT)
        self.names.update(names)
        if isinstance(result, Unknown):
            raise UnsupportedError(f"{_RESULT} {result.reason}")
        if end is ast.Return:
            raise _Jumped(ast.Return(), place, result)

    def _from(self, names: Names, body: Sequence[ast.stmt], end: type[Jump] | None) -> Names:
        self.names.clear()
        self.names.update(names)
        # It is recorded once, however often it runs, so what Python does in it must not last.
        outside, place = _reachable(names | _mentioned(body, self.scope)), current().place
        before = [_state(value) for _, value in outside]
        result = self.finish(body, end)
        for (name, value), state in zip(outside, before, strict=True):
            if _state(value) != state:
                reason = "loop over a list or a tuple, which is unrolled, or assign a new value"
                raise place.error(f"{name} changes in place here: {reason}", UnsupportedError)
        return self.names | {_RESULT: result}

    def _goes_on(self, node: ast.While) -> bool:
        if isinstance(test := self.value(node.test), Index):
            raise UnsupportedError("a kernel cannot use `while` on a core or a counter: use range")
        return bool(test)

    def _unroll(self, node: ast.For | ast.While, values: Any) -> None:
        for count, value in enumerate(values):
            if count == _MAX_UNROLLED:
                raise UnsupportedError(f"this loop would be unrolled more than {count} times")
            if isinstance(node, ast.For):
                self._bind(node.target, value)
            try:
                self.run(node.body, ast.Continue)
            except _Jumped as jump:
                if isinstance(jump.node, ast.Return):
                    raise
                if isinstance(jump.node, ast.Break):
                    return

    def _for(self, node: ast.For) -> None:
        steps = self.value(node.iter)
        if isinstance(steps, range) and len(steps) > 1 and current().role is not None:
            steps = Range(Expr(steps.start), Expr(len(steps)), steps.step)
        if not isinstance(steps, Range):
            self._unroll(node, steps)
            return
        current().expect("a loop that depends on a core", *ROLES)
        if not isinstance(node.target, ast.Name):
            raise InvalidInputError("a range gives one number at a time")
        counter = LoopCounter(node.target.id)

        def trip(names: Names, count: Expr) -> Names:
            names = names | {counter.name: number(steps.start + count * steps.step)}
            names = self._from(names, node.body, ast.Continue)
            del names[_RESULT]
            return names

        if steps.trips.high > 0:
            self.names.update(merging.loop(counter, steps.trips, dict(self.names), trip))
