"""The strict mode, in which a call that TT-NN would refuse is refused here too."""

from collections.abc import Iterator
from contextlib import contextmanager

from ttc.runtime.errors import InvalidInputError

_modes = [False]


class RefusedError(InvalidInputError, RuntimeError):
    """Also a RuntimeError, which is what a script expects of TT-NN."""


@contextmanager
def mode(strict: bool) -> Iterator[None]:
    _modes.append(strict)
    try:
        yield
    finally:
        _modes.pop()


def is_on() -> bool:
    return _modes[-1]


def is_script() -> bool:
    """Whether `import ttnn` is resolved to ttc.nn, in either mode."""
    return len(_modes) > 1


def demand(condition: object, what: str) -> None:
    if is_on() and not condition:
        raise RefusedError(f"TT-NN needs {what} (--no-strict lifts this)")
