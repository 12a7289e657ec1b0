import subprocess

import pytest
from simulator.kit import P150, wrap

from ttc.hardware.kernel_api import CALLS
from ttc.runtime import binary
from ttc.runtime.errors import InternalError, InvalidInputError
from ttc.runtime.toolchain import build, build_generated, build_kernels, unit

READER = ("reader", wrap("reader", "cb_wait_front(0, 1);"))
WRITER = ("writer", wrap("writer", "cb_pop_front(0, 1);"))


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("TTC_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def test_a_binary_depends_only_on_its_source(tmp_path, monkeypatch):
    together = build_kernels(P150, [WRITER, READER, READER])
    monkeypatch.setenv("TTC_CACHE_DIR", str(tmp_path / "other"))
    assert build_kernels(P150, [READER]) * 2 == together[1:]
    assert b"/tmp" not in together[0]
    assert b"runtime/include" not in together[0]


def test_cpp_that_does_not_build_is_the_fault_of_whoever_wrote_it():
    broken = [("reader", wrap("reader", "no_such_call();"))]
    with pytest.raises(InvalidInputError, match="no_such_call"):
        build_kernels(P150, broken)
    with pytest.raises(InternalError, match=r"(?s)ttc generated C.*no_such_call"):
        build_generated(P150, broken)


def test_a_cached_kernel_needs_no_compiler(monkeypatch):
    built = build_kernels(P150, [READER])
    monkeypatch.delattr(subprocess, "Popen")
    assert build_kernels(P150, [READER]) == built


def test_a_damaged_or_unwritable_cache_is_harmless(folder, monkeypatch):
    built = build_kernels(P150, [READER])
    (entry,) = folder.glob("*/*")
    entry.write_bytes(entry.read_bytes()[:-9])
    assert build_kernels(P150, [READER]) == built
    monkeypatch.setenv("TTC_CACHE_DIR", str(entry / "below a file"))
    assert build_kernels(P150, [READER]) == built


@pytest.mark.parametrize(
    ("source", "pattern"),
    [
        ("void kernel_main() {\n\n  oops();\n}", r"reader.cpp:3:3: error: .*'oops'"),
        (
            "void kernel_main() {\n  if (1)\n    get_write_ptr(0);\n    get_write_ptr(1);\n}",
            "misleading",
        ),
        ("namespace NAMESPACE { void MAIN() {} }", r"must define void kernel_main\(\)"),
        ("void other(); void kernel_main() { other(); }", "undefined symbol: other"),
        ('#include "api/compute/common.h"', "only a compute kernel"),
        ("void kernel_main() { get_compile_time_arg_val(0); }", "not given this compile-time"),
    ],
)
def test_a_bad_kernel_is_reported(source, pattern):
    with pytest.raises(InvalidInputError, match=pattern):
        build_kernels(P150, [("reader", source)])


def test_the_engine_has_every_compute_call_of_the_table():
    templates = {"DataFormat": "DataFormat::Int32", "PoolType": "PoolType::SUM", "uint32_t": "0"}
    templates["bool"] = "false"
    lines = []
    for call in (call for call in CALLS.values() if call.sfpu):
        required = [
            part.split()[0] for part in call.template.split(",") if part and "=" not in part
        ]
        template = f"<{', '.join(templates[kind] for kind in required)}>" if required else ""
        lines.append(f"{call.name}{template}({', '.join('0' for _ in call.params)});")
    source = wrap("compute", "\n".join(lines))
    (built,) = build([unit(P150, "compute", source, hosted=True)])
    sites = binary.load(P150, built).image.call_sites
    # The inits that take scalars share one more routine.
    assert sorted(sites)[:-1] == [1] * len(lines)
