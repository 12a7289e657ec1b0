"""The ways in which flatten-windows keeps images as matrices."""
