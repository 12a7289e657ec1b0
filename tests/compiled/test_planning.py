"""Choices that the cost model makes: of variants, of L1, of DST, and what it does on overflow."""

import re
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from compiled.support import (
    attention,
    bf16,
    check,
    compiled,
    explained,
    mlp,
    normal,
    online_softmax,
)
from xdsl.dialects.builtin import SymbolRefAttr
from xdsl.ir import Block

from ttc import locate
from ttc.compiler import pipeline
from ttc.compiler.planning import prefetch
from ttc.dialects import graph
from ttc.dialects.program import LaunchOp
from ttc.hardware.cards import CARDS


@pytest.mark.parametrize("keys", [64, 200, 512, 1000, 1024, 1536, 2048, 3001, 4096, 8192])
@pytest.mark.parametrize(("target", "depth"), [("p150", 64), ("n150", 128)])
def test_attention_computes_its_scores_once(keys, target, depth):
    shapes = [(4, 512, depth), (4, keys, depth), (4, keys, depth)]
    executable = compiled(
        attention, *(jax.ShapeDtypeStruct(s, bf16) for s in shapes), target=target
    )
    kernels = (k.kernel for program in executable._model.programs for k in program.kernels)
    # For the scores, their product with the values, and a sum that divides that.
    assert sum(kernel.source.count("matmul_block(") for kernel in kernels) == 2 + (depth <= keys)


@pytest.mark.parametrize("keys", [96, 1024, 2500])
def test_no_core_repeats_the_scores_of_another(keys):
    arrays = [normal(2, rows, 128, dtype=bf16, seed=n) for n, rows in enumerate((256, keys, keys))]
    report = check(attention, *arrays, tolerance=4e-2, opt_level=1)
    products = 2 * 2 * 2 * 256 * keys * 128
    # Scores computed twice would add half. The spare cores of the grid's last row add less.
    assert sum(program.flops for program in report.programs) < 1.45 * products


def test_the_length_of_its_rows_decides_whether_a_softmax_is_online():
    shapes = [(8, 512, 64), (8, 16384, 64), (8, 16384, 64)]
    long = explained(attention, *(jax.ShapeDtypeStruct(shape, bf16) for shape in shapes))
    assert "softmax is online" in long[1]
    assert "softmax is online" not in explained(jax.nn.softmax, normal(4096, 256))[1]


def test_tensors_may_take_most_of_l1():
    def function(x):
        y = jnp.exp(x)
        return y + jnp.roll(y, 32, 0) + jnp.roll(y, 64, 0)

    model, reasons = explained(function, jax.ShapeDtypeStruct((6144, 4096), np.float32))
    taken = int(re.search(r"each core's L1: ([\d,]+) bytes", reasons)[1].replace(",", ""))
    assert taken > CARDS["p150"].l1_bytes / 2
    assert any(tensor.l1_grid and tensor.shape == (6144, 4096) for tensor in model.tensors)


def test_a_product_keeps_l1_that_is_worth_more_as_blocks():
    x = jax.ShapeDtypeStruct((8192, 8192), bf16)
    model, reasons = explained(lambda x: x @ x @ x, x)
    assert not any(tensor.l1_grid for tensor in model.tensors)
    assert "L1 has better uses" in reasons


def test_the_size_of_the_tensors_l1_is_explained_beside_its_runner_up():
    shapes = [(512, 256), (256, 1024), (1024,), (1024, 512)]
    reasons = explained(mlp, *(normal(*shape, dtype=bf16) for shape in shapes))[1]
    assert re.search(r"L1: \S+ bytes, with \S+ us in all; the runner-up is 0 bytes", reasons)


def chain(x, w):
    y = x @ w
    for n in range(12):
        y = jnp.tanh(y * (0.5 + n / 64)) + jnp.log1p(jnp.abs(y)) / 4
    return y, jnp.exp(w[:64] @ w)


@pytest.fixture
def small_code(monkeypatch):
    """A card on which the first program of `chain` overflows, and the second does not."""
    monkeypatch.setitem(CARDS, "p150", replace(CARDS["p150"], code_bytes=30_000))


@pytest.mark.usefixtures("small_code")
def test_a_dispatch_that_overflows_is_split_alone(monkeypatch):
    arrays, translations = [normal(96, 96, seed=seed) / 4 for seed in range(2)], []
    translate = pipeline.translate
    monkeypatch.setattr(
        pipeline, "translate", lambda *a, **k: translations.append(1) or translate(*a, **k)
    )
    model, reasons = explained(chain, *arrays)
    assert len(translations) == 1
    assert "because it would not fit a core" in reasons
    assert {"_part" in program.name for program in model.programs} == {True, False}
    check(chain, *arrays, tolerance=2e-2)
    losses = locate.locate(model, arrays)
    assert len(losses) == len(model.main.steps)
    assert max(loss.isolated for loss in losses) < 1e-2


@pytest.mark.usefixtures("small_code")
def test_the_parts_of_a_split_dispatch_use_spare_l1():
    def function(x, w, wide):
        y = jnp.exp(x @ wide) @ wide.T / 64
        return *chain(y, w), y @ w

    arrays = [normal(96, columns, seed=n) / 8 for n, columns in enumerate((96, 96, 8192))]
    check(function, *arrays, tolerance=2e-2)
    model = explained(function, *arrays)[0]
    parts = [step for step in model.main.steps if "_part" in model.programs[step.program].name]
    assert any(model.tensors[n].l1_grid for step in parts for n in step.outputs)


def test_a_softmax_whose_maximum_has_a_floor_may_be_online():
    def safe(scores):
        """PyTorch's, which gives zeros for a row that is all -inf."""
        least = np.finfo(np.float32).min
        terms = jnp.exp(scores - jnp.maximum(scores.max(-1, keepdims=True), least))
        return terms / jnp.maximum(terms.sum(-1, keepdims=True), 1)

    scores = normal(2048, 200)
    scores[3], scores[4, :150] = -np.inf, -np.inf
    with online_softmax():
        check(safe, scores, tolerance=1e-5)
        assert "softmax is online" in explained(safe, scores)[1]


@pytest.mark.usefixtures("small_code")
def test_the_parts_of_a_split_dispatch_get_l1_where_no_tensor_had_any():
    def function(x, w):
        return chain(x, w)[0]

    arrays = [normal(96, 96, seed=seed) / 4 for seed in range(2)]
    check(function, *arrays, tolerance=2e-2)
    assert any(tensor.l1_grid for tensor in explained(function, *arrays)[0].tensors)


def test_the_scores_of_few_queries_keep_their_layout():
    """Stored, they would be row-major, and slow to read at this length."""
    shapes = [(64, 4, 64), (64, 500, 64), (64, 500, 64)]
    model, _ = explained(attention, *(jax.ShapeDtypeStruct(shape, bf16) for shape in shapes))
    assert len(model.programs) == 1


def test_a_launch_whose_prefetch_is_dropped_reads_the_weight_and_no_earlier_copy():
    [weight] = Block(arg_types=[graph.tensor_type((32, 32), "bf16")]).args
    first, second, third = (
        LaunchOp.make(operands, callee=SymbolRefAttr("f")) for operands in ([], [weight], [weight])
    )
    prefetch.add(second, third, weight)
    prefetch.add(first, second, weight)
    prefetch.drop(second)
    assert [*second.inputs, *third.inputs] == [first.outputs[0], weight]
