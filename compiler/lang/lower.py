"""From a Python function and its arguments to the text of a `program.kernels` op."""

import ast
import math
from collections.abc import Callable, Iterator, Mapping
from contextvars import copy_context
from dataclasses import dataclass
from functools import partial
from string import digits
from typing import Any

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block as Body
from xdsl.ir import Region as Bodies

from ttc.compiler.codegen.lower_blocks import LowerBlocksPass
from ttc.compiler.codegen.lower_channels import LowerChannelsPass
from ttc.compiler.lang.blocks import Block
from ttc.compiler.lang.buffers import DECLARED, Declared, Region, Send, Tensor, Write
from ttc.compiler.lang.check import Check
from ttc.compiler.lang.compute import Compute
from ttc.compiler.lang.dataflow import Dataflow
from ttc.compiler.lang.held import Copy, Elements
from ttc.compiler.lang.interpreter import Function
from ttc.compiler.lang.kernels import Buffers, KernelWriter, identifier
from ttc.compiler.lang.plan import Plan, resolve_types
from ttc.compiler.lang.printing import Show
from ttc.compiler.lang.statements import RECORDING, ROLES, Print, Recording, Statement, walk
from ttc.dialects import graph, program
from ttc.dialects.layout import TILED
from ttc.hardware.formats import TILE

Plans = Mapping[str, Plan]


@dataclass(frozen=True)
class Lowered:
    """The launch takes `updated`, then `read`, and gives `updated`, then `replaced`."""

    text: str
    updated: tuple[str, ...]
    read: tuple[str, ...]
    replaced: tuple[str, ...]
    """The tensors that are written whole and never read."""


def padded_shape(tensor: Tensor) -> tuple[int, ...]:
    *batch, rows, columns = tensor.tiles
    return *batch, rows * TILE, columns * TILE


def addresses(function: Function) -> set[str]:
    """The names that a `Buffer` is given as `src` or `dst`."""
    return {
        node.value.id
        for node in ast.walk(function.node)
        if isinstance(node, ast.keyword) and node.arg in ("src", "dst")
        if isinstance(node.value, ast.Name)
    }


def record(function: Function, recording: Recording, arguments: Mapping[str, Any]) -> Plans:
    """`arguments` has a `Tensor` for each tensor, and constants otherwise."""

    def run() -> None:
        RECORDING.set(recording)
        DECLARED.set(Declared())
        function.run(dict(arguments))
        for role in ROLES:
            if (own := recording.functions.get(role)) is None:
                continue
            if not isinstance(own, Function) or own.signature.parameters:
                raise getattr(own, "place", function.place).error(
                    f"@{recording.decorators[role]} takes a def inside the kernel, "
                    "without parameters"
                )
            recording.role = role
            with recording.inside(recording.kernels.setdefault(role, [])):
                own()
        resolve_types(recording, DECLARED.get())

    copy_context().run(run)
    return {role: Plan(recording.kernels[role]) for role in ROLES if role in recording.kernels}


def statements(plans: Plans) -> Iterator[Statement]:
    return (statement for plan in plans.values() for statement in walk(plan.body))


def lower(function: Function, grid: tuple[int, int], arguments: Mapping[str, Any]) -> Lowered:
    plans = record(function, Recording(grid, function.place), arguments)
    check = Check(grid, plans)
    check.run()
    sends = [s for s in statements(plans) if isinstance(s, Send)]
    return emit(function, grid, arguments, check, partial(Dataflow, sends=sends))


def _moves(plans: Plans) -> Iterator[tuple[Tensor, bool]]:
    """Each tensor that is moved, and whether it is written."""
    for statement in statements(plans):
        match statement:
            case Write(region=region):
                yield region.tensor, True
            case Block(op="tiles"):
                yield statement.data.tensor, False
            case Copy(other=Region(tensor=tensor) | Elements(tensor=tensor)):
                yield tensor, not statement.fills


def emit(
    function: Function,
    grid: tuple[int, int],
    arguments: Mapping[str, Any],
    check: Check,
    dataflow: Callable[..., Dataflow],
    semaphores: int = 0,
    **properties: Any,
) -> Lowered:
    """`check` has run. `dataflow` writes the reader and the writer."""
    plans, moves = check.plans, set(_moves(check.plans))
    written, read = ({tensor for tensor, writes in moves if writes == w} for w in (True, False))
    given = [value for value in arguments.values() if isinstance(value, Tensor)]
    if not written and any(isinstance(s, Print | Show) for s in statements(plans)):
        written = set(given[:1])  # A launch without a result would be dropped.
    if not written:
        raise function.place.error(f"{function.node.name} writes to no tensor")
    whole = {t for t in written - read if len(check.written[t]) == math.prod(t.tiles)}
    groups = [
        [t for t in given if t in group] for group in (written - whole, read - written, whole)
    ]
    order = [tensor for group in groups for tensor in group]
    types = [graph.tensor_type(padded_shape(t), str(t.storage), TILED) for t in order]
    body = Body(arg_types=types)
    tensors = dict(zip(order, body.args, strict=True))
    for tensor, value in tensors.items():
        value.name_hint = f"{identifier(tensor.name).lstrip(digits)}_tensor"
    buffers, kernels = Buffers(body, plans), []
    for role, plan in plans.items():
        kernel: KernelWriter
        if role == "compute":
            kernel = Compute(plan, buffers, grid, any(t.storage != "bf16" for t in written))
        else:
            kernel = dataflow(plan, buffers, grid, tensors)
        kernel.write(role, check.cores)
        kernels.append(kernel.code.finish(role))
    body.add_ops(kernel for kernel in kernels if not kernel.body.block.is_empty)
    definition = program.KernelsOp.make(
        regions=[Bodies(body)],
        sym_name=identifier(function.node.name) or "kernel",
        grid=grid,
        sources=[f"{function.node.name} at {function.place}"],
        semaphores=0,
        checked=True,
        **properties,
    )
    # The text is saved with a model's source, so it keeps to the kernel API, which does not change.
    module = ModuleOp([definition])
    for step in (LowerBlocksPass(), LowerChannelsPass()):
        step.apply(Context(), module)
    definition.set(semaphores=max(semaphores, definition.semaphores.data))
    updated, inputs, replaced = (tuple(tensor.name for tensor in group) for group in groups)
    return Lowered(str(module), updated, inputs, replaced)
