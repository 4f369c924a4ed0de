"""Frames for people, and what a depth camera sees. Both run on the simulator's device, with no display."""

from .. import physics  # noqa: F401  # It imports Taichi quietly, so it has to come first.
