"""What each use of a call adds to a kernel's binaries under the vendor's compiler.

Written by benchmarks/code_sizes.py.
"""

CODE_BYTES: dict[str, int] = {}
