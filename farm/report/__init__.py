"""Showing results: as text in a terminal, and as charts on a page."""
