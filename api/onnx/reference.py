"""Runs the model that a module was converted from with onnxruntime, for `--check`."""

from collections.abc import Sequence

import onnx
import onnxruntime
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument

from ttc.runtime.errors import InvalidInputError, UnsupportedError
from ttc.runtime.layout import Array

# onnxruntime refuses a later one by its number, and before 4 each initializer had to be an input.
_IR_VERSION = 10


def _typed(array: Array, port: onnx.ValueInfoProto) -> Array:
    """It gives 8-bit floats as bare bytes."""
    code = port.type.tensor_type.elem_type
    is_float8 = onnx.TensorProto.DataType.Name(code).startswith("FLOAT8")
    return array.view(onnx.helper.tensor_dtype_to_np_dtype(code)) if is_float8 else array


def run(data: bytes, arrays: Sequence[Array]) -> list[Array]:
    """`arrays` include the weights."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    # Without VNNI, its products with int8 overflow, unless it may rewrite them as constants.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.add_session_config_entry("session.disable_quant_qdq", "1")
    options.add_session_config_entry("session.x64quantprecision", "1")
    session = None
    try:
        model, fed = onnx.load_from_string(data), {}
        model.ir_version = _IR_VERSION
        for port, array in zip(list(model.graph.input), arrays, strict=True):
            if array.dtype.isbuiltin == 1 and array.dtype.name != "int8":
                fed[port.name] = array
            else:  # Nor can the types of ml_dtypes be fed to it.
                model.graph.input.remove(port)
                model.graph.initializer.append(onnx.numpy_helper.from_array(array, port.name))
        providers = ["CPUExecutionProvider"]
        session = onnxruntime.InferenceSession(model.SerializeToString(), options, providers)
        return list(map(_typed, session.run(None, fed), model.graph.output))
    except Exception as error:  # Its errors share no base.
        why = str(error).strip().partition("\n")[0]
        if session and isinstance(error, InvalidArgument):
            raise InvalidInputError(f"--check: onnxruntime refuses these inputs: {why}") from None
        raise UnsupportedError(why) from None
