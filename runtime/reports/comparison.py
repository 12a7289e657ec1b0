"""Two profiles side by side."""

import json
import os
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from ttc.runtime import files
from ttc.runtime.errors import InvalidInputError
from ttc.runtime.reports import Report, page, text
from ttc.runtime.reports.units import size_text, time_text

Profile = Report | str | os.PathLike[str]
"""A report, or the file of its JSON."""

_TABLES = {"modules": "module", "source_lines": "source", "programs": "program"}
_TOTALS = "name", "target", "device_ns", "dram_bytes", "launches"
_MOST_ROWS = 12


def _figures(summary: Mapping[str, Any]) -> dict[str, Any]:
    figures: dict[str, Any] = {key: str(summary[key]) for key in _TOTALS[:2]}
    figures |= {key: float(summary[key]) for key in _TOTALS[2:]}
    for key in _TABLES:
        figures[key] = defaultdict(float)
        # A profile of an earlier release has only its programs.
        for row in summary[key] if key == "programs" else summary.get(key, ()):
            figures[key][str(row["name"])] += float(row["device_ns"])
    return figures


def _read(profile: Profile) -> dict[str, Any]:
    if isinstance(profile, Report):
        return _figures(profile.summary())
    try:
        return _figures(json.loads(Path(profile).read_bytes()))
    except OSError as error:
        raise InvalidInputError(f"{profile}: cannot read: {error.strerror}") from None
    except (ValueError, TypeError, LookupError, RecursionError) as error:
        cause = f"it has no {error}" if isinstance(error, KeyError) else error
        raise InvalidInputError(f"{profile}: not what ttc profile --json prints: {cause}") from None


class Comparison:
    """What changed from one profile to another. Every time is a prediction of the simulator."""

    def __init__(self, old: Profile, new: Profile) -> None:
        self._sides = {"old": _read(old), "new": _read(new)}

    def summary(self) -> dict[str, Any]:
        """Both totals, and the rows of each table with the greatest change first."""
        old, new = self._sides.values()
        found: dict[str, Any] = {
            side: {key: own[key] for key in _TOTALS} for side, own in self._sides.items()
        }
        for key in _TABLES:
            names = old[key] | new[key] if old[key] and new[key] else {}
            rows = [
                {"name": n, "old_ns": old[key].get(n, 0), "new_ns": new[key].get(n, 0)}
                for n in names
            ]
            found[key] = sorted(rows, key=lambda row: -abs(row["new_ns"] - row["old_ns"]))
        return found

    def __str__(self) -> str:
        return "\n".join(self._lines())

    def save_html(self, path: str | os.PathLike[str]) -> None:
        """One file that works offline."""
        with files.replacing(Path(path)) as file:
            file.write(page.filled({"comparison": self.summary()}).encode())

    def _lines(self) -> Iterator[str]:
        summary = self.summary()
        old, new = summary["old"], summary["new"]
        yield from text.table(
            [
                ["", "old", "new", "change"],
                *([key, old[key], new[key], ""] for key in ("name", "target")),
                ["predicted", *_cells(old["device_ns"], new["device_ns"], time_text)],
                ["DRAM traffic", *_cells(old["dram_bytes"], new["dram_bytes"], size_text)],
                ["launches", *_cells(old["launches"], new["launches"], "{:.0f}".format)],
            ],
            left=1,
        )
        for key, heading in _TABLES.items():
            rows = [row for row in summary[key] if row["old_ns"] != row["new_ns"]]
            cells = (
                [r["name"], *_cells(r["old_ns"], r["new_ns"], time_text)] for r in rows[:_MOST_ROWS]
            )
            if rows:
                yield from ("", *text.table([[heading, "old", "new", "change"], *cells], left=1))
            if len(rows) > _MOST_ROWS:
                yield f"and {len(rows) - _MOST_ROWS} more, none changed as much"


def _cells(old: float, new: float, spelled: Any) -> list[str]:
    return [
        *(spelled(x) if x else "-" for x in (old, new)),
        f"{new / old - 1:+.0%}" if old and new else "",
    ]
