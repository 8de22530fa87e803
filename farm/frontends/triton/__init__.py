"""Triton-Ascend."""
