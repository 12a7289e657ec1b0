"""Runs XLA's SPMD partitioner in a child process, because it aborts on some valid modules.

jaxlib offers the partitioner only inside a compiler. So the child compiles the module for CPU
devices, and dumps it after that pass. Nothing is ever run there. One child serves all modules.
"""

import atexit
import os
import pickle
import re
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from ttc.compiler import protobuf
from ttc.compiler.assignment import Propagation
from ttc.runtime.errors import Error, InvalidInputError, UnsupportedError

_PASS = "spmd-partitioning"


@dataclass(frozen=True)
class Request:
    bytecode: bytes
    replicas: int
    partitions: int
    propagation: Propagation
    uses_shardy: bool


@cache
def cpu_client(devices: int) -> Any:
    from jaxlib import _jax

    return _jax.get_tfrt_cpu_client(asynchronous=False, num_devices=devices)


def _compile(request: Request, folder: Path) -> None:
    import numpy as np
    from jaxlib import version, xla_client

    client, options = cpu_client(request.replicas * request.partitions), xla_client.CompileOptions()
    options.num_replicas, options.num_partitions = request.replicas, request.partitions
    ids = np.arange(client.device_count()).reshape(request.replicas, request.partitions)
    options.device_assignment = xla_client.DeviceAssignment.create(ids)
    build = options.executable_build_options
    build.use_spmd_partitioning, build.use_shardy_partitioner = True, request.uses_shardy
    build.allow_spmd_sharding_propagation_to_parameters = list(request.propagation.arguments)
    build.allow_spmd_sharding_propagation_to_output = list(request.propagation.results)
    flags = [
        ("xla_dump_to", str(folder)),
        ("xla_dump_hlo_pass_re", _PASS),
        ("xla_dump_hlo_as_proto", True),
        ("xla_backend_optimization_level", 0),
        # Otherwise jaxlib 0.10 cannot print the groups of an all-to-all.
        ("xla_enable_rgv3_materialization", False),
    ]
    if version.__version_info__ < (0, 11):
        flags.append(("xla_cpu_use_fusion_emitters", False))  # The older ones take half the time.
    options.env_option_overrides = flags
    client.compile_and_load(
        request.bytecode, xla_client.DeviceList(tuple(client.devices())), options
    )


def serve() -> None:
    """The child's loop. It answers each request with the compiler's complaint, if any."""
    replies, sys.stdout = os.fdopen(os.dup(1), "wb"), sys.stderr
    os.dup2(2, 1)
    requests = os.fdopen(0, "rb")
    while requests.peek():
        why = "it gave no module"
        try:
            _compile(*pickle.load(requests))
        except (RuntimeError, ValueError) as error:
            why = str(error).strip().partition("\n")[0][:500]
        pickle.dump(why, replies)
        replies.flush()


class _Child:
    def __init__(self) -> None:
        command = [sys.executable, "-P", "-c", f"import {__name__} as child; child.serve()"]
        settings = {"PYTHONPATH": os.pathsep.join(filter(None, sys.path)), "XLA_FLAGS": ""}
        self._parent, self._log = os.getpid(), tempfile.TemporaryFile("a+b")  # noqa: SIM115
        self._process = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            env=os.environ | settings,
            start_new_session=True,  # So that Ctrl-C reaches only the parent.
        )
        atexit.register(self._end)

    def _end(self) -> None:
        if self._parent == os.getpid() and not self._log.closed:
            _child.cache_clear()
            self._process.kill()
            self._process.communicate()
            self._log.close()

    def ask(self, request: Request, folder: Path) -> Error:
        """What went wrong, should there be no dump."""
        process, why = self._process, None
        assert process.stdin and process.stdout
        try:
            self._log.truncate(0)
            pickle.dump((request, folder), process.stdin)
            process.stdin.flush()
            why = pickle.load(process.stdout)
            return InvalidInputError(f"XLA cannot partition the module: {why}")
        except (EOFError, BrokenPipeError):
            self._log.seek(0)
            text = self._log.read().decode(errors="replace").strip()
            check = re.search("Check failed.{,300}", text)
            last = check[0] if check else text.rpartition("\n")[2][:300]
            return UnsupportedError(f"XLA's partitioner crashes on these shardings: {last}")
        finally:
            if why is None:
                self._end()


@cache
def _child(parent: int) -> _Child:
    """A forked process starts its own."""
    return _Child()


def run(request: Request, origin: str) -> tuple[bytes, bytes]:
    """The HloModuleProto with a sharding for each instruction, and then partitioned."""
    try:
        with tempfile.TemporaryDirectory(prefix="ttc-") as folder:
            error = _child(os.getpid()).ask(request, Path(folder))
            # What the CPU's compiler makes of the module after that pass is of no account.
            dumps = [
                protobuf.fields(dump.read_bytes(), 1)[0]
                for when in ("before", "after")
                for dump in sorted(Path(folder).glob(f"*{when}_{_PASS}*.hlo.pb"))[:1]
            ]
            if len(dumps) == 2:
                return dumps[0], dumps[1]
    except OSError as failure:
        error = UnsupportedError(f"cannot run XLA's partitioner: {failure}")
    raise type(error)(f"{origin}: {error}")
