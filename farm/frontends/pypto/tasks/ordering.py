"""Puts a kernel's tasks in the order in which they are dealt out, with barriers between phases."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from farm.frontends.pypto.graph import Graph
from farm.frontends.pypto.tasks.dependencies import Work
from farm.frontends.pypto.tasks.merging import merged
from farm.frontends.pypto.tasks.options import NO_MERGES, Merges, Stitching
from farm.frontends.pypto.tasks.stitching import batches_of
from farm.frontends.pypto.tasks.subgraphs import Subgraph, cut

Phase = tuple[int, int]  # a stitched batch, and how many barriers of the farm's own came before


def phases_of(works: Mapping[Work, int], stitching: Stitching) -> dict[Phase, list[list[Subgraph]]]:
    """Each phase's subgraphs by depth, since PyPTO hands out tasks as they become ready.

    Each work comes after those that it needs, and with the count of barriers before it.
    """
    parts: dict[tuple[Graph, int], list[Work]] = defaultdict(list)
    for work, barriers in works.items():
        parts[work.ops[0].graph, barriers].append(work)
    found = {}
    tasks: Counter[Graph] = Counter()
    for graph, barriers in sorted(parts, key=lambda part: (part[0].number, part[1])):
        options = _options_of(part := parts[graph, barriers])
        found[graph, barriers] = subgraphs = merged(cut(part, options), options)
        tasks[graph] += sum(subgraph.tasks for subgraph in subgraphs)
    batches = batches_of(tasks, stitching)

    phases: dict[Phase, list[list[Subgraph]]] = defaultdict(list)
    depths: dict[Phase, dict[Work, int]] = defaultdict(dict)
    for (graph, barriers), subgraphs in found.items():
        by_depth, known = phases[phase := (batches[graph], barriers)], depths[phase]
        for subgraph in subgraphs:
            needed = (known.get(source, -1) for work in subgraph.works for source in work.needs)
            if (depth := 1 + max(needed, default=-1)) == len(by_depth):
                by_depth.append([])
            by_depth[depth].append(subgraph)
            known.update(dict.fromkeys(subgraph.works, depth))
    return dict(sorted(phases.items()))


def _options_of(works: Sequence[Work]) -> Merges:
    """An option that is set anywhere in a graph applies to all of it, and the last setting wins."""
    ops = sorted((op for work in works for op in work.ops), key=lambda op: op.order)
    changes: dict[str, Any] = {}
    defaults = vars(NO_MERGES)
    for merges in {id(op.merges): op.merges for op in ops}.values():
        changes.update(item for item in vars(merges).items() if item[1] != defaults[item[0]])
    return replace(NO_MERGES, **changes) if changes else NO_MERGES
