"""A report's summary, for the terminal."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ttc.runtime.reports.units import count_text, size_text, time_text

_HEADINGS = (
    *("program", "limit", "runs", "time", "share", "cores"),
    *("matrix", "vector", "DRAM", "NoC", "L1", "roofline"),
)
_MAX_SOURCES = 12
_MAX_LINKS = 8
_MAX_CHIPS = 8
_MAX_PLACES = 6
_MAX_PROGRAMS = 20
_FEW_SOURCES = 3
_MAX_EXPLAINED = 8
_WEAK = 0.5


def headline(summary: Mapping[str, Any]) -> str:
    card = f" on a simulated {summary['target']}" if summary["target"] else ""
    launches = count_text(summary["launches"], "launch", "es")
    if chips := summary.get("chips"):
        launches += f" on {len(chips)} chips"
    if untraced := summary["untraced_launches"]:
        launches += f" ({untraced} without a trace)"
    return f"{summary['name']}{card}: {launches}, {time_text(summary['device_ns'])} predicted"


def lines(summary: Mapping[str, Any]) -> Iterator[str]:
    yield headline(summary)
    rows = summary["programs"]
    if not rows:
        return
    yield (
        f"{size_text(summary['dram_bytes'])} of DRAM traffic; "
        f"{summary['estimated_share']:.0%} of the time rests on estimated costs\n"
    )
    yield from _origins(summary)
    longest = sorted(rows, key=lambda row: -row["device_ns"])
    rows, rest = (
        (longest[:_MAX_PROGRAMS], longest[_MAX_PROGRAMS:]) if rows[_MAX_PROGRAMS:] else (rows, [])
    )
    yield from table([_HEADINGS, *(_cells(row, summary["device_ns"]) for row in rows)], left=2)
    if rest:
        left = time_text(sum(row["device_ns"] for row in rest))
        yield f"and {len(rest)} shorter programs, {left} in all"
    if any(row["estimated_share"] > _WEAK for row in longest):
        yield f"~ Over {_WEAK:.0%} of it rests on costs for which no measurement is published."
    if "chips" in summary:
        yield from _chips(summary)
    for row in longest[:_MAX_EXPLAINED] if rows[_MAX_EXPLAINED:] else rows:
        yield f"\n{row['name']}{' (scalar code)' if row['scalar'] else ''}: {row['advice']}"
        yield from (_stage(*each) for each in enumerate(row["stages"]))
        places = by_place(row["sources"])
        yield from (f"  {place}" for place in places[:_MAX_PLACES])
        if (more := len(places) - _MAX_PLACES) > 0:
            yield f"  and {more} more"
        yield from python_tables(row)
    if note := summary.get("note"):
        yield f"\n{note}"
    yield from _advice(summary["advice"])


def by_place(sources: Sequence[str]) -> list[str]:
    """One line for all the ops of a place."""
    ops = defaultdict[str, list[str]](list)
    for op, found, place in (source.partition(" at ") for source in sources):
        ops[found + place if found else op].append(op if found else "")
    return [
        ", ".join([first, *(op.rpartition(".")[2] for op in more if op)]) + place
        for place, (first, *more) in ops.items()
    ]


def _origins(summary: Mapping[str, Any]) -> Iterator[str]:
    """For a model with more than a few launches."""

    def cells(name: str, row: Mapping[str, Any]) -> list[str]:
        share = row["device_ns"] / summary["device_ns"]
        return [name, _marked_time(row), f"{share:.0%}"]

    headings = "time", "share"
    shown = [row for row in summary["modules"] if row["device_ns"] >= summary["device_ns"] / 100]
    if shown[1:]:
        names = (
            "  " * r["depth"] + r["own_name"] + (f" (x{r['count']})" if r["count"] > 1 else "")
            for r in shown
        )
        yield from (*table([("module", *headings), *map(cells, names, shown)], left=1), "")
    if len(summary["source_lines"]) > _FEW_SOURCES:
        rows = (cells(row["name"], row) for row in summary["source_lines"][:_MAX_SOURCES])
        yield from (*table([("source", *headings), *rows], left=1), "")


def _advice(found: Sequence[Mapping[str, Any]]) -> Iterator[str]:
    rows = [("change", "price", "predicted", "saves", "on estimated costs")]
    for each in found:
        figures = (
            time_text(each["device_ns"]),
            f"{each['gain']:.0%}",
            f"{each['estimated_share']:.0%}",
        )
        rows.append((each["flags"], each["price"], *figures))
    if found:
        yield from ("", *table(rows, left=2))


def python_tables(row: Mapping[str, Any]) -> Iterator[str]:
    def cells(name: str, each: Mapping[str, Any]) -> list[str]:
        return [name, each["kernel"], f"{each['cycles']:,}", f"{each['waiting_cycles']:,}"]

    headings = ["kernel", "cycles", "waiting"]
    if lines := row["lines"]:
        rows = [["line", *headings], *(cells("{file}:{line}".format_map(e), e) for e in lines)]
        texts = zip(table(rows, left=2), ["", *(each["text"] for each in lines)], strict=True)
        yield from ("", *(f"  {figures}  {text}".rstrip() for figures, text in texts))
    if signposts := row["signposts"]:
        rows = [["signpost", *headings], *(cells(each["name"], each) for each in signposts)]
        yield from ("", *(f"  {figures}" for figures in table(rows, left=2)))


def _stage(number: int, stage: Mapping[str, Any]) -> str:
    x, y, columns, rows = stage["cores"]
    steps = ", ".join(f"{count} x {name}" for name, count in stage["steps"].items())
    streams = "".join(f"; {size_text(size)} from stage {n}" for n, size in stage["streams"])
    cores = f"{columns} x {rows} cores from ({x}, {y})"
    return f"  stage {number}, {cores}, {stage['busy']:.0%} busy: {steps}{streams}"


def _chips(summary: Mapping[str, Any]) -> Iterator[str]:
    exposed, times = summary["collective_ns"], ("device_ns", "collective_ns", "waiting_ns")
    yield (
        f"\nEach row above is of one chip. Collectives take {time_text(exposed)} that nothing "
        f"hides, {exposed / summary['device_ns']:.0%} of the time."
    )
    is_joined = any(chip["joined_launches"] for chip in summary["chips"])
    yield "That leaves out those that are steps of a pipeline.\n" if is_joined else ""
    rows = [["chip", "launches", "time", "in collectives", "waiting for others", "DRAM"]]
    chips = {str(chip["chip"]): chip for chip in summary["chips"]}
    if len(chips) > _MAX_CHIPS:
        columns = {key: sorted(chip[key] for chip in chips.values()) for key in chips[min(chips)]}
        ranks = {"least": 0, "median": len(chips) // 2, "most": -1}
        chips = {name: {k: own[n] for k, own in columns.items()} for name, n in ranks.items()}
    for name, chip in chips.items():
        figures = str(chip["launches"]), *(time_text(chip[t]) for t in times)
        rows.append([name, *figures, size_text(chip["dram_bytes"])])
    yield from table(rows, left=1)
    links = sorted(summary["links"], key=lambda link: -link["use"])
    rows = [["Ethernet link", "sent", "packets", "busy"]]
    for link in links[:_MAX_LINKS]:
        name = "chip {chip} to {neighbour}, link {link}".format_map(link)
        rows.append([name, size_text(link["bytes"]), str(link["packets"]), f"{link['use']:.0%}"])
    if links:
        yield from ("", *table(rows, left=1))
    if len(links) > _MAX_LINKS:
        yield f"and {len(links) - _MAX_LINKS} more, none busier"


def _marked_time(row: Mapping[str, Any]) -> str:
    return ("~" if row["estimated_share"] > _WEAK else "") + time_text(row["device_ns"])


def _cells(row: Mapping[str, Any], total_ns: float) -> list[str]:
    return [
        row["name"],
        row["limit"],
        str(row["launches"]),
        _marked_time(row),
        f"{row['device_ns'] / total_ns:.0%}",
        str(row["cores"]),
        *(f"{row[name]:.0%}" for name in ("matrix_use", "vector_use")),
        *(size_text(row[name]) for name in ("dram_bytes", "noc_bytes", "l1_bytes")),
        f"{row['roofline_share']:.0%}",
    ]


def table(rows: Sequence[Sequence[str]], left: int) -> Iterator[str]:
    """The first `left` columns hold words, and the rest figures."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        yield "  ".join(
            cell.ljust(width) if position < left else cell.rjust(width)
            for position, (cell, width) in enumerate(zip(row, widths, strict=True))
        )
