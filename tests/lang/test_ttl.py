"""TT-Lang's operations give what NumPy does, and a wrong one is refused with its line."""

import runpy
import textwrap

import jax
import numpy as np
import pytest
from lang.cases import assert_close, normal
from lang.operations import CASES, mapped

import ttc
from ttc import nn, ttl


@pytest.mark.parametrize("name", CASES)
def test_an_operation(name):
    operation, tensors, constants, expected, tolerance = CASES[name]()
    out = np.zeros(expected.shape, tensors[0].dtype)
    assert_close(operation(*tensors, out, *constants), expected, tolerance)


def _first(values, axes):
    """A tile with `values` in its first row or column, and zeros."""
    return np.pad(values, [(0, 31 * (axis in axes)) for axis in range(-values.ndim, 0)])


@pytest.mark.parametrize("dims", [[-1], [-2], [0, -2, -1]])
def test_a_reduction_leaves_zeros_beside_its_result(dims):
    x = normal(2, 64, 96)
    expected = np.exp(_first(x.max(tuple(dims), keepdims=True), dims))
    result = mapped(x, x, 0 * expected, lambda a, _: ttl.math.exp(ttl.math.reduce_max(a, dims)))
    assert_close(result, expected, 1e-4)


@pytest.mark.parametrize("dims", [[1], [0, 1, 2]])
def test_a_broadcast_repeats_the_first_row_or_column(dims):
    shape = (2, 64, 96)
    x = (normal(*(((1, 32, 32)[d] if d in dims else shape[d]) for d in range(3))) * 1e6).astype(
        "i4"
    )
    first = x[tuple(slice(1 if d in dims else None) for d in range(3))]
    out = mapped(x, x, np.zeros(shape, "i4"), lambda a, _: ttl.block.broadcast(a, dims, (2, 2, 3)))
    assert_close(out, np.broadcast_to(first, shape), 0)


def test_a_row_major_tensor_is_sliced_in_elements():
    @ttl.operation(grid=(2, 1))
    def upsample(x, out):
        rows = ttl.make_dataflow_buffer_like(x, shape=(x.shape[1], 20))
        doubled = ttl.make_dataflow_buffer_like(x, shape=rows.shape)

        @ttl.datamovement()
        def read():
            with rows.reserve() as block:
                ttl.copy(x[ttl.node(dims=1), :, 3:23], block).wait()

        @ttl.compute()
        def work():
            with rows.wait() as block, doubled.reserve() as result:
                result.store(block + block)

        @ttl.datamovement()
        def write():
            with doubled.wait() as block:
                for n in range(2):
                    ttl.copy(block, out[:, 2 * ttl.node(dims=1) + n, :]).wait()

    device, values = nn.open_device(), normal(2, 40, 24)
    x, out = (nn.from_numpy(a, device=device) for a in (values, np.zeros((40, 4, 20), "f4")))
    assert upsample(x, out) is None
    assert_close(out.to_numpy(), 2 * values[:, :, 3:23].repeat(2, 0).swapaxes(0, 1), 0)


def test_the_profile_has_lines_and_signposts():
    operation, tensors, *_ = CASES["matmul"]()
    report = operation.compile(*tensors, tensors[0]).profile(*tensors, tensors[0])
    [row] = report.summary()["programs"]
    [product] = [line for line in row["lines"] if line["text"] == "total += a_block @ b_block"]
    [signpost] = row["signposts"]
    assert (signpost["name"], signpost["kernel"]) == ("products", "compute")
    # Each of the 2 x 2 x 6 products of tiles takes 64 cycles at the least.
    assert 24 * 64 <= product["cycles"] < signpost["cycles"] < report.programs[0].kernel_cycles
    assert f"matmul.py:{product['line']}" in str(report)


