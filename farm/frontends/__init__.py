"""Vendor-shaped APIs, lowered onto the simulator's builder."""
