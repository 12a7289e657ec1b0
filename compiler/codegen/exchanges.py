"""The SFPU calls that put two records of `block.exchange` in order."""

from collections.abc import Callable, Mapping, Sequence

from xdsl.ir import SSAValue

from ttc.compiler.codegen.code import Code

_INT32 = "DataFormat::Int32"
_WORDS_AT_ONCE = 3  # Of two records, which with a condition and a spare slot fill DST.
_EXTREMES = "binary_min_int32_tile", "binary_max_int32_tile"


def sections(words: int) -> list[range]:
    """The words that each section of DST moves. Each compares the keys again."""
    rest = (range(word, word + 1) for word in range(_WORDS_AT_ONCE, words))
    return [range(min(words, _WORDS_AT_ONCE)), *rest]


def calls(keys: int, has_words: bool) -> list[str]:
    """Those of `order`, for a record that is all keys."""
    if not has_words:
        return list(_EXTREMES)
    ties = ["bitwise_xor_binary_tile", "where_tile", "where_tile"] * (keys - 1)
    return [*ties, "lt_int_tile", *["where_tile"] * 2 * keys]


def order(
    code: Code,
    new_slot: Callable[[], SSAValue],
    pairs: Mapping[int, list[SSAValue]],
    keys: int,
    moved: Sequence[int],
) -> None:
    """`pairs` has the two slots of each word. Of those `moved`, put the lesser record's first."""
    first, second = pairs[0]
    if len(pairs) == 1:
        pairs[0][0] = new_slot()
        for call, result in zip(_EXTREMES, pairs[0], strict=True):
            code.call(call, first, second, result)
        return
    swaps = new_slot()
    if keys == 2:
        # The second words stand in for the first where those are equal.
        code.call("bitwise_xor_binary_tile", first, second, swaps, template=_INT32)
        first, second = results = new_slot(), swaps
        for major, minor, result in zip(pairs[0], pairs[1], results, strict=True):
            code.call("where_tile", swaps, major, minor, result, template=_INT32)
    code.call("lt_int_tile", second, first, swaps, template=_INT32)
    for word in moved:
        first, second = pairs[word]
        pairs[word][0] = new_slot()
        code.call("where_tile", swaps, second, first, pairs[word][0], template=_INT32)
        code.call("where_tile", swaps, first, second, second, template=_INT32)
