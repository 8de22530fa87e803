"""Sweep kernel tilings on simulated Ascend NPUs."""
