"""Random numbers, which the card draws from a key that PyTorch's generator gives for each run."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from ttc.runtime.errors import UnsupportedError
from ttc.torch._rules.pointwise import converted
from ttc.torch._rules.registry import Call, rule, widened


def _key(out: Call) -> Any:
    if out.node.kwargs.get("generator") is not None:
        raise UnsupportedError("it draws only from PyTorch's default generator")
    return out.key()


@rule("rand rand_like")
def _rand(out: Call, *_: Any) -> Any:
    return jax.random.uniform(_key(out), out.shape, out.dtype)


@rule("randn randn_like")
def _randn(out: Call, *_: Any) -> Any:
    return jax.random.normal(_key(out), out.shape, jnp.promote_types(out.dtype, jnp.float32))


@rule("uniform prims::uniform")
def _uniform(out: Call, like: Any, low: float, high: float, *_: Any) -> Any:
    return jax.random.uniform(_key(out), out.shape, out.dtype, low, high)


@rule("normal_functional prims::normal")
def _normal(out: Call, like: Any, mean: Any, deviation: Any, *_: Any) -> Any:
    return mean + deviation * _randn(out)


@rule("randint.low")
def _randint_between(out: Call, low: int, high: int, *_: Any) -> Any:
    return jax.random.randint(_key(out), out.shape, low, high)


@rule("randint")
def _randint(out: Call, high: int, *_: Any) -> Any:
    return _randint_between(out, 0, high)


rule("randint_like.default")(lambda out, _, *bounds: _randint(out, *bounds))
rule("randint_like.low_dtype")(lambda out, _, *bounds: _randint_between(out, *bounds))


@rule("randperm")
def _randperm(out: Call, size: int, *_: Any) -> Any:
    return jax.random.permutation(_key(out), size)


@rule("bernoulli.p bernoulli.Tensor")
def _bernoulli(out: Call, _: Any, p: Any, generator: Any = None) -> Any:
    return jax.random.bernoulli(_key(out), converted(p, jnp.float32), out.shape)


rule("bernoulli.default")(lambda out, p, _: _bernoulli(out, p, p))


@rule("native_dropout")
def _dropout(out: Call, x: Any, p: float, train: bool | None) -> Any:
    if train is False or p == 0:
        return x, jnp.ones(x.shape, bool)
    kept = _bernoulli(out, x, 1 - p)
    return widened(x) * kept * (1 / (1 - p) if p < 1 else 0), kept


@rule("multinomial")
def _multinomial(out: Call, weights: Any, count: int, replaces: bool, _: Any) -> Any:
    weights = widened(weights)
    is_valid = (weights >= 0).all(-1) & (weights.sum(-1) > 0) & jnp.isfinite(weights).all(-1)
    out.require(is_valid, "the weights must be finite, not negative and not all zero")
    if not replaces:
        waits = jax.random.exponential(_key(out), weights.shape, weights.dtype)
        return lax.top_k(jnp.where(weights > 0, weights / waits, -1), count)[1]
    ends = jnp.cumsum(weights, -1)
    draws = jax.random.uniform(_key(out), out.shape, weights.dtype) * ends[..., -1:]
    return jnp.minimum((ends[..., None, :] <= draws[..., None]).sum(-1), weights.shape[-1] - 1)
