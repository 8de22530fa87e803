"""Writes the job for one step of a workload, which is then submitted like any other."""
