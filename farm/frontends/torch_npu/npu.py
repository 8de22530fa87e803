"""`torch.npu`. Launches finish before they return, so there is never anything to wait for."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from types import SimpleNamespace
from typing import Any, NoReturn

import torch

from farm.frontends import capture, session
from farm.frontends.tracing.unknown_names import Namespace, unknown_name

NPUGraph = capture.NPUGraph
config = SimpleNamespace(allow_internal_format=False)
matmul = SimpleNamespace(allow_hf32=False)
conv = SimpleNamespace(allow_hf32=True)
amp = Namespace(
    "torch.npu.amp",
    autocast=lambda enabled=True, dtype=torch.float16, cache_enabled=True: torch.autocast(
        "npu", dtype, enabled, cache_enabled
    ),
    GradScaler=partial(torch.amp.GradScaler, "npu"),
    custom_fwd=partial(torch.amp.custom_fwd, device_type="npu"),
    custom_bwd=partial(torch.amp.custom_bwd, device_type="npu"),
)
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


@contextmanager
def device(device: int | str | torch.device | None) -> Iterator[None]:
    before = current_device()
    if device is not None and not (isinstance(device, int) and device < 0):
        set_device(device)
    try:
        yield
    finally:
        set_device(before)


def device_of(tensor: torch.Tensor) -> AbstractContextManager[None]:
    return device(tensor.device.index)


def current_device() -> int:
    return int(_current.index)


def set_device(device: int | str | torch.device) -> None:
    _current.index = device if isinstance(device, int) else torch.device(device).index or 0


def get_device_name(device: Any = None) -> str:
    name = session.reported_profile().name
    return "Ascend" + name[6:].upper() if name.startswith("ascend") else name


def get_device_capability(device: Any = None) -> None:
    """An NPU has no such number, so a board gives None too."""


def graph_pool_handle() -> None:
    """Graphs share no memory here."""


def get_device_limit(device: Any = None) -> dict[str, int]:
    chip = session.reported_profile()
    return {"cube_core_num": chip.cube_cores, "vector_core_num": chip.vector_cores}


def get_device_properties(device: Any = None) -> Namespace:
    chip = session.reported_profile()
    return Namespace(
        "torch.npu.get_device_properties()",
        total_memory=chip.memory_bytes,
        L2_cache_size=chip.l2_bytes,
        multi_processor_count=chip.vector_cores,
        name=get_device_name(),
        **get_device_limit(),
    )


def is_bf16_supported(including_emulation: bool = True) -> bool:
    return True


def get_amp_supported_dtype() -> list[torch.dtype]:
    return [torch.float16, torch.bfloat16, torch.float32]


def get_soc_version() -> int:
    return 260 if session.reported_profile().is_950 else 220


def current_stream(device: Any = None) -> Stream:
    return Stream()


default_stream = current_stream


def synchronize(device: Any = None) -> None:
    pass


def _change_nothing(*options: Any, **named_options: Any) -> None:
    """There is no runtime to start, no allocator, and no compiler of torch's own ops."""


init = set_stream = set_compile_mode = set_option = _change_nothing
empty_cache = reset_peak_memory_stats = reset_max_memory_allocated = _change_nothing
reset_accumulated_memory_stats = set_per_process_memory_fraction = _change_nothing


def memory_reserved(device: Any = None) -> int:
    """Tensors live in the host's memory, so the device reserves none."""
    return 0


memory_allocated = max_memory_allocated = max_memory_reserved = memory_reserved


def memory_stats(device: Any = None) -> dict[str, int]:
    """Every count is 0, as `memory_reserved` is."""
    return defaultdict(int)


def mem_get_info(device: Any = None) -> tuple[int, int]:
    """The free bytes, and all of them."""
    size_bytes = session.reported_profile().memory_bytes
    return size_bytes, size_bytes


def get_rng_state(device: Any = None) -> torch.Tensor:
    return torch.get_rng_state()


def set_rng_state(new_state: torch.Tensor, device: Any = None) -> None:
    torch.set_rng_state(new_state)


def initial_seed() -> int:
    return torch.initial_seed()


def manual_seed(seed: int) -> None:
    """Random tensors come from the host's stream, whatever their device."""
    torch.default_generator.manual_seed(seed)


manual_seed_all = manual_seed


def _module(name: str, *functions: Callable[..., Any], **others: Any) -> Namespace:
    return Namespace(f"torch.npu.{name}", **{each.__name__: each for each in functions}, **others)


utils = _module(
    "utils",
    get_soc_version,
    get_device_name,
    get_device_properties,
    current_device,
    set_device,
    synchronize,
)
random = _module(
    "random", manual_seed, initial_seed, get_rng_state, set_rng_state, manual_seed_all=manual_seed
)
# `torch.accelerator` has these too, and would ask an allocator that this device lacks.
MEMORY_FUNCTIONS = {
    name: globals()[name]
    for name in (
        *("empty_cache", "reset_peak_memory_stats", "reset_accumulated_memory_stats"),
        *("memory_allocated", "max_memory_allocated", "memory_reserved", "max_memory_reserved"),
        "memory_stats",
    )
}
memory = _module("memory", mem_get_info, **MEMORY_FUNCTIONS)


def _is_in_bad_fork() -> bool:
    return False


def __getattr__(name: str) -> NoReturn:
    raise unknown_name("torch.npu", name)
