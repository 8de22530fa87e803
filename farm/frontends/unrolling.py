"""Refuses a loop as soon as its first turns show that tracing the rest would pass the limit."""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from farm.device_sim import RuleViolation

Turn = TypeVar("Turn")

# Judge only a loop that has used this share of the limit, and that heads for this many times it.
# One whose turns grow ever shorter takes half of what its first ones suggest.
_EVIDENCE_SHARE = 0.01
_MARGIN = 2


def paced(
    turns: Sequence[Turn],
    spent: Callable[[], int],
    limit: int,
    refusal: Callable[[float], RuleViolation],
) -> Iterator[Turn]:
    """`spent` counts what has been traced so far; `refusal` is given the total foreseen."""
    start = before = spent()
    previous = 0
    for done, turn in enumerate(turns, 1):
        yield turn
        now = spent()
        if now - start > _EVIDENCE_SHARE * limit:
            # A first turn may set things up, and any one may be the rare long one.
            each = min(now - before, previous, (now - start) / done)
            if (total := now + each * (len(turns) - done)) > _MARGIN * limit:
                raise refusal(total)
        before, previous = now, now - before
