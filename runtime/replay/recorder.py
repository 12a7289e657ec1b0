"""Runs a script and records its launches: `recorder.py SETTINGS SCRIPT [ARGS]`.

It runs in TT-NN's interpreter, which has no ttc. Each launch is first made without its go signal,
which leaves its arguments, buffers and semaphores in L1 to be read, and then in earnest.
The records are those of `capture.py`.
"""

import ctypes
import hashlib
import importlib
import json
import os
import re
import runpy
import struct
import sys
import traceback
import zlib
from collections.abc import Callable, Iterator
from importlib import metadata
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

Record = dict[str, Any]
Core = tuple[int, int]

_TENSOR = "_ZNK2tt8tt_metal10MeshTensor"
# In the order of Metalium's DataType.
_DTYPES = (
    *("bfloat16", "float32", "uint32", "bfloat8_b", "bfloat4_b"),
    *("uint8", "uint16", "int32", "fp8_e4m3", "int8"),
)
_ROLES = ("writer", "reader", "compute")
_PROCESSORS = ("brisc", "ncrisc", "trisc1")
_SLOT_BYTES = 16  # of a semaphore, and of a circular buffer's settings
_MOST_STEERING_BYTES = 2**20


class Message(NamedTuple):
    """The fields that matter of `kernel_config_msg_t`, in hostdev/dev_msgs.h."""

    base: int
    semaphores_at: int
    buffers_at: int
    args_at: tuple[int, ...]
    text_bytes: tuple[int, ...]
    buffer_mask: int
    enables: int
    kernels: tuple[int, ...]

    @staticmethod
    def of(raw: bytes) -> "Message":
        def field(layout: str, offset: int) -> Any:
            values = struct.unpack_from("<" + layout, raw, offset)
            return values if len(values) > 1 else values[0]

        layouts = ("I", "H", "H", "10H", "5I", "Q", "I", "5H")
        return Message(*map(field, layouts, (0, 16, 24, 28, 72, 96, 112, 120)))


