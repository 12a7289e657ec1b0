"""One small module for each StableHLO op, in any element type.

A signature lists shapes. Without an element type they have the example's own, and `r` stands for
its real part's type. In attributes, `$S` is a scalar tensor of the example's type.
"""

import re

import numpy as np
from frontend.reference import sample
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo

from ttc.compiler.frontend import mlir
from ttc.compiler.frontend.dtypes import BY_MLIR


def region(op, attributes="", result="$S"):
    return (
        f'{{ ^bb0(%a: $S, %b: $S): %c = "stablehlo.{op}"(%a, %b) {{{attributes}}} '
        f": ($S, $S) -> {result} stablehlo.return %c : {result} }}"
    )


def array(**lists):
    return ", ".join(f"{key} = array<i64: {str(list(v))[1:-1]}>" for key, v in lists.items())


def comparison(direction):
    return f"comparison_direction = #stablehlo<comparison_direction {direction}>"


UNARY = """cbrt ceil cosine count_leading_zeros exponential exponential_minus_one floor log
    log_plus_one logistic negate not optimization_barrier popcnt round_nearest_afz
    round_nearest_even exp2 log2 rsqrt sign sine sqrt tan tanh"""
BINARY = """add and atan2 divide maximum minimum multiply or power remainder shift_left
    shift_right_arithmetic shift_right_logical subtract xor"""
CHLO = "acos acosh asin asinh atan atanh bessel_i1e cosh digamma erf erf_inv erfc lgamma sinh"
ADD, MAX = region("add"), region("maximum")
ORDER = region("compare", comparison("GE"), "tensor<i1>")
GROUPS = "replica_groups = dense<0> : tensor<1x1xi64>"
WINDOW = array(window_dimensions=[3, 2], window_strides=[2, 1])
NORM = "{epsilon = 0.1 : f32, feature_index = 1}"

ELEMENTWISE = {
    **dict.fromkeys(UNARY.split(), ("5x37 -> 5x37", "")),
    **dict.fromkeys(BINARY.split(), ("5x37 5x37 -> 5x37", "")),
    **dict.fromkeys(("abs", "real", "imag"), ("5x37 -> 5x37xr", "")),
    **dict.fromkeys((f"chlo.{name}" for name in CHLO.split()), ("5x37 -> 5x37", "")),
    "clamp": ("_ 5x37 5x37 -> 5x37", ""),
    "compare": ("5x37 5x37 -> 5x37xi1", f"{{{comparison('LE')}}}"),
    "complex": ("5x37xr 5x37xr -> 5x37", ""),
    "convert": ("5x37xf32 -> 5x37", ""),
    "fma": ("5x37 5x37 5x37 -> 5x37", ""),
    "is_finite": ("5x37 -> 5x37xi1", ""),
    "reduce_precision": ("5x37 -> 5x37", "{exponent_bits = 3 : i32, mantissa_bits = 2 : i32}"),
    "select": ("5x37xi1 5x37 5x37 -> 5x37", ""),
}
EXAMPLES = ELEMENTWISE | {
    "all_gather": ("5x7 -> 5x7", f"{{all_gather_dim = 0, {GROUPS}}}"),
    "all_reduce": ("5x7 -> 5x7", f"({ADD}) {{{GROUPS}}}"),
    "all_to_all": (
        "5x7 -> 5x7",
        f"{{split_dimension = 0, concat_dimension = 1, split_count = 1, {GROUPS}}}",
    ),
    "batch_norm_grad": ("9x5x3 5 5 +5 9x5x3 -> 9x5x3 5 5", NORM),
    "batch_norm_inference": ("9x5x3 5 5 5 +5 -> 9x5x3", NORM),
    "batch_norm_training": ("9x5x3 5 5 -> 9x5x3 5 5", NORM),
    "bitcast_convert": ("5x37 -> 5x37xb", ""),
    "broadcast_in_dim": ("5x1 -> 3x5x37", f"{{{array(broadcast_dimensions=[1, 2])}}}"),
    "cholesky": ("+2x5x5 -> 2x5x5", "{lower = true}"),
    "collective_permute": ("5x7 -> 5x7", "{source_target_pairs = dense<0> : tensor<1x2xi64>}"),
    "concatenate": ("5x37 5x1 5x0 5x3 -> 5x41", "{dimension = 1}"),
    "convolution": (
        "2x9x3 3x3x4 -> 2x7x4",
        "{dimension_numbers = #stablehlo.conv<[b, 0, f]x[0, i, o]->[b, 0, f]>, "
        "feature_group_count = 1, batch_group_count = 1}",
    ),
    "dot_general": (
        "2x5x9 2x9x3 -> 2x5x3",
        "{dot_dimension_numbers = #stablehlo.dot<lhs_batching_dimensions = [0], "
        "rhs_batching_dimensions = [0], lhs_contracting_dimensions = [2], "
        "rhs_contracting_dimensions = [1]>}",
    ),
    "dynamic_slice": ("50x37 i32 i32 -> 3x4", f"{{{array(slice_sizes=[3, 4])}}}"),
    "dynamic_update_slice": ("50x37 3x4 i32 i32 -> 50x37", ""),
    "fft": ("3x12 -> 3x12", f"{{fft_type = #stablehlo<fft_type FFT>, {array(fft_length=[12])}}}"),
    "gather": (
        "50x37 9xi32 -> 9x37",
        "{dimension_numbers = #stablehlo.gather<offset_dims = [1], collapsed_slice_dims = [0], "
        f"start_index_map = [0], index_vector_dim = 1>, {array(slice_sizes=[1, 37])}}}",
    ),
    "iota": ("-> 5x7", "{iota_dimension = 1}"),
    "map": ("5x7 5x7 -> 5x7", f"({MAX}) {{{array(dimensions=[0, 1])}}}"),
    "pad": (
        "5x7 _ -> 8x8",
        f"{{{array(edge_padding_low=[-2, 3], edge_padding_high=[1, -2])}, "
        f"{array(interior_padding=[1, 0])}}}",
    ),
    "reduce": ("5x7 _ -> 5", f"({MAX}) {{{array(dimensions=[1])}}}"),
    "reduce_scatter": ("5x7 -> 5x7", f"({ADD}) {{scatter_dimension = 0, {GROUPS}}}"),
    "reduce_window": ("9x7 _ -> 4x6", f"({MAX}) {{{WINDOW}}}"),
    "reshape": ("6x35 -> 10x21", ""),
    "reverse": ("5x37 -> 5x37", f"{{{array(dimensions=[0, 1])}}}"),
    "rng_bit_generator": (
        "2xui64 -> 2xui64 5x7",
        "{rng_algorithm = #stablehlo<rng_algorithm THREE_FRY>}",
    ),
    "scatter": (
        "500x7 9xi32 9x7 -> 500x7",
        f"({ADD}) {{scatter_dimension_numbers = #stablehlo.scatter<update_window_dims = [1], "
        "inserted_window_dims = [0], scatter_dims_to_operand_dims = [0], index_vector_dim = 1>}",
    ),
    "select_and_scatter": ("9x7 4x6 _ -> 9x7", f"({ORDER}, {ADD}) {{{WINDOW}}}"),
    "slice": (
        "9x37 -> 3x34",
        f"{{{array(start_indices=[1, 3], limit_indices=[9, 37], strides=[3, 1])}}}",
    ),
    "sort": ("3x11 -> 3x11", f"({region('compare', comparison('LT'), 'tensor<i1>')})"),
    "transpose": ("3x5x37 -> 37x3x5", f"{{{array(permutation=[2, 0, 1])}}}"),
    "triangular_solve": (
        "+5x5 5x3 -> 5x3",
        "{left_side = true, lower = false, unit_diagonal = false, "
        "transpose_a = #stablehlo<transpose ADJOINT>}",
    ),
    "chlo.top_k": ("3x37 -> 3x4 3x4xi32", "{k = 4}"),
}
OP_NAMES = {getattr(op, "OPERATION_NAME", None) for op in vars(stablehlo).values()} - {None}
# Later releases of StableHLO have more ops.
EXAMPLES = {
    name: example
    for name, example in EXAMPLES.items()
    if "." in name or f"stablehlo.{name}" in OP_NAMES
}


