"""Fused attention, on a cube core and its two vector cores."""
