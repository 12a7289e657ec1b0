"""Integer index expressions, with a simplifier that knows ranges.

An expression is a constant plus multiples of atoms, and every operator returns it simplified.
Division rounds down and remainders are never negative, as in Python.

Kernels compute in 32 bits. Sums and products may wrap on their way, but what is divided or compared
may not, so the rules that move terms into a division apply only where those still fit.
"""

import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

INT_MAX = 2**31 - 1


@dataclass(frozen=True, slots=True)
class Var:
    """A number from 0 to `extent - 1`."""

    key: Hashable
    extent: int


@dataclass(frozen=True, slots=True)
class Div:
    value: "Expr"
    by: int


@dataclass(frozen=True, slots=True)
class Mod:
    value: "Expr"
    by: int


@dataclass(frozen=True, slots=True)
class Clamp:
    value: "Expr"
    low: int
    high: int


@dataclass(frozen=True, slots=True)
class Read:
    """An element of the int32 tensor `key`: what makes an index depend on data."""

    key: Hashable
    index: tuple["Expr", ...]


Atom = Var | Div | Mod | Clamp | Read
Reader = Callable[[Hashable, tuple["Expr", ...]], "Expr"]


def _bounds(atom: Atom) -> tuple[int, int]:
    match atom:
        case Var():
            return 0, atom.extent - 1
        case Div():
            return atom.value.low // atom.by, atom.value.high // atom.by
        case Mod():
            step = math.gcd(atom.by, *atom.value.terms.values())
            least = atom.value.constant % step
            return least, atom.by - step + least
        case Clamp():
            return max(atom.value.low, atom.low), min(atom.value.high, atom.high)
        case Read():
            return -INT_MAX - 1, INT_MAX


def _is_unbounded(atom: Atom) -> bool:
    if isinstance(atom, Div):
        return any(map(_is_unbounded, atom.value.terms))
    return isinstance(atom, Read) or (isinstance(atom, Var) and atom.extent == INT_MAX)