TEMPLATE = """
from ttc import ttl

@ttl.operation(grid=(2, 1))
def wrong(x, out):
    a = ttl.make_dataflow_buffer_like(x, shape=(1, 1))
    b = ttl.make_dataflow_buffer_like(x, shape=(1, 1))
    net = ttl.PipeNet([ttl.Pipe((0, 0), (1, 0))])
    node = ttl.node(dims=1)

    @ttl.datamovement()
    def read():
{read}

    @ttl.compute()
    def work():
{work}

    @ttl.datamovement()
    def write():
{write}
"""
RIGHT = {
    "read": "ttl.copy(x[0, node], a.reserve())",
    "work": "b.reserve().store(a.wait())",
    "write": "ttl.copy(b.wait(), out[0, node])",
}
RECEIVE = "net.if_dst(lambda p: ttl.copy(p, a.reserve()))"
FILL = "k = a.reserve(); t = ttl.copy(x[0, 0], k); "
FILL_ALL = "for each in (k, m, n):;   ttl.copy(x[0, 0], each).wait()"
PEEK = "k = b.wait(); ttl.copy(k, out[0, node]); v = ttl.raw_element_read(k, "


def run(tmp_path, **bodies):
    bodies = {
        k: textwrap.indent(v.replace("; ", "\n"), " " * 8) for k, v in (RIGHT | bodies).items()
    }
    (path := tmp_path / "wrong.py").write_text(TEMPLATE.format(**bodies))
    x = np.ones((32, 64), np.float32)
    return runpy.run_path(str(path))["wrong"](x, 0 * x)


def test_a_kernel_prints_text_and_numbers(tmp_path, capsys):
    work = RIGHT["work"] + """; print(f'{{"\\\\ {node - 1}', '??/ é', node) # \\"""
    assert run(tmp_path, work=work).all()
    assert '(0, 0) compute: {"\\ -1 ??/ \\xe9 0\n' in capsys.readouterr().out


def test_a_kernel_prints_tensors_blocks_and_elements(capsys):
    operation, [x], *_ = CASES["printed"]()
    operation(x, 0 * x)
    lines = capsys.readouterr().out.splitlines()
    reader, compute, writer = (
        [line.partition(": ")[2] for line in lines if line.startswith(f"(0, 0) {role}")]
        for role in ("reader", "compute", "writer")
    )
    assert [reader.pop(n) for n in (0, 0, 32)] == ["x:", "page 0 of x", "page 1 of x"]
    assert writer.pop(0) == f"last {2 * float(x[31, 63]):g}"
    assert_close(np.loadtxt(reader), np.vstack(np.split(x, 2, 1)), 0)
    assert_close(np.loadtxt(compute), np.vstack([x, 2 * x]), 0)
    assert_close(np.loadtxt(writer), 2 * x, 0)


def test_elements_compare_as_floats_in_an_operation_that_only_prints(tmp_path, capsys):
    numbers = "(-float('inf'), -2.0, -0.0, 0.0, 1.0, float('nan'))"
    write = f"""k = b.wait()
for j, number in enumerate({numbers}):;   ttl.raw_element_write(k, 0, j, number)
for i in range(36 * node):
  v, w = ttl.raw_element_read(k, 0, i // 6), ttl.raw_element_read(k, 0, i % 6)
  print(v < w, v >= w, v == w, v != w)"""
    run(tmp_path, write=write)
    found = np.loadtxt(capsys.readouterr().out.splitlines(), usecols=(3, 4, 5, 6))
    v, w = np.reshape(np.meshgrid(*[eval(numbers)] * 2, indexing="ij"), (2, -1))
    assert_close(found, np.transpose([v < w, v >= w, v == w, v != w]), 0)


def test_differences_are_counted_in_units_of_the_last_place():
    x = np.float32([1, -4, np.inf])
    assert ttl.utils.assert_with_ulp(x, x * np.float32(1 + 2**-22), 2, allow_nonfinite=True)[0]
    with pytest.raises(AssertionError, match="is 2 units"):
        ttl.utils.assert_with_ulp(x[:2], x[:2] * np.float32(1 + 2**-22), 1)


def test_work_is_shared_as_in_tt_lang():
    more, less = [((0, 0), (0, 3)), ((1, 0), (1, 0))], [((1, 1), (1, 3)), ((2, 0), (2, 3))]
    assert ttl.utils.split_work_to_nodes((3, 4), 29) == (12, more, less, 3, 2)
    assert ttl.utils.get_number_of_nodes_from_ranges(less) == 7
    assert ttl.utils.get_large_matmul_params(22, 24, 8, 8, 2) == (11, 12, 1, 6)


