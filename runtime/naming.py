"""Decides which argument an array is for, from the name that a file or a caller gives it."""

import itertools
import re
import warnings
from collections import defaultdict
from collections.abc import Sequence

from ttc.runtime.errors import InvalidInputError

Key = tuple[int, str]
"""A file, by its position, and the name of an array in it."""

_NUMBERED = re.compile(r"(arr_|arg|)([0-9]{1,9})")
_MAX_LISTED = 5


class Finder:
    """Finds arguments by the names that files and callers give their arrays."""

    def __init__(self, names: Sequence[str], numbers: Sequence[int] = ()) -> None:
        """`numbers` are those in `arg0` and so on, if they are not the names' own positions."""
        self._whole: dict[tuple[str, ...], list[int]] = defaultdict(list)
        self._endings: dict[tuple[str, ...], list[int]] = defaultdict(list)
        for position, path in enumerate(map(_path, names)):
            self._whole[path].append(position)
            endings = {path[start:] for start in range(1, len(path))}
            number = numbers[position] if numbers else position
            for ending in endings | {(f"arg{number}",), (f"arr_{number}",)}:
                self._endings[ending].append(position)

    def positions(self, key: str) -> list[int]:
        """Of the arguments whose path is `key`, or else of those whose path ends with it."""
        return self._whole.get(_path(key)) or self._endings.get(_path(key), [])


def _path(name: str) -> tuple[str, ...]:
    """`params['dense'][0].w`, `params.dense.0.w` and `params/dense/0/w` are the same."""
    return tuple(re.findall(r"[\w-]+", name))


def dotted(name: str) -> str:
    return ".".join(_path(name))


def given_names(results: Sequence[str]) -> Sequence[str]:
    """Those of a model's results, or none if they are only places in what a function returned."""
    return () if all(re.fullmatch(r"(result\d*)?([.[].*)?", x) for x in results) else results


def listed(names: Sequence[object]) -> str:
    more = len(names) - _MAX_LISTED
    return ", ".join(map(str, names[:_MAX_LISTED])) + (f" and {more} more" if more > 0 else "")


def arrange(files: Sequence[tuple[str, Sequence[str]]], names: Sequence[str]) -> list[Key]:
    """The array for each of the arguments called `names`, from each file's path and keys.

    Arrays that name no argument fill those that are left, in the order of the files.
    """
    finder = Finder(names)
    placed: dict[int, Key] = {}
    rest: list[Key] = []
    doubtful = []
    for file, (origin, keys) in enumerate(files):
        claims, others, is_doubtful = _read_keys(origin, keys, finder, len(names))
        for key, position in claims.items():
            if (first := placed.setdefault(position, (file, key))) != (file, key):
                raise InvalidInputError(
                    f"{first[1]} in {files[first[0]][0]} and {key} in {origin} "
                    f"both name the argument {names[position]}"
                )
        rest += [(file, key) for key in others]
        if is_doubtful:
            doubtful.append(file)
    any_claimed = bool(placed)
    placed.update(zip((n for n in itertools.count() if n not in placed), rest, strict=False))
    for file in doubtful:
        taken = {key: position for position, (own, key) in placed.items() if own == file}
        _check_order(files[file][0], taken, finder, names)
    if any_claimed and len(placed) != len(names):
        missing = [name for position, name in enumerate(names) if position not in placed]
        spare = [key for position, (_, key) in placed.items() if position >= len(names)]
        why = f"no array for {listed(missing)}" if missing else f"no argument for {listed(spare)}"
        raise InvalidInputError(f"{', '.join(origin for origin, _ in files)}: there is {why}")
    return [placed[position] for position in sorted(placed)]


def _is_unnamed(key: str) -> bool:
    return key.startswith("arr_") and bool(_NUMBERED.fullmatch(key))


def _read_keys(
    origin: str, keys: Sequence[str], finder: Finder, count: int
) -> tuple[dict[str, int], list[str], bool]:
    """The positions that keys claim, the other keys in order, and whether that order is a guess."""
    numbered = {key: found for key in keys if (found := _NUMBERED.fullmatch(key))}
    numbers = {key: int(found[2]) for key, found in numbered.items()}
    unnamed = sorted(filter(_is_unnamed, keys), key=numbers.__getitem__)
    meant = {key: finder.positions(key) for key in keys if not _is_unnamed(key)}
    claims = {key: at[0] for key, at in meant.items() if len(at) == 1}
    # Once weights are bound, `arg1` can be one argument's name and another's position.
    is_series = len(numbered) == len(keys) and len({found[1] for found in numbered.values()}) == 1
    if is_series and len(set(claims.values())) < len(keys):
        claims, unnamed = {}, sorted(keys, key=numbers.__getitem__)
    elif len(claims) < len(meant):
        # NumPy stores the arrays that it numbers last, and a user may store them in any order.
        ordered = iter(unnamed)
        return {}, [key if key in meant else next(ordered) for key in keys], any(meant.values())
    # Every file that NumPy writes counts from 0, so only other numbers are positions.
    if [numbers[key] for key in unnamed] == list(range(len(unnamed))):
        return claims, unnamed, False
    if numbers[unnamed[-1]] < count:
        return claims | {key: numbers[key] for key in unnamed}, [], False
    if count:
        warnings.warn(
            f"{origin}: {unnamed[-1]} is past the last argument, "
            "so the arrays are taken in the order of their numbers",
            stacklevel=2,
        )
    return claims, unnamed, False


def _check_order(origin: str, taken: dict[str, int], finder: Finder, names: Sequence[str]) -> None:
    """A file of which only some keys name an argument is taken in order, if those keys agree."""
    meant = {key: finder.positions(key) for key in taken if not _is_unnamed(key)}
    cause = next(
        f"{key} could be any of {listed([names[n] for n in at])}"
        if at
        else f"{key} names none of the arguments ({listed(names)})"
        for key, at in meant.items()
        if len(at) != 1
    )
    for key, position in taken.items():
        if position >= len(names):
            raise InvalidInputError(f"{origin}: {cause}")
        if meant.get(key) and position not in meant[key]:
            raise InvalidInputError(
                f"{origin}: {cause}, and taken in order, {key} would be passed as "
                f"{names[position]}; name each array after its argument"
            )
    warnings.warn(f"{origin}: {cause}, so the arrays are taken in order", stacklevel=2)
