"""Branches, loops, and the sequences and optionals that exporters carry through them.

A sequence is a Python list, so its length is known at compile time. A missing optional is None.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from ttc.onnx.rules import (
    Fixed,
    Flag,
    Int,
    Subgraph,
    Tensor,
    Typed,
    Value,
    axis_of,
    is_constant,
    rule,
)
from ttc.runtime.errors import UnsupportedError

_MAX_UNROLLED = 4096


def _types(values: Any) -> Any:
    return jax.tree.map(lambda x: f"{x.dtype}{list(x.shape)}", list(values))


@rule("If")
def _if(condition: Value, *, then_branch: Subgraph, else_branch: Subgraph) -> tuple[Any, ...]:
    if is_constant(condition):
        return tuple(then_branch() if condition.item() else else_branch())
    seen: list[Any] = []

    def checked(branch: Subgraph) -> Callable[[], list[Any]]:
        def run() -> list[Any]:
            seen.append(_types(results := branch()))
            if seen[0] != seen[-1]:
                raise UnsupportedError(f"one branch gives {seen[0]}, and the other {seen[-1]}")
            return results

        return run

    return tuple(lax.cond(condition.reshape(()), checked(then_branch), checked(else_branch)))


def _alike(before: Any, after: list[Any]) -> list[Any]:
    if _types(before) != _types(after):
        raise UnsupportedError(f"what it carries changes from {_types(before)} to {_types(after)}")
    return after


class _UncountedError(UnsupportedError):
    """A loop's condition may end it."""


def _counted(trips: int, carried: list[Any], body: Subgraph) -> tuple[Any, ...]:
    def step(state: tuple[Tensor, list[Any]], _: None) -> tuple[Any, list[Any]]:
        goes_on, *results = body(state[0].astype(np.int64), np.array(True), *state[1])
        if trips and not (is_constant(goes_on) and goes_on.all()):
            raise _UncountedError
        return (state[0] + 1, _alike(carried, results[: len(carried)])), results[len(carried) :]

    (_, last), stacked = lax.scan(step, (np.int32(0), carried), length=trips)
    return *last, *stacked


def _conditional(limit: Any, first: Any, carried: list[Any], body: Subgraph) -> tuple[Any, ...]:
    def step(state: tuple[Tensor, Tensor, list[Any]]) -> tuple[Tensor, Tensor, list[Any]]:
        goes_on, *results = body(state[0], np.array(True), *state[2])
        if len(results) > len(carried):
            raise UnsupportedError(
                "the length of its scan outputs depends on the data of the inputs"
            )
        return state[0] + 1, goes_on.reshape(()), _alike(carried, results)

    start = np.int64(0), first.reshape(()), carried
    return tuple(lax.while_loop(lambda x: x[1] & (limit is None or x[0] < limit), step, start)[2])


def _unrolled(
    limit: Any, goes_on: Any, carried: list[Any], body: Subgraph
) -> tuple[Any, ...] | None:
    """None unless the number of trips proves to be known, and small."""
    count, rows = len(carried), list[Any]()
    while is_constant(goes_on) and len(rows) <= _MAX_UNROLLED:
        if not goes_on.item() or len(rows) == limit:
            return *carried, *map(jnp.stack, zip(*rows, strict=True))
        goes_on, *results = body(np.array(len(rows), np.int64), goes_on, *carried)
        carried = results[:count]
        rows.append(results[count:])
    return None


@rule("Loop")
def _loop(
    limit: Value = None, first: Value = None, *given: Value, body: Subgraph
) -> tuple[Any, ...]:
    """It stays a loop, unless a shape in it depends on the trip.

    As in onnxruntime, the body's condition counts even if there is no first one.
    """
    carried, first = list(given), np.array(True) if first is None else first
    if is_constant(first) and not first.item():
        limit = 0
    elif limit is not None:
        limit = max(limit.item(), 0) if is_constant(limit) else limit.reshape(())
    try:
        if isinstance(limit, int) and limit < 2**31 and is_constant(first):
            with suppress(_UncountedError):
                return _counted(limit, carried, body)
        return _conditional(limit, first, carried, body)
    except UnsupportedError:
        results = _unrolled(limit, first, carried, body) if isinstance(limit, int | None) else None
        if results is None:
            raise
        return results


