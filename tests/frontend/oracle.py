"""Runs the frontend's graph with NumPy, to test it against XLA without the rest of ttc.

What the dialect leaves unspecified comes out as junk, so that relying on it fails a test.
"""

import numpy as np

from ttc.compiler.frontend.dtypes import NUMPY
from ttc.compiler.frontend.entry import translate
from ttc.compiler.graph import evaluate
from ttc.dialects import graph

JUNK = 77


def execute(op, args, call, weights):
    if not op.results:
        return []
    shape, dtype = graph.shape_of(op.results[0]), graph.dtype_of(op.results[0])
    assert 0 not in shape or isinstance(op, graph.WeightOp)
    match op:
        case graph.WeightOp():
            assert weights[op.key.data].dtype == NUMPY[dtype]
            return [weights[op.key.data]]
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
    return evaluate.execute(op, args, JUNK)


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
                known[name] = result
                assert known[name].shape == graph.shape_of(name)
        return [known[x] for x in last.operands]

    body = imported.module.body.block.first_op.body
    arrays = map(np.asarray, arrays)
    parts = [part for x in arrays for part in ((x.real, x.imag) if x.dtype.kind == "c" else (x,))]
    storage_types = (NUMPY[graph.dtype_of(arg)] for arg in body.block.args)
    with np.errstate(all="ignore"):
        outputs = iter(call(body, [x.astype(t) for x, t in zip(parts, storage_types, strict=True)]))
        results = []
        for spec in imported.results:
            if spec.dtype != "token":
                results.append(next(outputs).astype(spec.dtype))
                assert results[-1].shape == spec.shape
            if spec.dtype.startswith("complex"):
                results[-1].imag = next(outputs)
    return results
