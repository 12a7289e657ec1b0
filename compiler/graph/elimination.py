"""Minimises a sum of cost tables, each over a few variables, by eliminating one at a time."""

import heapq
import math
from collections.abc import Iterable, Sequence

import numpy as np
import numpy.typing as npt

Table = tuple[tuple[int, ...], npt.NDArray[np.float64]]
"""Variables in rising order, and a cost for each choice of them all."""
_LARGEST_TABLE = 1 << 14


def minimise(counts: Sequence[int], tables: Iterable[Table]) -> list[int]:
    """A choice for each variable. It is the best, unless the variables are densely linked."""
    pending = dict(enumerate(tables))
    mentions: list[set[int]] = [set() for _ in counts]
    for key, (variables, _) in pending.items():
        for variable in variables:
            mentions[variable].add(key)

    def scope(variable: int) -> list[int]:
        return sorted({variable}.union(*(pending[key][0] for key in mentions[variable])))

    def weight(variable: int) -> int:
        return math.prod(counts[v] for v in scope(variable)) if counts[variable] > 1 else 0

    def add(variables: Sequence[int], costs: npt.NDArray[np.float64]) -> None:
        pending[key := len(pending)] = tuple(variables), costs
        for variable in variables:
            mentions[variable].add(key)

    steps: list[tuple[int, list[int], npt.NDArray[np.intp]]] = []
    queue = sorted((weight(variable), variable) for variable in range(len(counts)))
    while queue:
        known, variable = heapq.heappop(queue)
        if (now := weight(variable)) > known:
            heapq.heappush(queue, (now, variable))
            continue
        every, own = scope(variable), [pending[key] for key in sorted(mentions[variable])]
        for other in set(every) - {variable}:
            mentions[other] -= mentions[variable]
        if 0 < now <= _LARGEST_TABLE:
            total = np.zeros([counts[v] for v in every])
            for variables, costs in own:
                total += costs.reshape([counts[v] if v in variables else 1 for v in every])
            others = [v for v in every if v != variable]
            steps.append((variable, others, total.argmin(every.index(variable))))
            add(others, total.min(every.index(variable)))
            continue
        # It takes what would be best if each neighbour obliged.
        hopes = np.zeros(counts[variable])
        for variables, costs in own:
            hopes += costs.min(tuple(n for n, v in enumerate(variables) if v != variable))
        steps.append((variable, [], best := np.asarray(hopes.argmin())))
        for variables, costs in own:
            add(
                [v for v in variables if v != variable], costs.take(best, variables.index(variable))
            )
    choices = [0] * len(counts)
    for variable, others, best in reversed(steps):
        choices[variable] = int(best[tuple(choices[v] for v in others)])
    return choices
