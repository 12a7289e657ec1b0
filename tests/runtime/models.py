"""Hand-built models, and a device whose programs are NumPy functions, to test the host's side."""

import weakref
from types import SimpleNamespace

import numpy as np

from ttc.runtime import layout
from ttc.runtime.model import Model, Options, Tensor, TensorSpec
from ttc.runtime.program import CircularBuffer, Kernel, Program

SCALAR = Tensor("i32", (), "row_major")
FUNCTIONS = {"add": np.add, "less": np.less, "double": lambda x: 2 * x}
ADD, LESS, DOUBLE = range(3)


def model_of(main, constants=(), tensors=16):
    """Every tensor is one i32."""
    programs = tuple(
        Program.on_grid(
            name,
            (2, 3),
            (Kernel("reader", f"// {name} \N{SNOWMAN}\n", name.encode()),),
            (CircularBuffer(0, "in", "int32", 4096, 2),),
            sources=(f"stablehlo.{name} at model.py:7",),
        )
        for name in FUNCTIONS
    )
    return Model(
        name="example",
        options=Options(),
        arguments=tuple(TensorSpec(f"x{name}", "int32", ()) for name in main.arguments),
        results=tuple(TensorSpec(f"y{name}", "int32", ()) for name in main.results),
        tensors=(SCALAR,) * tensors,
        constants={n: layout.to_pages(SCALAR, np.int32(v)) for n, v in dict(constants).items()},
        programs=programs,
        main=main,
        source=b"module",
    )


class HostBuffer:
    def __init__(self, pages, address):
        self.pages = pages
        self.buffer_address = lambda: address


class HostDevice:
    def __init__(self):
        self.live = weakref.WeakSet()
        self.peak = self.made = self.uploads = self.downloads = 0
        self.args = []

    def allocate(self, pages, page_bytes):
        self.made += 1
        buffer = HostBuffer(np.full((pages, page_bytes // 4), 0xBAD, np.uint32), 100 * self.made)
        self.live.add(buffer)
        self.peak = max(self.peak, len(self.live))
        return buffer

    def upload(self, data):
        self.uploads += 1
        buffer = self.allocate(len(data), 4 * data.shape[1])
        buffer.pages[...] = data
        return buffer

    def download(self, buffer):
        self.downloads += 1
        return buffer.pages.copy()

    def noc_coordinates(self, x, y):
        return 10 + x, 20 + y

    def launch(self, program, buffers, args, timing_only=False):
        """With no buffer to spare, the result goes over the first."""
        self.args.append(list(args))
        function = FUNCTIONS[program.name]
        count = getattr(function, "nin", 1)
        operands = [buffer.pages.view(np.int32) for buffer in buffers]
        operands[count % len(operands)][...] = function(*operands[:count])
        untraced = SimpleNamespace(device_ns=1000.0, dram_bytes=count, estimated_share=0)
        return SimpleNamespace(
            device_ns=10.0 * count, dram_bytes=count, estimated_share=0.5, untraced=lambda: untraced
        )
