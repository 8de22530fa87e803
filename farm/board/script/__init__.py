"""The script that checks and times a shortlist on a board.

`loading.py`, `problems.py` and `runner.py` are copied into it, with the files of `ops/checks/` that
its ops need. So they use nothing else of the farm's.
"""
