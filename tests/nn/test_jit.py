"""`ttnn.jit`, and kernels of `ttc.lang` on ttnn tensors."""

import runpy
from pathlib import Path

import numpy as np
import pytest
from lang.cases import example
from nn import cases
from nn.kit import normal
from nn.test_tensors import L1, ROWS, TILE, equal, launched, put

import ttc
import ttc.nn as ttnn
from ttc.compiler.spatial.form_pipelines import FormPipelinesPass

vector_add = example("vector_add")["vector_add"]


def reference(x, mask, w, heads):
    def linear(h, name):
        return h @ w[name] + w[f"{name}_bias"]

    def norm(h, name):
        return cases.normalised(h, -1, 1e-5) * w[name] + w[f"{name}_bias"]

    q, k, v = (cases.heads(t, heads) for t in np.split(linear(norm(x, "norm1"), "qkv"), 3, -1))
    context = cases.attend(q, k, v, mask, q.shape[-1] ** -0.5)
    x = x + linear(context.swapaxes(1, 2).reshape(x.shape), "out")
    return x + linear(cases.gelu(linear(norm(x, "norm2"), "up")), "down")


def test_a_transformer_block_is_right_and_fused(device, monkeypatch):
    # A pipeline of the fused programs would be faster still, but reads more of DRAM.
    monkeypatch.setattr(FormPipelinesPass, "apply", lambda *_: None)
    script = runpy.run_path(str(Path(__file__).parents[2] / "examples/nn/transformer_block.py"))
    x, mask, weights = script["arguments"](device, 2, 64, 128)
    expected = reference(
        x.to_numpy(), mask.to_numpy(), {k: v.to_numpy() for k, v in weights.items()}, 2
    )
    reports = []
    for block in (script["block"], ttnn.jit(script["block"])):
        result, report = launched(lambda: block(x, mask, weights, 2))  # noqa: B023
        np.testing.assert_allclose(result.to_numpy(), expected, atol=0.06)
        reports.append(report)
    assert len(reports[1].programs) < len(reports[0].programs)
    assert reports[1].dram_bytes < reports[0].dram_bytes / 2


def test_it_traces_once_for_each_kind_of_arguments_and_reads_weights_each_time(device):
    a, traces = normal(40, 64), []
    x, weight = put(a, device), put(np.ones(64), device)

    @ttnn.jit
    def f(x, factor):
        traces.append(factor)
        return {"scaled": x * weight * factor, "same": x, "count": 3}

    first = f(x, 2)
    ttnn.add_(weight, 1)
    second = f(put(-a, device), 2)
    assert first["same"] is x and first["count"] == 3
    equal(first["scaled"].to_numpy(), 2 * a)
    equal(second["scaled"].to_numpy(), -4 * a)
    equal(f(x, 4)["scaled"].to_numpy(), 8 * a)
    assert traces == [2, 4]


def test_conversions_and_new_tensors_inside(device):
    a = normal(40, 64)

    @ttnn.jit
    def f(x):
        total = ttnn.from_numpy(np.ones((40, 64)), ttnn.bfloat16, layout=TILE, device=device)
        ttnn.add_(total, ttnn.arange(64, device=device))
        tiles = ttnn.to_memory_config(ttnn.to_layout(x, TILE), L1)
        doubled = ttnn.jit(lambda t: t + t)(tiles) + ttnn.zeros_like(tiles)
        return tiles, doubled, ttnn.to_layout(doubled, ROWS), ttnn.typecast(total, ttnn.int32)

    for _ in range(2):
        tiles, doubled, rows, total = f(put(a, device, layout=ROWS))
        assert (tiles.layout, doubled.memory_config(), rows.layout) == (TILE, L1, ROWS)
        equal([tiles.to_numpy() * 2, doubled.to_numpy(), rows.to_numpy()], [2 * a] * 3)
        equal(total.to_numpy()[7], np.arange(1, 65, dtype=np.int32), strict=True)


def test_updates_and_frees_reach_the_real_tensors(device):
    cache = put(np.zeros((1, 2, 64, 32)), device)

    @ttnn.jit
    def step(token, position):
        before = ttnn.clone(cache)
        ttnn.kv_cache.update_cache_for_token_(cache, token, position)
        ttnn.deallocate(token)
        return before, ttnn.sum(cache, dim=2)

    for position in (3, 40):
        token = put(np.full((1, 2, 1, 32), position), device)
        before, total = step(token, put(position, device, ttnn.int32))
        assert not token.is_allocated()
    assert before.to_numpy().sum() == 3 * 64
    equal(total.to_numpy(), np.full((1, 2, 32), 43))
    equal(cache.to_numpy()[0, 1, [3, 4, 40], 9], [3, 0, 40])


