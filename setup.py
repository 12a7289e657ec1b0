"""Builds the engine with the clang of the `ziglang` wheel, so that no system compiler is needed."""

import platform
import sys
from glob import glob

from pybind11.setup_helpers import ParallelCompile, Pybind11Extension
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

VECTORIZE = ["-fno-math-errno", "-fno-trapping-math"]
# C++'s library is linked in, so a wheel asks only for this glibc or a later one.
GLIBC = "2.28"
IS_GLIBC = platform.libc_ver()[0] == "glibc"
TARGET = ["-target", f"{platform.machine()}-linux-gnu.{GLIBC}"] if IS_GLIBC else []
# runtime/engine/exit.cpp says why the first. With the second, the engine keeps to its own C++
# runtime when PyTorch has made the system's global.
LINKING = ["-Wl,--wrap=__gxx_personality_v0", "-Wl,-Bsymbolic"] if IS_GLIBC else []
TAG = f"manylinux_{GLIBC.replace('.', '_')}_{platform.machine()}"


class BuildWithZig(build_ext):
    def build_extensions(self):
        zig = [sys.executable, "-m", "ziglang", "c++", *TARGET, "-mcpu=baseline", "-O3", "-g0"]
        compile = [*zig, "-fPIC", "-DNDEBUG", "-fno-sanitize=undefined", "-w"]
        # A daemon thread may still be in a launch as the process exits.
        compile.append("-fno-c++-static-destructors")
        link = [*zig, "-shared", "-s", "-w"]
        self.compiler.set_executables(
            compiler_so=compile, compiler_so_cxx=compile, compiler_cxx=link,
            linker_so=link, linker_so_cxx=link, linker_exe=link, linker_exe_cxx=link,
        )  # fmt: skip
        super().build_extensions()


ParallelCompile(default=0).install()
setup(
    cmdclass={"build_ext": BuildWithZig},
    options={"bdist_wheel": {"plat_name": TAG}} if IS_GLIBC else {},
    ext_modules=[
        Pybind11Extension(
            "ttc.runtime._engine",
            sorted(glob("runtime/engine/*.cpp")),
            depends=sorted(glob("runtime/engine/*.h")),
            cxx_std=17,
            # Results must not depend on whether the CPU can fuse a multiply and an add.
            extra_compile_args=["-fwrapv", "-ffp-contract=off", *VECTORIZE],
            extra_link_args=LINKING,
        ),
        Extension(
            "ttc.plugin._trampoline",
            ["api/plugin/trampoline.cpp"],
            extra_compile_args=["-std=c++17", "-fno-exceptions"],
        ),
    ],
)
