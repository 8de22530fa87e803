"""All that goes to a board or comes back: scripts and settings, times and profiler files."""
