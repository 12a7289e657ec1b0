"""The strict mode, in which a call that TT-NN would refuse is refused here too."""

from collections.abc import Iterator
from contextlib import contextmanager

_modes = [False]


@contextmanager
def mode(strict: bool) -> Iterator[None]:
    _modes.append(strict)
    try:
        yield
    finally:
        _modes.pop()


def is_on() -> bool:
    return _modes[-1]
