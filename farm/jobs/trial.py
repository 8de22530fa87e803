"""One point of a sweep."""

from dataclasses import dataclass

from farm.ops import OPS
from farm.ops.base import Case, Op
from farm.user_code.user_op import UserKernel, user_op


@dataclass(frozen=True, slots=True, kw_only=True)
class Trial:
    trial_id: str  # hash of what was asked
    problem_id: str  # hash of the device, op, shape, dtype and the problem's params
    base_trial_id: str  # the trial_id that it would have with the default `inputs`
    fingerprint: str  # hash of all that can change the result; only an equal one is reused
    sweep: str
    device: str  # key into Job.profiles
    op: str
    kernel: str
    case: Case
    seed: int
    rtol: float | None
    atol: float | None
    timeout_s: float
    user: UserKernel | None = None  # with its files, if the kernel is not built in
    as_written: bool = False  # the user's kernel with nothing replaced: its problem's baseline

    @property
    def definition(self) -> Op:
        return user_op(self.user) if self.user else OPS[self.op]
