"""A user's files: finding, shipping, loading, binding and isolating them."""
