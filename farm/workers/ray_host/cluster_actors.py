"""Actors on a cluster, whose nodes come and go."""

from farm.workers.messages import Failure, Notice, Report, StartWorkers
from farm.workers.ray_host.actors import Actors, Worker
from farm.workers.ray_host.loop import Countdown, Loop
from farm.workers.ray_host.nodes import NODE_LABEL, Nodes

# Time for a node to restart or be replaced, when none is left.
STRANDED_LIMIT_S = 60.0
QUEUED_NOTICE_S = 10.0
RESTART_PAUSE_S = 5.0


class ClusterActors(Actors):
    """One actor for each CPU, or GPU, of the nodes that can take the work."""

    def __init__(self, loop: Loop, order: StartWorkers, nodes: Nodes) -> None:
        super().__init__(loop, order)
        self._nodes = nodes
        self._node_ids: set[str] = set()
        self._stranded: Countdown | None = None
        self._queued = Countdown(QUEUED_NOTICE_S)
        self._pause: Countdown | None = None
        self._has_warned = False

    def _fill_places(self) -> None:
        resource = self._order.resource
        places = self._nodes.places(resource)
        if places.keys() != self._node_ids:
            # An actor that still waits for a place would only ever get one on the old nodes.
            self._node_ids = set(places)
            self._withdraw_joining()
        alive = [each for each in self._working.values() if self._nodes.is_alive(each.node_id)]
        # A node that is refused mid-run keeps the workers that had started.
        placed = sum(worker.node_id in places for worker in alive)
        vacant = min(self._order.workers - len(alive), sum(places.values()) - placed)
        if self._pause and self._pause.runs_out():
            self._pause = None
        for _ in range(0 if self._pause else vacant - len(self._joining)):
            self._start_actor(
                num_cpus=int(resource == "CPU"),
                num_gpus=int(resource == "GPU"),
                label_selector={NODE_LABEL: f"in({','.join(places)})"},
                scheduling_strategy="SPREAD",
            )
        self._explain_waiting(has_places=bool(places or alive), is_working=bool(alive))

    def _explain_waiting(self, has_places: bool, is_working: bool) -> None:
        resource = self._order.resource
        if has_places:
            self._stranded = None
        elif self._stranded is None:
            self._stranded = Countdown(STRANDED_LIMIT_S)
            text = f"no node with a {resource} is left; waiting {STRANDED_LIMIT_S:g} s for one"
            self._loop.tell(Notice(text))
        elif not self._nodes.is_asking(resource) and self._stranded.runs_out():
            self._loop.tell(Failure(self._nodes.why_none(resource)))
        if is_working or not has_places:
            self._queued = Countdown(QUEUED_NOTICE_S)
        elif self._queued.runs_out():
            text = f"no worker has started yet; waiting for one of the cluster's {resource}s"
            self._loop.tell(Notice(f"{text}, which other jobs may hold"))

    def _failed_to_join(self, worker: Worker, reason: str) -> None:
        """Ray does not say which node the actor died on, so no node can be refused for it.

        The death counts as a loss only while no worker is running, and the actors that one dying
        node takes with it count as one loss.
        """
        if not (self._working or self._pause):
            self._lose(worker, reason)
        elif not self._has_warned:
            self._has_warned = True
            self._loop.tell(Notice(f"a worker died as it started: {reason}"))
        self._pause = Countdown(RESTART_PAUSE_S)

    def _relay(self, worker: Worker, report: Report) -> None:
        if report.fatal and not report.answers:
            reason = f"its worker could not start: {report.fatal}"
            self._nodes.refuse(worker.node_id, reason, self._order.resource)
            self._lose(worker, report.fatal, blameless=True)
        else:
            self._loop.tell(report)
