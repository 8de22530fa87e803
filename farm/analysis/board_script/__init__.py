"""The script that checks and times a shortlist on a board.

`references.py` and `runner.py` are copied into it, so they use nothing of the farm's.
"""
