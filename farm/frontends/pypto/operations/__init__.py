"""The operations that a kernel calls. Each records its steps in the current trace."""
