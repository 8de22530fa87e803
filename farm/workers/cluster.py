"""A Ray cluster that the driver has joined: its nodes, and which of them may take trials."""

import logging
import threading
import time
from collections import Counter, defaultdict
from contextlib import suppress
from functools import cache
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from farm.base.errors import FarmError
from farm.base.source import loaded_file_digests
from farm.base.text import and_more
from farm.devices.device import Resource
from farm.devices.real import Hardware
from farm.workers import on_node
from farm.workers.messages import REPORT_INTERVAL_S

HEAD_SILENCE_LIMIT_S = 45.0  # after 60 s Ray would end this process, with no reason given
START_LIMIT_S = 180.0  # Ray waits silently for a process that it cannot start
GRACE_S = 10.0  # for nodes that are joining, and for an autoscaler to see our demand
STRAGGLERS_S = 60.0  # for a cold start of torch and CUDA
GROWTH_LIMIT_S = 1800.0  # a node that takes longer to start, such as a pod with no room, never will
_NAMED_NODES = 5


@cache  # so that each text is said once
def warn(text: str) -> None:
    logging.getLogger("farm").warning("warning: %s", text)


def last_line(error: BaseException) -> str:
    return (str(error).strip() or type(error).__name__).splitlines()[-1]


class Cluster:
    def __init__(self, address: str) -> None:
        self.address = address
        self.refused: dict[Resource, dict[str, str]] = defaultdict(dict)  # the reasons, by node id
        self._nodes: dict[str, dict[str, Any]] = {}  # by id, and the dead ones too
        self._list_nodes()
        threading.Thread(target=self._watch, daemon=True).start()

    def check_head(self) -> None:
        if time.monotonic() - self._heard_s > HEAD_SILENCE_LIMIT_S:
            reason = f"its head has not answered for {HEAD_SILENCE_LIMIT_S:g} s"
            raise FarmError(f"lost the Ray cluster at {self.address}: {reason}")

    def places(self, resource: Resource) -> int:
        """How many workers the usable nodes have room for, when no other job runs."""
        return sum(self._usable(resource).values())

    def refuse(self, node_id: str, resource: Resource, reason: str) -> None:
        if node_id not in self.refused[resource]:
            self.refused[resource][node_id] = reason
            self._list_nodes()  # it may only just have joined
            work = " GPU trials" * (resource == "GPU")
            warn(f"node {self._title(node_id)} is refused{work}: {reason}")

    def survey(self, resource: Resource, device: str | None = None) -> Hardware | None:
        """Before a run, find a node that can take the work, or raise FarmError.

        For a real device, return the commonest kind of hardware, and refuse the nodes of others:
        times from different kinds could not be ranked.
        """
        # `max_calls` ends the task's process, which frees the GPU's memory.
        examine = ray.remote(num_cpus=0, num_gpus=int(bool(device)), max_calls=1)(on_node.examine)
        # An autoscaler starts a node only for a task that waits for one.
        demand = ray.remote(num_cpus=int(not device), num_gpus=int(bool(device)))(lambda: None)
        waiting = None if self.places(resource) else demand.remote()
        shortage, began_s = Shortage(self, resource, GRACE_S), time.monotonic()
        calls: dict[Any, str] = {}
        found: dict[str, Hardware | None] = {}
        while not found or (device and calls and time.monotonic() - began_s < STRAGGLERS_S):
            for node_id in self._usable(resource).keys() - found.keys() - set(calls.values()):
                there = NodeAffinitySchedulingStrategy(node_id, soft=False)
                task = examine.options(scheduling_strategy=there)
                calls[task.remote(loaded_file_digests(), device)] = node_id
            time.sleep(0.1)
            for call in ray.wait(list(calls), num_returns=len(calls) or 1, timeout=0)[0]:
                try:
                    answer = ray.get(call)
                except ray.exceptions.RayError as error:
                    answer = last_line(getattr(error, "cause", error))
                if isinstance(answer, str):
                    self.refuse(calls.pop(call), resource, answer)
                else:
                    found[calls.pop(call)] = answer
            if not device and time.monotonic() - began_s > START_LIMIT_S:
                for node_id in calls.values():  # unlike a GPU's, this task waits for no other job
                    self.refuse(node_id, resource, f"it ran no task within {START_LIMIT_S:g} s")
            shortage.review(is_served=bool(found))
            if shortage.awaits_growth and not device:
                break  # the run can start, and its workers check their own nodes
        for call in filter(None, [waiting, *calls]):
            ray.cancel(call)
        return self._commonest(found) if device else None

    def why_none(self, resource: Resource) -> str:
        work = "GPU trials" if resource == "GPU" else "simulated trials"
        start = f"no node of the Ray cluster at {self.address} can take {work}"
        refused = self.refused[resource].items()
        if not (lines := [f"  {self._title(node_id)}: {reason}" for node_id, reason in refused]):
            cure = "Add one with `ray start --address`"
            return f"{start}: none has a {resource}, and no autoscaler is starting one. {cure}"
        others = and_more(len(lines), _NAMED_NODES, "  {}")
        return "\n".join([f"{start}:", *lines[:_NAMED_NODES], *others])

    def is_growing(self) -> bool:
        with suppress(ray.exceptions.RayError):
            return ray.get(ray.remote(num_cpus=0)(on_node.is_growing).remote(), timeout=3 * GRACE_S)
        return False

    def _commonest(self, found: dict[str, Any]) -> Hardware:
        gpus: Counter[Hardware] = Counter()
        for node_id, kind in found.items():
            gpus[kind] += self._nodes[node_id]["Resources"].get("GPU", 0)
        chosen = max(gpus, key=lambda kind: (gpus[kind], str(kind)))
        for node_id, kind in found.items():
            if kind != chosen:
                self.refuse(node_id, "GPU", kind.in_place_of(chosen))
        return chosen

    def _usable(self, resource: Resource) -> dict[str, int]:
        return {
            node_id: int(node["Resources"][resource])
            for node_id, node in self._nodes.items()
            if node["Alive"] and node["Resources"].get(resource, 0) >= 1
            if node_id not in self.refused[resource]
        }

    def _title(self, node_id: str) -> str:
        node = self._nodes[node_id]
        return f"{node['NodeManagerHostname']} ({node['NodeName']}, id {node_id[:8]})"

    def _watch(self) -> None:
        """Ray's calls have no time limit, so a silent head blocks only this thread."""
        while True:
            time.sleep(2 * REPORT_INTERVAL_S)
            with suppress(Exception):
                self._list_nodes()

    def _list_nodes(self) -> None:
        before = self._usable("CPU") | self._usable("GPU")
        self._nodes = self._nodes | {node["NodeID"]: node for node in ray.nodes()}
        self._heard_s = time.monotonic()
        for node_id in before:
            if not self._nodes[node_id]["Alive"]:
                warn(f"node {self._title(node_id)} has left the cluster")


