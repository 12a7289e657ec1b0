"""Finds the loads of windows that overlap, so that a block holds each of their tiles once."""

from collections.abc import Collection
from dataclasses import dataclass
from itertools import permutations

from ttc.compiler.codegen.transfers import Tiling
from ttc.dialects.index import Access, Var, of, variables


@dataclass(frozen=True)
class Halo:
    """Two axes that a load meets only as `position * stride + tap`."""

    position: str
    tap: str
    stride: int


def halo_of(access: Access, tiling: Tiling, several: Collection[str]) -> Halo | None:
    """A window whose taps all lie in one block, so that the block is some rows and their halo."""
    for part in access.index:
        terms = list(part.terms.items())
        axes = [str(atom.key) for atom, _ in terms if isinstance(atom, Var)]
        if len(terms) != 2 or len(axes) != 2 or any(tiling[axis][1] > 1 for axis in axes):
            continue
        for (tap, position), (one, stride) in zip(
            permutations(axes), permutations(f for _, f in terms), strict=True
        ):
            if one != 1 or tap in several or not 0 < stride < tiling[tap][0] <= tiling[position][0]:
                continue
            linear = (e for e in access.exprs if variables([e]).keys() & {position, tap})
            factors = [
                {str(a.key): f for a, f in e.terms.items() if isinstance(a, Var)} for e in linear
            ]
            nested = {
                key
                for e in access.exprs
                for a in e.terms
                if not isinstance(a, Var)
                for key in variables([of(a)])
            }
            if not nested & {position, tap} and all(
                f.get(position) == f.get(tap, 0) * stride for f in factors
            ):
                return Halo(position, tap, stride)
    return None
