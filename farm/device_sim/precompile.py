"""`python -m farm.device_sim.precompile [engine ...]` fills the cache; by default, with all."""

import sys

from farm.base.errors import unknown_word
from farm.base.processes import rare_collections
from farm.device_sim.engines import ENTRY_POINTS, compile_engines

if __name__ == "__main__":
    for name in sys.argv[1:]:
        if name not in ENTRY_POINTS:
            sys.exit(unknown_word("engine", name, list(ENTRY_POINTS)))
    with rare_collections():
        compile_engines(*sys.argv[1:] or ENTRY_POINTS)
