"""The data formats of tiles."""

from dataclasses import dataclass

TILE = 32
"""A tile is TILE x TILE values: four row-major faces of FACE x FACE, in reading order."""
FACE = 16


@dataclass(frozen=True)
class Format:
    name: str
    metalium: str
    code: int
    tile_bytes: int


# Names and codes: DataFormat in tensix_types.h. Sizes: tt-metalium/constants.hpp.
FORMATS = {
    entry.name: entry
    for entry in (
        Format("float32", "Float32", 0, 4096),
        Format("bfloat16", "Float16_b", 5, 2048),
        Format("bfloat8_b", "Bfp8_b", 6, 1088),
        Format("bfloat4_b", "Bfp4_b", 7, 576),
        Format("int32", "Int32", 8, 4096),
        Format("uint8", "UInt8", 30, 1024),
        Format("uint16", "UInt16", 9, 2048),
        Format("uint32", "UInt32", 24, 4096),
    )
}

FIDELITIES = {"lofi": 1, "hifi2": 2, "hifi3": 3, "hifi4": 4}
"""The phases that the FPU spends on each product."""
EXACT_PHASES = 3
"""With fewer, the right operand of a product loses even the last bit of a bf16."""
