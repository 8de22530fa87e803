"""What a `Child` calls as it starts. It needs only Python, so a compiler's judge can copy it."""

import fcntl
import os
import sys
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path


def parent_connection() -> Connection:
    """The child's end of `Child.connection`."""
    descriptor = int(sys.argv[1])
    os.set_inheritable(descriptor, False)  # a grandchild holding it would hide this one's death
    return Connection(descriptor)


def exit_with_parent() -> None:
    """End this child and its own children when its parent ends, whatever they are busy with."""
    watched = os.dup(sys.stdin.fileno())
    os.dup2(os.open(os.devnull, os.O_RDONLY), sys.stdin.fileno())  # so input() cannot hang
    # The pipe's closing sends SIGIO to the group. A thread is helpless while C code has the GIL.
    fcntl.fcntl(watched, fcntl.F_SETOWN, -os.getpid())
    fcntl.fcntl(watched, fcntl.F_SETFL, os.O_ASYNC)
    with suppress(OSError):  # when memory runs out, the system should end this process first
        Path("/proc/self/oom_score_adj").write_text("1000")
