"""What a condition on indices comes to over all the values of some of its variables."""

from collections.abc import Collection, Sequence

from ttc.dialects.index import Expr, Var, of, variables


def extreme(condition: Expr, keys: Collection[str], *, greatest: bool) -> Expr | None:
    """The least or greatest that `condition` gets over `keys`, if it is linear in them."""
    result = Expr(condition.constant)
    for atom, factor in condition.terms.items():
        if isinstance(atom, Var) and atom.key in keys:
            result += factor * (atom.extent - 1) if (factor > 0) == greatest else 0
        elif variables([of(atom)]).keys() & keys:
            return None
        else:
            result += of(atom) * factor
    return result


def somewhere(conditions: Sequence[Expr], keys: Collection[str]) -> list[Expr]:
    """Conditions without `keys`, which hold if `conditions` do for any value of them."""
    bounds = (extreme(condition, keys, greatest=True) for condition in conditions)
    return [bound for bound in bounds if bound is not None]


def everywhere(conditions: Sequence[Expr], keys: Collection[str]) -> list[Expr]:
    """Conditions without `keys`, which hold only if `conditions` do for every value of them."""
    bounds = (extreme(condition, keys, greatest=False) for condition in conditions)
    return [Expr(-1) if bound is None else bound for bound in bounds]
