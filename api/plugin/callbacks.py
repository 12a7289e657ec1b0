"""Python functions that a jitted program calls, as host steps between its launches."""

import itertools
import traceback
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from ttc.plugin.abi import CallbackError
from ttc.runtime import specs
from ttc.runtime.layout import Array
from ttc.runtime.model import Host, Model

_keys = itertools.count()
# JAX keeps each alive with the lowered module that names it.
_by_key: weakref.WeakValueDictionary[str, "Callback"] = weakref.WeakValueDictionary()


@dataclass(eq=False)
class Callback:
    function: Callable[..., Any]
    operands: Sequence[Any]
    results: Sequence[Any]

    def __call__(self, stored: list[Array]) -> list[Array]:
        parts = iter(stored)
        arrays = [
            specs.narrow(name, [next(parts) for _ in specs.storage_types(name)])
            for name in (operand.dtype.name for operand in self.operands)
        ]
        try:
            outputs = [np.asarray(output) for output in self.function(*arrays)]
        except (Exception, SystemExit) as error:
            raise CallbackError(
                f"a callback raised {type(error).__name__}: {error}\n{traceback.format_exc()}"
            ) from None
        if len(outputs) != len(self.results):
            raise CallbackError(f"a callback gave {len(outputs)} results, not {len(self.results)}")
        stored = []
        for position, (output, wanted) in enumerate(zip(outputs, self.results, strict=True)):
            output = output.astype(jax.dtypes.canonicalize_dtype(output.dtype), copy=False)
            if (output.dtype, output.shape) != (wanted.dtype, wanted.shape):
                raise CallbackError(
                    f"result {position} of a callback must be {wanted.dtype}{list(wanted.shape)}, "
                    f"but is {output.dtype}{list(output.shape)}"
                )
            stored += specs.widen(output.dtype.name, output)
        return stored


def register(
    function: Callable[..., Any], operands: Sequence[Any], results: Sequence[Any]
) -> tuple[str, Callback]:
    key = str(next(_keys))
    callback = _by_key[key] = Callback(function, tuple(operands), tuple(results))
    return key, callback


def used_by(model: Model) -> dict[str, Callback]:
    keys = {step.key for step in model.main.walk() if isinstance(step, Host)}
    return {key: _by_key[key] for key in keys if key in _by_key}
