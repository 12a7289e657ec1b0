"""Ops whose arguments are index expressions, and the kernel API's calls as such ops.

tile.copy_tile(%cb, %i * 4 + %j, 0)
tile.add_int_tile<"DataFormat::Int32">(0, 1, 0)
"""

from collections.abc import Hashable, Sequence
from typing import ClassVar, Self, cast

from xdsl.dialects.builtin import StringAttr, UnitAttr, i32, i64
from xdsl.ir import Attribute, Operation, Region, SSAValue
from xdsl.irdl import (
    irdl_op_definition,
    opt_prop_def,
    prop_def,
    traits_def,
    var_operand_def,
    var_result_def,
)
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import EffectInstance, MemoryEffect, MemoryEffectKind

from ttc.dialects.index import Access, Expr, Read, Var, of, var
from ttc.dialects.syntax import (
    AccessAttr,
    BaseOp,
    Property,
    attributes,
    parse_expr,
    parse_exprs,
    parse_operand,
    require,
)
from ttc.hardware.kernel_api import CALLS, FROM_PACK, Call

Arg = Expr | SSAValue | int


class ReadsOrActs(MemoryEffect):
    """An op with a result only reads. What one without does is not known."""

    @classmethod
    def get_effects(cls, op: Operation) -> set[EffectInstance] | None:
        return {EffectInstance(MemoryEffectKind.READ)} if op.results else None


class ExprOp(BaseOp):
    """In `args`, the key of each variable is one of the op's operands.

    `%x` is never negative. `%x[]` may be, and so may `%t[%i]`, an element of a tensor.
    """

    values = var_operand_def()
    exprs = prop_def(AccessAttr)
    template = opt_prop_def(StringAttr)
    outputs = var_result_def()
    traits = traits_def(ReadsOrActs())

    @classmethod
    def make(
        cls,
        args: Sequence[Arg] = (),
        types: Sequence[Attribute] = (),
        template: str = "",
        regions: Sequence[Region] = (),
        **properties: Property | None,
    ) -> Self:
        given = attributes({**properties, "template": template or None})
        op = cls.create(result_types=types, regions=regions, properties=given)
        op.args = args
        return op

    @property
    def args(self) -> tuple[Expr, ...]:
        def operand(key: Hashable) -> SSAValue:
            return operands[int(str(key)[1:])]

        # Every pass asks, so they are kept until a rewrite replaces an operand.
        operands, exprs = tuple(self.operands), self.exprs
        known = self.__dict__.get("_args")
        if known is None or known[0] != operands or known[1] is not exprs:
            args = tuple(expr.rekeyed(operand) if expr.terms else expr for expr in exprs.data.index)
            known = self.__dict__["_args"] = operands, exprs, args
        return cast(tuple[Expr, ...], known[2])

    @args.setter
    def args(self, args: Sequence[Arg]) -> None:
        names: dict[Hashable, str] = {}

        def name(key: Hashable) -> str:
            return names.setdefault(key, f"v{len(names)}")

        exprs = [as_expr(arg) for arg in args]
        index = tuple(expr.rekeyed(name) if expr.terms else expr for expr in exprs)
        domain = dict.fromkeys(a for expr in index for a in expr.atoms() if isinstance(a, Var))
        self.operands = [value for value in names if isinstance(value, SSAValue)]
        self.exprs = AccessAttr(Access(tuple(domain), index))
        self.__dict__["_args"] = tuple(self.operands), self.exprs, tuple(exprs)

    @property
    def template_text(self) -> str:
        return "" if self.template is None else self.template.data

    def print(self, printer: Printer) -> None:
        def print_arg(expr: Expr) -> None:
            # The printer alone knows the names of values, so they are printed between the pieces.
            for position, piece in enumerate(expr.format("\0{}\0".format).split("\0")):
                if position % 2:
                    printer.print_ssa_value(self.operands[int(piece[1:])])
                else:
                    printer.print_string(piece)

        if self.template is not None:
            with printer.in_angle_brackets():
                printer.print_attribute(self.template)
        with printer.in_parens():
            printer.print_list(self.exprs.data.index, print_arg)
        self.print_rest(printer, "exprs", "template")

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        def parse_name() -> Expr:
            value = parse_operand(parser)
            index = parser.parse_optional_comma_separated_list(
                parser.Delimiter.SQUARE, lambda: parse_expr(parser, parse_name)
            )
            return var(value) if index is None else of(Read(value, tuple(index)))

        template = ""
        if parser.parse_optional_punctuation("<"):
            template = parser.parse_str_literal()
            parser.parse_punctuation(">")
        args = parse_exprs(parser, parse_name)
        properties, types, regions = cls.parse_rest(parser)
        return cls.make(args, types, template, regions, **properties)


def signed(value: SSAValue) -> Expr:
    return of(Read(value, ()))


def as_expr(arg: Arg) -> Expr:
    if isinstance(arg, Expr):
        return arg
    return Expr(arg) if isinstance(arg, int) else var(arg)


def as_value(arg: Expr) -> SSAValue | None:
    """The value that `arg` is, if it is nothing more."""
    atom = arg.atom
    return atom.key if isinstance(atom, Var) and isinstance(atom.key, SSAValue) else None


class CallOp(ExprOp):
    CALL: ClassVar[Call]
    from_pack = opt_prop_def(UnitAttr)
    """The pack thread issues this SFPU call. On `tile_regs_wait`, such calls follow."""
    accumulates = opt_prop_def(UnitAttr)
    """The matrix unit adds this elementwise result to its slot, which its init must ask for."""

    def verify_(self) -> None:
        call, args = self.CALL, self.args
        fewest = len(call.params) - call.optional
        require(fewest <= len(args) <= len(call.params), f"{call.name} takes {fewest} arguments")
        for position, (kind, arg) in enumerate(zip(call.params, args, strict=False)):
            value = as_value(arg)
            is_buffer = value is not None and value.type.name == "cb.buffer"
            wanted = "a circular buffer" if kind == "cb" else "a number"
            require(is_buffer == (kind == "cb"), f"argument {position} must be {wanted}")
        may_be_late = call.name in FROM_PACK or call.name == "tile_regs_wait"
        require(may_be_late or not self.from_pack, f"the pack thread cannot issue {call.name}")
        require(list(self.result_types) == _result_types(call), f"{call.name} has another result")


def _result_types(call: Call) -> list[Attribute]:
    return [] if call.returns is None else [i64 if call.returns == "uint64_t" else i32]


_OPS: dict[str, type[CallOp]] = {}


def op_class(name: str) -> type[CallOp]:
    """Defined on first use: a compilation needs few of the API's calls."""
    if name not in _OPS:
        members = {
            "name": f"{CALLS[name].dialect}.{name}",
            "CALL": CALLS[name],
            "__annotations__": {"CALL": ClassVar},
        }
        _OPS[name] = irdl_op_definition(type(name, (CallOp,), members))
    return _OPS[name]


def op_classes(dialect: str) -> list[type[CallOp]]:
    return [op_class(c.name) for c in CALLS.values() if c.dialect == dialect and c.has_op]


def call(name: str, *args: Arg, template: str = "", from_pack: bool = False) -> CallOp:
    return op_class(name).make(args, _result_types(CALLS[name]), template, from_pack=from_pack)
