"""Runs the frontend's graph with NumPy, to test it against XLA without the rest of ttc.

What the dialect leaves unspecified comes out as junk, so that relying on it fails a test.
"""

from dataclasses import replace

import numpy as np

from ttc.compiler.frontend.dtypes import NUMPY
from ttc.compiler.frontend.entry import translate
from ttc.compiler.graph import evaluate
from ttc.compiler.planning import placement
from ttc.dialects import graph
from ttc.runtime import layout, shards

JUNK = 77


def execute(op, args, call, weights):
    """A generator, as is `call`: it yields at each collective, and is sent the result."""
    if not op.results:
        return []
    shape, dtype = graph.shape_of(op.results[0]), graph.dtype_of(op.results[0])
    assert 0 not in shape or isinstance(op, graph.WeightOp)
    match op:
        case graph.WeightOp():
            assert weights[op.key.data].dtype == NUMPY[dtype]
            return [weights[op.key.data]]
        case graph.CollectiveOp():
            return [(yield op, args[0])]
        case graph.CaseOp():
            index = int(args[0]) if 0 <= args[0] < len(op.regions) else -1
            return (yield from call(op.regions[index], []))
        case graph.WhileOp() if op.trips is None:
            while (yield from call(op.regions[0], args))[0]:
                args = yield from call(op.regions[1], args)
            return args
        case graph.WhileOp():
            for _ in range(op.trips.data):
                args = yield from call(op.regions[0], args)
            return args
    return evaluate.execute(op, args, JUNK)


def partition(body, arrays, weights):
    known = {}

    def call(region, args):
        known.update(zip(region.block.args, map(np.asarray, args), strict=True))
        *ops, last = region.block.ops
        for op in ops:
            results = yield from execute(op, [known[x] for x in op.operands], call, weights)
            for name, result in zip(op.results, results, strict=True):
                known[name] = result
                assert known[name].shape == graph.shape_of(name)
        return [known[x] for x in last.operands]

    return call(body, arrays)


def received(op, sources, own):
    kind = op.kind.data
    group = next((group for group in op.members if own in group[kind == "permute" :]), ())
    source, result = map(placement.in_dram, (op.source, op.result))
    if not group:
        return np.full(result.shape, JUNK, sources[own].dtype)
    if kind in ("permute", "broadcast"):
        return sources[group[0]]
    # Each element is followed through the pages by its number. Padding has 0.
    numbers = np.arange(1, 1 + len(group) * sources[own].size, dtype=np.int32)
    source, result = (replace(tensor, dtype="i32") for tensor in (source, result))
    pages = [layout.to_pages(source, x) for x in numbers.reshape(-1, *source.shape)]
    if kind == "all_to_all":
        pages = [np.split(each, len(group))[group.index(own)] for each in pages]
    assert sum(map(len, pages)) == layout.page_count(result)
    elements = [np.full(1, JUNK, sources[own].dtype), *(sources[n].ravel() for n in group)]
    return np.concatenate(elements)[layout.from_pages(result, np.concatenate(pages))]


def in_lockstep(partitions):
    """The results of each, which must all reach the same collectives."""
    replies = [None] * len(partitions)
    while True:
        waiting, results = [], []
        for each, reply in zip(partitions, replies, strict=True):
            try:
                waiting.append(each.send(reply))
            except StopIteration as stop:
                results.append(stop.value)
        if not waiting:
            return results
        [op], sources = {op for op, _ in waiting}, [source for _, source in waiting]
        assert not results
        replies = [received(op, sources, n) for n in range(len(partitions))]


def run(source, *arrays, **options):
    imported = translate(source, **options)
    imported.module.verify()
    body, mesh = imported.module.body.block.first_op.body, imported.mesh
    arrays = map(np.asarray, arrays)
    parts = [part for x in arrays for part in ((x.real, x.imag) if x.dtype.kind == "c" else (x,))]
    storage_types = (NUMPY[graph.dtype_of(arg)] for arg in body.block.args)
    with np.errstate(all="ignore"):
        parts = [x.astype(t) for x, t in zip(parts, storage_types, strict=True)]
        cuts = zip(shards.stored(imported.arguments), parts, strict=True)
        split = [shards.split(how, x) for (how, _), x in cuts] if mesh else [[x] for x in parts]
        partitions = []
        for n in range(len(mesh.chips) if mesh else 1):
            own = {key: imported.weights[key][n, ...] for key in imported.sharded}
            partitions.append(partition(body, [x[n] for x in split], imported.weights | own))
        made = list(zip(*in_lockstep(partitions), strict=True))
        wholes = zip(shards.stored(imported.results), made, strict=True)
        outputs = (shards.join(*how, x) for how, x in wholes) if mesh else (x for (x,) in made)
        results = []
        for spec in imported.results:
            if spec.dtype != "token":
                results.append(next(outputs).astype(spec.dtype))
                assert results[-1].shape == spec.shape
            if spec.dtype.startswith("complex"):
                results[-1].imag = next(outputs)
    return results
