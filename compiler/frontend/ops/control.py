"""Calls, loops and branches, and ops that only pass values on."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from ttc.compiler.frontend import builder, values
from ttc.compiler.frontend.builder import Node
from ttc.compiler.frontend.dtypes import I32, TOKEN
from ttc.compiler.frontend.regions import Traced, emit_with_regions, scatter, trace
from ttc.compiler.frontend.rules import RULES, Function, Source, rule
from ttc.compiler.frontend.values import Value, nodes_of, regrouped
from ttc.dialects import elements, graph
from ttc.dialects.index import INT_MAX

_MOST_UNROLLED_TRIPS = 8
_MOST_UNROLLED_OPS = 1024
# Portable artifacts wrap CHLO's ops, with these attributes, in composites.
_WRAPPED: dict[str, set[str]] = {
    "chlo.erf": set(),
    "chlo.erfc": set(),
    "chlo.tan": set(),
    "chlo.top_k": {"k", "is_stable"},
}


@rule("func.call", elementwise=True, harmless="no_inline arg_attrs res_attrs")
def _call(op: Source, *args: Value) -> list[Value]:
    return op.interpreter.call(op["callee"].value, args)


@rule("composite", elementwise=True)
def _composite(op: Source, *args: Value) -> Value | Sequence[Value]:
    """The decomposition means the same, whatever the version and the attributes."""
    name, decomposition = op["name"].value, op["decomposition"].value
    given = op.get("composite_attributes", ())
    is_usual = {entry.name for entry in given} <= _WRAPPED.get(name, set())
    if op.number("version") <= 1 and name in _WRAPPED and is_usual:
        return RULES[name](replace(op, name=name), *args)
    return op.interpreter.call(decomposition, args)


@rule("tuple", "optimization_barrier", "async_done", elementwise=True)
@rule("mhlo.copy", elementwise=True, harmless="cross_program_prefetch_index")
def _pass_on(op: Source, *args: Value) -> Sequence[Value]:
    return args


@rule("get_tuple_element", elementwise=True)
def _get_tuple_element(op: Source, *leaves: Value) -> Sequence[Value]:
    members = op.mlir.operands[0].type
    start = sum(len(op.interpreter.types(members.get_type(n))) for n in range(op.number("index")))
    return leaves[start : start + len(op.types)]


@rule("create_token", "after_all")
def _token(op: Source, *_: Value) -> Value:
    return Value(TOKEN, ())


@rule("async_start")
@rule("mhlo.fusion", harmless="fusion_kind output_operand_aliases")
def _enclosed(op: Source, *args: Value) -> list[Value]:
    return op.function()(*args)


def _filled(nodes: Sequence[Node], like: Sequence[Value]) -> list[Value]:
    """The inverse of `_occupied`."""
    rest = iter(nodes)
    return regrouped((node if 0 in node.shape else next(rest) for node in nodes_of(like)), like)


def _occupied(xs: Sequence[Value]) -> list[Node]:
    """The tensors that have elements: regions pass no others."""
    return [node for node in nodes_of(xs) if 0 not in node.shape]


def _trips(initial: Sequence[Node], condition: Traced, body: Traced) -> int | None:
    """How often a loop runs, if it steps a counter from one constant to another."""
    [test] = condition.results
    if test.fn not in ("lt", "le", "gt", "ge") or any(map(graph.calls_host, condition.region.ops)):
        return None
    rising, (counter, bound) = test.fn[0] == "l", test.args
    if counter.splat is not None:
        rising, counter, bound = not rising, bound, counter
    if counter not in condition.arguments or counter.dtype not in elements.INTEGERS:
        return None
    position = condition.arguments.index(counter)
    stepped, start = body.results[position], initial[position].splat
    if stepped.fn not in ("add", "sub") or start is None or bound.splat is None:
        return None
    old, by = stepped.args
    if stepped.fn == "add" and old.splat is not None:
        old, by = by, old
    if old is not body.arguments[position] or by.splat is None:
        return None
    step = int(by.splat) * (1 if stepped.fn == "add" else -1)
    if not step or (step > 0) != rising:
        return None
    distance = int(bound.splat) - int(start)
    trips = max(0, distance // step + 1 if test.fn in ("le", "ge") else -(-distance // step))
    least, greatest = elements.limits(counter.dtype)
    return trips if least <= int(start) + trips * step <= greatest and trips <= INT_MAX else None


def _is_short(body: Traced, trips: int) -> bool:
    """Whether to unroll a loop: its trips then fuse, and what depends on the counter folds."""
    small = trips <= _MOST_UNROLLED_TRIPS and trips * len(body.nodes) <= _MOST_UNROLLED_OPS
    return small and body.is_elementwise


def loop(condition: Function, body: Function, initial: Sequence[Value]) -> list[Value]:
    nodes = _occupied(initial)
    test = trace(lambda state: nodes_of(condition(*_filled(state, initial))), nodes)
    step = trace(lambda state: _occupied(body(*_filled(state, initial))), nodes)
    trips = _trips(nodes, test, step)
    if trips is not None:
        test.region.drop_all_references()
    if trips is not None and (not trips or _is_short(step, trips)):
        for _ in range(trips):
            nodes = step.inline(nodes)
        step.region.drop_all_references()
        return _filled(nodes, initial)
    regions = [test, step] if trips is None else [step]
    results = emit_with_regions(graph.WhileOp, nodes, nodes, regions, trips=trips)
    return _filled(results, initial)


def repeat(count: int, body: Callable[..., Sequence[Value]], *initial: Value) -> list[Value]:
    """Replace the state `count` times by `body(step, *state)`, where `step` counts from 0."""
    return loop(
        lambda step, *_: [step < count],
        lambda step, *state: [step + 1, *body(step, *state)],
        [values.full((), 0, I32), *initial],
    )[1:]


@rule("chlo.scan", "mhlo.scan", harmless="is_associative scan_dim_size resultSegmentSizes")
def _scan(op: Source, *args: Value) -> list[Value]:
    """jaxlib's expansion ignores `is_reverse`."""
    dim, backwards = op.number("dimension"), op.number("is_reverse")
    count, carried = op.numbers("operandSegmentSizes")
    inputs, stacked = args[:count], len(op.types) - carried
    outputs = [values.full(shape, 0, dtype) for shape, dtype in op.types[:stacked]]
    size = (*inputs, *outputs)[0].shape[dim]

    def body(step: Value, *state: Value) -> list[Value]:
        at = builder.read((size - 1 - step if backwards else step).node, ()).clamp(0, size - 1)
        rows = (x.slice(dim, at, 1).reshape(values.without(x.shape, dim)) for x in inputs)
        results = op.function()(*rows, *state[stacked:])
        for n, (whole, row) in enumerate(zip(state[:stacked], results, strict=False)):
            place = builder.point(row.shape)
            place.insert(dim, at)
            pairs = zip(whole.parts, row.parts, strict=True)
            written = (scatter([x], [new], place)[0] for x, new in pairs)
            results[n] = Value(whole.dtype, tuple(written))
        return results

    state = [*outputs, *args[count:]]
    return repeat(size, body, *state) if size else state