@rule("Scan", since=9)
def _scan(
    *given: Tensor,
    body: Subgraph,
    outputs: int,
    num_scan_inputs: int,
    scan_input_axes: list[int] | None = None,
    scan_input_directions: list[int] | None = None,
    scan_output_axes: list[int] | None = None,
    scan_output_directions: list[int] | None = None,
) -> tuple[Tensor, ...]:
    count = len(given) - num_scan_inputs

    def step(state: list[Tensor], now: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        results = body(*state, *now)
        return _alike(state, results[:count]), results[count:]

    zeros = [0] * num_scan_inputs
    each = zip(given[count:], scan_input_axes or zeros, scan_input_directions or zeros, strict=True)
    xs = [jnp.moveaxis(x, axis, 0)[:: -1 if back else 1] for x, axis, back in each]
    last, ys = lax.scan(step, list(given[:count]), xs)
    zeros = [0] * (outputs - count)
    each = zip(ys, scan_output_axes or zeros, scan_output_directions or zeros, strict=True)
    return *last, *(jnp.moveaxis(y[:: -1 if back else 1], 0, axis) for y, axis, back in each)


@rule("Scan")
def _batched_scan(
    lengths: Tensor,
    *given: Tensor,
    body: Subgraph,
    outputs: int,
    num_scan_inputs: int,
    directions: list[int] | None = None,
) -> tuple[Tensor, ...]:
    if lengths is not None:
        raise UnsupportedError("ttc does not take its sequence_lens")
    settings: Any = {"num_scan_inputs": num_scan_inputs, "scan_input_directions": directions}
    return tuple(jax.vmap(lambda *xs: _scan(*xs, body=body, outputs=outputs, **settings))(*given))


@rule("SequenceEmpty")
def _sequence_empty(*, dtype: int = 1) -> list[Any]:
    """The type of its elements is that of whatever is put in it."""
    return []


@rule("SequenceConstruct")
def _sequence_construct(*xs: Value) -> list[Any]:
    return list(xs)


@rule("SequenceLength")
def _sequence_length(xs: Typed) -> Any:
    return np.array(len(xs), np.int64)


@rule("SequenceAt")
def _sequence_at(xs: Value, position: Int) -> Any:
    return xs[position]


@rule("SequenceInsert")
def _sequence_insert(xs: Value, x: Value, position: Int | None = None) -> list[Any]:
    at = len(xs) if position in (None, len(xs)) else range(len(xs))[position or 0]
    return [*xs[:at], x, *xs[at:]]


@rule("SequenceErase")
def _sequence_erase(xs: Value, position: Int = -1) -> list[Any]:
    at = range(len(xs))[position]
    return [*xs[:at], *xs[at + 1 :]]


@rule("SequenceMap")
def _sequence_map(*given: Value, body: Subgraph, outputs: int) -> tuple[list[Any], ...]:
    each = (x if isinstance(x, list) else [x] * len(given[0]) for x in given)
    rows = [body(*args) for args in zip(*each, strict=True)]
    return tuple([row[n] for row in rows] for n in range(outputs))


@rule("SplitToSequence")
def _split_to_sequence(x: Tensor, split: Fixed | None = None, *, axis: int, keepdims: Flag) -> Any:
    axis, size = axis_of(axis, x.ndim), x.shape[axis]
    if split is None and not keepdims:
        return list(jnp.unstack(x, axis=axis))
    if split is not None and split.ndim:
        return list(lax.split(x, split.tolist(), axis))
    step = 1 if split is None else int(split)
    return list(lax.split(x, [min(step, size - at) for at in range(0, size, step)], axis))


@rule("ConcatFromSequence")
def _concat_from_sequence(xs: Tensor, *, axis: int, new_axis: Flag) -> Tensor:
    return jnp.stack(xs, axis) if new_axis else jnp.concatenate(xs, axis)


@rule("Optional")
def _optional(x: Value = None, *, type: Any = None) -> Any:
    return x


@rule("OptionalHasElement")
def _optional_has_element(x: Typed = None) -> Any:
    return np.array(x is not None)


@rule("OptionalGetElement")
def _optional_get_element(x: Value = None) -> Any:
    if x is None:
        raise ValueError("it has no element")
    return x
