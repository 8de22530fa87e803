"""Job files: reading and checking them, and expanding them into trials."""
