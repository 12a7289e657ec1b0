"""Calls of ops and of jitted functions, each traced once for a kind of arguments."""

import functools
from collections import OrderedDict
from collections.abc import Hashable, Sequence
from typing import Any, cast

import jax
import numpy as np

from ttc.nn._calls import F, invoked, placed, type_name
from ttc.nn._configs import Config
from ttc.nn._running import CACHED, Compiled
from ttc.nn._tensor import TRACING, Tensor
from ttc.nn._tracing import Spec, array_type, current
from ttc.runtime.errors import InvalidInputError

Cache = OrderedDict[Hashable, Compiled]


def _key(leaf: Any, numbers: dict[int, int]) -> Hashable:
    if isinstance(leaf, Tensor):
        leaf._stored  # noqa: B018
        device, number = leaf._on_device, numbers.setdefault(id(leaf), len(numbers))
        return Spec.of(leaf), device.shape, device._card.grid, number
    if isinstance(leaf, float | slice | Config):
        return repr(leaf)
    if hasattr(leaf, "dtype") and not isinstance(leaf, np.generic):
        raise InvalidInputError(f"expected a ttnn tensor, not {type_name(leaf)}")
    if not isinstance(leaf, Hashable):
        raise InvalidInputError(
            f"a {type(leaf).__name__} cannot be an argument: tensors go in lists, tuples and dicts"
        )
    return type(leaf), leaf


def call(cache: Cache, name: str | None, function: Any, args: Any, kwargs: Any) -> Any:
    """Run a function of ops, or if one is being traced, make it a part of that."""
    if TRACING.get() is not None:
        return function(*args, **kwargs)
    leaves, tree = jax.tree.flatten((args, kwargs))
    numbers: dict[int, int] = {}
    key = (function, tree, *(_key(leaf, numbers) for leaf in leaves))
    arguments = list({id(leaf): leaf for leaf in leaves if isinstance(leaf, Tensor)}.values())
    compiled = cache.pop(key, None)
    # A trace that found tensors for itself is of no use once they are gone.
    found = list(compiled.graph.inputs.values())[compiled.arguments :] if compiled else []
    if compiled is None or not all(tensor.is_allocated() for tensor in found):
        compiled = Compiled(name, function, tree, leaves)
    cache[key] = compiled
    if len(cache) > CACHED:
        cache.popitem(last=False)
    return compiled(arguments)


_ops: Cache = OrderedDict()


def eager(function: F, name: str | None = None) -> F:
    """The op that `function` adds to the graph."""
    label = name or function.__name__

    def run(*args: Any, **kwargs: Any) -> Any:
        return call(_ops, label, function, args, kwargs)

    @functools.wraps(function)
    def op(*args: Any, **kwargs: Any) -> Any:
        return invoked(label, run, args, kwargs)

    op.__name__ = op.__qualname__ = label
    return cast(F, op)


def jit(function: F) -> F:
    """Trace a function of ops into one graph, for each kind of arguments that it is called with.

    Tensors that it takes from elsewhere, such as weights, are read again at every call.
    """
    if not callable(function):
        raise InvalidInputError(f"jit takes a function, not {type(function).__name__}")
    cache: Cache = OrderedDict()

    @functools.wraps(function)
    def jitted(*args: Any, **kwargs: Any) -> Any:
        with placed("jit"):
            return call(cache, None, function, args, kwargs)

    return cast(F, jitted)


def _kernel(kernel: Any, tensors: list[Tensor], written: list[int]) -> list[Tensor]:
    graph, specs = current(), [Spec.of(tensors[number]) for number in written]
    # A tensor that is only written is no input, so the kernel can write straight into it.
    kept = [n for n, name in enumerate(kernel.tensors) if name not in kernel.lowered.replaced]

    def launch(*arrays: jax.Array) -> Sequence[jax.Array]:
        given = dict(zip(kept, arrays, strict=True))
        types = (jax.ShapeDtypeStruct(t.shape, array_type(t.dtype)) for t in tensors)
        return list(kernel(*(given.get(number, type) for number, type in enumerate(types))))

    results = graph.record(launch, [tensors[number] for number in kept], lambda _: specs)
    return [graph.overwrite(tensors[n], result) for n, result in zip(written, results, strict=True)]


def call_kernel(kernel: Any, tensors: list[Tensor], written: list[int]) -> list[Tensor]:
    """Launch a kernel of `ttc.lang`, which changes the tensors at the positions `written`."""
    if not all(isinstance(tensor, Tensor) for tensor in tensors):
        raise InvalidInputError(f"{kernel.__name__}: ttnn tensors do not mix with other arrays")
    results: list[Tensor] = call(_ops, kernel.__name__, _kernel, (kernel, tensors, written), {})
    return results
