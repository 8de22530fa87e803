"""A cluster's nodes: which are alive, and which may take the run's trials."""

from __future__ import annotations

import contextlib
import threading
import time
from collections import Counter
from collections.abc import Mapping
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from farm.base import source as source_files
from farm.workers.messages import Failure, Notice, Resource
from farm.workers.ray_host.loop import REVIEW_INTERVAL_S, Countdown, Loop, last_line

if TYPE_CHECKING:
    from farm.devices.real import Hardware

NODE_LABEL = "ray.io/node-id"
HEAD_SILENCE_LIMIT_S = 45.0  # Ray would end this process after 60 s, with no reason given
SOURCE_ANSWER_LIMIT_S = 120.0
_NAMED_NODES = 5


@dataclass
class Node:
    title: str
    resources: Mapping[str, float]
    silence: Countdown | None  # while its source is unknown
    refusal: str | None = None
    is_asked_for_gpu: bool = False
    gpu: Hardware | None = None
    gpu_refusal: str | None = None

    def refusal_for(self, resource: Resource) -> str | None:
        return self.refusal or (self.gpu_refusal if resource == "GPU" else None)

    def is_known(self, resource: Resource) -> bool:
        knows_gpu = resource == "CPU" or self.gpu is not None
        return bool(self.refusal_for(resource)) or (self.silence is None and knows_gpu)


def _gpu_here(device: str) -> Hardware:
    from farm.devices import real_device

    return real_device(device).hardware()


