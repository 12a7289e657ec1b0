"""The values that each compile option may take."""

from typing import Any

from ttc.hardware.cards import CARDS
from ttc.hardware.formats import FIDELITIES
from ttc.runtime.errors import InvalidInputError

CHOICES: dict[str, tuple[Any, ...]] = {
    "target": tuple(CARDS),
    "opt_level": (0, 1, 2),
    "precision": ("fast", "default", "highest"),
    "fidelity": (*FIDELITIES, None),
    "weight_dtype": ("bfp8_b", "bfp4_b", None),
}


def check_option(name: str, value: object, place: str | None = None) -> None:
    if not any(value == choice and type(value) is type(choice) for choice in CHOICES[name]):
        listed = ", ".join(str(choice) for choice in CHOICES[name] if choice is not None)
        raise InvalidInputError(f"{place or name} must be one of {listed}, not {value!r}")
