"""Rooflines, and a run as an offline page of charts."""
