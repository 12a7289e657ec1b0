"""Compile options on the backend: `TTC_*` variables, overridden by JAX's `compiler_options`."""

import atexit
import os
import warnings
from collections.abc import Mapping
from typing import Any

from ttc import effects
from ttc.options import CHOICES, NAMES, applied
from ttc.runtime.errors import InvalidInputError
from ttc.runtime.model import Model, Options

_idle: dict[str, str] = {}
"""The options whose variable has had no effect so far and no warning, each with the last cause."""


def from_environment() -> Options:
    variables = {name: f"TTC_{name.upper()}" for name in NAMES}
    given = {name: (key, os.environ[key]) for name, key in variables.items() if os.environ.get(key)}
    options = _apply(Options(), given)
    _idle.update(dict.fromkeys(effects.chosen(options), "nothing was compiled with it"))
    return options


def _option_of(key: str) -> str:
    return key.lower().removeprefix("ttc_")


def override(options: Options, compiler_options: Mapping[str, Any]) -> Options:
    """Keys that neither start with "ttc_" nor name one of ttc's options are XLA's."""
    given = {}
    for key, value in compiler_options.items():
        name = _option_of(key)
        if name in NAMES:
            given[name] = (f"the compiler option {key}", value)
        elif name != key.lower():
            known = ", ".join(f"ttc_{name}" for name in NAMES)
            raise InvalidInputError(f"there is no compiler option {key}; ttc has {known}")
        else:
            warnings.warn(f"the compiler option {key} had no effect: it is XLA's", stacklevel=1)
    return _apply(options, given)


def warn_of_idle(model: Model, compiler_options: Mapping[str, Any]) -> None:
    """A variable also reaches each of JAX's small helpers, so it need only matter to one model."""
    own = set(map(_option_of, compiler_options))
    for name in effects.chosen(model.options):
        if name not in own and name not in _idle:
            continue
        why = effects.cause(model, name)
        if name in own:
            if why:
                warnings.warn(f"ttc_{name} had no effect on {model.name}: {why}", stacklevel=1)
        elif why is None:
            _idle.pop(name, None)
        elif name == "weight_dtype" and effects.multiplies(model):
            _idle.pop(name, None)
            warnings.warn(f"TTC_WEIGHT_DTYPE had no effect on {model.name}: {why}", stacklevel=1)
        else:
            _idle[name] = why


def excuse(name: str, why: str, compiler_options: Mapping[str, Any]) -> bool:
    """Whether an option that a model cannot take may be left out, as it is only a variable's."""
    if name in _idle:
        _idle[name] = why
    return name not in map(_option_of, compiler_options)


@atexit.register
def _warn_of_idle_variables() -> None:
    for name, why in _idle.items():
        warnings.warn(f"TTC_{name.upper()} had no effect: {why}", stacklevel=1)


def _apply(options: Options, given: Mapping[str, tuple[str, Any]]) -> Options:
    for name, (place, text) in given.items():
        value = next((choice for choice in CHOICES.get(name, ()) if str(choice) == str(text)), text)
        options = applied(options, {name: value}, {name: place}.__getitem__)
    return options
