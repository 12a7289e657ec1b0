"""Hooks around ops, and comparing ops with their functions on the host."""

import logging
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any, ClassVar

import jax
import numpy as np

from ttc.nn import _conversion as conversion
from ttc.nn import _strict
from ttc.nn._calls import AFTER, BEFORE, checked, observing, require
from ttc.nn._configs import Config
from ttc.nn._defining import FUNCTIONS, Definition
from ttc.nn._device import get_default_device, manage_device
from ttc.nn._formats import as_array
from ttc.nn._tensor import TRACING, Tensor
from ttc.runtime.errors import UnsupportedError

_log = logging.getLogger("ttnn")


class _Settings(Config):
    USED: ClassVar = {
        "enable_logging": False,
        "enable_comparison_mode": False,
        "comparison_mode_should_raise_exception": False,
        "comparison_mode_pcc": 0.9999,
    }
    HINTS = "enable_fast_runtime_mode throw_exception_on_fallback enable_model_cache"


CONFIG: Any = _Settings()


@contextmanager
def manage_config(name: str, value: Any) -> Iterator[None]:
    before = getattr(CONFIG, name, None)
    setattr(CONFIG, name, value)
    try:
        yield
    finally:
        setattr(CONFIG, name, before)


@dataclass(frozen=True)
class Operation:
    python_fully_qualified_name: str


def _hooked(observers: list[Any], hook: Callable[..., None]) -> AbstractContextManager[None]:
    return observing(observers, lambda name, *rest: hook(Operation(f"ttnn.{name}"), *rest))


def register_pre_operation_hook(hook: Callable[..., None]) -> AbstractContextManager[None]:
    """Meanwhile, `hook(operation, args, kwargs)` is called before each function."""
    return _hooked(BEFORE, hook)


def register_post_operation_hook(hook: Callable[..., None]) -> AbstractContextManager[None]:
    """Meanwhile, `hook(operation, args, kwargs, output)` is called after each function."""
    return _hooked(AFTER, hook)


def _on_host(name: str, args: Any, kwargs: Any) -> Any:
    """An op's function of arrays, in float32 on the CPU."""
    function = FUNCTIONS[name]

    def widened(leaf: Any) -> Any:
        if not hasattr(leaf, "shape"):
            return leaf
        array = leaf.to_numpy() if isinstance(leaf, Tensor) else as_array(leaf)
        return jax.numpy.asarray(array.astype("f4") if "float" in array.dtype.name else array)

    with jax.default_device(jax.devices("cpu")[0]):
        arguments, _ = Definition(function)._bind(*jax.tree.map(widened, (args, kwargs)))
        return jax.tree.map(np.array, function(**arguments))


@checked()
def get_golden_function(operation: Callable[..., Any]) -> Callable[..., Any]:
    """What an op should give, as a function of torch tensors that runs on the host."""
    name = getattr(operation, "__name__", repr(operation))
    if name not in FUNCTIONS:
        raise UnsupportedError(f"{name} has no golden function")

    @checked(name=f"get_golden_function({name})")
    def golden(*args: Any, **kwargs: Any) -> Any:
        import torch

        kwargs.pop("device", None)
        first = next(x for x in jax.tree.leaves((args, kwargs)) if isinstance(x, torch.Tensor))

        def converted(array: Any) -> Any:
            result = torch.from_numpy(array)
            is_float = result.is_floating_point() and first.is_floating_point()
            return result.to(first.dtype) if is_float else result

        return jax.tree.map(converted, _on_host(name, args, kwargs))

    return golden


@checked()
def get_fallback_function(operation: Callable[..., Any]) -> Callable[..., Any]:
    """The op for tensors in any layout, and on the host too. It still runs on a device."""

    def fallback(*args: Any, **kwargs: Any) -> Any:
        tensors = [x for x in jax.tree.leaves((args, kwargs)) if isinstance(x, Tensor)]
        require(tensors, "expected a tensor")
        own = next(filter(None, (tensor.device() for tensor in tensors)), None)
        with ExitStack() as stack:
            stack.enter_context(_strict.mode(False))
            device = own or get_default_device() or stack.enter_context(manage_device())
            args, kwargs = jax.tree.map(
                lambda x: conversion.to_device(x, device) if isinstance(x, Tensor) else x,
                (args, kwargs),
            )
            results = operation(*args, **kwargs)
            return results if own else jax.tree.map(Tensor.cpu, results)

    return fallback


@checked()
def pearson_correlation_coefficient(expected: Any, actual: Any) -> float:
    """On the host, of tensors of either kind. For constants, it says whether they are close."""
    theirs, ours = (
        (x.to_numpy() if isinstance(x, Tensor) else as_array(x)).astype(np.float64).ravel()
        for x in (expected, actual)
    )
    require(theirs.size == ours.size, f"{theirs.size} values are expected, not {ours.size}")
    if np.array_equal(theirs, ours, equal_nan=True):
        return 1.0
    theirs, ours = (np.nan_to_num(x, posinf=0, neginf=0) for x in (theirs, ours))
    if not np.ptp(theirs) or not np.ptp(ours):
        return float(np.allclose(theirs, ours, atol=1e-4))
    return float(np.corrcoef(theirs, ours)[0, 1])


class Watcher:
    """Does what `CONFIG` asks for."""

    def __init__(self) -> None:
        self._expected: Any = None

    def before(self, name: str, args: Any, kwargs: Any) -> None:
        self._expected = None
        if CONFIG.enable_logging:
            _log.warning("ttnn.%s", name)
        name = name.rpartition(".")[2]
        is_plain = not any("activations" in key or key == "program_config" for key in kwargs)
        if CONFIG.enable_comparison_mode and name in FUNCTIONS and is_plain and not TRACING.get():
            try:
                self._expected = _on_host(name, args, kwargs)
            except Exception:
                # The op has the better words for a wrong call, and some take other arguments.
                _log.warning("ttnn.%s was not compared", name)

    def after(self, name: str, args: Any, kwargs: Any, result: Any) -> None:
        expected, least = jax.tree.leaves(self._expected), CONFIG.comparison_mode_pcc
        for golden, tensor in zip(expected, jax.tree.leaves(result), strict=False):
            ours = tensor.to_numpy()
            if np.allclose(ours.ravel(), golden.ravel(), rtol=2**-8, atol=0, equal_nan=True):
                continue
            if (pcc := pearson_correlation_coefficient(golden, ours)) < least:
                message = f"its correlation with the host's result is {pcc:.6f}, below {least}"
                if CONFIG.comparison_mode_should_raise_exception:
                    raise _strict.RefusedError(message)
                warnings.warn(f"ttnn.{name}: {message}", RuntimeWarning, stacklevel=4)
