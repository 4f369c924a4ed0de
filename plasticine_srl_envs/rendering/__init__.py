"""Frames for people, drawn on the simulator's device, with no display."""

from .. import physics  # noqa: F401  # It imports Taichi quietly, so it has to come first.
