"""Compares a model's results with XLA's on the CPU, or onnxruntime's. No result comes from here."""

import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np

from ttc.options import values
from ttc.runtime import shards, specs
from ttc.runtime.errors import InvalidInputError, UnsupportedError
from ttc.runtime.layout import Array
from ttc.runtime.model import Mesh, Model
from ttc.sources import ONNX_ATTRIBUTE, is_from_onnx, require
from ttc.weights import with_weights

# A few units in the last place of the narrowest float that the module computes with.
_BY_TYPE = {r"f[468]E\w+": 0.25, "bf16": 3e-2, "f16": 1e-2, "f32": 1e-4}
_F64 = 1e-9
_BY_FIDELITY = {"lofi": 1e-1, "hifi2": 3e-2, "hifi3": 1e-2, "hifi4": 1e-2, None: 1e-2}
_BY_FORMAT = {"bfp8_b": 3e-2, "bfp4_b": 0.3}
_FAST_FUNCTIONS = 5e-2
_LEAST_MASK = 2**13  # Below the mildest in use, -10000, as bf16 rounds it.
XLA = "XLA on the CPU"


@dataclass(frozen=True)
class ResultCheck:
    """A float passes when |got - want| <= atol + rtol * |want|. All else must be equal."""

    wrong: int
    text: str
    reference: str = XLA


def check(
    model: Model,
    arrays: Sequence[Array],
    outputs: Sequence[Array],
    rtol: float | None = None,
    atol: float | None = None,
) -> list[ResultCheck]:
    every = with_weights(model, arrays)
    if found := _by_onnxruntime(model, every):
        name, (text, expected) = "onnxruntime", found
    else:
        reference = Reference(model)
        name, text, expected = XLA, reference.text, reference.run(every)
    has_sums = bool(
        re.search(r"stablehlo\.(dot|conv\w+ion|reduce|fft|while|scatter|tri|cho)", text)
    )
    rtol = _default_rtol(model, text) if rtol is None else rtol
    made = (_compare(*pair, rtol, atol, has_sums) for pair in zip(outputs, expected, strict=True))
    return [replace(each, reference=name) for each in made]


def _by_onnxruntime(model: Model, arrays: Sequence[Array]) -> tuple[str, list[Array]] | None:
    """The module's text and the results, if it came from an ONNX model that onnxruntime runs."""
    if not is_from_onnx(model):
        return None
    from ttc.compiler.frontend import mlir, reader

    with mlir.new_context():
        module = reader.parse(reader.fetch(model.source)).operation
        if ONNX_ATTRIBUTE not in module.attributes:
            return None
        data = np.asarray(memoryview(module.attributes[ONNX_ATTRIBUTE])).tobytes()
        text = module.get_asm(large_elements_limit=16)
    require("onnx", f"--check: {model.name} came from ONNX, so it", "onnxruntime")
    from ttc.onnx import reference

    try:
        return text, reference.run(data, arrays)
    except UnsupportedError as error:
        warnings.warn(
            f"onnxruntime cannot run {model.name}, so XLA runs ttc's StableHLO of it: {error}",
            stacklevel=3,
        )
        return None


def _default_rtol(model: Model, text: str) -> float:
    """What the numerical contract allows this module."""
    allowed = [_F64]
    allowed += [rtol for name, rtol in _BY_TYPE.items() if re.search(rf"[<x]{name}>", text)]
    options = model.options
    products = re.findall(r"stablehlo\.(?:dot|convolution).*", text)
    if options.precision != "highest" and any("HIGHEST" not in op for op in products):
        allowed += map(_BY_FIDELITY.__getitem__, values(options, "fidelity"))
    if products:
        allowed += (_BY_FORMAT.get(format, 0) for format in values(options, "weight_dtype"))
    allowed.append(_BY_FORMAT.get(options.activation_dtype or "", 0))
    if options.precision == "fast":
        allowed.append(_FAST_FUNCTIONS)
    return max(allowed)


def _without_mask(size: Array, error: Array) -> Array:
    """A value such as -1e9 in place of masked elements would excuse any error in the others."""
    is_mask = size == size.max(initial=_LEAST_MASK)
    return size[~is_mask] if is_mask.sum() > 1 and not error[is_mask].any() else size


