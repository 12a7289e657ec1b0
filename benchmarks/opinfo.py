"""The float32 ops of PyTorch's OpInfo database under `torch.compile`, against eager PyTorch.

An op counts if `aot_eager` passes its samples, and matches if every sample does. It may be refused
with `ttc.UnsupportedError`. A wrong result or any other error fails the whole. Needs the `torch`
extra and expecttest.
"""

import argparse
import collections
import itertools
import re
import sys
import warnings
import zlib

import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_leaves, tree_map_only

import ttc

GOAL = 0.9
TOLERANCE = 2e-3
"""Of each element's size, or of a tenth of the largest. Products keep 11 bits."""
UNDEFINED = re.compile(r"(new_)?empty.*|resize_.*")
"""Results with elements that were never written."""
UP_TO_SIGNS = re.compile(r"(linalg\.)?(svd|eigh)|(svd|pca)_lowrank")


def outcome(function, sample, gradients):
    """The results, the operands afterwards, and perhaps their gradients."""

    def own(x):
        base = x.detach() if x._base is None or x.layout != torch.strided else x._base.detach()
        if x.layout == torch.strided and base.dtype == x.dtype:
            storage = torch.empty(0, dtype=x.dtype).set_(x.untyped_storage().clone())
            return (
                storage.as_strided(x.shape, x.stride(), x.storage_offset())
                .detach()
                .requires_grad_(x.requires_grad)
            )
        return x.detach().clone().requires_grad_(x.requires_grad)

    args, kwargs = tree_map_only(torch.Tensor, own, ([sample.input, *sample.args], sample.kwargs))
    torch.manual_seed(0)
    results = tree_leaves(function(*args, **kwargs))
    operands = [x for x in tree_leaves([args, kwargs]) if torch.is_tensor(x)]
    tracked = [x for x in results if getattr(x, "requires_grad", False)]
    if not (gradients and tracked):
        return results + operands
    generator = torch.Generator().manual_seed(1)
    seeds = [torch.randn(x.shape, dtype=x.dtype, generator=generator) for x in tracked]
    torch.autograd.backward(tracked, seeds)
    return results + [torch.zeros_like(x) if x.grad is None else x.grad for x in operands]


def difference(name, got, want):
    for ours, theirs in zip(got, want, strict=True):
        if torch.is_tensor(theirs) and UNDEFINED.fullmatch(name):
            ours, theirs = torch.zeros_like(ours), torch.zeros_like(theirs)
        tolerances = {}
        if torch.is_tensor(theirs) and (theirs.is_floating_point() or theirs.is_complex()):
            ours, theirs = (x.detach().to_dense() for x in (ours, theirs))
            if UP_TO_SIGNS.fullmatch(name):
                ours, theirs = ours.abs(), theirs.abs()
            largest = theirs.abs().nan_to_num(0, 0, 0).max().item() if theirs.numel() else 0
            tolerances = {"rtol": TOLERANCE, "atol": TOLERANCE * largest / 10 + 1e-6}
        try:
            torch.testing.assert_close(ours, theirs, equal_nan=True, **tolerances)
        except AssertionError as error:
            return " ".join(str(error).split())
    return None


def verdict(op, sample, backend, options, gradients):
    torch.compiler.reset()
    want = outcome(op.op, sample, gradients)

    def call(*args, **kwargs):
        return op.op(*args, **kwargs)

    compiled = torch.compile(call, backend=backend, options=options, fullgraph=True, dynamic=False)
    try:
        why = difference(op.name, outcome(compiled, sample, gradients), want)
    except Exception as error:
        kind = "refused" if isinstance(error, ttc.UnsupportedError) else "error"
        return kind, f"{type(error).__name__}: {' '.join(str(error).split())}"
    is_random = why and draws(op, sample)
    return ("random" if is_random else "wrong" if why else "match"), why


def draws(op, sample):
    """Whether it uses the generator, whose numbers the card does not repeat."""
    outcome(op.op, sample, gradients=False)
    after = torch.get_rng_state()
    torch.manual_seed(0)
    return not torch.equal(after, torch.get_rng_state())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--match", default="", help="regular expression on names")
    parser.add_argument("--every", type=int, default=1, help="take about one op in this many")
    parser.add_argument("--samples", type=int, default=1, help="how many of each op")
    parser.add_argument("--random", action="store_true", help="take any samples, not the first")
    parser.add_argument("--gradients", action="store_true")
    parser.add_argument("--dtype", default="float32")
    parser.add_argument("--precision", default="highest")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    counts, dtype = collections.Counter(), getattr(torch, args.dtype)
    for op in op_db:
        name = op.full_name
        if not re.search(args.match, name) or zlib.crc32(name.encode()) % args.every:
            continue
        if dtype not in op.supported_dtypes("cpu") or (args.gradients and not op.supports_autograd):
            continue
        samples = op.sample_inputs("cpu", dtype, requires_grad=args.gradients)
        samples = list(itertools.islice(samples, 200 if args.random else args.samples))
        order = torch.randperm(len(samples), generator=torch.Generator().manual_seed(len(name)))
        found = []
        for number in sorted(order[: args.samples].tolist()):
            try:
                control = verdict(op, samples[number], "aot_eager", None, args.gradients)
            except (RuntimeError, AssertionError):  # It needs a GPU, or has no gradient.
                continue
            if control[0] == "match":
                options = {"precision": args.precision}
                found.append(
                    (*verdict(op, samples[number], "ttc", options, args.gradients), number)
                )
        if not found:
            continue
        worst = ("wrong", "error", "refused", "random", "match")
        kind, why, number = min(found, key=lambda each: worst.index(each[0]))
        counts[kind] += 1
        if why:
            print(f"{kind} {name}[{number}]: {why[:230]}", flush=True)
    print(f"{counts['match']} of {counts.total()} ops match (goal {GOAL:.0%}); {dict(counts)}")
    is_right = not counts["wrong"] + counts["error"]
    return 0 if is_right and counts["match"] >= GOAL * counts.total() > 0 else 1


if __name__ == "__main__":
    sys.exit(main())
