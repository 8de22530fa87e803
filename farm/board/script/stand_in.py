"""What a script asks of the farm under `farm run`, where the simulator stands in for a board."""

from collections.abc import Callable
from typing import Any

from farm.frontends import launching, session
from farm.frontends.torch_npu import device
from farm.frontends.tracing.torch_calls import TorchCall
from farm.user_code.launchers.torch_ops import torch_step
from farm.user_code.launchers.torch_work import charge


def call_as_in_a_sweep(launch: Callable[[], Any], cache: str) -> None:
    """In any other script torch's work takes no time, and every launch finds L2 cold."""
    calls: list[TorchCall] = []

    def note(call: TorchCall) -> None:
        if not launching.is_rehearsing():
            calls.append(call)

    device.listeners.append(note)
    session.is_cache_warm = cache == "warm"
    try:
        launch()
    finally:
        device.listeners.remove(note)
        session.is_cache_warm = False
    for call in calls:
        if (step := torch_step(call, place="the launcher")) and step.stand_in:
            session.elapsed_us += charge(step, session.chosen_profile(), cache).runtime_us or 0
