"""The macros that tell a hand-written kernel what Metalium's `chlkc_descriptors.h` would."""

from collections.abc import Mapping
from typing import NamedTuple

from ttc.hardware.cards import Card
from ttc.hardware.formats import FACE, FIDELITIES, TILE
from ttc.runtime.program import ComputeConfig


class Tiles(NamedTuple):
    """Those of a circular buffer. The defaults are Metalium's for one that does not exist."""

    format: int = 255
    size_bytes: int = 1088
    face_rows: int = FACE
    faces: int = 4
    rows: int = TILE
    columns: int = TILE


_TABLES = ("DATA_FORMATS", "TILE_SIZES", "FACE_ROWS", "NUM_FACES", "TILE_ROWS", "TILE_COLUMNS")


def macros(
    card: Card,
    tiles: Mapping[int, Tiles],
    compute: ComputeConfig | None,
    approximate: bool,
    defines: Mapping[str, str],
) -> str:
    """`tiles` are by the buffer's index, and `defines` are the kernel's own."""
    buffers = [tiles.get(index, Tiles()) for index in range(card.circular_buffers)]
    columns = (",".join(map(str, column)) for column in zip(*buffers, strict=True))
    values: dict[str, object] = {f"TTC_{n}": c for n, c in zip(_TABLES, columns, strict=True)}
    if compute is not None:
        direct = sum(1 << index for index in set(compute.unpack_to_dest) if 0 <= index < 64)
        values |= {
            "TTC_UNPACK_TO_DEST": f"{direct}ull",
            "DST_ACCUM_MODE": str(compute.dst32).lower(),
            "TTC_FULL_SYNC": int(compute.dst_full_sync),
            "TTC_FIDELITY": FIDELITIES[compute.fidelity],
            "APPROX": str(approximate).lower(),
        }
    values |= {name: value.replace("\n", " ") for name, value in defines.items()}
    return "".join(f"#define {name} {value}\n" for name, value in values.items())
