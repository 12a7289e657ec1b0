"""Gives a module one entry function, `main`, with static shapes and the caller's arguments."""

import re
from typing import Any

from jaxlib.mlir import ir

from ttc.compiler import input_shapes
from ttc.compiler.frontend import locations, mlir, reader
from ttc.compiler.input_shapes import UNNAMED, Declared, InputShapes
from ttc.runtime.errors import InvalidInputError

_UNQUANTIZE = "func.func(stablehlo-legalize-quantized-op-to-qdq,stablehlo-legalize-quant-to-math)"


def prepare(
    given: reader.Input, entry: str | None, shapes: InputShapes | None
) -> tuple[Any, list[str]]:
    """The module to translate, and the names of its arguments."""
    module, origin = reader.parse(given), given.origin
    _make_main(module, entry, origin)
    _match_caller(mlir.functions(module)["main"], given)
    names, declared = names_of(mlir.functions(module)["main"]), list(type_of(module).inputs)
    static = _static_types(names, declared, shapes, origin)
    try:
        if static != declared or not all(map(_is_static, type_of(module).results)):
            module = _refined(module, static, origin)
        if any(map(mlir.is_quantized, mlir.functions(module).values())):
            mlir.run_passes(module, _UNQUANTIZE)
    except ir.MLIRError as error:
        raise InvalidInputError(mlir.explain(error, origin)) from None
    return module, names


def names_of(function: Any) -> list[str]:
    arguments = enumerate(_block(function).arguments)
    return [locations.name_of(arg.location) or f"arg{position}" for position, arg in arguments]


def type_of(module: Any) -> Any:
    return mlir.functions(module)["main"].attributes["function_type"].value


def _block(function: Any) -> Any:
    return function.regions[0].blocks[0]


def _make_main(module: Any, entry: str | None, origin: str) -> None:
    functions = mlir.functions(module)
    if not functions:
        raise InvalidInputError(f"{origin}: there is no function to compile")
    public = [
        name
        for name, op in functions.items()
        if "sym_visibility" not in op.attributes
        or op.attributes["sym_visibility"].value == "public"
    ]
    choices = ", ".join(public or functions)
    if entry is None:
        if "main" not in functions and len(public or functions) > 1:
            raise InvalidInputError(f"{origin}: choose a function with --entry: {choices}")
        entry = "main" if "main" in functions else choices
    entry = str(entry).removeprefix("@")
    if entry not in functions:
        raise InvalidInputError(f"{origin}: there is no function {entry}; there are: {choices}")
    if entry == "main":
        return
    spare = "main_" + max(functions, key=len)
    for old, new in (("main", spare), (entry, "main")):
        if old in functions:
            for function in functions.values():
                ir.SymbolTable.replace_all_symbol_uses(old, new, function)
            ir.SymbolTable.set_symbol_name(functions[old], new)
    functions[entry].attributes["sym_visibility"] = ir.StringAttr.get("public")


def _match_caller(main: Any, given: reader.Input) -> None:
    """Fix the platform of an export for several, and put back the arguments that JAX dropped."""
    block = _block(main)
    old = list(block.arguments)
    empty = ir.DictAttr.get({})
    notes = mlir.notes(main, "arg_attrs", len(old))
    chooses = int(bool(old) and '"_platform_index"' in str(notes[0]))
    new = list(zip(old, notes, strict=True))[chooses:]
    if len(new) == given.dropped.count(None):
        kept = iter(new)
        new = [next(kept) if text is None else (text, empty) for text in given.dropped]
    if not chooses and len(new) == len(old):
        return
    if chooses:
        with ir.InsertionPoint.at_block_begin(block), main.location:
            value = ir.Attribute.parse(f"dense<{given.platform}> : {old[0].type}")
            platform = ir.Operation.create(
                "stablehlo.constant", [old[0].type], [], {"value": value}
            )
        old[0].replace_all_uses_with(platform.result)
    for arg, _ in new:
        if isinstance(arg, ir.Value):
            arg.replace_all_uses_with(block.add_argument(arg.type, arg.location))
        else:
            block.add_argument(ir.Type.parse(arg), main.location)
    for _ in old:
        block.erase_argument(0)
    results = main.attributes["function_type"].value.results
    function_type = ir.FunctionType.get([arg.type for arg in block.arguments], results)
    main.attributes["function_type"] = ir.TypeAttr.get(function_type)
    main.attributes["arg_attrs"] = ir.ArrayAttr.get([note for _, note in new])


def _is_static(mlir_type: Any) -> bool:
    return not isinstance(mlir_type, ir.ShapedType) or bool(mlir_type.has_static_shape)


def _declared(mlir_type: Any) -> Declared:
    if not isinstance(mlir_type, ir.ShapedType):
        return ()
    return tuple(UNNAMED if n < 0 else n for n in mlir_type.shape) if mlir_type.has_rank else None


def _static_types(
    names: list[str], declared: list[Any], given: InputShapes | None, origin: str
) -> list[Any]:
    try:
        shapes = input_shapes.applied(names, list(map(_declared, declared)), given)
        pairs = zip(declared, input_shapes.static(names, shapes), strict=True)
    except InvalidInputError as error:
        raise InvalidInputError(f"{origin}: {error}") from None
    nowhere = ir.Location.unknown()
    return [
        old if _is_static(old) else ir.RankedTensorType.get([*new], old.element_type, loc=nowhere)
        for old, new in pairs
    ]


def _refined(module: Any, static: list[Any], origin: str) -> Any:
    if static:
        mlir.run_passes(
            module, f"stablehlo-refine-arguments{{types='{','.join(map(str, static))}'}}"
        )
    try:
        return mlir.refined(module)
    except (RuntimeError, ValueError) as error:
        found = re.search("error: (.*)", str(error))
        why = found[1] if found else str(error).splitlines()[0]
        raise InvalidInputError(f"{origin}: the input shapes do not fit: {why}") from None
