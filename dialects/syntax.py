"""The syntax that ttc's ops and attributes share.

%r = dialect.op "head"(%a, %b) {size = 4, dims = [0, 1], unit = tile, flag} : type do { region }
#dialect.record<size = 4, dims = [0, 1], unit = tile>
"""

import dataclasses
import typing
from collections.abc import Callable, Hashable, Mapping, Sequence
from enum import StrEnum
from types import UnionType
from typing import Any, ClassVar, Self, TypeVar

from xdsl.dialects.builtin import ArrayAttr, IntAttr, StringAttr, SymbolRefAttr, UnitAttr
from xdsl.ir import Attribute, Block, Data, Region, SSAValue
from xdsl.irdl import IRDLOperation, irdl_attr_definition, traits_def
from xdsl.parser import AttrParser, Parser
from xdsl.printer import Printer
from xdsl.traits import Pure
from xdsl.transforms.dead_code_elimination import is_trivially_dead
from xdsl.utils.exceptions import VerifyException

from ttc.dialects.index import Access, Expr, Read, Var, of

Property = int | str | Access | Attribute | Sequence[int] | Sequence[str]
"""True is a flag, and a member of an enum becomes that enum's attribute."""
E = TypeVar("E", bound=StrEnum)
R = TypeVar("R")


def require(condition: object, message: str) -> None:
    if not condition:
        raise VerifyException(message)


def parse_expr(parser: AttrParser, parse_name: Callable[[], Expr]) -> Expr:
    """Parse what `Expr.format` prints. `parse_name` parses a variable or a `Read`."""

    def parse_factor() -> Expr:
        if parser.parse_optional_punctuation("("):
            value = parse_expr(parser, parse_name)
            parser.parse_punctuation(")")
            return value
        if (number := parser.parse_optional_integer(allow_boolean=False)) is not None:
            return Expr(number)
        if not parser.parse_optional_keyword("clamp"):
            return parse_name()
        value, low, high = parse_exprs(parser, parse_name)
        return value.clamp(low.constant, high.constant)

    def parse_product() -> Expr:
        value = parse_factor()
        while True:
            if parser.parse_optional_punctuation("*"):
                value *= parser.parse_integer()
            elif word := parser.parse_optional_keyword_in(("floordiv", "mod")):
                if (by := parser.parse_integer()) <= 0:
                    parser.raise_error("a divisor must be positive")
                value = value // by if word == "floordiv" else value % by
            else:
                return value

    value = parse_product()
    while sign := parser.parse_optional_punctuation("+") or parser.parse_optional_punctuation("-"):
        value += parse_product() * (1 if sign == "+" else -1)
    return value


def parse_exprs(parser: AttrParser, parse_name: Callable[[], Expr]) -> tuple[Expr, ...]:
    delimiter = parser.Delimiter.PAREN
    return tuple(
        parser.parse_comma_separated_list(delimiter, lambda: parse_expr(parser, parse_name))
    )


@irdl_attr_definition
class AccessAttr(Data[Access]):
    """`<(i: 4, j: 8) -> (j, op1[i]) if (i - 1)>`, where `op1` reads the op's operand 1."""

    name = "graph.access"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> Access:
        def parse_dim() -> Var:
            key = parser.parse_identifier()
            parser.parse_punctuation(":")
            return Var(key, parser.parse_integer())

        def parse_name() -> Expr:
            key = parser.parse_identifier()
            if key in domain:
                return of(domain[key])
            if not (key.startswith("op") and key[2:].isdigit()):
                parser.raise_error(f"{key} is not in the domain")
            index = parser.parse_comma_separated_list(
                parser.Delimiter.SQUARE, lambda: parse_expr(parser, parse_name)
            )
            return of(Read(int(key[2:]), tuple(index)))

        with parser.in_angle_brackets():
            dims = parser.parse_comma_separated_list(parser.Delimiter.PAREN, parse_dim)
            domain = {dim.key: dim for dim in dims}
            parser.parse_punctuation("->")
            index = parse_exprs(parser, parse_name)
            guard = parse_exprs(parser, parse_name) if parser.parse_optional_keyword("if") else ()
        return Access(tuple(dims), index, guard)

    def print_parameter(self, printer: Printer) -> None:
        def name(key: Hashable) -> str:
            return f"op{key}" if isinstance(key, int) else str(key)

        def listed(exprs: Sequence[Expr]) -> str:
            return f"({', '.join(expr.format(name) for expr in exprs)})"

        access = self.data
        domain = ", ".join(f"{dim.key}: {dim.extent}" for dim in access.domain)
        guard = f" if {listed(access.guard)}" if access.guard else ""
        printer.print_string(f"<({domain}) -> {listed(access.index)}{guard}>")


