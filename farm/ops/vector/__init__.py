"""The ops of the vector cores: elementwise ops, reductions, norms and quantisers."""
