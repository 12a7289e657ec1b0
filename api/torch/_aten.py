"""Turns an exported PyTorch program into a JAX function, with torchax's rules for ATen's ops."""

import re
import warnings
from collections.abc import Callable
from functools import cache
from pathlib import Path
from types import FunctionType
from typing import Any
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import torch
from torch._ops import OpOverload, OpOverloadPacket

from ttc.runtime.errors import UnsupportedError

_CHECKS = re.compile(r"aten::(_assert_\w+|sym_constrain_range\w*)")
_FRAME = re.compile(r'File "(.*)", line (\d+)')


def dtype_name(dtype: Any) -> str:
    return str(dtype).removeprefix("torch.")


@cache
def _rules() -> dict[Any, Callable[..., Any]]:
    """Imports torchax without its "jax" device, which would break `torch.compile`."""
    find = OpOverloadPacket.__getattr__

    def overload(packet: Any, name: str) -> Any:
        # torchax 0.0.13 mentions the overloads for named tensors, which PyTorch 2.13 dropped.
        if re.search("[dD]imname|names", name) and name not in packet.overloads():
            return mock.Mock()
        return find(packet, name)

    with (
        mock.patch.object(OpOverloadPacket, "__getattr__", overload),
        mock.patch("torch.utils.rename_privateuse1_backend"),
        mock.patch("torch._register_device_module"),
        warnings.catch_warnings(action="ignore"),
    ):
        from torchax.ops import jaten, ops_registry  # noqa: F401

    every = ops_registry.all_aten_ops.items()
    rules = {key: op.func for key, op in every if op.is_jax_function and not op.needs_env}
    # Each result is given the type that PyTorch says it has, so these have nothing left to do.
    copies = torch.ops.aten._to_copy, torch.ops.aten.lift_fresh_copy, torch.ops.aten.alias
    return rules | dict.fromkeys(copies, lambda x, **_: x)


def _place(node: Any) -> tuple[str, int] | None:
    """The innermost line outside installed libraries, or else the innermost of all."""
    frames = _FRAME.findall(node.meta.get("stack_trace") or "")
    frames = [frame for frame in frames if Path(frame[0]).parent != Path(__file__).parent]
    frames = [frame for frame in frames if "-packages" not in frame[0]] or frames
    return (frames[-1][0], int(frames[-1][1])) if frames else None


def _refuse(node: Any, cause: str) -> UnsupportedError:
    place = _place(node)
    where = f"{place[0]}:{place[1]}: " if place else ""
    return UnsupportedError(f"{where}cannot convert {node.target}: {cause}")


def _call(rule: Any, args: Any, kwargs: Any) -> Any:
    return rule(*args, **kwargs)


def _placed(node: Any) -> Callable[..., Any]:
    """`_call` as if it stood on the node's line, which JAX then records for profiles and errors."""
    if (place := _place(node)) is None:
        return _call
    code = _call.__code__.replace(co_filename=place[0], co_firstlineno=max(place[1] - 1, 0))
    return FunctionType(code, {})


def _conformed(node: Any, result: Any, expected: Any) -> Any:
    """JAX promotes types by other rules."""
    if isinstance(expected, list | tuple):
        used = {user.args[1] for user in node.users}
        return {n: _conformed(node, result[n], expected[n]) for n in used}
    if not isinstance(expected, torch.Tensor):
        return result
    result = jnp.asarray(result)
    if result.shape != expected.shape:
        if result.size != expected.numel() or result.squeeze().shape != expected.squeeze().shape:
            raise _refuse(node, f"torchax gives {list(result.shape)}, not {list(expected.shape)}")
        result = result.reshape(tuple(expected.shape))
    return result.astype(jax.dtypes.canonicalize_dtype(np.dtype(dtype_name(expected.dtype))))


class Interpreter(torch.fx.Interpreter):  # type: ignore[misc]
    """Its `run` takes and gives JAX's arrays."""

    def __init__(self, module: Any) -> None:
        super().__init__(module)
        self.extra_traceback = False

    def run_node(self, node: Any) -> Any:
        if node.op != "call_function":
            return super().run_node(node)
        target, expected = node.target, node.meta.get("val")
        args, kwargs = self.fetch_args_kwargs_from_env(node)
        if isinstance(target, torch._ops.HigherOrderOperator):
            rule = self._control_flow(node)
        elif not isinstance(target, OpOverload):
            rule = target
        elif _CHECKS.fullmatch(target._schema.name):
            return None
        else:
            rule = self._rule(node)
        try:
            return _conformed(node, _placed(node)(rule, args, kwargs), expected)
        except UnsupportedError:
            raise
        except Exception as error:  # A rule fails in whatever way its JAX code does.
            first = str(error).strip().partition("\n")[0]
            raise _refuse(node, f"{type(error).__name__}: {first}") from error

    @staticmethod
    def _rule(node: Any) -> Callable[..., Any]:
        target, tags = node.target, node.target.tags
        if torch.Tag.nondeterministic_seeded in tags:
            raise _refuse(node, "it draws random numbers; is the model in eval() mode?")
        values = torch.utils._pytree.tree_leaves(node.meta.get("val"))
        sizes = [size for value in values for size in getattr(value, "shape", [value])]
        if any(isinstance(size, torch.SymInt | torch.SymFloat | torch.SymBool) for size in sizes):
            raise _refuse(node, "it gives a shape or a Python number that depends on data")
        if (rule := _rules().get(target) or _rules().get(target.overloadpacket)) is None:
            raise _refuse(node, "torchax has no rule for it")
        return rule

    @staticmethod
    def _control_flow(node: Any) -> Callable[..., Any]:
        if node.target is not torch.ops.higher_order.cond:
            raise _refuse(node, "ttc has no rule for it")
        return lambda chosen, first, second, operands: jax.lax.cond(
            jnp.reshape(chosen, ()), Interpreter(first).run, Interpreter(second).run, *operands
        )