def _parse_member(parser: AttrParser, kind: type[StrEnum]) -> StrEnum:
    if (word := parser.parse_optional_keyword_in(list(kind))) is None:
        parser.raise_error(f"expected one of {', '.join(kind)}")
    return kind(word)


def _parse_value(parser: AttrParser, kind: Any) -> Any:
    if isinstance(kind, UnionType):
        return _parse_value(parser, typing.get_args(kind)[0])
    if typing.get_origin(kind) is tuple:
        item, *rest = typing.get_args(kind)
        square = parser.Delimiter.SQUARE
        items = parser.parse_comma_separated_list(square, lambda: _parse_value(parser, item))
        if rest != [...] and len(items) != 1 + len(rest):
            parser.raise_error(f"expected {1 + len(rest)} items")
        return tuple(items)
    if dataclasses.is_dataclass(kind):
        return _parse_record(parser, kind, getattr(kind, "__name__", ""))
    if issubclass(kind, StrEnum):
        return _parse_member(parser, kind)
    return parser.parse_integer(allow_boolean=False) if kind is int else parser.parse_identifier()


def _parse_record(parser: AttrParser, record: Any, name: str) -> Any:
    kinds = typing.get_type_hints(record)

    def parse_entry() -> tuple[str, Any]:
        key = parser.parse_keyword_in(kinds)
        parser.parse_punctuation("=")
        return key, _parse_value(parser, kinds[key])

    entries = dict(parser.parse_comma_separated_list(parser.Delimiter.ANGLE, parse_entry))
    for field in dataclasses.fields(record):
        if field.default is dataclasses.MISSING and field.name not in entries:
            parser.raise_error(f"{name} needs {field.name}")
    return record(**entries)


def _format_value(value: Any) -> str:
    if dataclasses.is_dataclass(value):
        entries = [
            f"{field.name} = {_format_value(item)}"
            for field in dataclasses.fields(value)
            if (item := getattr(value, field.name)) != field.default
        ]
        return f"<{', '.join(entries)}>"
    return f"[{', '.join(map(_format_value, value))}]" if isinstance(value, tuple) else str(value)


_ENUM_ATTRS: dict[type, "type[EnumAttr[Any]]"] = {}


class EnumAttr(Data[E]):
    """One of the members of `ENUM`. Among an op's properties it is just that word."""

    ENUM: ClassVar[type[StrEnum]]

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        _ENUM_ATTRS[cls.ENUM] = cls

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> E:
        with parser.in_angle_brackets():
            return typing.cast(E, _parse_member(parser, cls.ENUM))

    def print_parameter(self, printer: Printer) -> None:
        printer.print_string(f"<{self.data}>")


class RecordAttr(Data[R]):
    """The fields of the frozen dataclass `RECORD` that are not at their defaults."""

    RECORD: ClassVar[type[Any]]

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> R:
        return typing.cast(R, _parse_record(parser, cls.RECORD, f"#{cls.name}"))

    def print_parameter(self, printer: Printer) -> None:
        printer.print_string(_format_value(self.data))


def attribute(value: Property) -> Attribute:
    match value:
        case Attribute():
            return value
        case True:
            return UnitAttr()
        case int():
            return IntAttr(int(value))
        case StrEnum():
            return _ENUM_ATTRS[type(value)](value)
        case str():
            return StringAttr(value)
        case Access():
            return AccessAttr(value)
    return ArrayAttr([attribute(item) for item in value])


def _print_property(printer: Printer, value: Attribute) -> None:
    if isinstance(value, IntAttr | EnumAttr):
        printer.print_string(str(value.data))
    elif isinstance(value, ArrayAttr):
        with printer.in_square_brackets():
            printer.print_list(value.data, lambda item: _print_property(printer, item))
    else:
        printer.print_attribute(value)


def _parse_property(parser: Parser, kind: type[Attribute] | None = None) -> Attribute:
    if kind is not None and issubclass(kind, EnumAttr):
        return kind(_parse_member(parser, kind.ENUM))
    if (number := parser.parse_optional_integer(allow_boolean=False)) is not None:
        return IntAttr(number)
    if (text := parser.parse_optional_str_literal()) is not None:
        return StringAttr(text)
    square = parser.Delimiter.SQUARE
    items = parser.parse_optional_comma_separated_list(square, lambda: _parse_property(parser))
    return parser.parse_attribute() if items is None else ArrayAttr(items)


