"""How the cases of cases.py are made and run. This file also runs under real TT-NN."""

import math
from collections import namedtuple
from contextlib import contextmanager

import numpy as np

Case = namedtuple("Case", "call reference inputs tolerance")
CASES = {}


class Rows:
    """An input in the row-major layout."""

    def __init__(self, array, on_host=False):
        self.array, self.on_host = array, on_host


rng = np.random.default_rng(0)


def uniform(low, high, *shape):
    """Values that bfloat16 holds exactly."""
    values = rng.uniform(low, high, shape or (40, 64)).astype(np.float32)
    return (values.view(np.uint32) & 0xFFFF0000).view(np.float32)


def normal(*shape):
    return uniform(-2, 2, *shape)


def add(name, reference, *inputs, call=None, tolerance=0.0, table=CASES, **options):
    """`name` is the op's, then perhaps a colon and a label. Trailing numbers are arguments."""
    arrays = [x for x in inputs if isinstance(x, np.ndarray | Rows)]
    rest = inputs[len(arrays) :]

    def plain(ttnn, *tensors):
        op = ttnn
        for part in name.partition(":")[0].split("."):
            op = getattr(op, part)
        return op(*tensors, *rest, **options)

    table[name] = Case(call or plain, reference, arrays, tolerance)


def special(name):
    def function(*args):
        import scipy.special

        return getattr(scipy.special, name)(*args)

    return function


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def softplus(x):
    return np.log1p(np.exp(x))


def gelu(x):
    return x * (1 + special("erf")(x / math.sqrt(2))) / 2


def softmax(x, axis=-1):
    shares = np.exp(x - x.max(axis, keepdims=True))
    return shares / shares.sum(axis, keepdims=True)


@contextmanager
def without_dispatch(ttnn):
    ttnn.graph.begin_graph_capture(ttnn.graph.RunMode.NO_DISPATCH)
    try:
        yield
    finally:
        ttnn.graph.end_graph_capture()


def _tensors(result):
    if type(result).__name__ == "ComplexTensor":
        return [result.real, result.imag]
    if isinstance(result, list | tuple):
        return [tensor for each in result for tensor in _tensors(each)]
    return [] if result is None else [result]


def upload(ttnn, device, given, float_type):
    array = getattr(given, "array", given)
    dtype = float_type if array.dtype.kind == "f" else getattr(ttnn, array.dtype.name)
    array = array.astype(np.float32) if array.dtype.kind == "f" else array
    layout = ttnn.ROW_MAJOR_LAYOUT if isinstance(given, Rows) else ttnn.TILE_LAYOUT
    tensor = ttnn.to_layout(ttnn.Tensor(tensor=array, data_type=dtype), layout)
    return tensor if getattr(given, "on_host", False) else ttnn.to_device(tensor, device)


def call(ttnn, device, name, float_type, table=CASES):
    """The tensors that a case gives."""
    inputs = [upload(ttnn, device, given, float_type) for given in table[name].inputs]
    return _tensors(table[name].call(ttnn, *inputs))


def run(ttnn, device, name, float_type, table=CASES):
    """The results of a case, each as its values, its dtype's name and its layout's."""
    results = call(ttnn, device, name, float_type, table)
    return [
        (
            np.array(result.cpu().to_list(), np.float64).reshape(tuple(result.shape)),
            result.dtype.name,
            result.layout.name,
        )
        for result in results
    ]


def expected(name):
    arrays = [getattr(given, "array", given) for given in CASES[name].inputs]
    results = CASES[name].reference(
        *(a.astype(np.float64) if a.dtype.kind == "f" else a for a in arrays)
    )
    return [
        np.asarray(r, np.float64) for r in (results if isinstance(results, list) else [results])
    ]
