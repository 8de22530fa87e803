"""One point of a sweep."""

from dataclasses import dataclass

from farm.devices.device import Device
from farm.kernels.kernel import Kernel
from farm.ops import OPS
from farm.ops.base import Op
from farm.ops.case import Case
from farm.ops.outcome import Outcome
from farm.source_kernels import kernel_for


# Nothing changes a trial, but a frozen one would take the driver five times as long to make.
@dataclass(slots=True, kw_only=True)
class Trial:
    trial_id: str  # hash of what was asked
    problem_id: str  # hash of the device, op, shape, dtype and the problem's params
    base_trial_id: str  # the trial_id that it would have with the default `inputs`
    fingerprint: str  # hash of the trial, source and chip profile; only an equal one is reused
    sweep: str
    device: str  # key into Job.devices
    op: str
    kernel: str
    case: Case
    seed: int
    rtol: float | None
    atol: float | None
    timeout_s: float
    user: Kernel | None = None  # the kernel with its files, if it is not built in
    as_written: bool = False  # the user's kernel with nothing replaced: its problem's baseline
    stored: Outcome | None = None  # a user's kernel's last result, which a trace may bear out

    @property
    def definition(self) -> Op:
        return self.user.op if self.user else OPS[self.op]

    def kernel_on(self, device: Device) -> Kernel:
        return self.user or kernel_for(device.kernels(OPS[self.op])[self.kernel], self.case)
