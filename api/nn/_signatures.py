"""Binds calls to the signatures of TT-NN's ops, which signatures.toml lists.

A call that fits one has its required arguments passed by position and the others by name, so a
function here may name the first and order the second as it likes. A call that fits none is passed
as it is, unless the mode is strict.
"""

import tomllib
import warnings
from dataclasses import dataclass
from functools import cache
from importlib import resources
from itertools import takewhile
from typing import Any

from ttc.nn import _strict
from ttc.runtime.errors import UnsupportedError

Arguments = tuple[tuple[Any, ...], dict[str, Any]]
_QUEUES = {"queue_id", "cq_id"}
"""Every op takes these."""


@dataclass(frozen=True)
class Signature:
    positional: list[str]
    defaults: dict[str, str | None]
    """Of every parameter, as `spelled` gives it. One that is required has None."""
    unsupported: set[str]
    """These may only have their defaults."""

    @staticmethod
    def parse(text: str) -> "Signature":
        words = [word.replace("?", "=None").partition("=") for word in text.split()]
        names = [name.lstrip("!") for name, _, _ in words]
        return Signature(
            names[: [*names, "*"].index("*")],
            {n: word[2] or None for n, word in zip(names, words, strict=True) if n != "*"},
            {name[1:] for name, _, _ in words if name[0] == "!"},
        )

    @property
    def leading(self) -> list[str]:
        return list(takewhile(lambda name: self.defaults[name] is None, self.positional))

    def needs(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[str]:
        """What a call must change to fit."""
        given, most = self.positional[: len(args)], len(self.positional)
        rest = {name: default for name, default in self.defaults.items() if name not in given}
        required = (name for name, default in rest.items() if default is None)
        return [
            *([f"all but the first {most} of its arguments by name"] if len(args) > most else []),
            *(f"no argument {name}" for name in sorted(kwargs.keys() - rest.keys() - _QUEUES)),
            *(f"the argument {name}" for name in required if name not in kwargs),
        ]


def spelled(value: Any) -> str:
    if isinstance(value, list | tuple):
        return f"[{','.join(map(spelled, value))}]"
    return f"{value:g}" if isinstance(value, float) else str(value)


@cache
def table() -> dict[str, list[Signature]]:
    rows = tomllib.loads(
        resources.files(__package__).joinpath("signatures.toml").read_text("utf-8")
    )
    return {
        name: list(map(Signature.parse, texts))
        for names, texts in rows.items()
        for name in names.split()
    }


@cache
def qualified(name: str) -> str:
    """With its namespace."""
    names = (name, *(f"{space}.{name}" for space in ("transformer", "kv_cache", "experimental")))
    return next((each for each in names if each in table()), name)


def _nearest(name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Signature | None:
    return min(table().get(name, ()), key=lambda each: len(each.needs(args, kwargs)), default=None)


def canonical(name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Arguments:
    """The leading required arguments by position, and the others by name unless they are None."""
    signature = _nearest(name, args, kwargs)
    if signature is None or signature.needs(args, kwargs):
        return args, kwargs
    defaults, named = (
        signature.defaults,
        dict(zip(signature.positional, args, strict=False)) | kwargs,
    )
    args = tuple(map(named.pop, signature.leading))
    return args, {key: x for key, x in named.items() if x is not None or not defaults.get(key)}


def conformed(name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Arguments:
    """The arguments for ttc's function."""
    if (signature := _nearest(name, args, kwargs)) is None:
        return args, kwargs
    for need in signature.needs(args, kwargs) if _strict.is_on() else ():
        # Some versions of TT-NN's own tutorial leave it out.
        if need == "the argument device" and name.startswith("conv"):
            warnings.warn(f"ttnn.{name}: TT-NN needs {need}", RuntimeWarning, stacklevel=4)
        else:
            _strict.demand(False, need)
    args, named = canonical(name, args, kwargs)
    for key in sorted(signature.unsupported & named.keys()):
        default = signature.defaults[key]
        if spelled(named[key]) not in ("None", "False" if default == "None" else default):
            raise UnsupportedError(f"the argument {key} is not supported")
    return args, {key: x for key, x in named.items() if key not in signature.unsupported}
