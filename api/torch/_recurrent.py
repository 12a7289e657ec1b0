"""Recurrent layers as loops. PyTorch's own decompositions repeat the cell for every step."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import torch
from jax import lax

from ttc.torch._rules import Call, rule

_library = torch.library.Library("ttc", "FRAGMENT")
# The inputs are already multiplied by their weights. A state is the hidden one and any cell.
_OPERANDS = "Tensor inputs, Tensor[] state, Tensor[] weights, str kind, bool reverse"
_library.define(f"recurrent({_OPERANDS}) -> Tensor[]")
_library.define(f"recurrent_backward(Tensor[] gradients, {_OPERANDS}) -> Tensor[]")


def _steps(inputs: Any, state: Any, weights: Any, kind: str, reverse: bool) -> list[Any]:
    """Every hidden state, and then the last state. An LSTM's third weight projects."""

    def step(before: Any, x: Any) -> Any:
        own = before[0] @ weights[0].T
        if kind == "lstm":
            entry, forget, candidate, exit = jnp.split(x + own, 4, -1)
            cell = lax.logistic(forget) * before[1] + lax.logistic(entry) * jnp.tanh(candidate)
            hidden = lax.logistic(exit) * jnp.tanh(cell)
            after = [hidden @ weights[2].T if weights[2:] else hidden, cell]
        elif kind == "gru":
            given, own = jnp.split(x, 3, -1), jnp.split(own + weights[1], 3, -1)
            reset, update = (lax.logistic(given[n] + own[n]) for n in (0, 1))
            candidate = jnp.tanh(given[2] + reset * own[2])
            after = [candidate + update * (before[0] - candidate)]
        else:
            after = [(jnp.tanh if kind == "rnn_tanh" else jax.nn.relu)(x + own)]
        return after, after[0]

    last, every = lax.scan(step, list(state), inputs, reverse=reverse)
    return [every, *last]


@rule("ttc::recurrent")
def _rule(out: Call, *operands: Any) -> Any:
    return _steps(*operands)


@rule("ttc::recurrent_backward")
def _backward_rule(out: Call, gradients: Any, *operands: Any) -> Any:
    inputs, state, weights, kind, reverse = operands
    tensors = inputs, list(state), list(weights)
    _, pull = jax.vjp(partial(_steps, kind=kind, reverse=reverse), *tensors)
    return jax.tree.leaves(pull(list(gradients)))


def _shapes(inputs: Any, state: Any, *_: Any) -> list[Any]:
    return [inputs.new_empty(len(inputs), *state[0].shape), *(x.new_empty(x.shape) for x in state)]


def _gradient_shapes(_: Any, inputs: Any, state: Any, weights: Any, *__: Any) -> list[Any]:
    return [x.new_empty(x.shape) for x in (inputs, *state, *weights)]


def _save(ctx: Any, inputs: Any, output: Any) -> None:
    x, state, weights, *ctx.settings = inputs
    ctx.count = len(state)
    ctx.save_for_backward(x, *state, *weights)


def _backward(ctx: Any, gradients: Any) -> Any:
    (x, *rest), count = ctx.saved_tensors, ctx.count
    x, *rest = torch.ops.ttc.recurrent_backward(
        gradients, x, rest[:count], rest[count:], *ctx.settings
    )
    return x, rest[:count], rest[count:], None, None


torch.library.register_fake("ttc::recurrent", _shapes, lib=_library)
torch.library.register_fake("ttc::recurrent_backward", _gradient_shapes, lib=_library)
torch.library.register_autograd("ttc::recurrent", _backward, setup_context=_save, lib=_library)


def _direction(kind: str, x: Any, state: Any, weights: Any, biased: bool, reverse: bool) -> Any:
    first, second, *rest = weights
    zeros = first.new_zeros(len(first))
    outer, inner, *projection = rest if biased else (zeros, zeros, *rest)
    x = torch.nn.functional.linear(x, first, outer if kind == "gru" else outer + inner)
    # Under autocast, that product is narrower than the weights.
    state, own = (
        [each.to(x.dtype) for each in some] for some in (state, [second, inner, *projection])
    )
    return torch.ops.ttc.recurrent(x, state, own, kind, reverse)


def _layers(kind: str, x: Any, start: Any, weights: Sequence[Any], *settings: Any) -> Any:
    """Takes the arguments of `torch.lstm` and its like."""
    biased, layers, dropout, training, is_two_way, batch_first = settings
    start, ways = start if kind == "lstm" else [start], 1 + is_two_way
    x, count, ends = x.transpose(0, 1) if batch_first else x, len(weights) // layers // ways, []
    for layer in range(layers):
        x = torch.dropout(x, dropout, training) if layer and dropout else x
        made = [
            _direction(
                kind, x, [s[n] for s in start], weights[n * count :][:count], biased, n % ways > 0
            )
            for n in range(layer * ways, (layer + 1) * ways)
        ]
        x = torch.cat([each[0] for each in made], -1)
        ends += [each[1:] for each in made]
    return x.transpose(0, 1) if batch_first else x, *map(torch.stack, zip(*ends, strict=True))


def _function(kind: str) -> Callable[..., Any]:
    def recurrent(*args: Any) -> Any:
        return _layers(kind, *args)

    return recurrent


_LOOPED = {
    target: _function(kind)
    for kind in ("lstm", "gru", "rnn_tanh", "rnn_relu")
    for target in (getattr(torch, kind), getattr(torch.ops.aten, kind).input)
}


def looped(node: Any) -> Any:
    """The node's target, or its loop if that is a recurrent layer on sequences of one length."""
    is_plain = len(node.args) == 9 and isinstance(node.args[3], bool)
    return _LOOPED.get(node.target, node.target) if is_plain else node.target
