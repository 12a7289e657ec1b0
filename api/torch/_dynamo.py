"""What only Dynamo knows: where a graph's arguments come from, and what it left out."""

import re
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import wraps
from types import CodeType
from typing import Any

import torch
from torch._dynamo import convert_frame
from torch._dynamo.exc import Unsupported, UserError
from torch._dynamo.symbolic_convert import InstructionTranslator
from torch._dynamo.utils import graph_break_reasons

from ttc.torch._running import State


@dataclass(frozen=True)
class Origins:
    states: Mapping[int, State]
    numbers: Sequence[int]
    """The arguments that are Python numbers, in tensors."""
    is_whole: bool

    @staticmethod
    def of(module: Any, examples: Sequence[Any]) -> "Origins":
        """Dynamo must be at work."""
        nodes = module.graph.find_nodes(op="placeholder")
        given = [node.meta.get("grapharg") for node in nodes]
        sources = [arg and arg.source for arg in given]
        states = {}
        for n, (source, example) in enumerate(zip(sources, examples, strict=True)):
            text, is_parameter = (
                source.name if source else "",
                isinstance(example, torch.nn.Parameter),
            )
            if torch.is_tensor(example) and (is_parameter or "._buffers[" in text):
                states[n] = State(_name(text), is_parameter)
        numbers = [
            n
            for n, (node, arg) in enumerate(zip(nodes, given, strict=True))
            if arg and arg.pass_arg_as_tensor and all(user.target == "item" for user in node.users)
        ]
        reason = getattr(module, "compile_subgraph_reason", None)
        is_piece = reason is not None and (
            reason.graph_break
            or "torch_dynamo_resume_in" in InstructionTranslator.current_tx().f_code.co_name
        )
        return Origins(states, numbers, not is_piece)


def _name(source: str) -> str:
    """`layers.0.weight`, of `L['self']._modules['layers']._modules['0']._parameters['weight']`."""
    parts = re.findall(r"\._(?:modules|parameters|buffers)\['([^']*)'\]", source)
    return ".".join(parts or re.findall(r"\w+", source)[1:])


def warn_of_cpu(cause: str) -> None:
    warnings.warn(
        f"{cause}: this part runs in Python on the CPU, outside ttc; "
        "torch.compile(fullgraph=True) makes that an error",
        stacklevel=2,
    )


def _report(code: CodeType, frames: Sequence[Any], reason: str) -> None:
    own = [frame for frame in frames if "-packages" not in frame.filename] or frames
    file, line = (
        (own[-1].filename, own[-1].lineno) if own else (code.co_filename, code.co_firstlineno)
    )
    warn_of_cpu(f"{file}:{line}: graph break ({reason.strip().splitlines()[0]})")


def watch(backend: Callable[..., Any]) -> None:
    """Warn of whatever Dynamo leaves to Python in a function that is compiled for `backend`.

    Dynamo has no hook for a frame that it gives up on, and never calls the backend for one.
    """
    compile_frame = convert_frame._compile

    @wraps(compile_frame)
    def watched(code: CodeType, *args: Any, **settings: Any) -> Any:
        compiler, is_strict = args[4:6]
        while inner := getattr(compiler, "_torchdynamo_orig_backend", None):
            compiler = inner
        if is_strict or getattr(compiler, "compiler_fn", compiler) is not backend:
            return compile_frame(code, *args, **settings)
        seen = len(graph_break_reasons)
        try:
            result = compile_frame(code, *args, **settings)
        except (Unsupported, UserError) as error:
            _report(code, getattr(error, "real_stack", None) or (), str(error))
            raise
        for each in graph_break_reasons[seen:]:
            _report(code, each.user_stack, each.reason)
        return result

    convert_frame._compile = watched
