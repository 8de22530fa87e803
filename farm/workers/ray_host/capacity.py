"""Answers the driver's question before a run: can any node take this work?"""

from farm.workers.messages import Capacity, CapacityQuery, Failure, Notice
from farm.workers.ray_host.loop import Countdown, Loop
from farm.workers.ray_host.nodes import Nodes

# For nodes that are starting, and for the slower ones to say what they have.
GRACE_S = 10.0
GPU_GRACE_S = 60.0  # a cold start of torch and CUDA


class CapacityCheck:
    def __init__(self, loop: Loop, nodes: Nodes, query: CapacityQuery) -> None:
        self._loop = loop
        self._nodes = nodes
        self._resource = query.resource
        nodes.gpu_device = query.device or nodes.gpu_device
        self._grace = Countdown(GRACE_S)
        self._grace_is_over = False
        self._stragglers = Countdown(GPU_GRACE_S if query.resource == "GPU" else GRACE_S)
        self._waits_for_all = True

    def has_answered(self) -> bool:
        """Call once in each review, until it has."""
        nodes, resource = self._nodes, self._resource
        places, is_asking = nodes.places(resource), nodes.is_asking(resource)
        if self._grace.runs_out():
            self._grace_is_over = True
            if is_asking and (resource == "GPU" or not places):
                text = f"waiting for the cluster's {resource}s, which other jobs may hold"
                self._loop.tell(Notice(text))
        if self._stragglers.runs_out():
            self._waits_for_all = False
        if places and not (is_asking and self._waits_for_all):
            if resource == "GPU":
                nodes.choose_gpu()
            self._loop.tell(Capacity(sum(nodes.places(resource).values()), nodes.gpu))
            return True
        if self._grace_is_over and not is_asking:
            self._loop.tell(Failure(nodes.why_none(resource)))
            return True
        return False
