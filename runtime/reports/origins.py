"""Groups time by the user's modules and source lines."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from ttc.runtime.model import Origin

_ELSEWHERE = "(in no module)"


@dataclass
class Spent:
    device_ns: float = 0
    estimated_ns: float = 0

    def add(self, device_ns: float, estimated_ns: float) -> None:
        self.device_ns += device_ns
        self.estimated_ns += estimated_ns

    def figures(self) -> dict[str, float]:
        share = self.estimated_ns / self.device_ns if self.device_ns else 0.0
        return {"device_ns": self.device_ns, "estimated_share": share}


@dataclass
class _Module(Spent):
    sources: set[str] = field(default_factory=set)
    children: dict[str, "_Module"] = field(default_factory=lambda: defaultdict(_Module))
    count: int = 1

    def absorb(self, other: "_Module") -> None:
        self.add(other.device_ns, other.estimated_ns)
        self.sources |= other.sources
        for name, child in other.children.items():
            self.children[name].absorb(child)

    def is_like(self, other: "_Module") -> bool:
        """Fusion may leave a few of a layer's parts without a launch of their own."""
        if not (self.children and other.children):
            is_close = math.isclose(self.device_ns / self.count, other.device_ns, rel_tol=0.2)
            return is_close and self.sources == other.sources
        ours, theirs = self.children.keys(), other.children.keys()
        return 2 * len(ours & theirs) >= len(ours | theirs)

    def folded(self) -> dict[str, "_Module"]:
        """Its children, with those that are alike and differ only in their number as one."""
        kinds = defaultdict[str, list[tuple[list[str], _Module]]](list)
        for name, child in self.children.items():
            own = kinds[re.sub(r"\d+$", "*", name)]
            names, whole = next((kind for kind in own if kind[1].is_like(child)), ([], _Module()))
            if not names:
                own.append((names, whole))
            names.append(name)
            whole.absorb(child)
            whole.count = len(names)
        return {
            stem if len(names) > 1 and len(own) == 1 else ",".join(names): whole
            for stem, own in kinds.items()
            for names, whole in own
        }


def _rows(module: _Module, path: tuple[str, ...]) -> Iterator[dict[str, Any]]:
    for name, child in module.folded().items():
        yield {
            "name": ".".join((*path, name)),
            "own_name": name,
            "depth": len(path),
            "count": child.count,
            **child.figures(),
        }
        yield from _rows(child, (*path, name))


def by_module(spent: Mapping[Origin, Spent]) -> list[dict[str, Any]]:
    """Each module before those inside it, whose time its own includes."""
    root = _Module()
    for origin, own in spent.items() if any(origin.scope for origin in spent) else ():
        module = root
        for name in (origin.scope or _ELSEWHERE).split("/"):
            module = module.children[name]
            module.absorb(_Module(own.device_ns, own.estimated_ns, {origin.source}))
    return list(_rows(root, ()))


def by_line(spent: Mapping[Origin, Spent]) -> list[dict[str, Any]]:
    """The longest first."""
    lines = defaultdict[str, Spent](Spent)
    for origin, own in spent.items():
        lines[origin.source].add(own.device_ns, own.estimated_ns)
    longest = sorted(lines, key=lambda source: -lines[source].device_ns)
    return [{"name": source, **lines[source].figures()} for source in longest]
