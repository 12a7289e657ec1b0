"""Measures each call of the kernel API as the vendor's compiler builds it, for Blackhole.

    TTNN_PYTHON=... python benchmarks/code_sizes.py [FOLDER]

rewrites hardware/code_sizes.py and hardware/instruction_counts.py. Each call is put in a function
of its own. Its size is that of the code that the function reaches, on all threads. Its instructions
are counted by stepping through it. FOLDER keeps the builds for another run.
"""

import io
import os
import shlex
import struct
import subprocess
import sys
import tempfile
from pathlib import Path

from elftools.elf.elffile import ELFFile
from stepping import Stepper, callees

from ttc.hardware.kernel_api import CALLS, CASTS, LIBRARY, MATH_FUNCTIONS

HARDWARE = Path(__file__).parent.parent / "hardware"
# Builds the kernels in a folder. None of the measured functions runs.
BUILD = """
import os, sys, pathlib, numpy
folder = pathlib.Path(sys.argv[1])
os.environ["TT_METAL_CACHE"] = str(folder / "cache")
os.environ.pop("TT_METAL_DISABLE_SFPLOADMACRO", None)
import ttnn
device = ttnn.open_device(device_id=0, worker_l1_size=900_000)
core = ttnn.CoreRangeSet([ttnn.CoreRange(ttnn.CoreCoord(0, 0), ttnn.CoreCoord(0, 0))])
data = ttnn.Tensor(tensor=numpy.zeros((1, 32), "uint32"), data_type=ttnn.uint32).to(device)
views = [ttnn.CBFormatDescriptor(i, ttnn.float32, 4096) for i in range(3)]
cbs = [ttnn.CBDescriptor(4096, core, [view]) for view in views]
for path in sorted(folder.glob("*.cpp")):
    coarse = "APPROX" in path.name
    compute = ttnn.ComputeConfigDescriptor(fp32_dest_acc_en=True, math_approx_mode=coarse)
    config = compute if "compute" in path.name else ttnn.ReaderConfigDescriptor()
    kernel = ttnn.KernelDescriptor(
        kernel_source=str(path), core_ranges=core, common_runtime_args=[0], config=config
    )
    try:
        ttnn.generic_op([data, data], ttnn.ProgramDescriptor([kernel], [], cbs))
    except RuntimeError as error:  # all of libm is built, but has too much static data to load
        assert path.stem == "library" and "overflows" in str(error)
ttnn.close_device(device)
"""
REQUIRED = {
    "DataFormat": "DataFormat::Int32",
    "PoolType": "PoolType::SUM",
    "uint32_t from": "0",
    "uint32_t to": "8",
    "bool approximate": "false",
}
OF_FLOATS = ("sfpu_reduce", "addc", "lerp", "mac", "snake_beta", "logical_not")
# The calls that the table's signature does not spell out. `n` is the number of the use.
SPECIAL = {
    "get_arg_val": "get_arg_val<uint32_t>({n})",
    "get_common_arg_val": "get_common_arg_val<uint32_t>({n})",
    "get_noc_addr": "get_noc_addr(i + {n}, i, i)",
    "noc_async_read": "noc_async_read(PAGES.get_noc_addr(i + {n}, i), i, 64)",
    "noc_async_write": "noc_async_write(i, PAGES.get_noc_addr(i + {n}, i), 64)",
    "noc_async_read_page": "noc_async_read_page(i + {n}, PAGES, i)",
    "noc_async_write_page": "noc_async_write_page(i + {n}, PAGES, i)",
    "noc_async_write_multicast": "noc_async_write_multicast(i, i + {n}, 65536, 7)",
    "noc_semaphore_wait": "noc_semaphore_wait(WORD + {n}, 0)",
    "noc_semaphore_wait_min": "noc_semaphore_wait_min(WORD + {n}, 0)",
    "noc_semaphore_set": "noc_semaphore_set(WORD + {n}, 0)",
    "compute_kernel_hw_startup": "compute_kernel_hw_startup({n}, 1, 2)",
    "pack_relu_config": "pack_relu_config(ReluConfig::zero())",
    "pack_tile": "pack_tile<true>({n}, 2, i)",
    "copy_init": "copy_init({n})",
    "tilize_init": "tilize_init({n}, 4, 2)",
    "tilize_block": "tilize_block({n}, 1, 2, i, i)",
    "pack_untilize_dest_init": "pack_untilize_dest_init<4, 8>({n})",
    "pack_untilize_dest": "pack_untilize_dest<4, 8>(2, 1, i + {n})",
    "polygamma_tile": "polygamma_tile({n}, 0x3F800000, 0x3F800000)",
    "round_tile": "round_tile({n}, 0)",
    "transpose_dest": "transpose_dest<true>({n})",
    "transpose_dest_init": "transpose_dest_init<true>()",
    "matmul_init": "matmul_init({n}, 1)",
    "matmul_block_init": "matmul_block_init({n}, 1, 0, 2, 2, 4)",
    "matmul_block": "matmul_block(0, 1, i + {n}, i, 0, 0, 2, 2, 4)",
    "reduce_init": "reduce_init<PoolType::SUM, ReduceDim::REDUCE_ROW>({n}, 1, 2)",
    "reduce_tile": "reduce_tile<PoolType::SUM, ReduceDim::REDUCE_ROW>(0, 1, i, 0, {n})",
}
MACROS = """
#define PAGES (InterleavedAddrGen<true>{i, 4096})
#define WORD reinterpret_cast<volatile uint32_t*>(i)
volatile uint64_t sink;
"""


