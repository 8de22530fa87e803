"""How well the simulator agrees with a board, and the fit that brings it closer."""
