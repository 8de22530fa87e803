"""Refuses a loop as soon as its first turns show that tracing the rest would pass the limit."""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from farm.device_sim import RuleViolation

Turn = TypeVar("Turn")

# A loop is refused only once it has used this share of the limit, and is heading for this many
# times the limit. The margin spares a loop whose turns shrink, which takes half of the forecast.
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
            # Take the lowest estimate, as one long turn may be setup or a rare case.
            each = min(now - before, previous, (now - start) / done)
            if (total := now + each * (len(turns) - done)) > _MARGIN * limit:
                raise refusal(total)
        before, previous = now, now - before