def template_of(call, approximate=None, wide=None):
    if call.name == "typecast_tile" and wide is not None:
        return "<{}, {}>".format(*CASTS[2 * approximate + wide])
    chosen = {"approximate": approximate, "wide": wide}
    values = []
    for parameter in filter(None, call.template.split(", ")):
        declared, _, default = parameter.partition(" = ")
        kind, name = declared.split()
        value = default or REQUIRED.get(declared) or REQUIRED[kind]
        if call.name.startswith(OF_FLOATS) and kind == "DataFormat":
            value = "DataFormat::Float32"
        values.append(value if chosen.get(name) is None else f"{kind}({int(chosen[name])})")
    return f"<{', '.join(values)}>" if values else ""


def use(call, n, **options):
    if call.name in SPECIAL:
        text = SPECIAL[call.name].format(n=n)
    else:
        kinds = call.params[: len(call.params) - call.optional]
        number = "3" if call.sfpu else "1" if call.dialect == "cb" else f"i + {n}"
        args = [number if kind == "int" else str((n + k) % 3) for k, kind in enumerate(kinds)]
        text = f"{call.name}{template_of(call, **options)}({', '.join(args)})"
    return f"sink = {text};" if call.returns else f"{text};"


def variants(call):
    """The forms of an SFPU function: narrow, wide, and both again as approximations."""
    if call.name == "typecast_tile":
        return [(a, w) for a in (0, 1) for w in (0, 1)]
    has = {
        name: call.init is not None and name in call.template for name in ("approximate", "wide")
    }
    return [(a and has["approximate"], w or not has["wide"]) for a in (0, 1) for w in (0, 1)]


def follows_mode(call):
    return call.init and "approximate" not in call.template and call.name != "typecast_tile"


def kernel(includes, functions):
    lines = ["#define INP_FLOAT32", *(f'#include "{header}"' for header in includes), MACROS]
    for name, body in functions.items():
        lines.append(f'extern "C" __attribute__((noipa)) void {name}(uint32_t i) {{ {body} }}')
    calls = " ".join(f"{name}(i);" for name in functions)
    main = (
        f"void kernel_main() {{ if (uint32_t i = get_common_arg_val<uint32_t>(0)) {{ {calls} }} }}"
    )
    return "\n".join([*lines, main, ""])


