"""Decides which tensors of a graph are constants: a module's parameters, and most buffers."""

import re
import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from ttc.runtime.layout import Array


class State:
    def __init__(self, module: Any) -> None:
        """Dynamo must be at work: only now does it say where each tensor comes from."""
        given = (node.meta.get("grapharg") for node in module.graph.find_nodes(op="placeholder"))
        self._sources = [arg.source.name if arg and arg.source else "" for arg in given]
        self._sums: dict[int, int] = {}
        self._changing: set[int] = set()
        """The buffers that have had two values, as a cache or a counter does."""

    def weights(
        self, args: Sequence[Any], arrays: Sequence[Array]
    ) -> tuple[list[str | None], list[int | None]]:
        """For each tensor that is a constant, its name as in `state_dict`, and its checksum."""
        names, sums = list[str | None](), list[int | None]()
        tensors = (
            pair for pair in zip(args, self._sources, strict=True) if torch.is_tensor(pair[0])
        )
        for number, ((tensor, source), array) in enumerate(zip(tensors, arrays, strict=True)):
            is_buffer = "._buffers[" in source and number not in self._changing
            checksum = None
            if is_buffer or isinstance(tensor, torch.nn.Parameter):
                # A write through `.data` leaves no other trace.
                checksum = zlib.crc32(array.reshape(-1).view(np.uint8).data)
            if (
                is_buffer
                and checksum is not None
                and self._sums.setdefault(number, checksum) != checksum
            ):
                self._changing.add(number)
                checksum = None
            sums.append(checksum)
            names.append(None if checksum is None else _name(source))
        return names, sums


def _name(source: str) -> str:
    """`layers.0.weight`, of `L['self']._modules['layers']._modules['0']._parameters['weight']`."""
    parts = re.findall(r"\._(?:modules|parameters|buffers)\['([^']*)'\]", source)
    return ".".join(parts or re.findall(r"\w+", source)[1:])
