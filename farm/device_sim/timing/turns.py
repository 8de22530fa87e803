"""Whose turn it is: the core that wakes first or, of several, the one with the lowest number.

`turns` is a knockout tournament. Its second half holds the cores, and entry n holds the winner of
entries 2n and 2n + 1.
"""

import numpy as np

from farm.device_sim.compiled import inlined


@inlined
def wake_at(turns: np.ndarray, core: int, time: float) -> None:
    """Set when a core goes on, which is NEVER if it cannot run."""
    entry = (len(turns) >> 1) + core
    while True:
        turns[entry].time, turns[entry].core = time, core
        if entry <= 1:
            return
        rival = turns[entry ^ 1]
        loses = (rival.time < time) | ((rival.time == time) & (rival.core < core))
        core += (rival.core - core) * loses  # a branch here could not be predicted
        time = min(time, rival.time)
        entry >>= 1


@inlined
def earliest(turns: np.ndarray) -> tuple[int, float]:
    return turns[1].core, turns[1].time
