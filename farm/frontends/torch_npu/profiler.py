"""`torch_npu.profiler`. A profiled script runs, and is told where its times are instead."""

from contextlib import nullcontext
from enum import Enum
from typing import Any, NoReturn, Self

from farm.frontends.tracing.faults import warn
from farm.frontends.tracing.unknown_names import Words, unknown_name


class ProfilerActivity(Enum, metaclass=Words):
    CPU, NPU = range(2)


class ProfilerLevel(Enum, metaclass=Words):
    Level_none, Level0, Level1, Level2 = range(4)


class ExportType(Enum, metaclass=Words):
    Text, Db = range(2)


class AiCMetrics(Enum, metaclass=Words):
    AiCoreNone, PipeUtilization, ArithmeticUtilization, ResourceConflictRatio = range(4)
    Memory, MemoryL0, MemoryUB, MemoryAccess, L2Cache = range(4, 9)


class profile(nullcontext["profile"]):
    def __init__(self, **settings: Any) -> None:
        warn(
            "torch_npu.profiler records nothing here, and writes no files: `farm run` gives each "
            "kernel's simulated time, and `farm run --explain` gives it by line"
        )

    def __enter__(self) -> Self:
        return self

    def step(self) -> None:
        pass

    start = stop = step

    def __getattr__(self, name: str) -> NoReturn:
        raise unknown_name("torch_npu.profiler.profile", name)


def _setting(*options: Any, **named_options: Any) -> None:
    """Only `profile` would read it."""


schedule = tensorboard_trace_handler = _ExperimentalConfig = _setting


def __getattr__(name: str) -> NoReturn:
    raise unknown_name("torch_npu.profiler", name)
