"""The host's life: connect, serve the driver's orders, and leave nothing behind."""

import contextlib
import ctypes
import os
import re
import shutil
import signal
import sys
import threading
from functools import partial
from multiprocessing.connection import Connection
from typing import NoReturn

import psutil
import ray

from farm.base.processes import parent_connection
from farm.workers.messages import CapacityQuery, Connect, Failure, StartWorkers, StopWorkers
from farm.workers.ray_host import joining
from farm.workers.ray_host.actors import Actors
from farm.workers.ray_host.capacity import CapacityCheck
from farm.workers.ray_host.cluster_actors import ClusterActors
from farm.workers.ray_host.loop import Loop
from farm.workers.ray_host.nodes import Nodes

CONNECT_LIMIT_S = 45.0
LEAVE_LIMIT_S = 5.0
_PR_SET_CHILD_SUBREAPER = 36


class Host:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._order: Connect = connection.recv()
        self._loop = Loop(connection)
        self._nodes: Nodes | None = None
        self._capacity_check: CapacityCheck | None = None
        self._actors: Actors | None = None

    def listen(self) -> NoReturn:
        with contextlib.suppress(EOFError, OSError):
            while True:
                self._loop.post(partial(self._obey, self._connection.recv()))
        if self._nodes:
            self._loop.post(self._leave)
            threading.Event().wait(LEAVE_LIMIT_S)
        _end_everything(self._order.folder)

    def serve(self) -> NoReturn:
        if self._order.address:
            self._connect(self._order.address)
        else:
            joining.start_embedded(self._order)
        self._loop.run(self._review)

    def _connect(self, address: str) -> None:
        def fail(reason: str) -> None:
            self._loop.tell(Failure(f"cannot use the Ray cluster at {address}: {reason}"))

        late = f"it was not joined within {CONNECT_LIMIT_S:g} s. Is that the port of a Ray head?"
        timer = threading.Timer(CONNECT_LIMIT_S, fail, [late])
        timer.start()
        try:
            joining.connect(address, self._order.folder)
            self._nodes = Nodes(self._loop, address, self._order.source)
        except Exception as error:
            fail(_cause(f"{type(error).__name__}: {error}"))
            threading.Event().wait()  # until the driver has read it and hangs up
        timer.cancel()

    def _obey(self, order: CapacityQuery | StartWorkers | StopWorkers | tuple) -> None:
        if isinstance(order, CapacityQuery):
            assert self._nodes
            self._capacity_check = CapacityCheck(self._loop, self._nodes, order)
        elif isinstance(order, StopWorkers):
            assert self._actors
            self._actors.stop()
            self._actors = None
        elif isinstance(order, StartWorkers):
            loop, nodes = self._loop, self._nodes
            self._actors = ClusterActors(loop, order, nodes) if nodes else Actors(loop, order)
            loop.tell(order)
            self._actors.review()
        else:
            assert self._actors
            self._actors.assign(*order)

    def _review(self) -> None:
        if self._nodes:
            self._nodes.review()
        if self._capacity_check and self._capacity_check.has_answered():
            self._capacity_check = None
        if self._actors:
            self._actors.review()

    def _leave(self) -> NoReturn:
        """Without this the cluster would keep the actors' places until it missed this machine."""
        try:
            if self._actors:
                self._actors.stop()
            ray.shutdown()
            nodes = joining.own_nodes()
            for node in nodes:
                node.terminate()
            psutil.wait_procs(nodes, LEAVE_LIMIT_S)
        finally:
            _end_everything(self._order.folder)


def _cause(text: str) -> str:
    """The last error in what Ray printed, on one line."""
    cure = "Set RAY_AUTH_MODE=token, and RAY_AUTH_TOKEN or RAY_AUTH_TOKEN_PATH, as on its head"
    if re.search("AuthenticationError|UNAUTHENTICATED", text):
        return f"it refused this machine's token, or none was found. {cure}"
    if re.match("ConnectionError: ($|Failed to connect)", text):  # all that Ray before 2.61 says
        return f"it may have refused this machine's token. {cure}"
    return " ".join(re.split(r"(?m)^[\w.]+Error: ", text)[-1].split())[:500]


def _end_everything(folder: str) -> NoReturn:
    """Nothing in a Ray of our own is worth the seconds that a graceful shutdown takes."""
    while processes := psutil.Process().children(recursive=True):
        for process in processes:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        psutil.wait_procs(processes, timeout=1)
    shutil.rmtree(folder, ignore_errors=True)
    os.killpg(0, signal.SIGKILL)  # this process, and any that Ray started meanwhile
    raise SystemExit


def main() -> None:
    if sys.platform == "linux":  # adopt Ray's orphans: a container's init may never reap them
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    host = Host(parent_connection())
    threading.Thread(target=host.listen, daemon=True).start()
    host.serve()


if __name__ == "__main__":
    main()
