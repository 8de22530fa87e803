"""Compiles the engines side by side, each in a process of its own. Importing it loads no Numba."""

import fcntl
import gc
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import numpy as np

from farm.base import allowance, in_child, processes
from farm.base.errors import FarmError
from farm.device_sim.builder import Builder
from farm.device_sim.engine_cache import compiled_file
from farm.device_sim.profile import builtin_profiles, load_profile

# Each engine's entry points, as a module of this package and a function in it.
ENTRY_POINTS = {
    "timing": (("timing.plan", "make_plan"), ("timing.engine", "schedule")),
    "values": (("values.engine", "execute"), ("values.compare", "_compare")),
    "hazards": (("hazards.engine", "walk"),),
}


def _files(engine: str) -> list[Path]:
    return [compiled_file(f"farm.device_sim.{home}", name) for home, name in ENTRY_POINTS[engine]]


def uncompiled(*engines: str) -> list[str]:
    """Those of these engines whose first use would have to wait for the compiler."""
    if os.environ.get("NUMBA_DISABLE_JIT", "0") != "0":
        return []
    return [engine for engine in engines if not all(map(os.path.exists, _files(engine)))]


@contextmanager
def compiling(*engines: str) -> Iterator[None]:
    """While this is held, other processes compile those of the engines that nobody has taken on.

    They only save time: an engine that is still missing is compiled by its first user.
    """
    with ExitStack() as held:
        for engine in uncompiled(*engines) if allowance.usable_cores() > 1 else ():
            with suppress(OSError, FarmError):  # it is being compiled, or the cache is read-only
                file = _files(engine)[-1].with_suffix(".claim")
                file.parent.mkdir(parents=True, exist_ok=True)
                fcntl.flock(held.enter_context(file.open("w")), fcntl.LOCK_EX | fcntl.LOCK_NB)
                environment = processes.one_thread_environment(processes.inherited_environment())
                child = processes.Child("farm.device_sim.engines", environment, os.getcwd())
                held.callback(child.end)
                child.connection.send(engine)
        yield


def compile_engines(*engines: str) -> None:
    """Fill the cache. It needs neither torch nor Ray, so it can run while they are installed."""
    with compiling(*engines[1:]):
        for engine in uncompiled(*engines):
            use(engine)


def use(engine: str) -> None:
    """Run a tiny Program, since an entry point is compiled for the arguments of its first call."""
    chip = load_profile(builtin_profiles()[0])
    builder = Builder(chip)
    output = builder.tensor("output", [8], "float32", "output")
    with builder.cores("vector", 1):
        tile = builder.buffer("zeros", "ub", [8], "float32").current()
        builder.vector("copy", tile, 0.0)
        builder.copy(output, tile)
    program = builder.finish()
    if engine == "timing":
        from farm.device_sim.timing import time_program

        time_program(program, chip)
    elif engine == "values":
        from farm.device_sim.values import run_program
        from farm.device_sim.values.compare import compare

        compare(run_program(program, [])[0], "float32", np.zeros(8), rtol=0, atol=0)
    else:
        from farm.device_sim.hazards import check_hazards

        check_hazards(program)


if __name__ == "__main__":
    in_child.exit_with_parent()
    gc.disable()  # the collector would add a fifth to the time of a process that soon ends
    use(in_child.parent_connection().recv())
    os._exit(0)
