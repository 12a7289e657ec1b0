"""The rules that decompose each op. Importing a module registers its rules."""

from ttc.compiler.frontend.ops import contraction, control, elementwise, movement, reduction

__all__ = ["contraction", "control", "elementwise", "movement", "reduction"]