def sources():
    groups = {"reader": [call for call in CALLS.values() if call.dialect != "tile"]}
    for has_op, prefix in ((True, "compute"), (False, "compute_more")):
        tile = [c for c in CALLS.values() if c.dialect == "tile" and c.has_op == has_op]
        groups |= {f"{prefix}{i}": tile[i::4] for i in range(4)}
    texts = {}
    for name, calls in groups.items():
        functions = {}
        for call in calls:
            functions[f"once_{call.name}"] = use(call, 0)
            functions[f"thrice_{call.name}"] = "".join(use(call, n) for n in range(3))
            for approximate, wide in set(variants(call)) if call.init else ():
                body = use(call, 0, approximate=approximate, wide=wide)
                functions[f"form{approximate:d}{wide:d}_{call.name}"] = body
        common = ["api/compute/common.h"] * ("more" in name)
        texts[name] = kernel(common + sorted({call.header for call in calls}), functions)
    # A function without a template argument for its coarse form goes by math_approx_mode.
    by_mode = [call for call in CALLS.values() if follows_mode(call)]
    for i in range(3):
        forms = {
            f"mode{wide:d}_{call.name}": use(call, 0, wide=wide)
            for call in by_mode[i::3]
            for _, wide in variants(call)
        }
        headers = ["api/compute/common.h", *sorted({call.header for call in by_mode[i::3]})]
        texts[f"compute_APPROX{i}"] = kernel(headers, forms)
    names = LIBRARY
    keep = {"keep": "".join(f"sink = (uint32_t)&library_{name};" for name in names)}
    declarations = "".join(f'void library_{name}() asm("{name}");\n' for name in names)
    texts["library"] = declarations + kernel(["api/dataflow/dataflow_api.h"], keep)
    # erf has no template argument for its narrow form: a macro chooses it.
    erf = CALLS["erf_tile"]
    forms = {f"narrow{a}": use(erf, 0, approximate=a) for a in (0, 1)}
    texts["compute_erf"] = kernel(["api/compute/common.h", erf.header], forms).replace(
        "#define INP_FLOAT32", ""
    )
    texts["empty_reader"] = kernel(["api/dataflow/dataflow_api.h"], {"nothing": ""})
    texts["empty_compute"] = kernel(["api/compute/common.h"], {"nothing": ""})
    return texts


class Binary:
    def __init__(self, path):
        elf = ELFFile(io.BytesIO(path.read_bytes()))
        symbols = list(elf.get_section_by_name(".symtab").iter_symbols())
        self.address = {symbol.name: symbol["st_value"] for symbol in symbols}
        self.size = {
            s["st_value"]: s["st_size"] for s in symbols if s["st_info"].type == "STT_FUNC"
        }
        self.segments = [(s["p_vaddr"], s.data()) for s in elf.iter_segments("PT_LOAD")]
        self.stepper = Stepper(self.segments, self.address.get("__global_pointer$", 0))

    def reached(self, name):
        seen, pending = set(), [self.address[name]]
        while pending:
            if (start := pending.pop()) not in seen and start in self.size:
                seen.add(start)
                pending += callees(self.stepper.load, start, self.size[start])
        return seen

    def bytes_of(self, name, without=frozenset()):
        return sum(self.size[start] for start in self.reached(name) - without)


def build(folder):
    texts = sources()
    for name, text in texts.items():
        path = folder / f"{name}.cpp"
        if not path.exists() or path.read_text() != text:
            path.write_text(text)
    command = [*shlex.split(os.environ["TTNN_PYTHON"]), "-c", BUILD, str(folder)]
    subprocess.run(command, check=True, cwd=folder, timeout=1800)
    return {
        name: [
            Binary(path)
            for path in sorted(folder.glob(f"cache/*/kernels/{name}/*/*/*risc*.elf"))
            if "xip" not in path.name
        ]
        for name in texts
    }


