"""Run a seeded sample of JAX's own tests on the backend, of those that pass on as many CPU devices.

    python tests/jax_suite.py JAX/tests/pjit_test.py JAX/tests/shard_map_test.py --tests 300

The files must be those of the installed release of JAX. Tests that are marked as for the CPU run
too, and one that skips itself has not passed.
"""

import argparse
import importlib.util
import io
import multiprocessing
import os
import random
import sys
import unittest
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
from pathlib import Path

from ttc.hardware.systems import SYSTEMS

_tests = {}


def leaves(suite):
    for each in suite:
        yield from leaves(each) if isinstance(each, unittest.TestSuite) else [each]


def load(files, platforms, target):
    os.environ.update(JAX_PLATFORMS=platforms, TTC_TARGET=target)
    os.environ["JAX_NUM_CPU_DEVICES"] = str(SYSTEMS[target].chips)
    sys.argv[1:], sys.stdout = [], io.StringIO()
    import jax
    import jax._src.test_util

    jax.config.update("jax_test_dut", "cpu")
    jax.devices()  # Before the files ask for their own number.
    for path in files:
        spec = importlib.util.spec_from_file_location(path.stem, path)
        module = sys.modules[path.stem] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        found = leaves(unittest.TestLoader().loadTestsFromModule(module))
        _tests.update((unittest.TestCase.id(test), test) for test in found)


def names():
    return sorted(_tests)


def fault(name):
    result = unittest.TestResult()
    unittest.TestSuite([_tests[name]]).run(result)
    for _, why in result.skipped:
        return f"skipped: {why}"
    for _, text in result.errors + result.failures:
        lines = [line for line in text.splitlines()[1:] if not line.startswith(" ")]
        return " ".join(lines)[:400]
    return None


class Process:
    """It starts again after a crash."""

    def __init__(self, *settings):
        self.settings, self.pool = settings, None

    def call(self, function, *args):
        context = multiprocessing.get_context("spawn")
        self.pool = self.pool or ProcessPoolExecutor(1, context, load, self.settings)
        try:
            return self.pool.submit(function, *args).result()
        except BrokenProcessPool:
            self.pool = None
            return "the process crashed"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--target", choices=SYSTEMS, default="t3k")
    parser.add_argument("--tests", type=int, default=300)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--match", nargs="+", default=[""], help="parts of the tests' names")
    args = parser.parse_args()
    cpu, card = (Process(args.files, platforms, args.target) for platforms in ("cpu", "ttc"))
    order = [name for name in cpu.call(names) if any(part in name for part in args.match)]
    random.Random(args.seed).shuffle(order)
    tried = passed = 0
    for name in order:
        if tried < args.tests and cpu.call(fault, name) is None:
            why = card.call(fault, name)
            tried, passed = tried + 1, passed + (why is None)
            if why or tried % 50 == 0:
                print(f"FAIL {name}: {why}" if why else f"{passed} of {tried}", flush=True)
    print(f"{passed} of {tried} tests pass on {args.target}")
    return passed < 0.9 * tried


if __name__ == "__main__":
    sys.exit(main())