class Recorder:
    def __init__(self, settings: Record) -> None:
        self.settings = settings
        self.folder, self.scratch = Path(settings["folder"]), Path(settings["scratch"])
        self.record: Record = {"launches": [], "kernels": [], "programs": [], "tensors": []}
        self._numbers: dict[str, dict[str, int]] = {"kernels": {}, "programs": {}, "tensors": {}}
        self._kernels: dict[int, int] = {}
        self._specs: dict[tuple[str, int], Record] = {}
        self._sizes: dict[tuple[str, int], int] = {}
        self._contents: dict[tuple[str, int], tuple[int, str | None]] = {}
        self._writes: dict[Core, dict[int, int]] = {}
        self._device: Any = None

    def start(self) -> None:
        self._hooks = ctypes.CDLL(self.settings["hooks"], ctypes.RTLD_GLOBAL)
        try:
            self.ttnn: Any = importlib.import_module("ttnn")
            self._metal = ctypes.CDLL("libtt_metal.so")
        except (ImportError, OSError) as error:
            self.fail(f"{sys.executable} cannot import ttnn: {error}")
        self.root = Path(os.environ.get("TT_METAL_RUNTIME_ROOT") or self.ttnn.__path__[0])
        self._raw = self.ttnn._ttnn.multi_device.experimental
        size, pointer = ctypes.c_size_t, ctypes.c_void_p
        written = ctypes.CFUNCTYPE(None, size, size, ctypes.c_uint64, ctypes.c_uint32)
        self._callbacks = {
            "on_launch": ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_int)(self.guard(self._launch)),
            "on_tensor": ctypes.CFUNCTYPE(None, pointer)(self.guard(self._tensor_made)),
            "on_write": written(self._written),
        }
        self._hook("on_launch", True)
        self._hook("on_tensor", True)
        self._watch(self.ttnn._ttnn.device.open_device)
        self._watch(self.ttnn._ttnn.device.CreateDevice)
        self._watch(self.ttnn._ttnn.multi_device.open_mesh_device)

    def fail(self, message: str, file: str = "error") -> NoReturn:
        """No exception can leave a callback, and the script must not go on unrecorded."""
        (self.scratch / file).write_text(message, "utf-8", "replace")
        sys.stdout.flush()
        os._exit(1)

    def guard(self, function: Callable[..., object]) -> Callable[..., object]:
        def guarded(*args: object) -> object:
            try:
                return function(*args)
            except BaseException as error:
                place = traceback.extract_tb(error.__traceback__)[-1].name
                self.fail(f"this TT-NN cannot be recorded: {place}: {error!r}")

        return guarded

    def _hook(self, name: str, wanted: bool) -> None:
        callback = ctypes.cast(self._callbacks[name], ctypes.c_void_p).value
        ctypes.c_void_p.in_dll(self._hooks, name).value = callback if wanted else None

    def _watch(self, opener: Callable[..., Any]) -> None:
        def watched(*args: Any, **kwargs: Any) -> Any:
            device = opener(*args, **kwargs)
            self.guard(self._opened)(device)
            return device

        for name, module in list(sys.modules.items()):
            if name.partition(".")[0] == "ttnn":
                for key in [key for key, value in vars(module).items() if value is opener]:
                    setattr(module, key, watched)

    def _opened(self, device: Any) -> None:
        ttnn = self.ttnn
        if device.get_num_devices() != 1:
            self.fail(f"the script opens {device.get_num_devices()} chips, and a capture has one")
        self._device, self._chip = device, device.get_device_ids()[0]
        for stale in (self._kernels, self._specs, self._contents):
            stale.clear()
        size = device.compute_with_storage_grid_size()
        cores = [(x, y) for y in range(size.y) for x in range(size.x)]
        nodes = (device.worker_core_from_logical_core(ttnn.CoreCoord(*core)) for core in cores)
        self._nodes = {core: (node.x, node.y) for core, node in zip(cores, nodes, strict=True)}
        table = ttnn._ttnn.cluster.get_dram_bank_table(self._chip)
        self._banks = {
            "dram": [(bank["noc_x"], bank["noc_y"], bank["base_addr"]) for bank in table],
            "l1": [(*node, 0) for node in self._nodes.values()],
        }
        # Metalium deals the cores to the banks of L1 at random. A page in each shows how.
        shape, memory = ttnn.Shape([len(cores), 16]), ttnn.L1_MEMORY_CONFIG
        probe = ttnn.allocate_tensor_on_device(
            shape, ttnn.uint32, ttnn.ROW_MAJOR_LAYOUT, device, memory
        )
        pages = ttnn._ttnn.reports.get_buffer_pages(device)
        # The report's `bank_id` is that of the next page.
        l1_banks = [(p.core_x, p.core_y) for p in sorted(pages, key=lambda page: page.page_index)]
        probe.deallocate()
        self._sizes.clear()
        arch = device.arch().name.lower().partition("_")[0]
        self.record["chip"] = {"arch": arch, "grid": [size.x, size.y], "dram_banks": len(table)}
        self.record["l1_banks"] = l1_banks

    def _call(self, symbol: str, subject: int, result: Any = ctypes.c_void_p) -> Any:
        return ctypes.CFUNCTYPE(result, ctypes.c_void_p)((symbol, self._metal))(subject)

    def _tensor_made(self, tensor: int) -> None:
        """Python never sees the tensors that an op makes for itself."""
        call, word, flag = self._call, ctypes.c_uint32, ctypes.c_bool

        def shape(getter: str) -> list[int]:
            found = call(_TENSOR + getter, tensor)
            first = call("_ZNK2tt8tt_metal9ShapeBase6cbeginEv", found)
            last = call("_ZNK2tt8tt_metal9ShapeBase4cendEv", found)
            return list((word * ((last - first) // 4)).from_address(first))

        config = call(_TENSOR + "13memory_configEv", tensor)
        spec = call(_TENSOR + "11tensor_specEv", tensor)
        memory = "dram" if call("_ZNK2tt8tt_metal12MemoryConfig7is_dramEv", config, flag) else "l1"
        address = call(_TENSOR + "7addressEv", tensor, word)
        alignment = getattr(self.ttnn._ttnn.device, f"get_{memory}_alignment")()
        size, banks = ctypes.c_size_t, len(self._banks[memory])
        consumed = "_ZNK2tt8tt_metal10TensorSpec38compute_consumed_memory_bytes_per_bankEmm"
        measure = ctypes.CFUNCTYPE(size, ctypes.c_void_p, size, size)((consumed, self._metal))
        self._sizes[memory, address] = measure(spec, alignment, banks)
        self._specs[memory, address] = {
            "dtype": _DTYPES[call(_TENSOR + "5dtypeEv", tensor, word)],
            "shape": shape("13logical_shapeEv"),
            "padded_shape": shape("12padded_shapeEv"),
            "tiled": bool(call(_TENSOR + "6layoutEv", tensor, word)),
            "sharded": call(_TENSOR + "10is_shardedEv", tensor, flag),
            "page_bytes": call(
                "_ZNK2tt8tt_metal10TensorSpec23compute_page_size_bytesEv", spec, word
            ),
        }

    def _written(self, x: int, y: int, address: int, size: int) -> None:
        self._writes.setdefault((x, y), {})[address] = size

    def _launch(self, step: int) -> bool:
        if self._device is None:
            self.fail("the script launches on a device that it did not open through ttnn")
        if step == 0:
            self._writes.clear()
            self._raw.set_configure_only(self._device, True)
            self._hook("on_write", True)
            return True
        if step == 1:
            self._hook("on_write", False)
            self._raw.set_configure_only(self._device, False)
            self._begin_launch()
            return bool(self.settings["with_data"])
        self.ttnn.synchronize_device(self._device)
        for use in self.record["launches"][-1]["tensors"]:
            use["after"] = self._changed(use["tensor"])
        return False

    def _number(self, table: str, entry: Record) -> int:
        """Equal entries are stored once."""
        numbers, key = self._numbers[table], json.dumps(entry)
        if key not in numbers:
            numbers[key] = len(numbers)
            self.record[table].append(entry)
        return numbers[key]

    def _read(self, x: int, y: int, address: int, size: int) -> bytes:
        read = self.ttnn._ttnn.cluster.read_from_core
        return bytes(read(self._chip, x, y, address, size)) if size else b""

    def _begin_launch(self) -> None:
        found = (self._core(core) for core, node in self._nodes.items() if node in self._writes)
        cores = [core for core in found if core["kernels"]]
        runs = [run for core in cores for run in core["kernels"]]
        words = {word for run in runs for word in run["args"] + run["common_args"]}
        words.update(buffer["address"] for core in cores for buffer in core["buffers"])
        for number in {run["kernel"] for run in runs}:
            kernel = self.record["kernels"][number]
            text = kernel["text"] + str(kernel["defines"])
            words.update(map(int, re.findall(r"(?<![0-9])[0-9]{5,10}", text)))
        uses = [{"tensor": n, "before": self._changed(n)} for n in self._tensors(words)]
        program = self._number("programs", {"cores": cores})
        self.record["launches"].append({"program": program, "place": _place(), "tensors": uses})

    def _core(self, core: Core) -> Record:
        config = self._raw.capture_kernel_config(self._device, self.ttnn.CoreCoord(*core))
        message, node = Message.of(config["launch_kernel_config"]), self._nodes[core]
        sizes = {at - message.base: size for at, size in self._writes[node].items()}

        def words(offset: int, size: int) -> list[int]:
            return list(memoryview(self._read(*node, message.base + offset, size)).cast("I"))

        kernels = []
        for processor in (each for each in range(len(_ROLES)) if message.enables >> each & 1):
            own, common = message.args_at[2 * processor : 2 * processor + 2]
            is_compute = _ROLES[processor] == "compute"
            code_bytes = sum(message.text_bytes[processor : None if is_compute else processor + 1])
            lists = [
                words(at, sizes.get(at, 0) * (at < message.semaphores_at)) for at in (own, common)
            ]
            # A list that does not exist has the offset 0, and so does the first of those that do.
            if not common and any(message.args_at[::2]):
                lists[1] = []
            kernel = self._kernel(message.kernels[processor], processor, code_bytes)
            kernels.append({"kernel": kernel, "args": lists[0], "common_args": lists[1]})
        buffers = []
        for index in (each for each in range(64) if message.buffer_mask >> each & 1):
            address, size, _, page = words(message.buffers_at + index * _SLOT_BYTES, _SLOT_BYTES)
            buffers.append({"index": index, "address": address, "size": size, "page_bytes": page})
        slots = enumerate(range(message.semaphores_at, message.buffers_at, _SLOT_BYTES))
        semaphores = [[id, *words(at, 4)] for id, at in slots if sizes.get(at) == 4]
        return {"core": core, "kernels": kernels, "buffers": buffers, "semaphores": semaphores}

    def _kernel(self, id: int, processor: int, code_bytes: int) -> int:
        if id not in self._kernels:
            listing = (self.scratch / "generated/inspector/kernels.yaml").read_text()
            name, folder = re.findall(rf"kernel_id: {id}\n +name: (.*)\n +path: (.*)", listing)[-1]
            entry = {"name": name, "role": _ROLES[processor], "code_bytes": code_bytes}
            entry |= self._built_from(Path(folder), processor)
            self._kernels[id] = self._number("kernels", entry)
        return self._kernels[id]

    def _built_from(self, folder: Path, processor: int) -> Record:
        command = folder / _PROCESSORS[processor] / "command"
        if not command.exists():
            self.fail(f"the command that built {folder} was not recorded: remove that folder")
        flags = command.read_text().split("\0")
        defines = [flag[2:].partition("=") for flag in flags if flag.startswith("-D")]
        is_compute = _ROLES[processor] == "compute"
        text = (folder / ("chlkc_math.cpp" if is_compute else "kernel_includes.hpp")).read_text()
        text = text.removeprefix("#define TRISC_MATH\n")

        def generated(found: re.Match[str]) -> str:
            return (folder / found[1]).read_text().replace("#pragma once", "")

        text = re.sub(r'^#include "(\w+_generated\.h)"$', generated, text, flags=re.M)
        source = re.search(r'^#include "(/.*)"\s*\Z', text, re.M)
        named = folder / "named_ct_arg_map_generated.h"
        if named.exists():
            found = re.findall(r"#define (\w+) (.*)", named.read_text())
            defines += [(name, "=", value) for name, value in found]
        described = (folder / "chlkc_descriptors.h").read_text()
        tables = dict(re.findall(r"(\w+)\[\d+\] = {([^}]*)}", described))

        def table(name: str) -> list[int]:
            return [int(entry) for entry in re.findall(r"\d+", tables[name])]

        fidelity = re.search(r"MATH_FIDELITY = [^(]*\((\d+)\)", described)
        include_dirs = [flag[2:] for flag in flags if flag.startswith("-I/")]
        return {
            "source": source and self._relative(source[1]),
            "text": text[: source.start()] if source else text,
            "defines": [[name, value if equals else "1"] for name, equals, value in defines],
            "include_dirs": [self._relative(path) for path in include_dirs],
            "formats": table("unpack_src_format"),
            "unpacked_formats": table("unpack_dst_format"),
            "packed_formats": table("pack_src_format"),
            "tile_bytes": table("unpack_tile_size"),
            "face_rows": table("unpack_tile_face_r_dim"),
            "faces": table("unpack_tile_num_faces"),
            "tile_rows": table("unpack_tile_r_dim"),
            "tile_columns": table("unpack_tile_c_dim"),
            "phases": min(max(1, int(fidelity[1])), 4) if fidelity else 4,
            "approximate": "APPROX = true" in described,
            "dst32": "DST_ACCUM_MODE = true" in described,
            "full_sync": "DstSync::SyncFull" in described,
        }

    def _relative(self, path: str) -> str:
        found = Path(os.path.normpath(path))
        return str(found.relative_to(self.root) if found.is_relative_to(self.root) else found)

    def _tensors(self, words: set[int]) -> Iterator[int]:
        """All that are in L1, and those in DRAM to which one of the launch's `words` points."""
        reports = self.ttnn._ttnn.reports
        buffers = sorted(reports.get_buffers(self._device), key=lambda buffer: buffer.address)
        pages: dict[int, dict[int, list[int]]] = {}
        cores = list(self._nodes)
        for page in reports.get_buffer_pages(self._device):
            where = [cores.index((page.core_x, page.core_y)), page.page_address - page.address]
            pages.setdefault(page.address, {})[page.page_index] = where
        taken: dict[str, list[tuple[int, int]]] = {"dram": [], "l1": []}
        starts = [(_memory(buffer), buffer.address) for buffer in buffers]
        for buffer, (memory, address) in zip(buffers, starts, strict=True):
            # The listed size leaves out the pages' alignment. The last tensor that was made at
            # this address knows it, unless the buffer is something else.
            size, spec = buffer.max_size_per_bank, None
            aligned = self._sizes.get((memory, address), 0)
            if size <= aligned and not any(
                m == memory and 0 < at - address < aligned for m, at in starts
            ):
                size, spec = aligned, self._specs.get((memory, address))
            is_used = memory == "l1" or any(0 <= word - address < size for word in words)
            # A view of a tensor is listed as a buffer of its own.
            if size and is_used and all(end <= address for _, end in taken[memory]):
                taken[memory].append((address, address + size))
                entry = {"memory": memory, "address": address, "bank_bytes": size, "spec": spec}
                placed = pages.get(address, {}) if memory == "l1" else {}
                entry["pages"] = [placed[index] for index in sorted(placed)]
                yield self._number("tensors", entry)
        # ttnn.move frees its operand first, so that its result can overlap it.
        for memory, ranges in taken.items():
            for address in sorted(word for word in words if (memory, word) in self._sizes):
                for begin, end in _gaps(address, address + self._sizes[memory, address], ranges):
                    ranges.append((begin, end))
                    entry = {"memory": memory, "address": begin, "bank_bytes": end - begin}
                    yield self._number("tensors", entry | {"spec": None, "pages": []})

    def _changed(self, number: int) -> str | None:
        """The name of the tensor's bytes, if they are not those that the last launch left."""
        tensor = self.record["tensors"][number]
        memory, address, size = tensor["memory"], tensor["address"], tensor["bank_bytes"]
        banks, spec = self._banks[memory], tensor["spec"]
        # Indices and tables steer the kernels, and so the time.
        steers = not spec or "int" in spec["dtype"] or size * len(banks) <= _MOST_STEERING_BYTES
        if not (self.settings["with_data"] or steers):
            return None
        data = b"".join(self._read(x, y, base + address, size) for x, y, base in banks)
        name = hashlib.sha256(data).hexdigest()
        if self._contents.get((memory, address)) == (number, name):
            return None
        self._contents[memory, address] = (number, name)
        if not (path := self.folder / "data" / name).exists():
            try:
                path.write_bytes(zlib.compress(data, 1))
            except OSError as error:
                path.unlink(missing_ok=True)  # The scratch folder may be on the same full disk.
                self.fail(str(error.errno), "errno")
        return name

    def finish(self) -> None:
        try:
            version = metadata.version("ttnn")
        except metadata.PackageNotFoundError:
            version = "unknown"
        self.record |= {"ttnn_version": version, "ttnn_root": str(self.root)}
        (self.scratch / "record.json").write_text(json.dumps(self.record))


def _memory(buffer: Any) -> str:
    return "l1" if buffer.buffer_type.name.startswith("L1") else "dram"


def _gaps(begin: int, end: int, taken: list[tuple[int, int]]) -> Iterator[tuple[int, int]]:
    for first, last in [*sorted(taken), (end, end)]:
        if begin < min(first, end):
            yield begin, min(first, end)
        begin = max(begin, last)


def _place() -> str:
    """The line of the user's own code that is running."""
    frames = traceback.extract_stack()
    own = [f for f in frames if not re.search(r"/ttnn/ttnn/|-packages/|^<|/runpy", f.filename)]
    frame = next((f for f in reversed(own) if f.filename != __file__), None)
    return f"{Path(frame.filename).name}:{frame.lineno}: {frame.line}" if frame else ""


def main() -> None:
    settings = json.loads(Path(sys.argv[1]).read_text())
    sys.argv = sys.argv[2:]
    sys.path[0] = str(Path(sys.argv[0]).absolute().parent)
    # ttsim has more workers than a card has left for programs. Its description names the chip.
    described = Path(os.environ.get("TT_METAL_SIMULATOR") or "/").parent / "soc_descriptor.yaml"
    text = described.read_text().lower() if described.exists() else ""
    arch = "wormhole" if re.search(r"arch_name: *wormhole", text) else settings["arch"]
    columns, rows = settings["grids"][arch]
    os.environ.update(
        TT_METAL_CACHE=settings["cache"],
        TT_METAL_CORE_GRID_OVERRIDE_TODEPRECATE=f"{columns - 1},{rows - 1}",
        TT_METAL_INSPECTOR="1",
        TT_METAL_INSPECTOR_RPC="0",
        TT_METAL_LOGS_PATH=settings["scratch"],
        TT_METAL_SLOW_DISPATCH_MODE="1",
    )
    recorder = Recorder(settings)
    recorder.guard(recorder.start)()
    try:
        runpy.run_path(sys.argv[0], run_name="__main__")
    finally:
        recorder.finish()


if __name__ == "__main__":
    main()
