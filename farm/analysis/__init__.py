"""Questions about results: why a time, which configuration, and how true to a board."""
