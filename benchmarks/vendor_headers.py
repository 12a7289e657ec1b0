"""How many of the kernels in the ttnn wheel find all their headers in ttc, and why the rest do not.

python benchmarks/vendor_headers.py TTNN_FOLDER [--target NAME] [--list]

A kernel is a .cpp file under ttnn/cpp that names `kernel_main`. Each goes through the preprocessor,
with ttc's headers in the place of the chip's and without any defines from its op. That a kernel
finds its headers does not prove that they have every call that it makes: replaying it does.
"""

import argparse
import re
import subprocess
import tempfile
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from ttc.hardware.cards import CARDS
from ttc.runtime import descriptors, headers, toolchain
from ttc.runtime.program import ComputeConfig

# The vendor's include path, less the folders that describe the chip.
INCLUDE_DIRS = ("", "ttnn", "ttnn/cpp", "tt_metal/api", "tt_metal/hostdevcommon/api")
CHIP_DIRS = ("tt_metal/hw", "tt_metal/tt-llk")
# A kernel is counted under the first of these that one of its missing headers matches.
CAUSES = {
    "Ethernet and the fabric between chips": r"fabric|eth_|ethernet|erisc|socket|udm|tt_uva",
    "Buffers shared between cores": r"remote_circular|prefetcher_pipe|cross_node",
    "SFPU code of its own, or the low-level kernels": r"sfpi|llk|ckernel|lltt|cmath_|c(un)?pack_",
    "Compute calls that ttc lacks": r"api/compute/",
    "Debugging and firmware": r"debug/|internal/|hostdev/|tools/|noc|tensix|stream_|dev_",
}
NOT_SHIPPED = "A header on its op's own path, or not in the wheel"


def is_compute(path, text):
    if "compute" in path.parts or "api/compute/" in text:
        return "api/dataflow/dataflow_api.h" not in text or "api/compute/" in text
    return "compute" in path.stem and "dataflow" not in path.parts


def missing_headers(card, root, generated, path):
    role = "compute" if is_compute(path, path.read_text(errors="replace")) else "reader"
    config = ComputeConfig() if role == "compute" else None
    macros = descriptors.macros(card, {}, config, False, {})
    folders = (*(root / folder for folder in INCLUDE_DIRS), path.parent)
    unit = toolchain.unit(card, role, f'#include "{path}"', macros, "", folders, hosted=True)
    # With -MG a header that is not found is listed by the name that includes it.
    listing = ["-Eonly", "-MG", "-MT", "kernel", "-dependency-file", "-", "-ferror-limit", "0"]
    # Reading the standard library would take most of the time, so it is kept off the path.
    library = toolchain._library_dirs()
    flags = [*toolchain._COMPILE, *toolchain._HOSTED, *(f"-I{folder}" for folder in folders)]
    command = [toolchain._zig(), *flags, *listing, "-sys-header-deps", "-x", "c++", "-"]
    done = subprocess.run(command, input=unit.text, cwd=generated, capture_output=True, text=True)
    names = done.stdout.replace("\\\n", " ").split()[1:]
    if not names:
        raise RuntimeError(f"{path} cannot be preprocessed:\n{done.stderr}")
    chip = tuple(str(root / folder) for folder in CHIP_DIRS)
    absent = {
        name for name in names if not any((at / name).exists() for at in (generated, *library))
    }
    return absent | {name.removeprefix(f"{root}/") for name in names if name.startswith(chip)}


def cause_of(missing, shipped):
    names = " ".join(name for name in missing if Path(name).name in shipped)
    matches = (cause for cause, words in CAUSES.items() if re.search(words, names))
    return next(matches, NOT_SHIPPED)


def main(root, card, listed):
    files = sorted((root / "ttnn/cpp").rglob("*.cpp"))
    kernels = [path for path in files if b"kernel_main" in path.read_bytes()]
    if not kernels:
        raise SystemExit(f"{root} has no kernels: give the folder of the ttnn package")
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(toolchain._jobs()) as pool:
        for header, text in headers.generated().items():
            (target := Path(scratch, "generated", header)).parent.mkdir(parents=True, exist_ok=True)
            target.write_text(text)
        found = pool.map(lambda path: missing_headers(card, root, Path(scratch), path), kernels)
        lacking = {path: missing for path, missing in zip(kernels, found, strict=True) if missing}
    whole = len(kernels) - len(lacking)
    print(f"{whole:,} of {len(kernels):,} find all their headers ({whole / len(kernels):.1%})")
    causes, shipped = defaultdict(list), {path.name for path in (root / "tt_metal").rglob("*.h*")}
    for path, missing in lacking.items():
        causes[cause_of(missing, shipped)].append(path)
    for cause, paths in sorted(causes.items(), key=lambda item: -len(item[1])):
        counts = Counter(name for path in paths for name in lacking[path])
        print(f"{len(paths):5}  {cause}")
        for name, count in counts.most_common(None if listed else 3):
            print(f"{count:11}  {name}")
        for path in paths if listed else ():
            print(f"{'':13}{path.relative_to(root)}: {' '.join(sorted(lacking[path]))}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("ttnn", type=Path, help="the folder of the installed ttnn package")
    parser.add_argument("--target", choices=CARDS, default="p150")
    parser.add_argument("--list", action="store_true", help="name every kernel and header")
    given = parser.parse_args()
    main(given.ttnn.resolve(), CARDS[given.target], given.list)
