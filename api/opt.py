"""`ttc opt`: xDSL's driver, with ttc's dialects and passes."""

from argparse import ArgumentParser
from collections.abc import Callable, Sequence
from dataclasses import fields, make_dataclass
from typing import TypeVar

from xdsl.context import Context
from xdsl.dialects import arith, builtin, func, scf
from xdsl.passes import ModulePass
from xdsl.utils.exceptions import DiagnosticException, ParseError
from xdsl.xdsl_opt_main import xDSLOptMain

from ttc.compiler.pipeline import ABSORBED, PASSES
from ttc.dialects import block, cb, dispatch, graph, layout, noc, pipeline, program, tile
from ttc.runtime.errors import InvalidInputError
from ttc.runtime.model import Options

T = TypeVar("T")


def _giving(value: T) -> Callable[[], T]:
    return lambda: value


def _in_a_row(name: str, kinds: Sequence[type[ModulePass]]) -> type[ModulePass]:
    """One pass that runs `kinds`, and takes their settings and a model's options."""

    def apply(self: ModulePass, ctx: Context, op: builtin.ModuleOp) -> None:
        for kind in kinds:
            kind(**{f.name: getattr(self, f.name) for f in fields(kind)}).apply(ctx, op)

    known = [*fields(Options), *(field for kind in kinds for field in fields(kind))]
    settings = {field.name: (field.name, field.type, field.default) for field in known}
    members = {"name": name, "apply": apply}
    return make_dataclass(
        name, settings.values(), bases=(ModulePass,), namespace=members, frozen=True
    )


class Driver(xDSLOptMain):
    def register_all_arguments(self, arg_parser: ArgumentParser) -> None:
        arg_parser.prog = "ttc opt"
        super().register_all_arguments(arg_parser)

    def register_all_dialects(self) -> None:
        own = [graph.Graph, layout.Layouts, dispatch.Dispatch, block.Blocks, program.Program]
        own += [pipeline.Pipeline, tile.dialect(), noc.dialect(), cb.dialect()]
        for dialect in (builtin.Builtin, func.Func, arith.Arith, scf.Scf, *own):
            self.ctx.register_dialect(dialect.name, _giving(dialect))

    def register_all_passes(self) -> None:
        for kind in PASSES:
            self.register_pass(kind.name, _giving(kind))
        for name, successors in ABSORBED.items():
            self.register_pass(name, _giving(_in_a_row(name, successors)))

    def apply_passes(self, prog: builtin.ModuleOp) -> bool:
        prog.verify()
        layout.verify_tensors(prog)
        return bool(super().apply_passes(prog))


def main(args: list[str]) -> None:
    try:
        Driver("Run passes on ttc's IR.", args).run()  # type: ignore[no-untyped-call]
    except (DiagnosticException, ParseError, ValueError) as error:
        raise InvalidInputError("\n".join([str(error), *getattr(error, "__notes__", ())])) from None
