"""How far a simulated time has been from boards, for its kind of chip, op and dispatch."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

from farm import device_sim
from farm.base.yaml_file import read_yaml
from farm.device_sim import Profile
from farm.kernels.likeness import Likeness, Place, likeness_of
from farm.ops import COMMUNICATION_OPS, OPS
from farm.ops.base import Op
from farm.ops.case import Case

FILE = Path(device_sim.__file__).parent / "profiles" / "_board_errors.yaml"
LINKS_FILE = FILE.with_name("_link_errors.yaml")
TRITON_DISPATCH = "triton"  # in a kind, this tells Triton's blocks from those of other kernels


@dataclass(frozen=True)
class Trust:
    """The figures for a board are None if there is no board data."""

    time_error: float  # the median relative error of the ratio between two configurations
    board_error: float | None = None  # the median relative error of a time
    # Eight in ten board times lay between these multiples of the simulated time.
    board_low: float | None = None
    board_high: float | None = None

    @property
    def on_board(self) -> dict[str, Any]:
        """The figures for a board, by the names that results and explanations give them."""
        return {name: figure for name, figure in vars(self).items() if name != "time_error"}


def family_of(op: str) -> str:
    """The name may be that of a user's op or of a script, which are of no known family."""
    return OPS[op].family if op in OPS else Op.family


def kind_of(profile: Profile, op: str, dispatch: str) -> str:
    return f"{'950' if profile.is_950 else '910B'} {family_of(op)} {dispatch}"


@cache
def _kinds() -> dict[str, dict[str, Any]]:
    return dict(read_yaml(FILE).data)


@cache
def _links_kinds() -> dict[str, dict[str, Any]]:
    return dict(read_yaml(LINKS_FILE).data)


@cache
def _places(kind: str) -> dict[str, list[Place]]:
    return {
        subfamily: [tuple(map(int, place.split(","))) for place in text.split()]
        for subfamily, text in _kinds()[kind]["places"].items()
    }


@lru_cache(maxsize=4096)  # the trials of one problem nearly all ask the same
def _is_covered(kind: str, likeness: Likeness) -> bool:
    return likeness.traits <= set(_kinds()[kind]["traits"]) and likeness.is_near(_places(kind))


def trust_in(profile: Profile, op: str, dispatch: str) -> Trust:
    """The figures of a kind, which hold only for problems like its rows.

    The chip profile's `time_error` stands if its owner set it, or if no such sweep is known.
    """
    known = _kinds().get(kind_of(profile, op, dispatch), {})
    is_ours = profile.basis.get("time_error") == "fitted"
    time_error = (is_ours and known.get("in_sweep")) or profile.time_error
    return Trust(time_error, known.get("error"), known.get("low"), known.get("high"))


def trust_in_trial(
    profile: Profile, op: str, dispatch: str, case: Case, min_bytes: int | None
) -> Trust:
    """The figures of its kind, if the trial moves any bytes and is like a published row."""
    if op in COMMUNICATION_OPS:
        return _trust_in_links(profile, op, case)
    trust = trust_in(profile, op, dispatch)
    if trust.board_error is None or not min_bytes:
        return Trust(trust.time_error)
    is_covered = _is_covered(kind_of(profile, op, dispatch), likeness_of(op, case, min_bytes))
    return trust if is_covered else Trust(trust.time_error)


def _trust_in_links(profile: Profile, op: str, case: Case) -> Trust:
    """Boards have timed only all-reduces, within one server and on the links that were fitted."""
    known = _links_kinds().get(op)
    is_fitted = profile.basis.get("link_gb_per_s") == "fitted"
    is_covered = is_fitted and case.params["cards"] <= profile.server_cards
    if known and is_covered and profile.links_digest == known["links_digest"]:
        return Trust(profile.time_error, known["error"], known["low"], known["high"])
    return Trust(profile.time_error)


def board_times_text(result: Mapping[str, Any], time_us: float) -> str:
    return f"{result['board_low'] * time_us:,.1f} to {result['board_high'] * time_us:,.1f}"


def trust_text(result: Mapping[str, Any], time_us: float | None = None) -> str:
    """`result` has the figures for a board. With a time, the range is also given for that."""
    low, high, error = (result[f"board_{name}"] for name in ("low", "high", "error"))
    if error is None:
        return "no board data is on record for this result"
    if low is None:
        return f"an earlier release stored no range, only a median error of {error:.0%}"
    text = f"eight in ten board times of this kind lay between {low:.2f} and {high:.2f} times"
    text += " the simulated time"
    return f"{text}, here {board_times_text(result, time_us)} us" if time_us else text