# The line that must be named ends in #.
@pytest.mark.parametrize(
    ("message", "bodies"),
    [
        (r"wait\(\) never gets a block", {"read": "pass", "work": RIGHT["work"] + " #"}),
        ("never has room", {"read": "for i in range(4):;   " + RIGHT["read"] + " #"}),
        ("would hang", {"read": "b.wait() #; " + RIGHT["read"], "write": "pass"}),
        ("has not been written", {"read": "with a.reserve(): #;   pass"}),
        ("has been popped", {"work": "with a.wait() as k:;   pass; b.reserve().store(k) #"}),
        (r"needs a wait\(\)", {"read": FILL + "k.push() #; t.wait()"}),
        ("never popped", {"work": "k = a.wait() #; b.reserve().store(k); if node:;   k.pop()"}),
        ("only one kernel may push a", {"write": RIGHT["read"] + " #"}),
        ("does not fit a block", {"read": "ttl.copy(x[0, :], a.reserve()) #"}),
        ("from 0 to 1, not 2", {"read": "ttl.copy(x[0, node + 1], a.reserve()) #"}),
        ("use ttl.block.broadcast", {"work": "a.wait() + ttl.block.fill(1, (2, 1)) #"}),
        (r"belongs in a @ttl.compute\(\)", {"write": "b.wait() * 2 #"}),
        ("compared by ttl.math.eq", {"work": "k = a.wait(); b.reserve().store(k * (k != 0)) #"}),
        ("is for a block from reserve", {"work": "a.wait().push() #"}),
        ("written inside if_src", {"read": "net.if_dst(lambda p: ttl.copy(a.reserve(), p)) #"}),
        ("a core to send to", {"read": RECEIVE + " #; " + RIGHT["read"]}),
        ("coordinate 1 must be from 0 to 31, not 32", {"write": PEEK + "0, 31 + node) #"}),
        ("takes 2 coordinates", {"write": PEEK + "0) #"}),
        ("compared, printed and written", {"write": PEEK + "0, 0) + 1 #"}),
        ("only an `if` may depend", {"write": PEEK + "0, 0); assert v > 0 #"}),
        ("cannot take, push", {"write": PEEK + "0, 0); if v > 0:;   b.wait() #"}),
        ("has not been written", {"read": "ttl.raw_element_read(a.reserve(), 0, 0) #"}),
        (r"needs a wait\(\)", {"read": FILL + "print(k) #; t.wait()"}),
        ("waits for room in a", {"read": "k, m, n = [a.reserve() for _ in 'kmn'] #; " + FILL_ALL}),
        ("is still held", {"read": FILL + "t.wait(); if node:;   a.reserve() #; k.push()"}),
        (r"is reduce_sum\(expr", {"work": "k = a.wait(); ttl.math.reduce_sum(k, k, dims=[0]) #"}),
        ("_dump_dst_registers is not", {"work": "print(_dump_dst_registers=True) #"}),
        ("ttl.Semaphore is not supported", {"read": "ttl.Semaphore() #"}),
    ],
)  # fmt: skip
def test_the_error_names_the_line(tmp_path, message, bodies):
    with pytest.raises(ttc.Error, match=message) as raised:
        run(tmp_path, **bodies)
    lines = (tmp_path / "wrong.py").read_text().splitlines()
    [line] = [number for number, text in enumerate(lines, 1) if text.endswith("#")]
    assert str(raised.value).startswith(f"{tmp_path / 'wrong.py'}:{line}: ")


def test_under_jax_jit():
    def f(x):
        return mapped(x + 1, x, jax.ShapeDtypeStruct(x.shape, x.dtype), lambda a, b: a * b) - 1

    x = normal(32, 32)
    assert_close(jax.jit(f)(jax.device_put(x, jax.devices("ttc")[0])), (x + 1) * x - 1, 1e-6)
