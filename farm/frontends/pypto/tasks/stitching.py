"""PyPTO's runtime stitches graphs into batches, and starts a batch once the last one has ended."""

from collections.abc import Mapping

from farm.frontends.pypto.graph import Graph
from farm.frontends.pypto.tasks.options import Stitching


def batches_of(tasks: Mapping[Graph, int], options: Stitching) -> dict[Graph, int]:
    """The number of each graph's batch. `tasks` has the graphs in order."""
    batches: dict[Graph, int] = {}
    batch = held = held_tasks = submits = 0
    for graph, count in tasks.items():
        growth = batch * options.stitch_function_num_step
        room = options.stitch_function_max_num or options.stitch_function_num_initial + growth
        # A board gained from raising the maximum past a kernel's count of unrolled graphs, so that
        # maximum is taken to count their turns.
        size = graph.turns if options.stitch_function_max_num else 1
        is_full = held + size > room or held_tasks + count > options.stitch_function_size
        if held and (is_full or graph.submits > submits):
            batch, held, held_tasks = batch + 1, 0, 0
        batches[graph], submits = batch, graph.submits
        held, held_tasks = held + size, held_tasks + count
    return batches
