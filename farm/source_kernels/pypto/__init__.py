"""The built-in kernels under `target: pypto`. Each is one file of `sources/`."""
