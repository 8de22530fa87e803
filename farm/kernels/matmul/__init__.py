"""The one kernel behind all matrix products."""
