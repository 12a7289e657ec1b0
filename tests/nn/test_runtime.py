"""Traces, the program cache, memory reports and the helpers that scripts call on the host."""

import numpy as np
import pytest
from nn import kit

import ttc
import ttc.nn as ttnn
from ttc.script import resolved

ONES = np.ones((32, 32), np.float32)


def tiles(array, device=None, **options):
    return ttnn.from_numpy(array, ttnn.bfloat16, layout=ttnn.TILE_LAYOUT, device=device, **options)


def test_a_trace_runs_on_what_its_tensors_hold_by_then(device):
    x, total = tiles(ONES, device), tiles(0 * ONES, device)
    with ttc.profile() as report:
        trace = ttnn.begin_trace_capture(device, cq_id=0)
        double = x + x
        y = double + x
        ttnn.deallocate(double)
        ttnn.copy(total + y, total)
        with pytest.raises(ttc.InvalidInputError, match="cannot read a tensor while a trace"):
            y.to_numpy()
        ttnn.end_trace_capture(device, trace, cq_id=0)
    assert not report.summary()["programs"]
    for value in (2, 5):
        ttnn.copy_host_to_device_tensor(tiles(value * ONES), x)
        ttnn.execute_trace(device, trace, cq_id=0, blocking=False)
        np.testing.assert_array_equal(y.to_numpy(), 3 * value * ONES)
    np.testing.assert_array_equal(total.to_numpy(), 21 * ONES)

    spec = x.spec
    ttnn.deallocate(x)
    with pytest.raises(ttc.InvalidInputError, match="has been deallocated"):
        ttnn.execute_trace(device, trace)
    heir = ttnn.allocate_tensor_on_device(spec, device)
    ttnn.copy_host_to_device_tensor(tiles(ONES), heir)
    ttnn.execute_trace(device, trace)
    np.testing.assert_array_equal(y.to_numpy(), 3 * ONES)
    ttnn.release_trace(device, trace)
    with pytest.raises(ttc.InvalidInputError, match="has no trace"):
        ttnn.execute_trace(device, trace)


def test_the_program_cache(device):
    x, y = tiles(ONES, device), tiles(ONES, device)
    x + y
    device.set_program_cache_misses_allowed(False)
    y + x
    assert device.num_program_cache_entries() == 1
    device.disable_and_clear_program_cache()
    with pytest.raises(RuntimeError, match="misses are not allowed"):
        x + y
    device.set_program_cache_misses_allowed(True)
    x + y
    assert device.num_program_cache_entries() == 0


def test_memory_reports(device, tmp_path, monkeypatch):
    x = tiles(ONES, device, memory_config=ttnn.L1_MEMORY_CONFIG)
    view = ttnn.get_memory_view(device, ttnn.BufferType.L1)
    assert (view.num_banks, view.total_bytes_allocated_per_bank) == (
        device.core_grid.num_cores,
        2048,
    )
    assert view.total_bytes_free_per_bank == view.total_bytes_per_bank - 2048
    monkeypatch.chdir(tmp_path)
    ttnn.dump_device_memory_state(device, "a_")
    table = tmp_path / "generated/reports/a_detailed_memory_usage.csv"
    assert table.read_text().splitlines()[1:] == [f"L1,{x.buffer_address()},2048"]


def test_hooks_see_only_the_users_calls_and_results_are_compared(device):
    x, y, seen = tiles(np.eye(32), device), tiles(ONES / 2**8, device), []
    with ttnn.register_post_operation_hook(lambda op, *_: seen.append(op)):
        ttnn.to_numpy(x + y)
    assert [op.python_fully_qualified_name for op in seen] == ["ttnn.add", "ttnn.to_numpy"]
    with ttnn.manage_config("enable_comparison_mode", True):
        x + y
        with pytest.warns(RuntimeWarning, match="ttnn.add: its correlation"):
            ttnn.add(tiles(np.eye(32) / 4, device), y, dtype=ttnn.int32)


def test_work_is_split_as_in_ttnn():
    def corners(cores):
        return [(*each.start, *each.end) for each in cores.ranges()]

    count, *sets, more, fewer = ttnn.split_work_to_cores(ttnn.CoreCoord(3, 2), 8, True)
    assert (count, more, fewer) == (6, 2, 1)
    assert list(map(corners, sets)) == [
        [(0, 0, 2, 1)],
        [(0, 0, 1, 0)],
        [(2, 0, 2, 0), (0, 1, 2, 1)],
    ]
    some = ttnn.num_cores_to_corerangeset(5, ttnn.CoreCoord(3, 2))
    assert corners(some) == [(0, 0, 1, 1), (2, 0, 2, 0)]
    assert ttnn.grid_to_cores(3, 3, 2) == [(0, 0), (0, 1), (1, 0)]


