"""The script that checks and times a shortlist on a board.

`loading.py`, `problems.py` and `runner.py` are copied into it, with `launchers.py` and the files of
`ops/checks/` where its trials need them. So they use nothing else of the farm's.
"""
