"""Whether a mask of places and lengths leaves anything of a row of scores."""

from collections.abc import Hashable, Iterable, Sequence

from ttc.dialects.index import Atom, Expr, Read, Var, of, reads, unproven, variables

HIDDEN = -1e30
"""No score that comes straight from a product is near this."""


def is_length(atom: Atom) -> bool:
    """Whether it depends on the axes only through what it reads."""
    unread = of(atom).substitute({}, lambda key, _: of(Read(key, ())))
    return bool(reads([unread])) and not variables([unread])


def _empties(conditions: Iterable[Expr]) -> Expr:
    """Positive if one may be negative somewhere, given the lengths."""
    total = Expr()
    for condition in unproven(conditions):
        lengths = Expr(0, {a: n for a, n in condition.terms.items() if is_length(a)})
        total -= (lengths + (condition - lengths).low).clamp(-1, 0)
    return total


def leaves_nothing(conditions: Sequence[Expr], step: Var) -> Expr:
    """Zero if one element along `step` meets them all, wherever the other axes are."""
    edges = [
        (of(step) * c.terms[step] - c) * c.terms[step]
        for c in conditions
        if abs(c.terms.get(step, 0)) == 1
    ]
    last = step.extent - 1
    points: list[dict[Hashable, Expr]] = [
        {step.key: at.clamp(0, last)} for at in (Expr(), Expr(last), *edges)
    ]
    found = [_empties(c.substitute(point) for c in conditions) for point in points]
    return min(found, key=lambda empty: (empty.high > 0, empty.low > 0, len(empty.terms)))
