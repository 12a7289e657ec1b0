"""Compile JAX and StableHLO programs to Tenstorrent kernels, and run them on a simulated card.

exe = ttc.compile(jax.jit(f).lower(x))
outputs = exe.run(x)
"""

from importlib import import_module
from typing import TYPE_CHECKING

from ttc.runtime.errors import (
    DeviceFaultError,
    Error,
    InternalError,
    InvalidInputError,
    UnsupportedError,
)
from ttc.runtime.version import __version__ as __version__

if TYPE_CHECKING:
    from ttc.advice import advise
    from ttc.executable import Executable, compile, load
    from ttc.profiling import profile
    from ttc.replaying import replay
    from ttc.runtime.reports import Report
    from ttc.runtime.reports.comparison import Comparison
    from ttc.tuning import Tuning, tune

__all__ = [
    "Comparison",
    "DeviceFaultError",
    "Error",
    "Executable",
    "InternalError",
    "InvalidInputError",
    "Report",
    "Tuning",
    "UnsupportedError",
    "advise",
    "compile",
    "load",
    "profile",
    "replay",
    "tune",
]

# JAX imports this package in every process, to find the plugin, so the rest loads on first use.
_HOMES = {
    "Comparison": "ttc.runtime.reports.comparison",
    "advise": "ttc.advice",
    "Executable": "ttc.executable",
    "Report": "ttc.runtime.reports",
    "Tuning": "ttc.tuning",
    "compile": "ttc.executable",
    "load": "ttc.executable",
    "profile": "ttc.profiling",
    "replay": "ttc.replaying",
    "tune": "ttc.tuning",
}

if not TYPE_CHECKING:

    def __getattr__(name):
        if name not in _HOMES:
            raise AttributeError(f"module 'ttc' has no attribute {name!r}")
        return getattr(import_module(_HOMES[name]), name)

    def __dir__():
        return [*__all__, "__version__"]