def test_a_convolution_reads_its_weight_each_time(device):
    x, weight = put(np.ones((1, 2, 2, 3)), device), put(np.ones((4, 3, 1, 1)), device)
    sizes = {"in_channels": 3, "out_channels": 4, "kernel_size": 1}
    f = ttnn.jit(lambda x: ttnn.conv2d(input_tensor=x, weight_tensor=weight, **sizes))
    for total in (3, 6):
        equal(f(x).to_numpy(), np.full((1, 1, 4, 4), total))
        ttnn.add_(weight, 1)


def test_a_tensor_cannot_be_written_under_two_names(device):
    x = put(normal(32, 32), device)
    with pytest.raises(ttc.UnsupportedError, match="both an argument and taken from elsewhere"):
        ttnn.jit(lambda y: ttnn.add_(y, 1) + x)(x)


def test_a_traced_tensor_has_no_data(device):
    x, leaked = put(normal(32, 32), device), []
    with pytest.raises(ttc.InvalidInputError, match="no data"):
        ttnn.jit(lambda x: ttnn.to_numpy(-x))(x)
    with pytest.raises(ttc.InvalidInputError, match="deallocated"):
        ttnn.jit(lambda x: (ttnn.deallocate(x), -x))(x)
    ttnn.jit(lambda x: leaked.append(-x))(x)
    with pytest.raises(ttc.InvalidInputError, match="no data"):
        x + leaked[0]


@pytest.mark.parametrize("tiles", [4, 2])
def test_a_python_kernel_takes_tensors_or_their_addresses(device, tiles):
    a, b, c = normal(3, 64, 64).round(0)
    x, y, out = (put(array, device) for array in (a, b, c))
    addresses = [tensor.buffer_address() for tensor in (x, y, out)]
    result, report = launched(lambda: vector_add(*addresses, tiles))
    assert result is out and out.buffer_address() == addresses[2] and len(report.programs) == 1
    equal(out.to_numpy(), np.where(np.arange(64)[:, None] < 16 * tiles, a + b, c))
    vector_add(x, y, x, 4)
    equal(x.to_numpy(), a + b)
    ttnn.deallocate(y)
    with pytest.raises(ttc.InvalidInputError, match="argument b_addr: no live tensors"):
        vector_add(*addresses, tiles)


def test_a_python_kernel_on_other_layouts_and_under_jit(device):
    a, b = normal(2, 40, 50).round(0)
    x, y = put(a, device, layout=ROWS), put(b, device, ttnn.bfloat8_b, config=L1)

    def f(x, y):
        return -vector_add(x * 2, y, ttnn.zeros_like(x), 4)

    for function in (f, ttnn.jit(f)):
        equal(function(x, y).to_numpy(), -(2 * a + b))


@pytest.mark.parametrize("through", [ttnn.clone, ttnn.identity, ttnn.abs])
def test_a_copy_does_not_reach_what_was_read_before_it(device, through):
    a, b, c = (put(np.full((32, 32), value), device) for value in (1, 2, 3))

    @ttnn.jit
    def rotate(a, b, c):
        total, first, third = a + b + c, through(a), through(c)
        ttnn.copy(b, a)
        ttnn.copy(third, b)
        ttnn.copy(first, c)
        return total

    equal([each.to_numpy()[5, 5] for each in (rotate(a, b, c), a, b, c)], [6, 2, 3, 1])


def test_each_call_makes_its_tensors_anew(device):
    ones = np.ones((32, 32), np.float32)

    @ttnn.jit
    def f(x, device):
        made = ttnn.Tensor(ones, layout=TILE).to(device), ttnn.Tensor(ones, None, device, TILE)
        out = ttnn.allocate_tensor_on_device(x.spec, device)
        return ttnn.add(*(ttnn.add_(each, x) for each in made), output_tensor=out)

    results = [f(put(ones * value, device), device) for value in (1, 2)]
    equal([result.to_numpy()[5, 5] for result in results], [4, 6])


def test_what_only_the_first_call_would_do_is_refused(device):
    x = put(normal(32, 32), device)
    with pytest.raises(ttc.UnsupportedError, match="only once"):
        ttnn.jit(lambda: ttnn.copy_host_to_device_tensor(x.cpu(), x))()
    with pytest.raises(ttc.InvalidInputError, match="traced a write"):
        ttnn.jit(lambda: ttnn.add_(x, 1).to_numpy())()
