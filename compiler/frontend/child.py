"""The process that reads what could crash jaxlib: `python -m ... FORM ORIGIN < FILE`.

`reader.py` starts it, and takes its death to mean that the input is damaged.
"""

import contextlib
import json
import resource
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

from ttc.compiler.frontend import hlo, mlir, reader, signature
from ttc.compiler.frontend.reader import Input
from ttc.runtime.errors import Error, InvalidInputError, UnsupportedError

# A quarter of the usual stack, so what is read here leaves the parent room to spare.
_STACK_BYTES = 2 << 20


def _limit(size_bytes: int) -> None:
    """A damaged length can ask for any amount of memory or time."""
    limits = {
        resource.RLIMIT_CORE: 0,
        resource.RLIMIT_CPU: 10 + (size_bytes >> 15),
        resource.RLIMIT_DATA: (4 << 30) + 100 * size_bytes,
    }
    for kind, most in limits.items():
        with contextlib.suppress(ValueError, OSError):  # The limit is lower already.
            resource.setrlimit(kind, (most, most))


def _exported(data: bytes, origin: str) -> Input:
    from jax import export

    try:
        return reader.from_exported(export.deserialize(bytearray(data)), origin)
    except Exception as error:
        raise InvalidInputError(f"{origin}: cannot read this jax.export: {error}") from None


def _rewritten(form: str, data: bytes, origin: str) -> Input:
    given = _exported(data, origin) if form == "export" else Input(data, origin)
    with mlir.new_context(), mlir.decoding(origin):
        module = hlo.read(data, origin) if form == "hlo" else reader.parse(given)
        given = replace(given, data=mlir.bytecode(module))
    # Damage can pass the verifier, so do here what the parent will do.
    with mlir.new_context(), mlir.decoding(origin):
        module = reader.parse(given)
        module.operation.get_asm(large_elements_limit=1, large_resource_limit=1, binary=True)
        for function in mlir.functions(module).values():
            signature.names_of(function)
    return given


def main(form: str, origin: str) -> None:
    data, output = sys.stdin.buffer.read(), sys.stdout.buffer
    sys.stdout = sys.stderr
    output.write(reader.REPLY)
    output.flush()
    _limit(len(data))
    threading.stack_size(_STACK_BYTES)
    reply: dict[str, Any]
    try:
        with ThreadPoolExecutor(1) as pool:
            given = pool.submit(_rewritten, form, data, origin).result()
        reply, data = {"dropped": given.dropped, "platform": given.platform}, given.data
    except Error as error:
        reply, data = {"error": str(error), "unsupported": isinstance(error, UnsupportedError)}, b""
    except Exception as error:
        reply, data = {"error": f"{origin}: cannot read it: {error!r}", "unsupported": False}, b""
    output.writelines([json.dumps(reply).encode(), b"\n", data])
    output.flush()


if __name__ == "__main__":
    main(*sys.argv[1:])
