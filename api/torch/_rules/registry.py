"""What a rule is, and which op has which."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
import torch

Rule = Callable[..., Any]
"""Takes a `Call` and then every argument of the op's schema, by position.

Its results are converted to the types that PyTorch gives them. Of several results, each may be a
function that is called only if that result is used.
"""
R = TypeVar("R", bound=Rule)

_RULES: dict[str, Rule] = {}
_ALIKE = ("default", "Tensor", "Scalar", "Tensor_Tensor", "Tensor_Scalar", "Scalar_Tensor")


def dtype_name(dtype: Any) -> str:
    return str(dtype).removeprefix("torch.")


def dtype_of(dtype: Any) -> Any:
    """JAX's for PyTorch's. int64 is int32 unless the op at hand needs more."""
    return jax.dtypes.canonicalize_dtype(np.dtype(dtype_name(dtype)))


@dataclass(frozen=True)
class Call:
    node: Any
    key: Callable[[], Any]
    """Gives a random key that is new in each run."""
    require: Callable[[Any, str], None]
    """Makes a run fail with the message unless the condition holds everywhere."""
    is_decisive: bool = False
    """Whether its result decides on which side of a kink a gradient is taken."""

    @property
    def like(self) -> Any:
        """The first result as PyTorch describes it."""
        value = self.node.meta["val"]
        return value[0] if isinstance(value, list | tuple) else value

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.like.shape)

    @property
    def dtype(self) -> Any:
        return dtype_of(self.like.dtype)

    def operand(self, position: int) -> Any:
        """As PyTorch describes it."""
        given = self.node.args[position]
        return given.meta["val"] if isinstance(given, torch.fx.Node) else given


def rule(names: str) -> Callable[[R], R]:
    """Names are ATen's unless they have a namespace.

    One without an overload stands for the default, and for those on tensors and scalars.
    """

    def register(function: R) -> R:
        _RULES.update((n if "::" in n else f"aten::{n}", function) for n in names.split())
        return function

    return register


def find(op: Any) -> Rule | None:
    name, overload = op._schema.name, op._overloadname
    return _RULES.get(f"{name}.{overload}") or (_RULES.get(name) if overload in _ALIKE else None)


@cache
def decompositions() -> dict[Any, Callable[..., Any]]:
    every = torch._decomp.decomposition_table.items()
    ops = ((op, each) for op, each in every if isinstance(op, torch._ops.OpOverload))
    return {op: each for op, each in ops if not find(op) and not op._schema.name.endswith("_")}


def widened(x: Any) -> Any:
    """PyTorch computes on floats of 16 bits or fewer in f32."""
    return x.astype(jnp.float32) if jnp.issubdtype(x.dtype, jnp.floating) and x.itemsize < 4 else x


def each(values: Sequence[int] | int, count: int) -> list[int]:
    """ATen lets one number stand for that of every spatial dimension."""
    listed = [values] if isinstance(values, int) else list(values)
    return listed * count if len(listed) == 1 else listed


def gradients(function: Callable[..., Any], gradient: Any, *operands: Any) -> Any:
    result, pull = jax.vjp(function, *operands)
    return pull(gradient.astype(result.dtype))
