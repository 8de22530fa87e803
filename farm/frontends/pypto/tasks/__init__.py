"""From a finished trace to a Program: its tasks, their order, and the cores that run them."""
