"""The built-in kernels under `target: triton`. Each is one file of `sources/`."""
