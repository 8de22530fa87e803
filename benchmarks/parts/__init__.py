"""Modules that the benchmarks import, and that do not run by themselves."""