def sizes(binaries):
    table = {}
    for threads in binaries.values():
        for name in (name for name in CALLS if f"once_{name}" in threads[0].address):
            # The function's own return is no part of the call.
            once, thrice = (
                sum(thread.bytes_of(f"{uses}_{name}") - 4 for thread in threads)
                for uses in ("once", "thrice")
            )
            forms = [n for n in threads[0].address if n[:4] == "form" and n[7:] == name]
            largest = max([once, *(sum(t.bytes_of(form) - 4 for t in threads) for form in forms)])
            table[name] = largest, largest - once + max(0, thrice - once) // 8 * 4
    (library,) = binaries["library"]
    helpers = {name for name in LIBRARY if name.startswith("__")}
    shared = set().union(*map(library.reached, helpers))
    for name in LIBRARY:
        table[name] = library.bytes_of(name, frozenset() if name in helpers else shared), 0
    return dict(sorted(table.items()))


def counts(binaries):
    """The longest thread's count: of RISC-V instructions or of those that it gives its unit."""
    table = {}
    for threads in binaries.values():
        for call in CALLS.values():
            setting = (
                call.dialect == "tile" and "dst" not in call.params and "regs" not in call.name
            )
            if f"once_{call.name}" not in threads[0].address or not (call.init or setting):
                continue
            forms = [f"form{a:d}{w:d}" for a, w in variants(call)] if call.init else ["once"]
            table[call.name] = tuple(
                max(max(t.stepper.run(t.address[f"{form}_{call.name}"], [1])) for t in threads)
                for form in forms
            )
    for threads in binaries.values():
        for call in (c for c in CALLS.values() if f"mode1_{c.name}" in threads[0].address):
            table[call.name] = table[call.name][:2] + tuple(
                max(max(t.stepper.run(t.address[f"mode{w:d}_{call.name}"], [1])) for t in threads)
                for _, w in variants(call)[2:]
            )
    narrow = [
        max(max(t.stepper.run(t.address[f"narrow{a}"], [1])) for t in binaries["compute_erf"])
        for a in (0, 1)
    ]
    table["erf_tile"] = narrow[0], table["erf_tile"][1], narrow[1], table["erf_tile"][3]
    (library,) = binaries["library"]
    for name in LIBRARY:
        table[name] = (library.stepper.run(library.address[name], typical_arguments(name))[0],)
    return dict(sorted(table.items()))


def typical_arguments(name):
    if name.startswith("mem"):
        return [0x1000, 0x2000, 4]
    if name.startswith("__float") or name.endswith("di3"):
        return [123_456_789, 5, 21, 0]
    helper = name.startswith("__")
    single = "sf" in name.replace("truncdfsf", "") if helper else name not in MATH_FUNCTIONS
    first, second = (1.7, 0.6) if name.startswith(("__", "acosh", "fmod", "rem")) else (0.9, 1.3)
    words = struct.pack("<3f" if single else "<3d", first, second, 0.3)
    words = list(struct.unpack(f"<{len(words) // 4}I", words))
    return [*words[: 2 - single], 3] if name.startswith("ldexp") else words


def write(name, summary, tables):
    origin = "Written by benchmarks/code_sizes.py, from ttnn 0.81.1 for Blackhole."
    text = f'"""{summary}\n\n{origin}\n"""\n'
    for declaration, table, meaning in tables:
        rows = "".join(f'    "{key}": {value},\n' for key, value in table.items())
        text += f'\n{declaration} = {{\n{rows}}}\n"""{meaning}"""\n'
    (HARDWARE / name).write_text(text)


def main():
    with tempfile.TemporaryDirectory() as folder:
        binaries = build(Path(sys.argv[1] if sys.argv[1:] else folder))
    empty = {
        role: sum(len(data) for t in binaries[f"empty_{role}"] for _, data in t.segments)
        for role in ("reader", "compute")
    }
    write(
        "code_sizes.py",
        "What each call adds to a kernel's binaries under the vendor's compiler.",
        [
            ("EMPTY_BYTES", empty | {"writer": empty["reader"]}, "A kernel that does nothing."),
            ("CODE_BYTES", sizes(binaries), "The first use, and each further one."),
        ],
    )
    forms = "An SFPU function has four, for a tile: narrow, wide, and both as approximations."
    write(
        "instruction_counts.py",
        "How many instructions the vendor's routines execute.",
        [("INSTRUCTIONS: dict[str, tuple[int, ...]]", counts(binaries), forms)],
    )


if __name__ == "__main__":
    main()
