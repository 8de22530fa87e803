"""Answers the driver's question before a run: can any node take this work?"""

from farm.workers.messages import Capacity, Failure, Notice, Resource
from farm.workers.ray_host.loop import Loop, Patience
from farm.workers.ray_host.nodes import Nodes

# For nodes that are starting, and for the slower ones to say what they have.
GRACE_S = 10.0


class Surveyor:
    def __init__(self, loop: Loop, nodes: Nodes, resource: Resource) -> None:
        self._loop = loop
        self._nodes = nodes
        self._resource = resource
        self._grace = Patience(GRACE_S)
        self._grace_is_over = False

    def has_answered(self) -> bool:
        """Call once in each review, until it has."""
        nodes, resource = self._nodes, self._resource
        places, is_asking = nodes.places(resource), nodes.is_asking(resource)
        if self._grace.runs_out():
            self._grace_is_over = True
            if is_asking and not places:
                text = f"waiting for one of the cluster's {resource}s, which other jobs may hold"
                self._loop.tell(Notice(text))
        if places and (self._grace_is_over or not is_asking):
            if resource == "GPU":
                nodes.choose_gpu()
            self._loop.tell(Capacity(sum(nodes.places(resource).values()), nodes.gpu))
            return True
        if self._grace_is_over and not is_asking:
            self._loop.tell(Failure(nodes.why_none(resource)))
            return True
        return False
