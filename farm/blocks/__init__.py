"""Tile-level programs that know no language, and their lowering to a Program.

A front end writes blocks with `Writer`, `plan` runs the passes, and `lower` emits one launch.
"""

from farm.blocks.emitting.launch import Launch, lower
from farm.blocks.planning import Plan, plan

__all__ = ["Launch", "Plan", "lower", "plan"]
