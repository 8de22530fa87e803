"""The indexer of sparse attention: scores on the cube, and sorting on the vector cores."""
