"""Emits planned blocks through the builder."""
