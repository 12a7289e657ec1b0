"""The values that each compile option may take."""

import json
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ttc.hardware.cards import CARDS
from ttc.hardware.formats import FIDELITIES
from ttc.runtime.errors import InvalidInputError

if TYPE_CHECKING:
    from ttc.runtime.model import Options

CHOICES: dict[str, tuple[Any, ...]] = {
    "target": tuple(CARDS),
    "opt_level": (0, 1, 2),
    "precision": ("fast", "default", "highest"),
    "fidelity": (*FIDELITIES, None),
    "weight_dtype": ("bfp8_b", "bfp4_b", None),
    "activation_dtype": ("bfp8_b", None),
    "spatial": (True, False),
}
BY_NAME: dict[str, tuple[Any, ...]] = {
    "fidelity": tuple(FIDELITIES),
    "weight_dtype": ("bfp8_b", "bfp4_b", "none"),
}
"""The options that glob patterns can set for single weights, and the values that they may give."""
NAMES = (*CHOICES, "data_parallel")
_SWITCH = dict.fromkeys(("1", "true", "auto"), "auto") | dict.fromkeys(("0", "false", "none"))


def _check(choices: tuple[Any, ...], value: object, place: str) -> None:
    if not any(value == choice and type(value) is type(choice) for choice in choices):
        listed = ", ".join(str(choice) for choice in choices if choice is not None)
        raise InvalidInputError(f"{place} must be one of {listed}, not {value!r}")


def check(options: "Options", prefix: str = "") -> None:
    for name, choices in CHOICES.items():
        _check(choices, getattr(options, name), prefix + name)
    for name, pattern, value in options.patterns:
        _check(BY_NAME.get(name, ()), value, f"{prefix}{name} of {pattern!r}")


def _pairs(given: object, place: str) -> Iterator[tuple[str, object]]:
    """From a mapping, from `PATTERN=VALUE` and bare values between commas, or from several such."""
    if isinstance(given, Mapping):
        for pattern, value in given.items():
            if not isinstance(pattern, str):
                raise InvalidInputError(f"{place}: the pattern {pattern!r} is not a string")
            yield pattern, "none" if value is None else value
    elif isinstance(given, list | tuple):
        yield from (pair for each in given for pair in _pairs(each, place))
    elif isinstance(given, str):
        for part in given.split(","):
            pattern, found, value = part.rpartition("=")
            yield pattern.strip() if found else "*", value.strip()
    else:
        yield "*", given


def _batched(given: object, place: str) -> str | None:
    """From a switch, or from the arguments to split."""
    if given is None or isinstance(given, bool):
        return "auto" if given else None
    keys = given if isinstance(given, list | tuple) else [given]
    if not keys or not all(type(key) in (int, str) and key != "" for key in keys):
        raise InvalidInputError(
            f"{place} must be True, or the names or positions of arguments, not {given!r}"
        )
    if isinstance(given, str) and given.lower() in _SWITCH:
        return _SWITCH[given.lower()]
    return ",".join(f"arg{key}" if isinstance(key, int) else str(key) for key in keys)


def values(options: "Options", name: str) -> set[Any]:
    """Those that an option has, for the whole model or for some of its weights."""
    return {getattr(options, name), *(v for option, _, v in options.patterns if option == name)}


def applied(
    options: "Options", given: Mapping[str, Any], spelled: Callable[[str], str] = str
) -> "Options":
    """`options` with those that a user has `given`, and whose names they wrote as `spelled`."""
    if unknown := given.keys() - NAMES:
        raise InvalidInputError(f"ttc has no option {min(unknown)!r}; it has: {', '.join(NAMES)}")
    for name, value in given.items():
        if name == "data_parallel":
            options = replace(options, data_parallel=_batched(value, spelled(name)))
            continue
        if name == "spatial" and isinstance(value, str) and value.lower() in _SWITCH:
            value = bool(_SWITCH[value.lower()])
        patterns = [each for each in options.patterns if each[0] != name]
        if name in BY_NAME and value is not None:
            pairs, value = list(_pairs(value, spelled(name))), None
            for pattern, own in pairs:
                if pattern == "*":
                    value, patterns = own, [each for each in patterns if each[0] != name]
                    value = None if own == "none" and own in BY_NAME[name] else value
                    _check(CHOICES[name], value, spelled(name))
                else:
                    _check(BY_NAME[name], own, f"{spelled(name)} of {pattern!r}")
                    patterns.append((name, pattern, str(own)))
        _check(CHOICES[name], value, spelled(name))
        patterns.sort(key=lambda each: each[0])
        options = replace(options, patterns=tuple(patterns), **{name: value})
    return options


def read(path: Path) -> dict[str, Any]:
    """The options in a JSON file, as `ttc tune` writes it."""
    try:
        given = json.loads(path.read_bytes())
    except OSError as error:
        raise InvalidInputError(f"{path}: cannot read: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise InvalidInputError(f"{path}: not JSON: {error}") from None
    if not isinstance(given, dict):
        raise InvalidInputError(f"{path}: it must hold one object, of options by name")
    if unknown := given.keys() - NAMES:
        raise InvalidInputError(f"{path}: there is no option {min(unknown)!r}")
    return given