def parse_operand(parser: Parser) -> SSAValue:
    """An operand that is defined above, and so needs no type."""
    name = parser.parse_unresolved_operand()
    if name.index >= len(values := parser.ssa_values.get(name.operand_name, ())):
        parser.raise_error(f"%{name.operand_name} is not defined", name.span)
    return values[name.index]


def attributes(properties: Mapping[str, Property | None]) -> dict[str, Attribute]:
    return {k: attribute(v) for k, v in properties.items() if v is not None and v is not False}


class BaseOp(IRDLOperation):
    """The part of the syntax that follows the operands."""

    def set(self, **properties: Property | None) -> None:
        self.properties.update(attributes(properties))

    def print_rest(self, printer: Printer, *printed: str | None) -> None:
        def print_entry(key: str) -> None:
            printer.print_string(key)
            if not isinstance(self.properties[key], UnitAttr):
                printer.print_string(" = ")
                _print_property(printer, self.properties[key])

        if keys := sorted(key for key in self.properties if key not in printed):
            printer.print_string(" ")
            with printer.in_braces():
                printer.print_list(keys, print_entry)
        if self.results:
            printer.print_string(" : ")
            printer.print_list(self.result_types, printer.print_attribute)
        for region in self.regions:
            printer.print_string(" do ")
            printer.print_region(region)

    @classmethod
    def parse_value(cls, parser: Parser, key: str) -> Attribute:
        if key == "sym_name":
            return parser.parse_symbol_name()
        if (known := cls.get_irdl_definition().properties.get(key)) is None:
            parser.raise_error(f"{cls.name} has no property {key}")
        return _parse_property(parser, next(iter(known.constr.get_bases() or ()), None))

    @classmethod
    def parse_rest(
        cls, parser: Parser
    ) -> tuple[dict[str, Attribute], list[Attribute], list[Region]]:
        def parse_entry() -> tuple[str, Attribute]:
            key = parser.parse_identifier()
            is_flag = not parser.parse_optional_punctuation("=")
            return key, UnitAttr() if is_flag else cls.parse_value(parser, key)

        entries = parser.parse_optional_comma_separated_list(parser.Delimiter.BRACES, parse_entry)
        types: list[Attribute] = []
        if parser.parse_optional_punctuation(":"):
            types += parser.parse_comma_separated_list(parser.Delimiter.NONE, parser.parse_type)
        regions = []
        while parser.parse_optional_keyword("do"):
            regions.append(parser.parse_region())
        return dict(entries or []), types, regions


class Op(BaseOp):
    HEAD: ClassVar[str | None] = None
    """The property that is printed first, without its name."""

    @classmethod
    def make(
        cls,
        operands: Sequence[SSAValue] = (),
        types: Sequence[Attribute] = (),
        regions: Sequence[Region] = (),
        **properties: Property | None,
    ) -> Self:
        given = attributes(properties)
        return cls.create(operands=operands, result_types=types, regions=regions, properties=given)

    def print(self, printer: Printer) -> None:
        if self.HEAD:
            printer.print_string(" ")
            head = self.properties[self.HEAD]
            if self.HEAD == "sym_name" and isinstance(head, StringAttr):
                head = SymbolRefAttr(head)
            _print_property(printer, head)
        with printer.in_parens():
            printer.print_list(self.operands, printer.print_ssa_value)
        self.print_rest(printer, self.HEAD)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        head = {cls.HEAD: cls.parse_value(parser, cls.HEAD)} if cls.HEAD else {}
        paren = parser.Delimiter.PAREN
        operands = parser.parse_comma_separated_list(paren, lambda: parse_operand(parser))
        entries, types, regions = cls.parse_rest(parser)
        return cls.create(
            operands=operands, result_types=types, regions=regions, properties=head | entries
        )


class PureOp(Op):
    traits = traits_def(Pure())


def erase_unused(block: Block) -> None:
    """Erase the ops, at any depth, that have no effect and whose results nothing uses."""
    for op in reversed(block.ops):
        if op.results and not op.results[0].first_use and is_trivially_dead(op):
            block.erase_op(op)
            continue
        for region in op.regions:
            for inner in region.blocks:
                erase_unused(inner)
