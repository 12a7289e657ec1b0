"""How a tensor prints."""

import sys
from typing import TYPE_CHECKING, Any

import numpy as np

from ttc.runtime.errors import InvalidInputError

if TYPE_CHECKING:
    from ttc.nn._tensor import Tensor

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


def text_of(tensor: "Tensor") -> str:
    if tensor._is_traced or not tensor.is_allocated():
        values = "<traced>" if tensor._is_traced else "<buffer is not allocated>"
    elif _options["profile"] == "empty":
        values = "..."
    else:
        style = (
            f"{_options['precision'] + 4}.{_options['precision']}{'fe'[bool(_options['sci_mode'])]}"
        )
        values = np.array2string(
            tensor.to_numpy(),
            max_line_width=sys.maxsize,
            separator=", ",
            prefix="ttnn.Tensor(",
            formatter={"float_kind": lambda value: format(value, style)},
            threshold=sys.maxsize if _options["profile"] == "full" else 16,
            edgeitems=2,
        )
    kinds = f"dtype=DataType::{tensor.dtype.name}, layout=Layout::{tensor.layout.name}"
    return f"ttnn.Tensor({values}, shape={tensor.shape!r}, {kinds})"
