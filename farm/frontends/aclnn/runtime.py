"""The device, its streams, and copies. Queued work runs only when its stream is waited for."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import IntEnum
from pathlib import Path
from typing import Any

import numpy as np

from farm.base.errors import InputError
from farm.device_sim import Profile, load_profile
from farm.frontends.aclnn import codes
from farm.frontends.aclnn.codes import ACL_ERROR_INVALID_PARAM as INVALID
from farm.frontends.aclnn.codes import (
    ACL_SUCCESS,
    Refusal,
    gives_status,
    gives_value_and_status,
    require,
)
from farm.frontends.aclnn.memory import Memory


class aclrtMemMallocPolicy(IntEnum):
    ACL_MEM_MALLOC_HUGE_FIRST = 0
    ACL_MEM_MALLOC_HUGE_ONLY = 1
    ACL_MEM_MALLOC_NORMAL_ONLY = 2


class aclrtMemcpyKind(IntEnum):
    ACL_MEMCPY_HOST_TO_HOST = 0
    ACL_MEMCPY_HOST_TO_DEVICE = 1
    ACL_MEMCPY_DEVICE_TO_HOST = 2
    ACL_MEMCPY_DEVICE_TO_DEVICE = 3
    ACL_MEMCPY_DEFAULT = 4  # the direction follows from the two ends


class aclrtStream:
    """`simulated_us` adds up the ops that have run on it."""

    def __init__(self) -> None:
        self.simulated_us = 0.0


Task = Callable[[], float]  # gives its simulated microseconds


@dataclass
class _Runtime:
    profile: Profile | None = None
    was_finalized: bool = False
    device_users: int = 0  # calls of aclrtSetDevice that no reset has undone
    memory: Memory = field(default_factory=Memory)
    queues: dict[aclrtStream | None, deque[Task]] = field(default_factory=dict)


_runtime = _Runtime()
memory = _runtime.memory


def device(code: int | None = None) -> Profile:
    if _runtime.profile is None:
        raise Refusal(code or codes.ACL_ERROR_UNINITIALIZE, "call aclInit first")
    unset = code or codes.ACL_ERROR_RT_CONTEXT_NULL
    require(_runtime.device_users, unset, "call aclrtSetDevice first")
    return _runtime.profile


def queue_of(stream: aclrtStream | None, code: int = INVALID) -> deque[Task]:
    """None is the default stream."""
    known = isinstance(stream, aclrtStream | None) and stream in _runtime.queues
    require(known, code, "the stream was destroyed, or did not come from aclrtCreateStream")
    return _runtime.queues[stream]


def is_count(value: Any) -> bool:
    return isinstance(value, int | np.integer) and int(value) >= 0


@gives_status
def aclInit(configPath: str | None = None, *, device: str | Path = "ascend910b3") -> int:
    """`device` is the name of a built-in chip profile, or the file of another."""
    require(_runtime.profile is None, codes.ACL_ERROR_REPEAT_INITIALIZE, "it was called before")
    require(not configPath, INVALID, "no configuration file is read: pass None")
    try:
        _runtime.profile = load_profile(device)
    except InputError as error:
        raise Refusal(INVALID, str(error)) from None
    return ACL_SUCCESS


@gives_status
def aclFinalize() -> int:
    is_repeated = _runtime.was_finalized and not _runtime.profile
    require(not is_repeated, codes.ACL_ERROR_REPEAT_FINALIZE, "it was called before")
    require(_runtime.profile, codes.ACL_ERROR_UNINITIALIZE, "call aclInit first")
    _release()
    _runtime.profile, _runtime.was_finalized = None, True
    return ACL_SUCCESS


@gives_status
def aclrtSetDevice(deviceId: int) -> int:
    require(_runtime.profile, codes.ACL_ERROR_UNINITIALIZE, "call aclInit first")
    _check_id(deviceId)
    _runtime.device_users += 1
    _runtime.queues.setdefault(None, deque())
    return ACL_SUCCESS


@gives_status
def aclrtResetDevice(deviceId: int) -> int:
    """Undoes one `aclrtSetDevice`. The last waits for all work, and frees memory and streams."""
    device()
    _check_id(deviceId)
    if _runtime.device_users > 1:
        _runtime.device_users -= 1
        return ACL_SUCCESS
    statuses = [aclrtSynchronizeStream(stream) for stream in _runtime.queues]
    _release()
    return next(filter(None, statuses), ACL_SUCCESS)


def _check_id(device_id: int) -> None:
    message = f"there is no device {device_id!r}, only device 0"
    require(device_id == 0, codes.ACL_ERROR_RT_INVALID_DEVICEID, message)


def _release() -> None:
    _runtime.device_users = 0
    _runtime.queues.clear()
    memory.free_all()


@gives_value_and_status
def aclrtCreateStream() -> tuple[aclrtStream, int]:
    device()
    stream = aclrtStream()
    _runtime.queues[stream] = deque()
    return stream, ACL_SUCCESS


@gives_status
def aclrtSynchronizeStream(stream: aclrtStream | None) -> int:
    """A task that fails gives its code here, and those behind it are dropped."""
    device()
    queue = queue_of(stream)
    try:
        while queue:
            time_us = queue.popleft()()
            if stream:
                stream.simulated_us += time_us
    finally:
        queue.clear()
    return ACL_SUCCESS


@gives_status
def aclrtDestroyStream(stream: aclrtStream) -> int:
    """Waits for the stream's work first."""
    device()
    require(stream is not None, INVALID, "the default stream cannot be destroyed")
    queue_of(stream)
    status: int = aclrtSynchronizeStream(stream)
    del _runtime.queues[stream]
    return status


