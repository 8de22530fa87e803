"""Tile-level programs that know no language, and their lowering to a Program."""