def parse(word, element):
    """The shape and element type that a word of a signature stands for."""
    sizes = [int(size) for size in re.findall(r"(?:^\+?|x)(\d+)", word)]
    named = re.search(r"[a-wyz]\w*$", word)
    real = element.removeprefix("complex<").removesuffix(">")
    special = {"r": real, "b": f"ui{BY_MLIR[real].bits}"}
    return sizes, special.get(named[0], named[0]) if named else element


def tensor(sizes, element):
    return f"tensor<{''.join(f'{size}x' for size in sizes)}{element}>"


def module(name, element, signature=None, attributes=None):
    """The example's text, or None if the op is not defined on the type."""
    if signature is None:
        signature, attributes = EXAMPLES[name]
    if name == "bitcast_convert" and "complex" in element:
        return None
    inputs, outputs = (
        [tensor(*parse(word, element)) for word in side.split()] for side in signature.split("->")
    )
    args, results = [f"%x{n}" for n in range(len(inputs))], ", ".join(outputs)
    text = f"""func.func @main({", ".join(map("{}: {}".format, args, inputs))}) -> ({results}) {{
      %y:{len(outputs)} = "{name if "." in name else "stablehlo." + name}"({", ".join(args)})
        {(attributes or "").replace("$S", tensor([], element))}
        : ({", ".join(inputs)}) -> ({results})
      return {", ".join(f"%y#{n}" for n in range(len(outputs)))} : {results}
    }}"""
    try:
        ir.Module.parse(text, mlir.new_context())
    except ir.MLIRError:
        return None
    return text


def inputs(name, element, signature=None):
    """A `+` in the signature asks for positive numbers, or a positive definite matrix."""
    rng, arrays = np.random.default_rng(0), []
    for word in (signature or EXAMPLES[name][0]).split("->")[0].split():
        shape, own = parse(word, element)
        dtype = BY_MLIR[own].numpy
        x = sample(rng, shape, dtype, extremes=name in ELEMENTWISE and "chlo" not in name)
        if word[0] == "+":
            x = abs(x) if len(shape) == 1 else x @ x.conj().swapaxes(-1, -2) + 9 * np.eye(shape[-1])
        if name == "power" and x.dtype.kind in "iu":
            x = np.minimum(x, 63)  # XLA reads six bits of an exponent.
        arrays.append(x.astype(dtype))
    return arrays
