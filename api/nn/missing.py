"""What a script gets when it asks for a part of TT-NN that is not here."""

from collections.abc import Callable
from typing import NoReturn

from ttc.runtime.errors import UnsupportedError


class MissingError(UnsupportedError, AttributeError):
    """Also an AttributeError, so that `hasattr` works."""


def refusing(namespace: str) -> Callable[[str], NoReturn]:
    def refuse(name: str) -> NoReturn:
        raise MissingError(f"{namespace}.{name} is not supported by ttc.nn")

    return refuse
