"""The published board timings: how each row is simulated, the fit to them, and Trust's ranges."""
