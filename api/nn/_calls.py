"""What every public function does with a wrong call: the error names the user's line and the op."""

import functools
import inspect
import sys
import typing
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from types import FrameType
from typing import Any, NoReturn, TypeVar, cast

from ttc.nn import _signatures as signatures
from ttc.runtime.errors import Error, InvalidInputError, UnsupportedError

F = TypeVar("F", bound=Callable[..., Any])
HINTS = ("queue_id", "cq_id", "sub_device_id", "sub_device_ids", "sub_core_grids")
"""These choose a queue or cores, and never change a result."""
_MACHINERY = ("ttc", "contextlib")

BEFORE: list[Callable[[str, tuple[Any, ...], dict[str, Any]], object]] = []
"""Each is given the name and the arguments of every call that the user's own code makes."""
AFTER: list[Callable[[str, tuple[Any, ...], dict[str, Any], Any], object]] = []
"""Likewise, and the result."""
_is_inside = ContextVar("is_inside", default=False)


class MissingError(UnsupportedError, AttributeError):
    """Also an AttributeError, so that `hasattr` works."""


def _users_frame() -> FrameType:
    frame = sys._getframe(1)
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] in _MACHINERY:
        frame = frame.f_back
    return frame


def refusing(namespace: str) -> Callable[[str], NoReturn]:
    """The `__getattr__` of a module, for the parts of TT-NN or TT-Lang that it lacks."""

    def refuse(name: str) -> NoReturn:
        raise MissingError(f"{namespace}.{name} is not supported by ttc")

    return refuse


def require(condition: object, message: str) -> None:
    if not condition:
        raise InvalidInputError(message)


def type_name(value: object) -> str:
    """With its package, since torch has a `Tensor` too."""
    package = type(value).__module__.partition(".")[0]
    return (
        type(value).__name__
        if package in ("builtins", "ttc")
        else f"{package}.{type(value).__name__}"
    )


@contextmanager
def placed(name: str, namespace: str = "ttnn") -> Iterator[None]:
    """Put the user's line before an error, and the name of the function that this line calls."""
    try:
        yield
    except Error as error:
        frame, notes = _users_frame(), vars(error)
        if notes.setdefault("placed", id(frame)) == id(frame):
            reason = notes.setdefault("reason", str(error))
            place = f"{frame.f_code.co_filename}:{frame.f_lineno}"
            error.args = (f"{place}: {namespace}.{name}: {reason}",)
        raise error.with_traceback(None) from error.__cause__


@contextmanager
def observing(observers: list[Any], observer: Callable[..., object]) -> Iterator[None]:
    observers.append(observer)
    try:
        yield
    finally:
        observers.remove(observer)


def invoked(
    name: str, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    """The calls that a public function or an observer makes in turn are not observed."""
    name = signatures.qualified(name)
    is_users, token = not _is_inside.get(), _is_inside.set(True)
    try:
        with placed(name):
            if not is_users:
                return function(*args, **kwargs)
            for before in list(BEFORE):
                before(name, args, kwargs)
            given, named = signatures.conformed(name, args, kwargs)
            result = function(*given, **named)
            for after in list(AFTER):
                after(name, args, kwargs, result)
            return result
    finally:
        _is_inside.reset(token)


def _own_classes(annotation: Any) -> tuple[type, ...]:
    """The classes that an annotation allows, if they are all of this package."""
    classes = typing.get_args(annotation) or (annotation,)
    own = (c is type(None) or getattr(c, "__module__", "").startswith(__package__) for c in classes)
    return classes if all(own) and typing.get_origin(annotation) in (None, type(int | None)) else ()


def checked(*hints: str, name: str = "") -> Callable[[F], F]:
    """Hold a call to the function's signature. `hints` are more arguments that change nothing."""

    def decorate(function: F) -> F:
        signature = inspect.signature(function)
        parameters = signature.parameters
        takes_any = any(p.kind is p.VAR_KEYWORD for p in parameters.values())
        classes = {key: _own_classes(p.annotation) for key, p in parameters.items()}

        def run(*args: Any, **kwargs: Any) -> Any:
            for key in () if takes_any else [key for key in kwargs if key not in parameters]:
                if kwargs.pop(key) is not None and key not in (*HINTS, *hints):
                    raise UnsupportedError(f"the argument {key} is not supported")
            try:
                arguments = signature.bind(*args, **kwargs).arguments
            except TypeError as error:
                raise InvalidInputError(str(error)) from None
            for key, value in arguments.items():
                if classes[key] and not isinstance(value, classes[key]):
                    wanted = classes[key][0].__name__
                    raise InvalidInputError(
                        f"{key} must be a ttnn.{wanted}, not {type_name(value)}"
                    )
            try:
                return function(*args, **kwargs)
            except (TypeError, ValueError, IndexError, ArithmeticError) as error:
                raise InvalidInputError(str(error).partition("\n")[0]) from error

        @functools.wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            return invoked(name or function.__name__, run, args, kwargs)

        return cast(F, call)

    return decorate
