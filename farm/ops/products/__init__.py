"""The matrix products: plain, quantised and grouped."""
