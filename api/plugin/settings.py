"""Compile options on the backend: `TTC_*` variables, overridden by JAX's `compiler_options`."""

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from ttc.options import CHOICES, check_option
from ttc.runtime.errors import InvalidInputError
from ttc.runtime.model import Options


def from_environment() -> Options:
    variables = {name: f"TTC_{name.upper()}" for name in CHOICES}
    given = {name: (key, os.environ[key]) for name, key in variables.items() if os.environ.get(key)}
    return _apply(Options(), given)


def override(options: Options, compiler_options: Mapping[str, Any]) -> Options:
    """Keys that do not start with "ttc_" are XLA's, and are ignored."""
    given = {}
    for key, value in compiler_options.items():
        name = key.lower().removeprefix("ttc_")
        if name in CHOICES:
            given[name] = (f"the compiler option {key}", value)
        elif name != key.lower():
            known = ", ".join(f"ttc_{name}" for name in CHOICES)
            raise InvalidInputError(f"there is no compiler option {key}; ttc has {known}")
    return _apply(options, given)


def _apply(options: Options, given: Mapping[str, tuple[str, Any]]) -> Options:
    for name, (place, text) in given.items():
        value = next((choice for choice in CHOICES[name] if str(choice) == str(text)), text)
        check_option(name, value, place)
        options = replace(options, **{name: value})
    return options
