"""`@kernel`, and the ways to call one: on NumPy arrays, from JAX, and on `ttc.nn` tensors."""

import copy
import functools
import itertools
import operator
import os
import sys
import weakref
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ttc import executable
from ttc.compiler.lang import lower
from ttc.compiler.lang.blocks import dtype_named
from ttc.compiler.lang.buffers import Tensor
from ttc.compiler.lang.fingerprints import fingerprint
from ttc.compiler.lang.interpreter import Function
from ttc.failures import as_errors
from ttc.runtime.errors import Error, InvalidInputError

Grid = tuple[int, int]
_CACHED = 64
_numbers = itertools.count()
KERNELS = weakref.WeakValueDictionary[int, "Kernel"]()
"""By number, since only constants pass from Dynamo's trace to code that really runs."""


def checked_grid(grid: Any) -> Grid:
    try:
        columns, rows = map(operator.index, (grid.x, grid.y) if hasattr(grid, "x") else grid)
    except (TypeError, ValueError):
        columns = rows = 0
    if not (0 < columns < 64 and 0 < rows < 64):
        raise InvalidInputError(f"a grid is the card's (columns, rows) or fewer, not {grid!r}")
    return columns, rows


def _is_tensor(value: object) -> bool:
    return hasattr(value, "shape") and hasattr(value, "dtype") and not isinstance(value, np.generic)


def _padded(array: Any, tensor: Tensor) -> Any:
    """Whole tiles: a lone row or column is repeated, and anything else is filled up with zeros."""
    shape = lower.padded_shape(tensor)
    array = jnp.atleast_2d(array)
    pairs = zip(array.shape, shape, strict=True)
    sizes = [full if n == 1 and tensor.REPEATS else n for n, full in pairs]
    widths = [(0, full - n) for n, full in zip(sizes, shape, strict=True)]
    array = jnp.broadcast_to(array, sizes)
    return jnp.pad(array, widths) if tuple(sizes) != shape else array


