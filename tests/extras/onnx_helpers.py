"""Small ONNX models from text, and onnxruntime's results for them."""

import jax
import numpy as np
import onnx

from ttc import sources
from ttc.compiler import jax_internals
from ttc.onnx import reference

RANDOM = np.random.default_rng(0)


def normal(*shape):
    return RANDOM.standard_normal(shape).astype(np.float32)


def ints(*values):
    return np.array(values, np.int64)


def parsed(text, opset=20, **initializers):
    imports = f'"": {opset}, "local": 1, "com.microsoft": 1'
    model = onnx.parser.parse_model(f"<ir_version: 10, opset_import: [{imports}]> {text}")
    for name, array in initializers.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(array), name))
    return model


def expected(model, *arrays):
    return reference.run(model.SerializeToString(), arrays)


def converted(model, *arrays):
    """XLA's results for ttc's StableHLO. That tests a rule in a tenth of the time."""
    found = sources.resolve(model, [x.shape for x in arrays], None)
    every = [*arrays, *(found.weights or {}).values()]
    with jax.enable_x64(True):
        return jax_internals.load_module(found.module.data, jax.devices("cpu")[0])[1](every)


def assert_same(got, want, tolerance=1e-5):
    for ours, theirs in zip(got, want, strict=True):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        if theirs.dtype.kind == "f":
            scale = np.abs(theirs).max(initial=0)
            np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance * scale)
        else:
            np.testing.assert_array_equal(ours, theirs)
