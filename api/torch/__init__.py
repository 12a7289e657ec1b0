"""The backend of `torch.compile(model, backend="ttc")`, which PyTorch finds by its entry point."""

from collections.abc import Callable, Mapping, Sequence
from importlib.util import find_spec
from typing import Any

import torch

from ttc.runtime.errors import InvalidInputError, UnsupportedError

__all__ = ["backend"]

# Else Dynamo, which runs before `backend` does, records PyTorch's fused CPU kernels for attention.
torch.backends.mha.set_fastpath_enabled(False)


def backend(
    graph: Any,
    example_inputs: Sequence[Any],
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
) -> Callable[..., Any]:
    """`options` are those of `ttc.compile`: `target`, `precision` and so on."""
    # Dynamo wraps what a backend raises, or may fall back to the CPU, so errors wait for the call.
    if find_spec("torchax") is None:
        return _raising(UnsupportedError("torchax is missing: pip install '.[torch]'"))
    if mode not in (None, "default"):
        return _raising(InvalidInputError(f"ttc has no mode {mode!r}; give options instead"))
    from ttc.torch._running import Graph

    return Graph(graph, options or {}).__call__


def _raising(error: Exception) -> Callable[..., Any]:
    def call(*_: Any) -> Any:
        raise error

    return call
