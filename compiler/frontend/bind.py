"""Turns arguments whose values are known at compile time into constants.

func.func @main(%w, %x) { ... }   =>   func.func @main(%x) { %w = graph.weight "bound0" ... }
"""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from xdsl.dialects import func
from xdsl.dialects.builtin import FunctionType
from xdsl.ir import BlockArgument

from ttc.compiler.frontend import patterns
from ttc.compiler.frontend.dtypes import NUMPY
from ttc.compiler.frontend.entry import Imported
from ttc.dialects import graph
from ttc.dialects.syntax import attribute
from ttc.runtime import shards, specs
from ttc.runtime.errors import InvalidInputError, UnsupportedError
from ttc.runtime.layout import Array
from ttc.runtime.model import Options, Parameter, TensorSpec, Weight
from ttc.runtime.naming import Finder, dotted, listed

Weights = Mapping[str | int, object]
"""Arrays by the name or the position of their argument."""
External = Sequence[str | int]
"""Glob patterns on the names of arguments, or positions."""


def bind(
    imported: Imported, weights: Weights | None, external: External, options: Options
) -> tuple[Imported, tuple[Weight, ...]]:
    """Changes `imported.module` in place. Also returns what was bound, for `--check`."""
    names = {op: "" for op in imported.module.walk() if isinstance(op, graph.WeightOp)}
    if weights is None and not external:
        patterns.mark(names, options)
        return imported, ()
    later, parameters = _external(imported.arguments, external), {}
    arrays = {} if weights is None else _match(imported.arguments, weights, later)
    main = imported.module.body.block.first_op
    assert isinstance(main, func.FuncOp)
    block, data = main.body.block, dict(imported.weights)
    values, donated, sharded = iter(block.args), [], set(imported.sharded)
    for position, spec in enumerate(imported.arguments):
        own = [next(values) for _ in specs.storage_types(spec.dtype)]
        if position in later:
            parameters[key := f"parameter{position}"] = Parameter(position, spec)
            if op := _replace(own[0], key):
                op.set(external=True)
                names[op] = dotted(spec.name)
            continue
        if position not in arrays:
            donated += [value for value in own if spec.donated]
            continue
        for value, part in zip(own, specs.widen(spec.dtype, arrays[position]), strict=True):
            key, storage_type = f"bound{len(data)}", NUMPY[graph.dtype_of(value)]
            if spec.sharding:
                parts, differ = shards.split(spec.sharding, part), len({*spec.sharding.starts}) > 1
                part = np.stack(parts) if differ else parts[0]
                if differ:
                    sharded.add(key)
            data[key] = (
                part.view(storage_type)
                if spec.dtype == "bfloat16"
                else np.asarray(part, storage_type)
            )
            if op := _replace(value, key):
                names[op] = dotted(spec.name)
    patterns.mark(names, options)
    for op in names:
        op.set(per_partition=op.key.data in sharded)
    main.function_type = FunctionType.from_lists(block.arg_types, main.function_type.outputs.data)
    if donated:
        main.attributes["donated"] = attribute([value.index for value in donated])
    else:
        main.attributes.pop("donated", None)
    taken = {*arrays, *later}
    left = tuple(spec for n, spec in enumerate(imported.arguments) if n not in taken)
    bound = tuple(Weight(n, imported.arguments[n], _frozen(arrays[n])) for n in sorted(arrays))
    imported = replace(imported, weights=data, arguments=left, sharded=frozenset(sharded))
    return replace(imported, parameters=parameters), bound


def pin(imported: Imported, positions: Sequence[int]) -> None:
    keys = {key for key, each in imported.parameters.items() if each.position in positions}
    for op in imported.module.walk() if keys else ():
        if isinstance(op, graph.WeightOp):
            op.set(pinned=op.key.data in keys)


def _replace(value: BlockArgument, key: str) -> graph.WeightOp | None:
    block, op = value.block, None
    if value.first_use is not None:
        assert block.first_op is not None
        block.insert_op_before(op := graph.WeightOp.make((), [value.type], key=key), block.first_op)
        value.replace_all_uses_with(op.result)
    block.erase_arg(value)
    return op


def _external(arguments: Sequence[TensorSpec], external: External) -> set[int]:
    found = set[int]()
    for given in external:
        own = {
            n
            for n, spec in enumerate(arguments)
            if (
                n == given if isinstance(given, int) else patterns.matches(given, dotted(spec.name))
            )
        }
        if not own:
            known = listed([dotted(spec.name) for spec in arguments])
            raise InvalidInputError(f"parameters: {given!r} matches no argument; they are {known}")
        found |= own
    for spec in (arguments[n] for n in sorted(found)):
        if spec.dtype not in ("bfloat16", "float32") or 0 in spec.shape:
            raise UnsupportedError(
                f"parameters: {spec.name} is {spec.type}, "
                "but only bfloat16 and float32 arrays with elements can be external"
            )
    return found


def positions(
    weights: Weights | None, external: External, arguments: Sequence[TensorSpec]
) -> set[int]:
    """Of the arguments that `bind` would take."""
    finder = Finder([spec.name for spec in arguments])
    keys = weights or ()
    bound = {n for key in keys for n in ([key] if isinstance(key, int) else finder.positions(key))}
    return bound | _external(arguments, external)


def _frozen(array: Array) -> bytes:
    """The array's bytes, copied only if the caller could still change them."""
    if array.flags.writeable or not array.flags.c_contiguous:
        return array.tobytes()
    return array.reshape(-1).view(np.uint8).data  # type: ignore[return-value]


def _match(arguments: Sequence[TensorSpec], weights: Weights, later: set[int]) -> dict[int, Array]:
    finder = Finder([spec.name for spec in arguments])
    keys: dict[int, str | int] = {}
    unused = []
    for key in weights:
        if isinstance(key, int):
            named = [key] if 0 <= key < len(arguments) else []
        else:
            named = finder.positions(key)
        found = [position for position in named if arguments[position].dtype != "token"]
        if not found:
            unused.append(key)
        elif len(found) > 1:
            names = listed([arguments[position].name for position in found])
            raise InvalidInputError(f"the weight {key} could be any of: {names}")
        elif (other := keys.setdefault(found[0], key)) != key:
            name = arguments[found[0]].name
            raise InvalidInputError(f"the weights {other} and {key} both name the argument {name}")
    if weights and not keys:
        raise InvalidInputError(
            f"no weight ({listed(unused)}) is named after an argument "
            f"({listed([spec.name for spec in arguments])}); "
            "JAX's as_text() keeps the names only with debug_info=True"
        )
    if not weights:
        warnings.warn("weights had no effect: there are no arrays in it", stacklevel=2)
    if unused:
        warnings.warn(f"no argument takes these weights: {listed(unused)}", stacklevel=2)
    now = ((n, key) for n, key in keys.items() if n not in later)
    return {n: _converted(key, arguments[n], weights[key]) for n, key in now}


def _converted(key: str | int, spec: TensorSpec, given: object) -> Array:
    """Checkpoints come in any type of float."""
    array = specs.as_array(f"the weight {key}", given)
    if array.shape == spec.shape and "float" in array.dtype.name and "float" in spec.dtype:
        return array.astype(specs.host_type(spec.dtype), copy=False)
    try:
        return specs.accept([spec], [array])[0]
    except InvalidInputError as error:
        cause = str(error).removeprefix(f"argument 0 ({spec.name})")
        raise InvalidInputError(f"the weight {key}{cause}") from None
