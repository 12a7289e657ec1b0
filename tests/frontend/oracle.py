"""A NumPy interpreter of the graph dialect, to test the frontend without the rest of ttc.

What the dialect leaves unspecified comes out as junk, so that relying on it fails a test.
"""

import ml_dtypes
import numpy as np
import scipy.special

from ttc.compiler.frontend.dtypes import NUMPY
from ttc.compiler.frontend.entry import translate
from ttc.dialects import elements, graph, index

JUNK = 77
FUNCTIONS = {
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "logistic": scipy.special.expit,
    "erf": scipy.special.erf,
    "neg": np.negative,
    "pow": np.power,
    "atan2": np.arctan2,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "rem": np.fmod,
    "max": np.maximum,
    "min": np.minimum,
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "shl": np.left_shift,
    "shr": np.right_shift,
}


def evaluate(expr, point, tensors=()):
    total = np.int64(expr.constant)
    for atom, factor in expr.terms.items():
        match atom:
            case index.Var():
                value = point[atom.key]
            case index.Div():
                value = evaluate(atom.value, point, tensors) // atom.by
            case index.Mod():
                value = evaluate(atom.value, point, tensors) % atom.by
            case index.Clamp():
                value = np.clip(evaluate(atom.value, point, tensors), atom.low, atom.high)
            case index.Read():
                at = [evaluate(part, point, tensors) for part in atom.index]
                value = take(tensors[atom.key], at).astype(np.int64)
        total = total + value * factor
    return total


def take(source, at):
    inside = np.True_
    for i, size in zip(at, source.shape, strict=True):
        inside = inside & (i >= 0) & (i < size)
    at = tuple(np.clip(i, 0, size - 1) for i, size in zip(at, source.shape, strict=True))
    return np.where(inside, source[at], np.array(JUNK).astype(source.dtype))


def accessed(op, args):
    access = op.access.data
    shape = [dim.extent for dim in access.domain]
    point = dict(zip((d.key for d in access.domain), np.indices(shape, sparse=True), strict=True))
    passes = np.ones(shape, bool)
    for bound in access.guard:
        passes &= evaluate(bound, point, args) >= 0
    return [np.broadcast_to(evaluate(i, point, args), shape) for i in access.index], passes


def literal(text, dtype):
    bits = np.array(elements.to_bits(text, dtype), f"u{elements.BYTES[dtype]}")
    return bits != 0 if dtype == "i1" else bits.view(NUMPY[dtype])


def wide(x):
    return x.astype(np.float32) if x.dtype == ml_dtypes.bfloat16 else x


def convert(x, dtype):
    x = wide(x)
    if x.dtype.kind != "f" or dtype not in elements.INTEGERS:
        return x
    least, greatest = (NUMPY[dtype].type(limit) for limit in elements.limits(dtype))
    plain = np.where(x <= least, least, x.astype(NUMPY[dtype]))
    return np.where(np.isnan(x), JUNK, np.where(x >= greatest, greatest, plain))


def apply(fn, args, dtype):
    x = args[0]
    if fn == "convert":
        return convert(x, dtype)
    if fn == "select":
        return np.where(*args)
    if fn == "bitcast":
        if x.dtype == ml_dtypes.bfloat16:
            x = np.asarray(x.view(np.uint16).astype(np.uint32) << 16)
        if dtype == "bf16":
            x = np.asarray(x.view(np.uint32) >> 16).astype(np.uint16)
        return x.view(NUMPY[dtype])
    if dtype in elements.INTEGERS and fn in ("div", "rem"):
        y, rest = args[1], np.fmod(*args)
        undefined = (y == 0) | ((x == elements.limits(dtype)[0]) & (y == -1))
        return np.where(undefined, JUNK, rest if fn == "rem" else (x - rest) // y)
    result = (FUNCTIONS.get(fn) or getattr(np, fn))(*map(wide, args))
    if fn in ("shl", "shr"):
        return np.where((args[1] < 0) | (args[1] >= 8 * x.itemsize), JUNK, result)
    return result


def scatter(op, args, call):
    count = len(op.outputs)
    targets, updates = [x.copy() for x in args[:count]], args[count : 2 * count]
    at, passes = accessed(op, args)
    for point in map(tuple, np.argwhere(passes)):
        to = tuple(i[point] for i in at)
        assert min(to, default=0) >= 0
        new = [update[point] for update in updates]
        if op.regions:
            new = call(op.regions[0], [target[to] for target in targets] + new)
        for target, element in zip(targets, new, strict=True):
            target[to] = element
    return targets


def execute(op, args, call, weights):
    if not op.results:
        return []
    shape, dtype = graph.shape_of(op.results[0]), graph.dtype_of(op.results[0])
    assert 0 not in shape or isinstance(op, graph.WeightOp)
    match op:
        case graph.ConstantOp():
            return [np.broadcast_to(literal(op.value.data, dtype), shape)]
        case graph.WeightOp():
            assert weights[op.key.data].dtype == NUMPY[dtype]
            return [weights[op.key.data]]
        case graph.IotaOp():
            return accessed(op, args)[0]
        case graph.MapOp():
            return [apply(op.fn.data, args, dtype)]
        case graph.ViewOp():
            at, passes = accessed(op, args)
            fill = literal(op.fill.data if op.fill else "0", dtype)
            return [np.where(passes, take(args[0], at), fill)]
        case graph.ReduceOp():
            x = args[0].astype(np.float64) if dtype in elements.FLOATS else args[0]
            return [FUNCTIONS.get(op.fn.data, np.add).reduce(x, tuple(op.dims))]
        case graph.ContractOp():
            return [np.einsum(op.spec.data, *map(wide, args), optimize=True)]
        case graph.ScatterOp():
            return scatter(op, args, call)
        case graph.CaseOp():
            return call(op.regions[int(args[0]) if 0 <= args[0] < len(op.regions) else -1], [])
        case graph.WhileOp() if op.trips is None:
            while call(op.regions[0], args)[0]:
                args = call(op.regions[1], args)
            return args
        case graph.WhileOp():
            for _ in range(op.trips.data):
                args = call(op.regions[0], args)
            return args
    raise NotImplementedError(op.name)


def run(source, *arrays, **options):
    imported = translate(source, **options)
    imported.module.verify()
    known = {}

    def call(region, args):
        known.update(zip(region.block.args, map(np.asarray, args), strict=True))
        *body, last = region.block.ops
        for op in body:
            results = execute(op, [known[x] for x in op.operands], call, imported.weights)
            for name, result in zip(op.results, results, strict=True):
                known[name] = np.asarray(result).astype(NUMPY[graph.dtype_of(name)], copy=False)
                assert known[name].shape == graph.shape_of(name)
        return [known[x] for x in last.operands]

    body = imported.module.body.block.first_op.body
    arrays = map(np.asarray, arrays)
    parts = [part for x in arrays for part in ((x.real, x.imag) if x.dtype.kind == "c" else (x,))]
    carriers = (NUMPY[graph.dtype_of(arg)] for arg in body.block.args)
    with np.errstate(all="ignore"):
        outputs = iter(call(body, [x.astype(t) for x, t in zip(parts, carriers, strict=True)]))
        results = []
        for port in imported.results:
            if port.dtype != "token":
                results.append(next(outputs).astype(port.dtype))
                assert results[-1].shape == port.shape
            if port.dtype.startswith("complex"):
                results[-1].imag = next(outputs)
    return results
