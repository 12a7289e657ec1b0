"""What goes wrong in loading a model or its inputs."""

import importlib
from typing import Any


class ModelError(Exception):
    """A download, a checkpoint or an input is missing or wrong."""


def optional(module: str) -> Any:
    """Import one of the packages that only pretrained models and image files need."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ModelError(f"{error}; install ttc with its extra: pip install '.[zoo]'") from None