@rule("while")
def _while(op: Source, *initial: Value) -> list[Value]:
    # JAX carries what a loop only reads. Capturing it instead saves copies and shows constants.
    block = op.mlir.regions[1].blocks[0]
    pairs = zip(block.arguments, block.operations[len(block.operations) - 1].operands, strict=True)
    changes = [old != new for old, new in pairs for _ in op.interpreter.types(old.type)]

    def whole(state: Sequence[Value]) -> list[Value]:
        rest = iter(state)
        return [next(rest) if changing else x for x, changing in zip(initial, changes, strict=True)]

    def carried(state: Sequence[Value]) -> list[Value]:
        return [x for x, changing in zip(state, changes, strict=True) if changing]

    return whole(
        loop(
            lambda *state: op.function(0)(*whole(state)),
            lambda *state: carried(op.function(1)(*whole(state))),
            carried(initial),
        )
    )


@rule("case", "if", elementwise=True)
def _case(op: Source, index: Value) -> list[Value]:
    branches = [op.function(position) for position in range(len(op.mlir.regions))]
    if op.name == "stablehlo.if":
        index, branches = index.to(I32), branches[::-1]
    if (known := index.node.splat) is not None:
        return branches[int(known) if 0 <= known < len(branches) else -1]()
    if index.shape:
        # In a reducer, each element takes its own branch.
        results = branches[-1]()
        for position, branch in enumerate(branches[:-1]):
            pairs = zip(branch(), results, strict=True)
            results = [values.where(index.eq(position), *pair) for pair in pairs]
        return results

    def traced(branch: Function) -> Traced:
        return trace(lambda _: _occupied(branch()))

    like = [values.full(shape, 0, dtype) for shape, dtype in op.types]
    regions = [traced(branch) for branch in branches]
    return _filled(emit_with_regions(graph.CaseOp, [index.node], _occupied(like), regions), like)
