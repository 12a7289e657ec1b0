"""Gives a module one entry function, `main`, with static shapes and the caller's arguments."""

import re
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from jaxlib.mlir import ir

from ttc.compiler.frontend import locations, mlir, reader
from ttc.runtime.errors import InvalidInputError

InputShapes = Sequence[Sequence[int] | None] | Mapping[int | str, Sequence[int] | int]
"""A shape for each argument or for each dynamic one, or shapes by position or name."""

_UNQUANTIZE = "func.func(stablehlo-legalize-quantized-op-to-qdq,stablehlo-legalize-quant-to-math)"


def prepare(
    given: reader.Input, entry: str | None, shapes: InputShapes | None
) -> tuple[Any, list[str]]:
    """The module to translate, and the names of its arguments."""
    module, origin = reader.parse(given), given.origin
    _make_main(module, entry, origin)
    _match_caller(mlir.functions(module)["main"], given)
    names, declared = names_of(mlir.functions(module)["main"]), list(type_of(module).inputs)
    static = _static_types(names, declared, shapes or {}, origin)
    if shapes and static == declared:
        warnings.warn(
            "--input-shape (input_shapes in Python) had no effect: no argument has a dynamic shape",
            stacklevel=2,
        )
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
    entry = entry.removeprefix("@")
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


def _static_types(
    names: list[str], declared: list[Any], shapes: InputShapes, origin: str
) -> list[Any]:
    dynamic = [position for position, old in enumerate(declared) if not _is_static(old)]
    if not isinstance(shapes, Mapping):
        if len(shapes) not in (len(dynamic), len(names)):
            raise InvalidInputError(
                f"{origin}: {len(shapes)} input shapes were given for {len(names)} arguments, "
                f"of which {len(dynamic)} are dynamic"
            )
        positions = dynamic if len(shapes) == len(dynamic) else range(len(names))
        shapes = {n: shape for n, shape in zip(positions, shapes, strict=True) if shape is not None}
    static = list(declared)
    for key, shape in shapes.items():
        position = names.index(key) if key in names else key
        if not isinstance(position, int) or not 0 <= position < len(names):
            raise InvalidInputError(f"{origin}: there is no argument {key}: {', '.join(names)}")
        shape = [shape] if isinstance(shape, int) else shape
        if not _fits(shape, old := declared[position]):
            raise InvalidInputError(f"{origin}: {names[position]} is {old}, not {list(shape)}")
        static[position] = ir.RankedTensorType.get(
            list(shape), old.element_type, loc=ir.Location.unknown()
        )
    if missing := [f"{names[n]} is {declared[n]}" for n in dynamic if not _is_static(static[n])]:
        raise InvalidInputError(
            f"{origin}: {', '.join(missing)}: give the sizes of dynamic dimensions with "
            "--input-shape (input_shapes in Python)"
        )
    return static


def _fits(shape: Sequence[int], declared: Any) -> bool:
    if not isinstance(declared, ir.ShapedType) or not all(0 <= size < 2**31 for size in shape):
        return False
    if not declared.has_rank:
        return True
    pairs = zip(declared.shape, shape, strict=False)
    return bool(declared.rank == len(shape)) and all(old < 0 or old == new for old, new in pairs)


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
