"""How far a simulated time has been from boards, for its kind of chip, op and dispatch."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

from farm import device_sim
from farm.base.yaml_file import read_yaml
from farm.device_sim import Profile
from farm.ops import OPS
from farm.ops.base import Op

FILE = Path(device_sim.__file__).parent / "profiles" / "_board_errors.yaml"
TRITON_DISPATCH = "triton"  # in a kind, this tells Triton's blocks from those of other kernels


@dataclass(frozen=True)
class Trust:
    """Both errors are relative, and are medians over published board times."""

    board_error: float | None  # of a time; None if there is no board data
    time_error: float  # of the ratio between two configurations of one problem


def family_of(op: str) -> str:
    """The name may be that of a user's op or of a script, which are of no known family."""
    return OPS[op].family if op in OPS else Op.family


def kind_of(profile: Profile, op: str, dispatch: str) -> str:
    return f"{'950' if profile.is_950 else '910B'} {family_of(op)} {dispatch}"


@cache
def _errors() -> dict[str, dict[str, float]]:
    return dict(read_yaml(FILE).data)


def trust_in(profile: Profile, op: str, dispatch: str) -> Trust:
    """The chip profile's `time_error` stands if its owner set it, or if no such sweep is known."""
    known = _errors().get(kind_of(profile, op, dispatch), {})
    is_ours = profile.basis.get("time_error") == "fitted"
    return Trust(known.get("error"), (is_ours and known.get("in_sweep")) or profile.time_error)


def trust_text(board_error: float | None) -> str:
    if board_error is None:
        return "no board data is on record for this result"
    return f"times of this kind are typically {board_error:.0%} from a board's"