class Expr:
    __slots__ = ("_hash", "constant", "high", "low", "terms")

    def __init__(self, constant: int = 0, terms: Mapping[Atom, int] | None = None) -> None:
        self.terms: dict[Atom, int] = {}
        low = high = constant
        for atom, factor in (terms or {}).items():
            least, most = (0, atom.extent - 1) if type(atom) is Var else _bounds(atom)
            if least == most:
                constant += factor * least
            elif factor:
                self.terms[atom] = factor
            low += factor * (least if factor > 0 else most)
            high += factor * (most if factor > 0 else least)
        self.constant, self.low, self.high = constant, low, high
        self._hash: int | None = None

    def __hash__(self) -> int:
        if self._hash is None:
            self._hash = hash((self.constant, frozenset(self.terms.items())))
        return self._hash

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Expr):
            return NotImplemented
        return self.constant == other.constant and self.terms == other.terms

    def __repr__(self) -> str:
        return self.format(str)

    def __add__(self, other: "Expr | int") -> "Expr":
        if isinstance(other, int):
            return Expr(self.constant + other, self.terms) if other else self
        terms = dict(self.terms)
        for atom, factor in other.terms.items():
            terms[atom] = terms.get(atom, 0) + factor
        return Expr(self.constant + other.constant, terms)

    __radd__ = __add__

    def __mul__(self, by: int) -> "Expr":
        if by == 1:
            return self
        return Expr(self.constant * by, {atom: f * by for atom, f in self.terms.items()})

    __rmul__ = __mul__

    def __neg__(self) -> "Expr":
        return self * -1

    def __sub__(self, other: "Expr | int") -> "Expr":
        return self + -other

    def __rsub__(self, other: int) -> "Expr":
        return -self + other

    def __floordiv__(self, by: int) -> "Expr":
        whole, rest = self._split(by)
        if rest.low // by == rest.high // by:
            return whole + rest.low // by
        if found := rest._common_step(by):
            step, steps, _ = found
            return whole + steps // (by // step)
        for atom, factor in rest.terms.items():
            if factor == 1 and isinstance(atom, Div):
                joined = atom.value + (rest - of(atom)) * atom.by
                if joined.is_i32 and atom.by * by <= INT_MAX:
                    return whole + joined // (atom.by * by)
        if isinstance(only := rest.atom, Mod) and only.by % by == 0:
            return whole + only.value // by % (only.by // by)
        return whole + of(Div(rest, by))

    def __mod__(self, by: int) -> "Expr":
        _, rest = self._split(by)
        if rest.low // by == rest.high // by:
            return rest - rest.low // by * by
        for atom, factor in rest.terms.items():
            if isinstance(atom, Mod) and atom.by * factor % by == 0:
                unwrapped = rest + (atom.value - of(atom)) * factor
                if unwrapped._split(by)[1].is_i32:
                    return unwrapped % by
        if found := rest._common_step(by):
            step, steps, small = found
            return steps % (by // step) * step + small
        return of(Mod(rest, by))

    def _split(self, by: int) -> tuple["Expr", "Expr"]:
        """Return `whole` and `rest` with `self == whole * by + rest`."""
        whole = {atom: f // by for atom, f in self.terms.items() if f % by == 0}
        rest = {atom: f for atom, f in self.terms.items() if f % by}
        return Expr(self.constant // by, whole), Expr(self.constant % by, rest)

    def _common_step(self, by: int) -> tuple[int, "Expr", "Expr"] | None:
        """Write this as `step * steps + small`, where `step` divides `by` and exceeds `small`."""
        for step in sorted({math.gcd(by, f) for f in self.terms.values()} - {1}, reverse=True):
            steps, small = self._split(step)
            carry = small.low // step
            if carry == small.high // step:
                return step, steps + carry, small - carry * step
        return None

    def clamp(self, low: int, high: int) -> "Expr":
        if self.low >= low and self.high <= high:
            return self
        if self.high <= low or self.low >= high:
            return Expr(low if self.high <= low else high)
        return of(Clamp(self, low, high))

    def recombined(self) -> "Expr":
        """Undo splits: `x // c * c + x % c` is `x`, also beneath another remainder."""
        for atom, factor in self.terms.items():
            if not isinstance(atom, Mod):
                continue
            quotient, others = atom.value // atom.by, self - of(atom) * factor
            if others._contains(quotient * (factor * atom.by)):
                return (others + (atom.value - quotient * atom.by) * factor).recombined()
            for upper, weight in others.terms.items():
                fits = weight == factor * atom.by and isinstance(upper, Mod)
                if fits and isinstance(upper, Mod) and upper.value._contains(quotient):
                    joined = (upper.value - quotient) * atom.by + atom.value
                    joined %= atom.by * upper.by
                    if len(joined.terms) == 1 and joined.fits:
                        return (others - of(upper) * weight + joined * factor).recombined()
        return self

    def _contains(self, part: "Expr") -> bool:
        return bool(part.terms) and all(self.terms.get(a) == f for a, f in part.terms.items())

    @property
    def atom(self) -> Atom | None:
        """The atom that this expression is, if it is nothing more."""
        if self.constant or len(self.terms) != 1:
            return None
        [(atom, factor)] = self.terms.items()
        return atom if factor == 1 else None

    def atoms(self) -> Iterator[Atom]:
        """Every atom, at any depth."""
        for atom in self.terms:
            yield atom
            if isinstance(atom, Read):
                for part in atom.index:
                    yield from part.atoms()
            elif not isinstance(atom, Var):
                yield from atom.value.atoms()

    @property
    def is_i32(self) -> bool:
        return self.low >= -INT_MAX - 1 and self.high <= INT_MAX

    @property
    def overflows(self) -> bool:
        """Whether it may need more than 32 bits. A guard keeps data and addresses within them."""
        return not self.is_i32 and not any(map(_is_unbounded, self.terms))

    @property
    def fits(self) -> bool:
        """Whether 32 bits hold all that is divided in it."""
        return not any(isinstance(a, Div | Mod) and a.value.overflows for a in self.atoms())

    def is_multiple_of(self, step: int) -> bool:
        return math.gcd(self.constant, *self.terms.values()) % step == 0

    def substitute(self, values: Mapping[Hashable, "Expr"], read: Reader | None = None) -> "Expr":
        """Replace the variables whose keys are in `values`, and each `Read` by `read`."""
        constant, terms = self.constant, dict[Atom, int]()
        for atom, factor in self.terms.items():
            match atom:
                case Var() if atom.key not in values:
                    terms[atom] = terms.get(atom, 0) + factor
                    continue
                case Var():
                    new = values[atom.key]
                case Div():
                    new = atom.value.substitute(values, read) // atom.by
                case Mod():
                    new = atom.value.substitute(values, read) % atom.by
                case Clamp():
                    new = atom.value.substitute(values, read).clamp(atom.low, atom.high)
                case Read():
                    index = tuple(part.substitute(values, read) for part in atom.index)
                    new = read(atom.key, index) if read else of(Read(atom.key, index))
            constant += new.constant * factor
            for part, weight in new.terms.items():
                terms[part] = terms.get(part, 0) + weight * factor
        return Expr(constant, terms).recombined()

    def rekeyed(self, key: Callable[[Hashable], Hashable]) -> "Expr":
        """The same expression over other names, without simplifying it again."""

        def rekey(atom: Atom) -> Atom:
            match atom:
                case Var():
                    return Var(key(atom.key), atom.extent)
                case Div() | Mod():
                    return type(atom)(atom.value.rekeyed(key), atom.by)
                case Clamp():
                    return Clamp(atom.value.rekeyed(key), atom.low, atom.high)
                case Read():
                    return Read(key(atom.key), tuple(part.rekeyed(key) for part in atom.index))

        return Expr(self.constant, {rekey(atom): f for atom, f in self.terms.items()})

    def reading(self, tensors: Sequence[Hashable]) -> "Expr":
        """The same expression, with `tensors[n]` as the key of each read of operand `n`."""
        return self.rekeyed(lambda key: tensors[key] if isinstance(key, int) else key)

    def format_terms(self, format_atom: Callable[[Atom], str]) -> str:
        """Join the terms in infix form. `format_atom` must bind as tightly as a product."""
        terms = [
            (factor, format_atom(atom) + (f" * {abs(factor)}" if abs(factor) != 1 else ""))
            for atom, factor in self.terms.items()
        ]
        if self.constant or not terms:
            terms.append((self.constant, str(abs(self.constant))))
        terms.sort(key=lambda term: term[0] < 0)
        text = "".join(f" {'-' if factor < 0 else '+'} {term}" for factor, term in terms)
        return "0" + text if terms[0][0] < 0 else text[3:]

    def format(self, name: Callable[[Hashable], str]) -> str:
        def format_atom(atom: Atom) -> str:
            match atom:
                case Var():
                    return name(atom.key)
                case Div() | Mod():
                    value = atom.value.format(name)
                    value = value if isinstance(atom.value.atom, Var) else f"({value})"
                    return f"{value} {'floordiv' if isinstance(atom, Div) else 'mod'} {atom.by}"
                case Clamp():
                    return f"clamp({atom.value.format(name)}, {atom.low}, {atom.high})"
                case Read():
                    return f"{name(atom.key)}[{', '.join(e.format(name) for e in atom.index)}]"

        return self.format_terms(format_atom)


def of(atom: Atom) -> Expr:
    return Expr(0, {atom: 1})


def var(key: Hashable, extent: int = INT_MAX) -> Expr:
    return of(Var(key, extent))


def variables(exprs: Iterable[Expr]) -> dict[Hashable, int]:
    """The extent of each variable in `exprs`, by key."""
    return {a.key: a.extent for expr in exprs for a in expr.atoms() if isinstance(a, Var)}


def atom_count(exprs: Iterable[Expr]) -> int:
    """The atoms of `exprs` at any depth: about the operations that evaluating them takes."""
    return sum(1 for expr in exprs for _ in expr.atoms())


def reads(exprs: Iterable[Expr]) -> list[Read]:
    return [atom for expr in exprs for atom in expr.atoms() if isinstance(atom, Read)]


def linearize(index: Sequence[Expr], shape: Sequence[int]) -> Expr:
    """The position of `index` in row-major order."""
    position = Expr()
    for part, size in zip(index, shape, strict=True):
        position = position * size + part
    return position.recombined()


def delinearize(position: Expr, shape: Sequence[int]) -> list[Expr]:
    """The index at `position` in row-major order. Past the end, the first long dimension grows."""
    index = []
    first = next((dim for dim, size in enumerate(shape) if size > 1), 0)
    for dim, size in enumerate(shape):
        part = position // math.prod(shape[dim + 1 :])
        index.append(part if dim == first else part % size)
    return index


@dataclass(frozen=True)
class Access:
    """Maps each point of `domain` to `index`, where every expression in `guard` is at least 0."""

    domain: tuple[Var, ...]
    index: tuple[Expr, ...]
    guard: tuple[Expr, ...] = ()

    @staticmethod
    def over(index: Sequence[Expr], guard: Sequence[Expr] = ()) -> "Access":
        """The access whose domain is the variables that it uses."""
        extents = variables([*index, *guard])
        domain = tuple(Var(key, extents[key]) for key in sorted(extents, key=str))
        return Access(domain, tuple(index), unproven(guard))

    def __hash__(self) -> int:
        return self._hash

    @cached_property
    def _hash(self) -> int:
        return hash((self.domain, self.index, self.guard))

    @property
    def exprs(self) -> tuple[Expr, ...]:
        return self.index + self.guard

    def is_identity(self, shape: Sequence[int]) -> bool:
        """Whether it takes all of a tensor of `shape`, as it is."""
        is_whole = [dim.extent for dim in self.domain] == list(shape) and not self.guard
        return is_whole and self.index == tuple(map(of, self.domain))

    def at(
        self, point: Sequence[Expr], read: Reader | None = None
    ) -> tuple[tuple[Expr, ...], tuple[Expr, ...]]:
        """The index and the guard at `point`."""
        values = {dim.key: part for dim, part in zip(self.domain, point, strict=True)}
        index = tuple(expr.substitute(values, read) for expr in self.index)
        return index, unproven(expr.substitute(values, read) for expr in self.guard)


def unproven(conditions: Iterable[Expr]) -> tuple[Expr, ...]:
    """Those of `conditions` that may be negative, once each."""
    return tuple(dict.fromkeys(expr for expr in conditions if expr.low < 0))


def within(index: Sequence[Expr], shape: Sequence[int]) -> tuple[Expr, ...]:
    """The conditions for `index` to lie in `shape`."""
    pairs = zip(index, shape, strict=True)
    return unproven(bound for part, size in pairs for bound in (part, size - 1 - part))


def undilated(
    index: Sequence[Expr], shape: Sequence[int], dilations: Sequence[int]
) -> tuple[list[Expr], tuple[Expr, ...]]:
    """Map an index into a tensor spread out by `dilations` back, with the guard for hitting it."""
    pairs = list(zip(index, dilations, strict=True))
    spans = [(size - 1) * step + 1 for size, step in zip(shape, dilations, strict=True)]
    guard = unproven([*within(index, spans), *(-(part % step) for part, step in pairs)])
    return [part // step for part, step in pairs], guard
