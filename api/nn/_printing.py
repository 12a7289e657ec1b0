"""How a tensor prints."""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from ttc.nn._formats import HostArray
from ttc.runtime.errors import InvalidInputError

_PROFILES = ("empty", "short", "full")
_options: dict[str, Any] = {"profile": "short", "sci_mode": None, "precision": 4}


def set_printoptions(
    profile: str | None = None, sci_mode: bool | None = None, precision: int | None = None
) -> None:
    """`profile` is "empty" for no values, "short" for those at the edges, or "full"."""
    if profile is not None and str(profile).lower() not in _PROFILES:
        raise InvalidInputError(f"profile must be one of {', '.join(_PROFILES)}, not {profile!r}")
    given = {"profile": profile and profile.lower(), "sci_mode": sci_mode, "precision": precision}
    _options.update({name: value for name, value in given.items() if value is not None})


def text_of(values: Callable[[], HostArray]) -> str:
    if _options["profile"] == "empty":
        return "..."
    digits, notation = _options["precision"], "e" if _options["sci_mode"] else "f"
    return np.array2string(
        values(),
        max_line_width=sys.maxsize,
        separator=", ",
        prefix="ttnn.Tensor(",
        formatter={"float_kind": lambda value: format(value, f"{digits + 4}.{digits}{notation}")},
        threshold=sys.maxsize if _options["profile"] == "full" else 16,
        edgeitems=2,
    )
