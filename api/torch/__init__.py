"""The backend of `torch.compile(model, backend="ttc")`, which PyTorch finds by its entry point."""

from collections.abc import Callable, Mapping, Sequence
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

import torch

from ttc.runtime.errors import InvalidInputError, UnsupportedError

if TYPE_CHECKING:
    from ttc.tuning import Tuning

__all__ = ["backend", "tune"]

_NO_TORCHAX = "torchax is missing: pip install '.[torch]'"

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
        return _raising(UnsupportedError(_NO_TORCHAX))
    if mode not in (None, "default"):
        return _raising(InvalidInputError(f"ttc has no mode {mode!r}; give options instead"))
    from ttc.torch._running import Graph

    return Graph(graph, options or {}).__call__


def tune(
    model: Callable[..., Any],
    args: Sequence[Any] = (),
    kwargs: Mapping[str, Any] | None = None,
    correlation: float = 0.99,
    **options: Any,
) -> "Tuning":
    """As `ttc.tune`, for `model(*args, **kwargs)`. Its `options` suit `torch.compile`."""
    if find_spec("torchax") is None:
        raise UnsupportedError(_NO_TORCHAX)
    from ttc.torch._running import Graph

    calls = []

    def capture(graph: Any, _: Sequence[Any]) -> Callable[..., Any]:
        captured = Graph(graph, options)

        def call(*given: Any) -> Any:
            calls.append((captured, given))
            return graph(*given)

        return call

    with torch.no_grad():
        torch.compile(model, backend=capture, fullgraph=True, dynamic=False)(*args, **kwargs or {})
    if not calls:
        raise InvalidInputError("the model does nothing with tensors, so there is nothing to tune")
    graph, given = calls[0]
    return graph.tune(given, correlation)


def _raising(error: Exception) -> Callable[..., Any]:
    def call(*_: Any) -> Any:
        raise error

    return call
