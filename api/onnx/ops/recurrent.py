"""RNN, GRU and LSTM."""

from collections.abc import Callable
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from ttc.onnx.ops.indexing import reversed_within
from ttc.onnx.rules import Flag, Tensor, rule
from ttc.runtime.errors import UnsupportedError

Direction = Literal["forward", "reverse", "bidirectional"]
Activation = Callable[[Tensor], Tensor]
State = tuple[Tensor, ...]
Cell = Callable[[int, list[Activation], Tensor, State], State]
"""From the direction's number, its activations, the projected input and the state, to the next."""

# Each with the defaults of its alpha and beta.
_ACTIVATIONS: dict[str, tuple[Callable[..., Tensor], tuple[float, ...]]] = {
    "relu": (lambda x: jnp.maximum(x, 0), ()),
    "tanh": (jnp.tanh, ()),
    "sigmoid": (lax.logistic, ()),
    "softsign": (jax.nn.soft_sign, ()),
    "softplus": (jax.nn.softplus, ()),
    "elu": (jax.nn.elu, (1.0,)),
    "leakyrelu": (jax.nn.leaky_relu, (0.01,)),
    "thresholdedrelu": (lambda x, a: jnp.where(x > a, x, 0), (1.0,)),
    "affine": (lambda x, a, b: a * x + b, (1.0, 0.0)),
    "scaledtanh": (lambda x, a, b: a * jnp.tanh(b * x), (1.0, 1.0)),
    "hardsigmoid": (lambda x, a, b: jnp.clip(a * x + b, 0, 1), (0.2, 0.5)),
}


def _activations(names: list[str], alphas: list[float], betas: list[float]) -> list[Activation]:
    """Alphas and betas go, in order, to the functions that take them."""
    given = iter(alphas), iter(betas)

    def made(name: str) -> Activation:
        if name.lower() not in _ACTIVATIONS:
            raise UnsupportedError(f"ttc does not know the activation {name}")
        function, defaults = _ACTIVATIONS[name.lower()]
        settings = [next(left, default) for left, default in zip(given, defaults, strict=False)]
        return lambda x: function(x, *settings)

    return list(map(made, names))


def _clipped(x: Tensor, clip: float | None) -> Tensor:
    return x if clip is None else jnp.clip(x, -clip, clip)


def _run(
    cell: Cell,
    x: Tensor,
    w: Tensor,
    bias: Tensor,
    lengths: Tensor,
    initial: State,
    size: int,
    functions: list[Activation],
    direction: Direction,
    layout: int,
) -> State:
    """The outputs at each time, then each part of the last state."""
    if len(w) != 1 + (direction == "bidirectional"):
        raise ValueError(f"it is {direction}")
    x, *given = (v.swapaxes(0, 1) if layout and v is not None else v for v in (x, *initial))
    count = len(functions) // len(w)

    def one(n: int, is_reversed: bool) -> State:
        def turned(v: Tensor) -> Tensor:
            return (
                v
                if not is_reversed
                else v[::-1]
                if lengths is None
                else reversed_within(v, lengths)
            )

        def step(state: State, now: tuple[Tensor, Tensor]) -> tuple[State, Tensor]:
            new = cell(n, functions[n * count :][:count], now[0], state)
            if lengths is None:
                return new, new[0]
            lasts = (now[1] < lengths)[:, None]
            kept = tuple(jnp.where(lasts, *pair) for pair in zip(new, state, strict=True))
            return kept, jnp.where(lasts, new[0], 0)

        start = tuple(jnp.zeros((x.shape[1], size), x.dtype) if v is None else v[n] for v in given)
        projected = turned(x) @ w[n].T
        projected = projected if bias is None else projected + bias[n]
        state, ys = lax.scan(step, start, (projected, lax.iota(np.int32, len(x))))
        if lengths is not None:
            state = tuple(jnp.where(lengths[:, None] > 0, each, 0) for each in state)
        return turned(ys), *state

    results = [one(n, n > 0 or direction == "reverse") for n in range(len(w))]
    ys, *states = (jnp.stack(each, -3) for each in zip(*results, strict=True))
    return (
        (jnp.moveaxis(ys, 2, 0), *(v.swapaxes(0, 1) for v in states)) if layout else (ys, *states)
    )