@gives_value_and_status
def aclrtMalloc(size: int, policy: aclrtMemMallocPolicy) -> tuple[int, int]:
    capacity_bytes = device().memory_bytes
    require(is_count(size) and size, INVALID, f"size {size!r} is not a positive number of bytes")
    require(policy in list(aclrtMemMallocPolicy), INVALID, f"{policy!r} is not a policy")
    return memory.allocate(int(size), capacity_bytes), ACL_SUCCESS


@gives_status
def aclrtFree(devPtr: int) -> int:
    device()
    memory.free(devPtr)
    return ACL_SUCCESS


@gives_status
def aclrtMemcpy(dst: Any, destMax: int, src: Any, count: int, kind: aclrtMemcpyKind) -> int:
    """Copies at once, without waiting for any stream. Host memory is a contiguous array."""
    _copy(dst, destMax, src, count, kind)()
    return ACL_SUCCESS


@gives_status
def aclrtMemcpyAsync(
    dst: Any, destMax: int, src: Any, count: int, kind: aclrtMemcpyKind, stream: aclrtStream | None
) -> int:
    task = _copy(dst, destMax, src, count, kind)
    queue_of(stream).append(task)
    return ACL_SUCCESS


def _copy(to: Any, room: int, source: Any, count: int, kind: aclrtMemcpyKind) -> Task:
    device()
    require(kind in list(aclrtMemcpyKind), INVALID, f"{kind!r} is not a kind of copy")
    fits = is_count(count) and is_count(room) and count <= room
    require(fits, INVALID, f"count {count!r} is not between 0 and destMax, {room!r}")
    from_device, to_device = divmod(kind, 2)
    if kind == aclrtMemcpyKind.ACL_MEMCPY_DEFAULT:
        from_device, to_device = isinstance(source, int), isinstance(to, int)

    def ends() -> tuple[np.ndarray, np.ndarray]:
        return _end("dst", to, count, to_device), _end("src", source, count, from_device)

    def run() -> float:
        np.copyto(*ends())
        return 0.0

    require(ends()[0].flags.writeable, INVALID, "dst is read-only")
    return run


def _end(what: str, place: Any, size_bytes: int, on_device: int) -> np.ndarray:
    if on_device:
        return memory.bytes_at(what, place, size_bytes, INVALID)
    try:
        content = np.frombuffer(place, np.uint8)
    except (TypeError, ValueError, BufferError):
        raise Refusal(INVALID, f"{what} must be a contiguous array on the host") from None
    message = f"{what} needs {size_bytes} B, but has {len(content)} B"
    require(size_bytes <= len(content), INVALID, message)
    return content[:size_bytes]
