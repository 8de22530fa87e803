"""A shortlist in the form that a toolchain takes, and which trials each can build."""