def _define(name: str, defaults: list[str]) -> Callable[[Callable[..., Any]], None]:
    """The three ops share their inputs and attributes, but for those that `build` takes."""

    def register(build: Callable[..., Any]) -> None:
        @rule(name)
        def layer(
            x: Tensor,
            w: Tensor,
            r: Tensor,
            b: Tensor = None,
            lengths: Tensor = None,
            h: Tensor = None,
            c: Tensor = None,
            peepholes: Tensor = None,
            *,
            direction: Direction,
            hidden_size: int = 0,
            layout: Flag = 0,
            clip: float | None = None,
            activations: list[str] | None = None,
            activation_alpha: list[float] | None = None,
            activation_beta: list[float] | None = None,
            linear_before_reset: Flag = 0,
            input_forget: Flag = 0,
        ) -> State:
            if hidden_size not in (0, size := r.shape[2]):
                raise ValueError(f"its hidden_size is {hidden_size}")
            names = (activations or defaults * 2)[: len(defaults) * len(w)]
            functions = _activations(names, activation_alpha or [], activation_beta or [])
            b = jnp.zeros((len(w), 2 * w.shape[1]), w.dtype) if b is None else b
            cell, bias = build(
                r, *jnp.split(b, 2, 1), clip, peepholes, linear_before_reset or input_forget
            )
            initial = (h, c) if name == "LSTM" else (h,)
            return _run(cell, x, w, bias, lengths, initial, size, functions, direction, layout)

    return register


@_define("RNN", ["Tanh"])
def _rnn(r: Tensor, bw: Tensor, br: Tensor, clip: float | None, *_: Any) -> tuple[Cell, Tensor]:
    return lambda n, f, x, state: (f[0](_clipped(x + state[0] @ r[n].T, clip)),), bw + br


@_define("GRU", ["Sigmoid", "Tanh"])
def _gru(
    r: Tensor, bw: Tensor, br: Tensor, clip: float | None, _: None, linear_before_reset: int
) -> tuple[Cell, Tensor]:
    def cell(n: int, f: list[Activation], x: Tensor, state: State) -> State:
        def recurrent(gate: int, h: Tensor) -> Tensor:
            return h @ jnp.split(r[n], 3)[gate].T + jnp.split(br[n], 3)[gate]

        (h,), xs = state, jnp.split(x, 3, 1)
        update, reset = (f[0](_clipped(xs[gate] + recurrent(gate, h), clip)) for gate in range(2))
        past = reset * recurrent(2, h) if linear_before_reset else recurrent(2, reset * h)
        return ((1 - update) * f[1](_clipped(xs[2] + past, clip)) + update * h,)

    return cell, bw


@_define("LSTM", ["Sigmoid", "Tanh", "Tanh"])
def _lstm(
    r: Tensor, bw: Tensor, br: Tensor, clip: float | None, peepholes: Tensor, input_forget: int
) -> tuple[Cell, Tensor]:
    def cell(n: int, f: list[Activation], x: Tensor, state: State) -> State:
        c, sums = state[1], jnp.split(x + state[0] @ r[n].T, 4, 1)

        def gate(which: int, c: Tensor) -> Tensor:
            peeped = 0 if peepholes is None else jnp.split(peepholes[n], 3)[which] * c
            return f[0](_clipped(sums[which] + peeped, clip))

        taken = gate(0, c)
        c = (1 - taken if input_forget else gate(2, c)) * c + taken * f[1](_clipped(sums[3], clip))
        return gate(1, c) * f[2](c), c

    return cell, bw + br