def _trimmed(array: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    *_, rows, columns = (1, 1, *shape)
    return array[..., :rows, :columns].reshape(shape)


class Call:
    """A kernel whose constants and types are fixed, as a JAX function of its tensors."""

    def __init__(self, name: str, lowered: lower.Lowered, arguments: Mapping[str, Any]) -> None:
        self.__name__, self.lowered = name, lowered
        self.tensors = {k: v for k, v in arguments.items() if isinstance(v, Tensor)}
        written = self.lowered.updated + self.lowered.replaced
        self.written = [name for name in self.tensors if name in written]
        self.executables: dict[str, executable.Executable] = {}

    def __call__(self, *arrays: Any) -> list[jax.Array]:
        lowered, given = self.lowered, dict(zip(self.tensors, arrays, strict=True))
        written = lowered.updated + lowered.replaced
        types = [
            jax.ShapeDtypeStruct(lower.padded_shape(self.tensors[name]), given[name].dtype)
            for name in written
        ]
        launch = jax.ffi.ffi_call(
            "ttc.kernel",
            types,
            vmap_method="sequential",
            input_output_aliases={n: n for n in range(len(lowered.updated))},
            custom_call_api_version=2,
            legacy_backend_config=lowered.text,
        )
        operands = (_padded(given[n], self.tensors[n]) for n in lowered.updated + lowered.read)
        results = dict(zip(written, launch(*operands), strict=True))
        return [_trimmed(results[name], self.tensors[name].shape) for name in self.written]

    def compile(self, **options: Any) -> executable.Executable:
        types = [jax.ShapeDtypeStruct(t.shape, jnp.dtype(t.dtype)) for t in self.tensors.values()]
        return executable.compile(jax.jit(self, keep_unused=True).lower(*types), **options)


class Kernel:
    """Calling it returns the tensors that it writes: one, or a tuple in the parameters' order.

    All but JAX's are also changed in place. Other arguments are constants.
    """

    def __init__(self, function: Callable[..., None], grid: Any) -> None:
        if not hasattr(function, "__code__"):
            raise InvalidInputError(f"@kernel takes a function, not {function!r}")
        functools.update_wrapper(self, function)
        self._function, self.grid = function, checked_grid(grid)
        self._calls: dict[Hashable, Call] = {}
        self._register()

    def _register(self) -> None:
        self._number = next(_numbers)
        KERNELS[self._number] = self

    def on(self, grid: Any) -> "Kernel":
        """The same kernel on another grid."""
        other = copy.copy(self)
        other.grid = checked_grid(grid)
        other._register()
        return other

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        results: list[Any]
        torch = sys.modules.get("torch")
        if torch and any(isinstance(each, torch.Tensor) for each in (*args, *kwargs.values())):
            from ttc.torch import _kernels

            results = _kernels.call(self._number, args, kwargs)
        else:
            results = _run(*self._bind(args, kwargs))
        return results[0] if len(results) == 1 else tuple(results)

    def compile(self, *args: Any, options: Mapping[str, Any] | None = None, **kwargs: Any) -> Any:
        """An `Executable` from the tensors to those that are written. See `ttc.compile`."""
        options = options or {}
        return self._bind(args, kwargs, options.get("target"))[0].compile(**options)

    def _grid(self, arguments: Mapping[str, Any], target: str | None) -> Grid:
        return self.grid

    def _described(self, name: str, value: Any) -> tuple[Tensor, Hashable]:
        """What the function gets for a tensor, and all that it can learn from that."""
        tensor = Tensor(name, tuple(value.shape), storage_of(value))
        return tensor, (tensor.shape, tensor.storage)

    def _lower(self, function: Function, grid: Grid, arguments: Mapping[str, Any]) -> lower.Lowered:
        return lower.lower(function, grid, arguments)

    def _bind(
        self, args: Sequence[Any], kwargs: Mapping[str, Any], target: str | None = None
    ) -> tuple[Call, list[Any]]:
        function = Function.of(self._function)
        try:
            bound = function.signature.bind(*args, **kwargs)
        except TypeError as error:
            raise function.place.error(f"{function.node.name}: {error}") from None
        bound.apply_defaults()
        grid = self._grid(bound.arguments, target)
        arguments, arrays, key = dict(bound.arguments), [], list[Any]([grid])
        for name, value in arguments.items():
            try:
                if isinstance(value, int) and name in lower.addresses(function):
                    value = _tensor_at(value)
                if not _is_tensor(value):
                    key.append(fingerprint(value, self._function))
                    continue
                arguments[name], description = self._described(name, value)
                if 0 in value.shape:
                    raise InvalidInputError("it is empty")
            except Error as error:
                raise function.place.error(f"argument {name}: {error}", type(error)) from None
            arrays.append(value)
            key.append(description)
        key.append(fingerprint(self._function, self._function))
        try:
            call = self._calls.pop(tuple(key), None)
        except TypeError as error:
            raise function.place.error(f"arguments are tensors or constants: {error}") from None
        if call is None:
            with as_errors():
                call = Call(function.node.name, self._lower(function, grid, arguments), arguments)
        self._calls[tuple(key)] = call
        if len(self._calls) > _CACHED:
            del self._calls[next(iter(self._calls))]
        return call, arrays


def _run(call: Call, arrays: list[Any]) -> list[Any]:
    given = dict(zip(call.tensors, arrays, strict=True))
    for a, b in itertools.combinations(call.written, 2):
        if given[a] is given[b] and not isinstance(given[a], jax.Array | jax.ShapeDtypeStruct):
            raise InvalidInputError(f"{call.__name__} writes {a} and {b}, which are one tensor")
    if any(type(array).__module__.startswith("ttc.nn") for array in arrays):
        from ttc.nn._jit import call_kernel

        return call_kernel(call, arrays, list(map(list(call.tensors).index, call.written)))
    is_jax = any(isinstance(array, jax.Array) for array in arrays)
    return (_from_jax if is_jax else from_numpy)(call, arrays)


def storage_of(tensor: Any) -> str:
    """`ttc.nn` hands over its block floats as bfloat16."""
    is_block_float = str(getattr(tensor.dtype, "value", "")).endswith("_b")
    return "bf16" if is_block_float else dtype_named(tensor.dtype)


def _tensor_at(address: int) -> Any:
    if "ttc.nn" not in sys.modules:
        raise InvalidInputError(f"{address} is not a tensor, nor the address of one")
    from ttc.nn._device import tensor_at

    return tensor_at(address)


def _from_jax(call: Call, arrays: list[Any]) -> list[jax.Array]:
    arrays = [jnp.zeros_like(a) if isinstance(a, jax.ShapeDtypeStruct) else a for a in arrays]
    for array in arrays:
        if isinstance(array, jax.Array) and not isinstance(array, jax.core.Tracer):
            platform = next(iter(array.devices())).platform
            if platform != "ttc" and not any(isinstance(a, jax.core.Tracer) for a in arrays):
                raise InvalidInputError(
                    f"{call.__name__} runs on the ttc backend, and these arrays are on {platform}"
                )
    return list(jax.jit(call)(*arrays))


def from_numpy(call: Call, arrays: list[Any]) -> list[Any]:
    target = os.environ.get("TTC_TARGET") or "p150"
    if target not in call.executables:
        call.executables[target] = call.compile(target=target)
    arrays = [
        np.zeros(a.shape, a.dtype) if isinstance(a, jax.ShapeDtypeStruct) else a for a in arrays
    ]
    results = call.executables[target].run(*arrays)
    given = dict(zip(call.tensors, arrays, strict=True))
    for position, name in enumerate(call.written):
        if isinstance(given[name], np.ndarray) and given[name].flags.writeable:
            given[name][...] = results[position]
            results[position] = given[name]
    return results


def kernel(grid: Any = (1, 1)) -> Callable[[Callable[..., None]], Kernel]:
    """Make a kernel that runs on `grid = (columns, rows)` of cores."""
    if callable(grid):
        raise InvalidInputError("write @kernel(grid=(columns, rows)), with the parentheses")
    return functools.partial(Kernel, grid=checked_grid(grid))
