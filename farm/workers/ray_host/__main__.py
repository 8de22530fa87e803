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
from farm.workers.messages import Connect, Dismiss, Failure, Hire, Survey
from farm.workers.ray_host import joining
from farm.workers.ray_host.cluster_staff import ClusterStaff
from farm.workers.ray_host.loop import Loop
from farm.workers.ray_host.nodes import Nodes
from farm.workers.ray_host.staff import Staff
from farm.workers.ray_host.surveyor import Surveyor

CONNECT_LIMIT_S = 45.0
LEAVE_LIMIT_S = 5.0
_PR_SET_CHILD_SUBREAPER = 36


class Host:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._order: Connect = connection.recv()
        self._loop = Loop(connection)
        self._nodes: Nodes | None = None
        self._surveyor: Surveyor | None = None
        self._staff: Staff | None = None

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

    def _obey(self, order: Survey | Hire | Dismiss | tuple) -> None:
        if isinstance(order, Survey):
            assert self._nodes
            self._surveyor = Surveyor(self._loop, self._nodes, order.resource)
        elif isinstance(order, Dismiss):
            assert self._staff
            self._staff.dismiss()
            self._staff = None
        elif isinstance(order, Hire):
            loop, nodes = self._loop, self._nodes
            self._staff = ClusterStaff(loop, order, nodes) if nodes else Staff(loop, order)
            loop.tell(order)
            self._staff.review()
        else:
            assert self._staff
            self._staff.assign(*order)

    def _review(self) -> None:
        if self._nodes:
            self._nodes.review()
        if self._surveyor and self._surveyor.has_answered():
            self._surveyor = None
        if self._staff:
            self._staff.review()

    def _leave(self) -> NoReturn:
        """Or the cluster would hold the actors' places until it missed this machine."""
        try:
            if self._staff:
                self._staff.dismiss()
            ray.shutdown()
            nodes = joining.own_nodes()
            for node in nodes:
                node.terminate()
            psutil.wait_procs(nodes, LEAVE_LIMIT_S)
        finally:
            _end_everything(self._order.folder)


def _cause(text: str) -> str:
    """The last error in what Ray printed, on one line."""
    if re.search("AuthenticationError|UNAUTHENTICATED", text):
        return (
            "it refused this machine's token, or none was found. Set RAY_AUTH_MODE=token, and "
            "RAY_AUTH_TOKEN or RAY_AUTH_TOKEN_PATH, as on its head"
        )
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
