"""What JAX settles for a sharded module before it is compiled."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Propagation:
    """Whether the partitioner may choose the sharding of each argument, and of each result.

    One flag stands for all. With none, it chooses those that the module leaves open.
    """

    arguments: tuple[bool, ...] = ()
    results: tuple[bool, ...] = ()


@dataclass(frozen=True)
class Assignment:
    chips: tuple[int, ...]
    """That of each device, replica by replica."""
    propagation: Propagation = Propagation()
