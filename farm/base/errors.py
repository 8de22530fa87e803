"""Errors that are shown to the user as a message, without a traceback."""

from collections.abc import Iterable
from difflib import get_close_matches


class FarmError(Exception):
    """Base of every error that the farm raises on purpose."""


class InputError(FarmError, ValueError):
    """Bad input: a job, chip profile, query or argument. Nothing was run."""


def unknown_word(what: str, word: object, known: Iterable[str]) -> str:
    """Say that `word` is not a valid `what`, with the nearest valid one."""
    choices = list(known)
    by_lower_case = {choice.lower(): choice for choice in choices}
    nearest = get_close_matches(str(word).lower(), by_lower_case, n=1, cutoff=0.5)
    hint = f"; did you mean {by_lower_case[nearest[0]]!r}?" if nearest else "."
    return f"unknown {what} {word!r}{hint} Valid: {', '.join(choices) or 'none'}"
