"""What a caller that keeps its tensors on the card, as `ttc.nn` does, asks of a model."""

from dataclasses import dataclass, replace

from xdsl.dialects.builtin import ArrayAttr, IntAttr, ModuleOp, StringAttr

from ttc.dialects.syntax import attribute
from ttc.hardware.cards import Card


@dataclass(frozen=True)
class Caller:
    places: tuple[str, ...] = ()
    """Where each argument, then each result, already is: "dram", "l1" or a block format.

    Where programs cannot use that, the model's tensor stays in DRAM and the caller converts.
    """
    l1_bytes: int = 0
    """What the caller holds of each core's L1, the tensors of `places` included."""
    grid: tuple[int, ...] = ()
    """The most columns and rows that a program may run on."""

    def mark(self, module: ModuleOp) -> None:
        given = {key: value for key, value in vars(self).items() if value}
        module.attributes.update({f"ttc.caller.{k}": attribute(v) for k, v in given.items()})

    @staticmethod
    def of(module: ModuleOp) -> "Caller":
        places, size, grid = (module.attributes.get(f"ttc.caller.{key}") for key in vars(Caller()))
        names, sides = (list(a) if isinstance(a, ArrayAttr) else [] for a in (places, grid))
        return Caller(
            tuple(name.data for name in names if isinstance(name, StringAttr)),
            size.data if isinstance(size, IntAttr) else 0,
            tuple(side.data for side in sides if isinstance(side, IntAttr)),
        )

    def cores(self, card: Card) -> Card:
        """`card` with only the cores that programs may use."""
        return replace(card, grid=(self.grid[0], self.grid[1])) if self.grid else card
