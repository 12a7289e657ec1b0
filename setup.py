from glob import glob

from pybind11.setup_helpers import ParallelCompile, Pybind11Extension
from setuptools import Extension, setup

VECTORIZE = ["-fno-math-errno", "-fno-trapping-math"]

ParallelCompile(default=0).install()
setup(
    ext_modules=[
        Pybind11Extension(
            "ttc.runtime._engine",
            sorted(glob("runtime/engine/*.cpp")),
            depends=sorted(glob("runtime/engine/*.h")),
            cxx_std=17,
            # Results must not depend on whether the CPU can fuse a multiply and an add.
            extra_compile_args=["-O3", "-fwrapv", "-ffp-contract=off", *VECTORIZE],
        ),
        Extension(
            "ttc.plugin._trampoline",
            ["api/plugin/trampoline.cpp"],
            extra_compile_args=["-std=c++17"],
        ),
    ]
)