def test_a_graph_names_the_calls_and_need_not_run_them(device):
    x = tiles(ONES, device)
    with ttc.profile() as report:
        ttnn.graph.begin_graph_capture(ttnn.graph.RunMode.NO_DISPATCH)
        y = ttnn.transformer.attention_softmax(x + 1)
        nodes = ttnn.graph.end_graph_capture()
    assert y.shape == x.shape
    assert not report.summary()["programs"]
    assert ttnn.graph.extract_calltrace(nodes) == ["ttnn.add", "ttnn.transformer.attention_softmax"]
    tensors = [node for node in nodes if node["node_type"] == "tensor"]
    assert [[nodes[n]["params"]["name"] for n in t["connections"]] for t in tensors] == [
        ["ttnn.add"],
        ["ttnn.transformer.attention_softmax"],
        [],
    ]


def test_calls_are_bound_as_ttnn_binds_them(device):
    x = tiles(ONES, device)
    with kit.without_dispatch(ttnn):
        assert ttnn.mac(input_tensor_c=x, value=2.0, input_tensor_a=x).shape == x.shape
        assert ttnn.linear(x, x, prefetcher_pipes=[], global_cb=None).shape == x.shape
        with pytest.raises(ttc.UnsupportedError, match="in0_column_offset is not supported"):
            ttnn.linear(x, x, in0_column_offset=32)


def test_in_a_script_a_condition_holds_as_in_ttnn():
    with resolved(), pytest.warns(RuntimeWarning, match="always true"):
        assert tiles(np.zeros(1))


def test_in_a_script_integers_wrap_round():
    with resolved():
        with pytest.warns(RuntimeWarning, match="-2.5 does not fit uint16, and wraps"):
            x = ttnn.from_numpy([-2.5, 3.5, 65537], ttnn.uint16)
        assert x.to_numpy().tolist() == [65534, 3, 1]
        with pytest.raises(ttc.InvalidInputError, match="does not fit uint16"):
            ttnn.from_numpy([-1, np.inf], ttnn.uint16)


def test_uint8_is_only_stored(device):
    x = ttnn.from_numpy(np.arange(200, 240), ttnn.uint8, device=device)
    assert x.to_list() == list(range(200, 240))
    for use in (ttnn.neg, ttnn.tilize_with_zero_padding):
        with pytest.raises(ttc.UnsupportedError, match="uint8 tensors can be stored"):
            use(x)


def test_a_precomputed_grid_samples_as_its_points_do(device):
    """bfloat16 cannot count to this width, and some points are outside."""
    image, points = kit.normal(1, 2, 260, 32), kit.uniform(-1.2, 1.2, 1, 1, 8, 2)
    points[0, 0, 0, 0] = 253 / 256
    x, grid = ttnn.from_numpy(image, ttnn.bfloat16, device=device), ttnn.from_numpy(points)
    prepared = ttnn.prepare_grid_sample_grid(grid, image.shape).to(device)
    actual = ttnn.grid_sample(x, prepared, use_precomputed_grid=True).to_numpy()
    down, right = (
        np.maximum(1 - abs(((at[..., None] + 1) * size - 1) / 2 - np.arange(size)), 0)
        for at, size in ((points[..., 1], 2), (points[..., 0], 260))
    )
    expected = np.einsum("bijh,bijw,bhwc->bijc", down, right, image)
    assert expected.any()
    np.testing.assert_allclose(actual, expected, atol=0.03)


def test_programs_merge_unless_they_share_a_core():
    def on(x):
        cores = ttnn.CoreRangeSet([ttnn.CoreRange(ttnn.CoreCoord(x, 0), ttnn.CoreCoord(x, 1))])
        kernels = [ttnn.KernelDescriptor(name, core_ranges=cores) for name in "ab"]
        return ttnn.ProgramDescriptor(kernels, [ttnn.SemaphoreDescriptor(x, core_ranges=cores)])

    merged = ttnn.merge_program_descriptors([on(0), on(1)])
    assert merged.kernels == on(0).kernels + on(1).kernels
    assert [semaphore.id for semaphore in merged.semaphores] == [0, 1]
    with pytest.raises(ttc.InvalidInputError, match="two of the programs have kernels on"):
        ttnn.merge_program_descriptors([on(0), on(1), on(0)])


def test_the_distributed_context_has_one_process():
    ttnn.init_distributed_context()
    ttnn.distributed_context_barrier()
    assert ttnn.distributed_context_is_initialized()
    assert (ttnn.distributed_context_get_rank(), ttnn.distributed_context_get_size()) == (0, 1)


def test_each_run_of_a_trace_makes_its_tensors_anew(device):
    x = tiles(ONES, device)
    trace = ttnn.begin_trace_capture(device)
    total = ttnn.add_(ttnn.ones_like(x), x)
    ttnn.end_trace_capture(device, trace)
    for _ in range(2):
        ttnn.execute_trace(device, trace)
        assert (total.to_numpy() == 2).all()
