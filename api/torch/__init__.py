"""The backend of `torch.compile(model, backend="ttc")`, which PyTorch finds by its entry point."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import torch

from ttc.failures import as_errors
from ttc.runtime.errors import InvalidInputError
from ttc.torch import _captured, _dynamo
from ttc.torch._tensors import to_numpy

if TYPE_CHECKING:
    from ttc.tuning import Tuning

__all__ = ["backend", "tune"]


def backend(
    graph: Any,
    example_inputs: Sequence[Any],
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
) -> Callable[..., Any]:
    """`options` are those of `ttc.compile`: `target`, `precision` and so on."""
    # Dynamo wraps what a backend raises, or may fall back to the CPU, so errors wait for the call.
    if mode not in (None, "default"):
        return _raising(InvalidInputError(f"ttc has no mode {mode!r}; give options instead"))
    return _captured.captured(graph, _dynamo.Origins.of(graph, example_inputs), options or {})


def tune(
    model: Callable[..., Any],
    args: Sequence[Any] = (),
    kwargs: Mapping[str, Any] | None = None,
    correlation: float = 0.99,
    **options: Any,
) -> "Tuning":
    """As `ttc.tune`, for `model(*args, **kwargs)`. Its `options` suit `torch.compile`."""
    from ttc.tuning import search

    calls = []

    def capture(graph: Any, examples: Sequence[Any]) -> Callable[..., Any]:
        captured = _captured.Captured(graph, _dynamo.Origins.of(graph, examples), options)

        def call(*given: Any) -> Any:
            calls.append((captured, given))
            return graph(*given)

        return call

    with torch.no_grad():
        torch.compile(model, backend=capture, fullgraph=True, dynamic=False)(*args, **kwargs or {})
        if not calls:
            raise InvalidInputError(
                "the model does nothing with tensors, so there is nothing to tune"
            )
        captured, given = calls[0]
        with as_errors():
            static, tensors = captured.static(given)
            static.function(tensors, trains=False)
            if static.runner is None or static.runner.graph.random:
                raise InvalidInputError("the model draws random numbers; is it in eval() mode?")
            lowered, bound = static.runner.lowered(tensors)
            passed = [n for n in lowered.order if n not in bound]
            inputs = [lowered.narrowed(n, to_numpy(tensors[n])) for n in passed]
            return search(
                lambda own: lowered.compile(own, bound),
                captured.options,
                lambda _: inputs,
                correlation,
            )


def _raising(error: Exception) -> Callable[..., Any]:
    def call(*_: Any) -> Any:
        raise error

    return call


# Dynamo runs before `backend` does. It would record PyTorch's fused CPU kernels for attention, and
# leave recurrent layers to the CPU.
torch.backends.mha.set_fastpath_enabled(False)
torch._dynamo.config.allow_rnn = True
_dynamo.watch(backend)
