"""`torch.npu`. Launches finish before they return, so there is never anything to wait for."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from types import SimpleNamespace
from typing import Any, NoReturn

import torch

from farm.frontends import capture, session
from farm.frontends.tracing.unknown_names import unknown_name

NPUGraph = capture.NPUGraph
config = SimpleNamespace(allow_internal_format=False)
_DEVICES = 16  # as on the largest server, so that any TILE_FWK_DEVICE_ID works
_current = SimpleNamespace(index=0)


class Event:
    """Its clock advances only by kernels' simulated time. torch's own work takes no time."""

    def __init__(self, enable_timing: bool = False, *options: Any, **named_options: Any) -> None:
        self._is_timed = enable_timing
        self._time_us: float | None = None

    def record(self, stream: "Stream | None" = None) -> None:
        self._time_us = session.elapsed_us

    def elapsed_time(self, end_event: "Event") -> float:
        """In milliseconds."""
        if not (self._is_timed and end_event._is_timed):
            raise RuntimeError("both events must be created with enable_timing=True")
        if self._time_us is None or end_event._time_us is None:
            raise RuntimeError("both events must be recorded before their time is read")
        return (end_event._time_us - self._time_us) / 1000

    def query(self) -> bool:
        return True

    def synchronize(self) -> None:
        pass

    def wait(self, stream: "Stream | None" = None) -> None:
        pass

    def __getattr__(self, name: str) -> NoReturn:
        raise unknown_name("torch.npu.Event", name)


class Stream:
    npu_stream = 0

    def __init__(self, device: Any = None, priority: int = 0) -> None:
        pass

    def synchronize(self) -> None:
        pass

    def record_event(self, event: Event | None = None) -> Event:
        event = event or Event()
        event.record()
        return event

    def wait_event(self, event: Event) -> None:
        pass

    def wait_stream(self, stream: "Stream") -> None:
        pass

    def __getattr__(self, name: str) -> NoReturn:
        raise unknown_name("torch.npu.Stream", name)


def stream(stream: Stream | None) -> AbstractContextManager[None]:
    return nullcontext()


@contextmanager
def graph(npu_graph: capture.NPUGraph, *options: Any, **named_options: Any) -> Iterator[None]:
    """The options choose memory pools and streams, which change nothing here."""
    npu_graph.capture_begin()
    try:
        yield
    finally:
        npu_graph.capture_end()


def is_current_stream_capturing() -> bool:
    return capture.current is not None


def is_available() -> bool:
    return True


def is_initialized() -> bool:
    return True


def device_count() -> int:
    return _DEVICES


def current_device() -> int:
    return int(_current.index)


def set_device(device: int | str | torch.device) -> None:
    _current.index = device if isinstance(device, int) else torch.device(device).index or 0


def get_device_name(device: Any = None) -> str:
    name = session.reported_profile().name
    return "Ascend" + name[6:].upper() if name.startswith("ascend") else name


def get_soc_version() -> int:
    return 260 if session.reported_profile().is_950 else 220


def current_stream(device: Any = None) -> Stream:
    return Stream()


def synchronize(device: Any = None) -> None:
    pass


def empty_cache() -> None:
    pass


def memory_reserved(device: Any = None) -> int:
    """Tensors live in the host's memory, so the device reserves none."""
    return 0


def manual_seed(seed: int) -> None:
    """Random tensors come from the host's stream, whatever their device."""
    torch.default_generator.manual_seed(seed)


manual_seed_all = manual_seed


def _is_in_bad_fork() -> bool:
    return False


def __getattr__(name: str) -> NoReturn:
    raise unknown_name("torch.npu", name)