class Nodes:
    def __init__(self, loop: Loop, address: str, source: Mapping[str, str]) -> None:
        self.gpu_device = ""  # the name of the real device that runs on the GPUs
        self.gpu: Hardware | None = None  # the kind that the run measures on, once chosen
        self._loop = loop
        self._address = address
        self._source = source
        self._alive: dict[str, Node] = {}
        ray.cloudpickle.register_pickle_by_value(source_files)
        self._read_source = ray.remote(num_cpus=0)(source_files.file_digests)
        # Its process ends with the call, and so frees the GPU's memory.
        self._read_gpu = ray.remote(num_cpus=0, num_gpus=1, max_calls=1)(_gpu_here)
        self._update(ray.nodes())
        threading.Thread(target=self._watch, daemon=True).start()

    def places(self, resource: Resource) -> dict[str, int]:
        """How many workers each usable node has room for, by its id."""
        if resource == "GPU":
            self._ask_for_gpus()
        return {
            node_id: int(node.resources[resource])
            for node_id, node in self._having(resource).items()
            if node.is_known(resource) and not node.refusal_for(resource)
        }

    def is_asking(self, resource: Resource) -> bool:
        return not all(node.is_known(resource) for node in self._having(resource).values())

    def choose_gpu(self) -> None:
        """The commonest kind: times from different ones could not be ranked."""
        kinds: Counter[Hardware | None] = Counter()
        for node_id, count in self.places("GPU").items():
            kinds[self._alive[node_id].gpu] += count
        self.gpu = self.gpu or max(kinds, key=lambda kind: (kinds[kind], str(kind)))
        for node_id in self._alive:
            self._check_gpu(node_id)

    def is_alive(self, node_id: str | None) -> bool:
        return node_id in self._alive

    def refuse(self, node_id: str | None, reason: str, resource: Resource = "CPU") -> None:
        """For its GPUs alone, or for all work."""
        node = self._alive.get(node_id or "")
        if node is None or node.refusal_for(resource):
            return
        if resource == "GPU":
            node.gpu_refusal = reason
        else:
            node.refusal, node.silence = reason, None
        work = f" {self.gpu_device} trials" * (resource == "GPU")
        self._loop.tell(Notice(f"node {node.title} is refused{work}: {reason}"))

    def why_none(self, resource: Resource) -> str:
        work = f"{self.gpu_device} trials" if resource == "GPU" else "simulated trials"
        start = f"no node of the Ray cluster at {self._address} can take {work}"
        refused = list(self._having(resource).values())
        if not refused:
            return f"{start}: none has a {resource}. Add one with `ray start --address`"
        lines = [f"  {node.title}: {node.refusal_for(resource)}" for node in refused]
        others = [f"  and {len(lines) - _NAMED_NODES} more"] * (len(lines) > _NAMED_NODES)
        return "\n".join([f"{start}:", *lines[:_NAMED_NODES], *others])

    def review(self) -> None:
        if self._head_silence.runs_out():
            reason = f"its head has not answered for {HEAD_SILENCE_LIMIT_S:g} s"
            self._loop.tell(Failure(f"lost the Ray cluster at {self._address}: {reason}"))
        for node_id, node in self._alive.items():
            if node.silence and node.silence.runs_out():
                self.refuse(node_id, f"it ran no task within {SOURCE_ANSWER_LIMIT_S:g} s")

    def _having(self, resource: Resource) -> dict[str, Node]:
        return {i: node for i, node in self._alive.items() if node.resources.get(resource, 0) >= 1}

    def _watch(self) -> None:
        while True:
            time.sleep(2 * REVIEW_INTERVAL_S)
            with contextlib.suppress(Exception):  # `review` notices if the head stays silent
                self._loop.post(partial(self._update, ray.nodes()))

    def _update(self, listed: list[dict[str, Any]]) -> None:
        self._head_silence = Countdown(HEAD_SILENCE_LIMIT_S)
        alive = {
            each["NodeID"]: each
            for each in listed
            if each["Alive"] and each["Resources"].keys() & {"CPU", "GPU"}
        }
        for node_id in self._alive.keys() - alive.keys():
            if not (node := self._alive.pop(node_id)).refusal:
                self._loop.tell(Notice(f"node {node.title} has left the cluster"))
        for node_id in alive.keys() - self._alive.keys():
            each = alive[node_id]
            title = f"{each['NodeManagerHostname']} ({each['NodeName']}, id {node_id[:8]})"
            self._alive[node_id] = Node(title, each["Resources"], Countdown(SOURCE_ANSWER_LIMIT_S))
            self._ask(node_id, self._read_source, self._source_read)

    def _ask(self, node_id: str, task: Any, handle: Any, *arguments: str) -> None:
        there = NodeAffinitySchedulingStrategy(node_id, soft=False)
        call = task.options(scheduling_strategy=there).remote(*arguments)
        self._loop.when_answered(call, partial(handle, node_id))

    def _source_read(self, node_id: str, answer: Future[dict[str, str]]) -> None:
        if not (node := self._alive.get(node_id)):
            return
        node.silence = None
        try:
            differing = source_files.difference(self._source, answer.result())
        except ray.exceptions.RayError as error:
            self.refuse(node_id, f"its farm cannot be read: {last_line(error)}")
        else:
            if differing:
                self.refuse(node_id, f"its farm source differs from this one in {differing}")

    def _ask_for_gpus(self) -> None:
        for node_id, node in self._having("GPU").items():
            if not (node.silence or node.refusal or node.is_asked_for_gpu):
                node.is_asked_for_gpu = True
                self._ask(node_id, self._read_gpu, self._gpu_read, self.gpu_device)

    def _gpu_read(self, node_id: str, answer: Future[Hardware]) -> None:
        if not (node := self._alive.get(node_id)):
            return
        try:
            node.gpu = answer.result()
        except ray.exceptions.RayError as error:
            self.refuse(node_id, last_line(getattr(error, "cause", error)), "GPU")
        self._check_gpu(node_id)

    def _check_gpu(self, node_id: str) -> None:
        if self.gpu and (node_gpu := self._alive[node_id].gpu) and node_gpu != self.gpu:
            theirs, ours = (f"{gpu.description} ({gpu.details})" for gpu in (node_gpu, self.gpu))
            self.refuse(node_id, f"it has {theirs}, and the run measures on {ours}", "GPU")
