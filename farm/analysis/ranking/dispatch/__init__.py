"""Dispatch tables: the fewest ranges of one size, each with one configuration."""