def _compare(got: Array, want: Array, rtol: float, atol: float | None, sums: bool) -> ResultCheck:
    if got.shape != want.shape:
        return ResultCheck(1, f"its shape should be {list(want.shape)}")
    kind = specs.plain_type(want.dtype.name).kind
    if kind in "fc":
        wide = np.complex128 if kind == "c" else np.float64
        with np.errstate(all="ignore"):
            got, want = got.astype(wide), want.astype(wide)
            finite = np.isfinite(want)
            error = np.abs(got - want)
            size = _without_mask(np.abs(want[finite]), error[finite])
            if atol is None:
                # Where terms cancel, the error follows their size and not the result's.
                typical = 0.0 if not size.size else size.max() if sums else np.median(size)
                atol = max(rtol * float(typical), float(np.finfo(np.float32).tiny))
            same = (got == want) | (np.isnan(got) & np.isnan(want))
            bad = ~np.where(finite, error <= atol + rtol * np.abs(want), same)
            worst = error[finite].max(initial=0.0)
            rms = np.linalg.norm(error[finite]) / (np.linalg.norm(size) or 1.0)
        text = f"max error {worst:.2g}, relative RMS {rms:.2g} (rtol {rtol:.2g}, atol {atol:.2g})"
    else:
        bad, text = np.asarray(got != want), "compared exactly"
    wrong = int(np.count_nonzero(bad))
    if wrong:
        at = tuple(int(i) for i in np.unravel_index(np.argmax(bad), bad.shape))
        text += f"; {wrong} of {bad.size} differ, first at {list(at)}: {got[at]}, not {want[at]}"
    return ResultCheck(wrong, text)


def _load_partitioned(
    model: Model, mesh: Mesh
) -> tuple[str, Callable[[Sequence[Array]], list[Array]]]:
    """The module of a partition, on as many CPU devices as the model has chips."""
    from ttc.compiler import jax_internals
    from ttc.compiler.frontend import partitioner, reader

    devices = np.reshape(partitioner.cpu_client(model.chips).devices(), (mesh.replicas, -1))
    text, run = jax_internals.load_partitioned(reader.fetch(mesh.partitioned).data, devices)
    arguments = list(model.arguments)
    for weight in model.weights:
        arguments.insert(weight.position, weight.spec)

    def on_whole_arrays(arrays: Sequence[Array]) -> list[Array]:
        pairs = zip(arguments, arrays, strict=True)
        results = run([shards.split(s.sharding, array) for s, array in pairs if s.sharding])
        made = zip(model.results, results, strict=True)
        return [shards.join(s.sharding, s.shape, parts) for s, parts in made if s.sharding]

    return text, on_whole_arrays


class Reference:
    """A model's source, compiled by XLA for the CPU. It takes the weights as arguments."""

    def __init__(self, model: Model) -> None:
        import jax

        from ttc.compiler import jax_internals
        from ttc.compiler.frontend import reader

        self._name = model.name
        if any(spec.dtype == "token" for spec in model.arguments + model.results):
            raise UnsupportedError(f"--check cannot run {model.name}: it takes or gives a token")
        if "cpu" not in (jax.config.values["jax_platforms"] or "cpu"):
            jax.config.update("jax_platforms", "cpu")
        with self._in_xla():
            if model.mesh and not model.mesh.is_data_parallel:
                self.text, self._run = _load_partitioned(model, model.mesh)
            else:
                source = reader.fetch(model.source).data
                self.text, self._run = jax_internals.load_module(source, jax.devices("cpu")[0])

    def run(self, arrays: Sequence[Array]) -> list[Array]:
        with self._in_xla():
            return self._run(arrays)

    @contextmanager
    def _in_xla(self) -> Iterator[None]:
        import jax

        try:
            with jax.enable_x64(True):
                yield
        except jax.errors.JaxRuntimeError as error:
            raise UnsupportedError(f"--check: XLA cannot run {self._name}: {error}") from None
        except (ValueError, InvalidInputError) as error:
            raise InvalidInputError(
                f"--check: {self._name} has a damaged module: {error}"
            ) from None