class Shortage:
    """Says why a run has no worker, and raises FarmError once it has no hope of one."""

    def __init__(
        self, cluster: Cluster, resource: Resource, limit_s: float, announces: bool = False
    ) -> None:
        self.awaits_growth = False
        self._cluster, self._resource = cluster, resource
        self._limit_s, self._announces = limit_s, announces
        self._served_s = self._had_node_s = self._asked_s = time.monotonic()

    def review(self, is_served: bool) -> None:
        cluster, resource, now_s = self._cluster, self._resource, time.monotonic()
        cluster.check_head()
        if is_served or cluster.places(resource):
            self._had_node_s = self._asked_s = now_s
            self._served_s = now_s if is_served else self._served_s
            if now_s - self._served_s > GRACE_S:
                warn(f"waiting for the cluster's {resource}s, which other jobs may hold")
            return
        self._served_s = now_s
        if self._announces:
            hope = f"one joins or an autoscaler starts one within {self._limit_s:g} s"
            warn(f"no usable node has a {resource}; the run stops unless {hope}")
        if now_s - self._asked_s > self._limit_s:
            # More nodes like the refused ones would be refused too.
            has_hope = not cluster.refused[resource] and now_s - self._had_node_s < GROWTH_LIMIT_S
            self.awaits_growth, self._asked_s = has_hope and cluster.is_growing(), now_s
            if self.awaits_growth:
                warn(f"waiting for the autoscaler to start a node with a {resource}")
            elif not cluster.places(resource):
                raise FarmError(cluster.why_none(resource))
